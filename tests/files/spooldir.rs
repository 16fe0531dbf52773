use std::fs::{self, File};
use std::io::Write;

use crate::support::{Site, wait_until};
use crate::{append, gzip, run_until};

fn spooling(settings: &str) -> Site {
    Site::with_source(&format!(
        "type = spooldir\nspoolDir = spool\nsettleTime = 50\npollDelay = 20\n{settings}"
    ))
}

fn wait_for_file(site: &Site, name: &str) {
    wait_until(&format!("{name} exists"), || site.path(name).exists());
}

#[test]
fn bad_bytes_and_bad_files_stop_nothing() {
    let site = spooling("");
    site.write("spool/a", b"bad \xFF\r\n");
    site.write("spool/b.gz", "not gzip");
    site.write("spool/b.xz", "xz\n");
    site.write("spool/c.gz", gzip("packed\n"));
    let agent = site.start();
    wait_for_file(&site, "spool/c.gz.COMPLETED");
    agent.stop().logged("b.gz").logged("unpack it");
    assert_eq!(site.output(), b"bad \xFF\npacked\n");
    assert!(site.path("spool/b.gz").exists() && site.path("spool/b.xz").exists());
}

#[test]
fn an_empty_tracker_and_a_reused_name_stop_nothing() {
    let site = spooling("");
    site.write("spool/.flumespool/.flumespool-main.meta", "");
    site.write("spool/.flumespool/.flumix-r.json", "");
    site.write("spool/a.COMPLETED", "old\n");
    site.write("spool/a", "new\n");
    let _agent = site.start();
    wait_until("it is complete", || !site.path("spool/a").exists());
    assert_eq!(
        (site.lines(), site.read("spool/a.COMPLETED")),
        (vec!["new".into()], "old\n".into())
    );
}

#[test]
fn a_file_that_is_still_open_is_not_cut_short_or_deleted() {
    let site = spooling("deletePolicy = IMMEDIATE");
    site.write("spool/z", "other\n");
    let mut writer = File::create(site.path("spool/a")).unwrap();
    writer.write_all(b"first\nha").unwrap();
    writer.set_modified(std::time::UNIX_EPOCH).unwrap();
    let agent = site.start();
    wait_until("the other is deleted", || !site.path("spool/z").exists());
    agent.stop().succeeded();
    writer.write_all(b"lf").unwrap();
    drop(writer);
    run_until(&site, 3);
    assert_eq!(site.lines(), ["first", "other", "half"]);
    assert!(!site.path("spool/a").exists());
}

#[test]
fn trackers_notice_growth_and_reused_names() {
    let site = spooling("trackingPolicy = tracker_dir\nrecursiveDirectorySearch = true");
    site.write("spool/sub/a", "1\n");
    let agent = site.start();
    wait_for_file(&site, "spool/.flumespool/sub/a.COMPLETED");
    agent.stop().succeeded();
    append(&site, "spool/sub/a", "2\n");
    run_until(&site, 2);
    site.write("spool/sub/a", "3\n4\n");
    run_until(&site, 4);
    assert_eq!(site.lines(), ["1", "2", "3", "4"]);
}

#[test]
fn a_file_is_not_complete_while_its_events_are_unsafe() {
    let site = spooling("");
    site.write("out", "in the sink's way");
    site.write("spool/a", "1\n");
    let agent = site.start();
    wait_for_file(&site, "spool/.flumespool");
    agent.wait_for_log("cannot create");
    agent.kill();
    fs::remove_file(site.path("out")).unwrap();
    run_until(&site, 1);
    assert_eq!(site.lines(), ["1"]);
}

#[test]
fn each_unfinished_file_resumes_after_a_kill() {
    let site = spooling("settleTime = 1h");
    site.write("spool/a", "1\n");
    site.write("spool/b", "2\n");
    let agent = site.start();
    let saved = || site.read("spool/.flumespool/.flumix-r.json").matches("\"offset\":2").count();
    wait_until("both positions are saved", || saved() == 2);
    agent.kill();
    site.write("spool/older", "3\n");
    File::open(site.path("spool/older")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    append(&site, "spool/a", "4\n");
    append(&site, "spool/b", "5\n");
    run_until(&site, 5);
    assert_eq!(site.lines(), ["1", "2", "3", "4", "5"]);
}

#[test]
fn blobs_are_whole_files_up_to_their_limit() {
    let site = spooling(
        "deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder
         deserializer.maxBlobLength = 4",
    );
    site.write("spool/a", "1\n2345");
    run_until(&site, 3);
    assert_eq!(site.output(), b"1\n23\n45\n");
}

#[test]
#[cfg(feature = "avro")]
fn avro_records_keep_their_bytes() {
    let (site, sample) =
        (spooling("deserializer = avro"), include_bytes!("../data/avro-event-deflate.avro"));
    site.write("spool/a", sample);
    let _agent = site.start();
    wait_for_file(&site, "spool/a.COMPLETED");
    let (reader, output) = (apache_avro::Reader::new(&sample[..]).unwrap(), site.output());
    let (schema, mut rest) = (reader.writer_schema().clone(), &output[..]);
    let datums = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
    for record in reader {
        assert_eq!(datums.read_value(&mut rest).unwrap(), record.unwrap());
        rest = &rest[1..];
    }
    assert!(rest.is_empty());
}

#[test]
#[cfg(feature = "avro")]
fn flumes_place_in_a_file_is_taken_over_once() {
    const SCHEMA: &str = r#"{"type": "record", "name": "TransferStateFileMeta",
        "fields": [{"name": "offset", "type": "long"}]}"#;
    let site = spooling("trackingPolicy = tracker_dir");
    site.write("spool/a", "1\n2\n3\n");
    let path = site.path("spool/a");
    let metadata = [("avro.schema", SCHEMA), ("file", path.to_str().unwrap())];
    site.write("spool/.flumespool/.flumespool-main.meta", crate::container(&metadata, &[&[2, 4]]));
    run_until(&site, 1);
    site.write("spool/b", "4\n");
    run_until(&site, 2);
    assert_eq!(site.lines(), ["3", "4"]);
}
