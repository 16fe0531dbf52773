//! A real cluster, read back with Hadoop's own shell.

use flumix::Event;

use crate::hadoop::{SIMPLE, restart_datanode, servers};
use crate::servers::{unique_folder, variable, with_hadoop};
use crate::support::{Site, files_in, wait_until};
use crate::{FILE_CHANNEL, deliver, lines, run_again, send, site, start_piped};

fn wait_for_bytes(folder: &str, bytes: usize) {
    let synced = || SIMPLE.listing(folder).iter().map(|file| file.1).sum::<usize>();
    wait_until("the events are in HDFS", || synced() >= bytes);
}

fn cluster_site(settings: &str) -> (Site, String) {
    let folder = format!("/{}", unique_folder());
    (site(&format!("hdfs.path = {}{folder}\n{settings}", variable("HDFS_URL"))), folder)
}

#[test]
#[ignore = "needs HDFS"]
fn hadoop_reads_each_kind_of_file_that_it_can_without_native_code() {
    let _turn = SIMPLE.take_turn();
    let bodies = ["first", "", &"long".repeat(100), "last"].map(String::from);
    let batches = bodies.chunks(2).map(|bodies| {
        bodies.iter().map(|body| Event::new(body.clone()).with_header("timestamp", "7")).collect()
    });
    let batches: Vec<_> = batches.collect();
    let plain = |body: &str| format!("{body}\n");
    let text = |body: &str| format!("7\t{body}\n");
    let hex = |body: &str| {
        format!("7\t{}\n", Vec::from_iter(body.bytes().map(|it| format!("{it:02x}"))).join(" "))
    };
    let stream = |codec| format!("hdfs.fileType = CompressedStream\nhdfs.codeC = {codec}");
    let sequence = |more| format!("hdfs.fileType = SequenceFile\n{more}");
    type Show = fn(&str) -> String;
    let kinds: [(String, Show); _] = [
        (String::new(), plain),
        (stream("gzip"), plain),
        (stream("deflate"), plain),
        (stream("bzip2"), plain),
        (stream("snappy"), plain),
        (stream("lz4"), plain),
        (sequence(""), hex),
        (sequence("hdfs.writeFormat = Text"), text),
        (sequence("hdfs.codeC = deflate"), hex),
        (sequence("hdfs.writeFormat = Text\nhdfs.codeC = bzip2"), text),
    ];
    for (settings, shown) in kinds {
        let (site, folder) = cluster_site(&settings);
        deliver(&site, &batches);
        let read =
            String::from_utf8(servers(&format!("--call hadoop_fs -text {folder}/*"))).unwrap();
        assert_eq!(read, String::from_iter(bodies.iter().map(|body| shown(body))), "{settings}");
    }
    // Several blocks, in a file that is copied in several steps.
    let (site, folder) = cluster_site(&stream("bzip2"));
    let noise = String::from_iter((0..120_000).map(|_| format!("{:032x}\n", fastrand::u128(..))));
    site.write("in", &noise);
    site.run_to_end().succeeded();
    assert!(servers(&format!("--call hadoop_fs -text {folder}/*")) == noise.as_bytes());

    let (site, folder) =
        cluster_site("serializer = avro_event\nserializer.compressionCodec = deflate");
    deliver(&site, &batches);
    let read = String::from_utf8(servers(&format!("--call hadoop_fs -text {folder}/*"))).unwrap();
    assert_eq!(read.lines().nth(3), Some(r#"{"headers":{"timestamp":"7"},"body":"last"}"#));
}

#[test]
#[ignore = "needs HDFS"]
fn a_path_with_no_scheme_is_in_a_name_service_whose_first_name_node_is_down() {
    let _turn = SIMPLE.take_turn();
    let (folder, url) = (format!("/{}", unique_folder()), variable("HDFS_URL"));
    let down =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let site = with_hadoop(
        site(&format!("hdfs.path = {folder}\nhdfs.rollCount = 10")),
        &[
            ("fs.defaultFS", "hdfs://service"),
            ("dfs.ha.namenodes.service", "one,two"),
            ("dfs.namenode.rpc-address.service.one", &down),
            ("dfs.namenode.rpc-address.service.two", url.trim_start_matches("hdfs://")),
        ],
    );
    site.write("in", lines(0..500));
    site.run_to_end().succeeded().logged(&format!("hdfs://service{folder}/"));
    SIMPLE.assert_finished_with(&folder, &lines(0..500));
    assert_eq!(SIMPLE.listing(&folder).len(), 50);
}

#[test]
fn a_path_with_no_scheme_never_means_the_local_disk_by_default() {
    let site = with_hadoop(site("hdfs.path = out"), &[]);
    site.start().wait_for_log("no Hadoop configuration sets `fs.defaultFS`");
    assert!(!site.path("out").exists());
}

#[test]
#[ignore = "needs HDFS"]
fn the_schema_of_avro_bodies_can_be_in_the_cluster() {
    let _turn = SIMPLE.take_turn();
    let schema = format!("{}/{}.avsc", variable("HDFS_URL"), unique_folder());
    let (site, folder) =
        cluster_site(&format!("serializer = avro_body\nserializer.schemaURL = {schema}"));
    site.write("schema", r#"{"type":"record","name":"Hit","fields":[{"name":"n","type":"int"}]}"#);
    servers(&format!("--call hadoop_fs -put {} {schema}", site.path("schema").display()));
    deliver(&site, &[vec![Event::new("\x0E")]]);
    assert_eq!(servers(&format!("--call hadoop_fs -text {folder}/*")), b"{\"n\":7}\n");
}

#[test]
#[ignore = "needs HDFS"]
fn odd_headers_are_written_below_the_root() {
    let _turn = SIMPLE.take_turn();
    let (site, folder) = cluster_site("hdfs.filePrefix = %{app}/log");
    let apps = ["..", "a:b", ".snapshot", "", &"long".repeat(200)];
    deliver(&site, &[apps.map(|app| Event::new("x").with_header("app", app)).into()]);
    assert_eq!(SIMPLE.listing(&folder).len(), apps.len());
}

#[test]
#[ignore = "needs HDFS"]
fn after_a_kill_its_own_files_are_finished_and_no_others() {
    let _turn = SIMPLE.take_turn();
    for channel in ["", FILE_CHANNEL] {
        let (site, folder) = cluster_site("");
        let site = site.and(channel);
        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 0..1000);
        wait_for_bytes(&folder, lines(0..1000).len());
        // The second sync begins only when the first is committed.
        send(&mut pipe, 1000..1001);
        wait_for_bytes(&folder, lines(0..1001).len());
        agent.kill();
        if channel.is_empty() {
            // As if the kill had come before the second sync, so that the file has to be cut.
            let record =
                files_in(&site.path("state")).into_iter().find(|it| it.ends_with("lengths"));
            let (first, both) =
                (lines(0..1000).len().to_string(), lines(0..1001).len().to_string());
            let text = std::fs::read_to_string(record.as_ref().unwrap()).unwrap();
            std::fs::write(
                record.unwrap(),
                text.replace(&format!(":{both}"), &format!(":{first}")),
            )
            .unwrap();
        }
        let theirs = format!("{folder}/FlumeData.1700000000000.tmp");
        servers(&format!("--call hadoop_fs -touchz {theirs}"));
        run_again(&site).logged("finishing 1 in-use file(s)");
        servers(&format!("--call hadoop_fs -rm {theirs}"));
        SIMPLE
            .assert_finished_with(&folder, &lines(0..if channel.is_empty() { 1000 } else { 1001 }));
    }
}

#[test]
#[ignore = "needs HDFS"]
fn a_file_that_lacks_committed_bytes_is_reported() {
    let _turn = SIMPLE.take_turn();
    let (site, folder) = cluster_site("");
    let (agent, mut pipe) = start_piped(&site);
    send(&mut pipe, 0..10);
    let record = || files_in(&site.path("state")).into_iter().find(|it| it.ends_with("lengths"));
    let length = lines(0..10).len();
    let is_committed =
        |path| std::fs::read_to_string(path).unwrap().contains(&format!(":{length}"));
    wait_until("the events are committed", || record().is_some_and(is_committed));
    agent.kill();
    site.write("short", lines(0..4));
    let (short, file) = (site.path("short"), SIMPLE.listing(&folder).remove(0).0);
    servers(&format!("--call hadoop_fs -put -f {} {file}", short.display()));
    run_again(&site).logged(&format!("lacks {} bytes", lines(4..10).len()));
}

#[test]
#[ignore = "needs HDFS"]
fn restarts_of_the_servers_in_mid_flow_lose_and_repeat_nothing() {
    let _turn = SIMPLE.take_turn();
    for server in ["datanode1", "namenode1"] {
        let (site, folder) = cluster_site("hdfs.callTimeout = 10s\nhdfs.retryInterval = 1");
        let (agent, mut pipe) = start_piped(&site);
        send(&mut pipe, 0..1000);
        wait_for_bytes(&folder, 1);
        send(&mut pipe, 1000..30_000);
        servers(&format!("--kill {server}"));
        send(&mut pipe, 30_000..40_000);
        agent.wait_for_log("cannot ");
        if server == "datanode1" {
            restart_datanode(server);
        } else {
            servers("--start namenode1");
            servers("--call wait_until hdfs_ready");
        }
        send(&mut pipe, 40_000..50_000);
        let expected = lines(0..50_000);
        wait_for_bytes(&folder, expected.len());
        wait_until("the first file is finished", || {
            !SIMPLE.listing(&folder)[0].0.ends_with(".tmp")
        });
        wait_for_bytes(&folder, expected.len());
        // This is hdfs-native's warning.
        agent.stop().succeeded().logged("FileWriter dropped");
        SIMPLE.assert_finished_with(&folder, &expected);
    }
}
