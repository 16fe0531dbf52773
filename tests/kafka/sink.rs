use std::fs::File;
use std::io::Write;

use flumix::{Agent, Batch, Event, channel::Memory, sink::Kafka, source::Input};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey::Produce, RDKafkaRespErr::*};

use crate::cluster::Cluster;
use crate::support::{Site, wait_until};
use crate::{CAT, dead_letters, numbered, sink_site, source_of, text};

/// Runs `events` through a sink with `settings`.
async fn deliver(cluster: &Cluster, settings: &str, events: Vec<Event>) -> Site {
    let site = sink_site(&cluster.servers, "type = input", settings);
    let config = flumix::Config::from_properties(&site.read("agent.conf")).unwrap();
    let agent =
        Agent::builder().config(config).state_dir(site.path("state")).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(Batch::from(events)).await.unwrap();
    assert_eq!(agent.shutdown().await.undelivered, 0);
    site
}

#[test]
fn lines_arrive_in_order_through_broker_faults() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..50_000));
    let faults = [
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NO_ERROR,
        RD_KAFKA_RESP_ERR__TRANSPORT,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    ];
    cluster.request_errors(Produce, &faults);
    // The mock checks no sequence numbers outside transactions, so only this keeps the order on it.
    let site = sink_site(&cluster.servers, CAT, "kafka.producer.max.in.flight = 1");
    site.write("in", text(&lines));
    site.run_to_end().succeeded();
    assert!(cluster.values("logs") == lines);
}

#[test]
#[ignore = "needs kcat"]
fn kcat_reads_each_codec_after_broker_faults() {
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let (cluster, lines) = (Cluster::new(1), text(&numbered(0..5000)));
        let faults = [RD_KAFKA_RESP_ERR__TRANSPORT, RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION];
        cluster.request_errors(Produce, &faults);
        let settings = format!("kafka.producer.compression.type = {codec}");
        let site = sink_site(&cluster.servers, CAT, &settings)
            .and("a.sinks.k.kafka.producer.max.in.flight = 1");
        site.write("in", &lines);
        site.run_to_end().succeeded();
        let mut kcat = site.program("kcat");
        kcat.args(["-C", "-e", "-q", "-t", "logs", "-b", &cluster.servers]);
        assert!(site.spawn(&mut kcat).wait().succeeded().stdout == lines, "{codec}");
    }
}

#[test]
fn an_outage_in_mid_flow_loses_nothing() {
    let (cluster, lines) = (Cluster::for_outage(1), numbered(0..60_000));
    // So short that the outage also makes the sink roll back.
    let site = sink_site(&cluster.servers, CAT, "kafka.producer.delivery.timeout.ms = 1000");
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("in"), rustix::fs::Mode::RWXU).unwrap();
    let agent = site.spawn(&mut site.command("agent -f agent.conf --exit-when-done"));
    let mut pipe = File::options().write(true).open(site.path("in")).unwrap();
    pipe.write_all(text(&lines[..30_000]).as_bytes()).unwrap();
    wait_until("some have arrived", || !cluster.records("logs").is_empty());

    cluster.broker_down(1).unwrap();
    pipe.write_all(text(&lines[30_000..]).as_bytes()).unwrap();
    agent.wait_for_log("cannot send to Kafka");
    cluster.broker_up(1).unwrap();
    agent.wait_for_log("works again");
    drop(pipe);
    agent.wait().succeeded();

    let mut values = cluster.values("logs");
    values.sort();
    values.dedup();
    assert!(values == lines);
}

#[test]
fn an_event_over_the_size_limit_is_set_aside() {
    let cluster = Cluster::new(1);
    let site = sink_site(&cluster.servers, CAT, "");
    site.write("in", format!("before\n{}\nafter\n", "x".repeat(2 << 20)));
    site.run_to_end().logged("set 1 event(s) aside").logged("too large");
    assert_eq!(cluster.values("logs"), ["before", "after"]);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.len() > 2 << 20));
}

#[actix::test]
async fn of_a_refused_request_only_the_culprit_is_set_aside() {
    let cluster = Cluster::new(1);
    // The requests that hold `big`: all four events, the first two, and then it alone.
    cluster.request_errors(Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 3]);
    let events = ["big", "b", "c", "d"].map(Event::new).into();
    let site = deliver(&cluster, "kafka.producer.linger.ms = 200", events).await;
    assert_eq!(cluster.values("logs"), ["b", "c", "d"]);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.contains("\"big\"")));
}

