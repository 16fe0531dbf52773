//! What `check` accepts and refuses.

use std::time::Duration;

use flumix::channel::Memory;
use flumix::sink::{AvroCodec, Codec, Hdfs, Serializer};
use flumix::source::Sequence;

use crate::{contents, names, site};

#[test]
fn mistakes_are_named() {
    for (settings, message) in [
        ("hdfs.kerberosPrincipal = flume@EXAMPLE.COM", "Kerberos"),
        ("hdfs.kerberosKeytab = flume.keytab", "hdfs.kerberosKeytab"),
        ("hdfs.codeC = gzip", "CompressedStream"),
        ("hdfs.fileType = CompressedStream", "needs a codec"),
        ("hdfs.fileType = CompressedStream\nhdfs.codeC = lzop", "not one of the choices"),
        ("hdfs.timeZone = Mars/Olympus", "no time zone"),
        ("hdfs.path = glusterfs://volume/logs", "mounted file system"),
        ("hdfs.path = file://logs/today", "file:///folder"),
        ("hdfs.path = hdfs://%{host}/logs", "after the host"),
        ("hdfs.inUsePrefix = ../", "slash"),
    ] {
        site(settings).check().with_status(1).logged(message);
    }
}

#[test]
fn paths_as_people_write_them_need_no_server_or_hadoop_configuration() {
    for (path, feature, built) in [
        ("/flume/events/%y-%m-%d/%H%M/", "hdfs", cfg!(feature = "hdfs")),
        ("hdfs://nameservice1/flume/%Y%m%d", "hdfs", cfg!(feature = "hdfs")),
        ("s3a://KEYID:top/secret@logs/%Y", "s3", cfg!(feature = "s3")),
    ] {
        let settings =
            format!("hdfs.path = {path}\nhdfs.writeFormat = Text\nhdfs.threadsPoolSize = 5");
        let ended = site(&settings).check().never_logged("top/").never_logged("KEYID");
        match built {
            true => ended.succeeded(),
            false => ended.with_status(1).logged(&format!("`{feature}` feature")),
        };
    }
}

#[actix_rt::test]
async fn the_typed_builder_needs_no_state_folder() {
    let site = site("");
    let sink = Hdfs::new(format!("file://{}", site.path("out").display()))
        .stream(Serializer::text(), None)
        .file_prefix("numbers")
        .file_suffix(".txt")
        .roll_interval(Duration::ZERO)
        .roll_size(0)
        .roll_count(2);
    let builder = flumix::Agent::builder().source("r", Sequence::up_to(3), "c");
    let agent = builder.channel("c", Memory::new()).sink("k", sink, "c").start().await.unwrap();
    agent.until_done().await;
    agent.shutdown().await;
    assert_eq!(names(&site), ["numbers.N.txt"; 2]);
    assert_eq!(contents(&site), ["0\n1\n", "2\n"]);
}

#[actix_rt::test]
async fn the_typed_builder_takes_codecs() {
    let site = site("");
    let sink = Hdfs::new(format!("file://{}", site.path("out").display()))
        .stream(Serializer::avro_event(AvroCodec::Snappy), Some(Codec::Gzip));
    let builder = flumix::Agent::builder().source("r", Sequence::up_to(3), "c");
    let agent = builder.channel("c", Memory::new()).sink("k", sink, "c").start().await.unwrap();
    agent.until_done().await;
    agent.shutdown().await;
    let file = site.output();
    let records = apache_avro::Reader::new(flate2::bufread::MultiGzDecoder::new(&file[..]));
    assert_eq!(records.unwrap().map(Result::unwrap).count(), 3);
}