#[actix::test]
async fn headers_pick_the_parts_of_a_record() {
    let cluster = Cluster::new(4);
    cluster.create_topic("logs-web", 4, 1).unwrap();
    let settings = "kafka.topic = logs-%{app}
        partitionIdHeader = part
        defaultPartitionId = 1
        timestampHeader = at
        header.app = origin";
    let web = |body| Event::new(body).with_header("app", "web");
    let events = vec![
        web("full").with_header("key", "k").with_header("part", "3").with_header("at", "1234"),
        web("plain"),
        web("elsewhere").with_header("topic", "logs"),
        web("no number").with_header("part", "three"),
        web("no partition").with_header("part", "9"),
        web("no topic").with_header("topic", "a/b"),
    ];
    let site = deliver(&cluster, settings, events).await;

    assert_eq!(cluster.values("logs"), ["elsewhere"]);
    let [plain, full] = &cluster.records("logs-web")[..] else { panic!("not two records") };
    assert_eq!((plain.partition(), plain.key()), (1, None));
    assert_eq!((full.partition(), full.key()), (3, Some(&b"k"[..])));
    assert_eq!(full.timestamp().to_millis(), Some(1234));
    let header = full.headers().unwrap().get(0);
    assert_eq!((header.key, header.value), ("origin", Some(&b"web"[..])));
    assert_eq!(dead_letters(&site).len(), 3);
}

#[actix::test]
async fn flumes_format_is_an_avro_datum() {
    let cluster = Cluster::new(1);
    let agent = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new()).sink(
        "k",
        Kafka::new(&cluster.servers, "logs").flume_event_format(true),
        "c",
    );
    let agent = agent.start().await.unwrap();
    agent.sender("r").unwrap().send(Event::new("hi").with_header("a", "b")).await.unwrap();
    assert_eq!(agent.shutdown().await.delivered, 1);
    assert_eq!(cluster.values("logs"), ["\x02\x02a\x02b\x00\x04hi"]);
}

#[test]
fn events_do_not_loop_back_to_their_topic() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..100));
    cluster.create_topic("copy", 1, 1).unwrap();
    cluster.send_lines(&lines);
    let site = sink_site(&cluster.servers, &source_of(&cluster.servers), "kafka.topic = copy");
    let agent = site.start();
    wait_until("all are committed", || cluster.committed() >= 100);
    agent.stop().succeeded();
    assert_eq!((cluster.values("copy"), cluster.values("logs")), (lines.clone(), lines));
}

#[test]
fn binary_keys_and_headers_pass_from_topic_to_topic() {
    let (cluster, bytes) = (Cluster::new(1), &b"\x00\xFF\xC3"[..]);
    cluster.create_topic("copy", 1, 1).unwrap();
    let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(bytes) });
    let record = || BaseRecord::to("logs").payload(&b"hi"[..]).key(bytes);
    cluster.send([record(), record().headers(headers), record().key(&b""[..])]);
    let source = format!("{}\nheader.trace = id", source_of(&cluster.servers));
    let site = sink_site(&cluster.servers, &source, "kafka.topic = copy\nheader.trace = id");
    let _agent = site.start();
    wait_until("all are committed", || cluster.committed() == 3);
    let copies = cluster.records("copy");
    assert_eq!(Vec::from_iter(copies.iter().map(|it| it.key().unwrap())), [bytes, bytes, b""]);
    assert_eq!(copies[1].headers().unwrap().get(0).value, Some(bytes));
}

#[actix::test]
async fn records_of_every_kind_keep_their_order_through_a_full_queue() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..3000));
    let event = |(index, line): (usize, &String)| match index % 700 {
        0..3 => Event::new(line.clone()).with_header("at", "1234"),
        3 => Event::new(line.clone()).with_header("part", "0"),
        _ => Event::new(line.clone()),
    };
    let mut events = Vec::from_iter(lines.iter().enumerate().map(event));
    events.insert(1000, Event::new("unfit").with_header("key_base64", "?"));
    let settings = "timestampHeader = at
        partitionIdHeader = part
        kafka.producer.queue.buffering.max.messages = 100";
    let site = deliver(&cluster, settings, events).await;
    assert!(cluster.values("logs") == lines);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.contains("not Base64")));
}

#[actix::test]
async fn the_topic_header_can_be_turned_off() {
    let cluster = Cluster::new(1);
    let sink =
        Kafka::new(&cluster.servers, "logs").allow_topic_override(false).producer("acks", "1");
    let agent = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let agent = agent.sink("k", sink, "c").start().await.unwrap();
    agent.sender("r").unwrap().send(Event::new("hi").with_header("topic", "other")).await.unwrap();
    agent.shutdown().await;
    assert_eq!(cluster.values("logs"), ["hi"]);
}

#[test]
fn a_live_check_reaches_the_brokers_and_sends_nothing() {
    let cluster = Cluster::new(1);
    let live = |servers: &str| sink_site(servers, CAT, "").run("check -f agent.conf --live");
    assert!(live(&cluster.servers).succeeded().stdout.contains("the cluster answers"));
    assert!(cluster.values("logs").is_empty());
}
