//! Comparisons with Kafka's own Java client.

use super::{java_client, variable};
use crate::cluster::Cluster;
use crate::support::prefixed;
use crate::{distinct_lines, numbered, text};

/// Gives each event its body as its key.
const KEYED: &str = "interceptors = i
    interceptors.i.type = regex_extractor
    interceptors.i.regex = (.+)
    interceptors.i.serializers = s
    interceptors.i.serializers.s.name = key";
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[test]
#[ignore = "needs Kafka"]
fn keys_land_in_the_java_clients_partitions_in_each_codec() {
    let cluster = Cluster::apache(7);
    let keys = Vec::from_iter((0..1000).map(|it| format!("{}{it}", "é".repeat(it % 9))));
    for (codec, keys) in CODECS.iter().zip(keys.chunks(200)) {
        let site = cluster.sender("KAFKA_PLAIN", keys, &format!("compression.type = {codec}"));
        site.and(&prefixed("a.sources.r.", KEYED)).run_to_end().succeeded();
    }
    let theirs = format!("{}-java", cluster.topic);
    cluster.create(&theirs, &[]);
    let site = cluster.sender("KAFKA_PLAIN", &keys, "");
    java_client(&["produce", &theirs, site.path("in").to_str().unwrap()]);

    let [ours, theirs] = [&cluster.topic, &theirs].map(|topic| {
        let mut records =
            Vec::from_iter(java_client(&["consume", topic]).lines().map(String::from));
        records.sort();
        records
    });
    assert_eq!(ours.len(), keys.len());
    assert_eq!(ours, theirs);
}

#[test]
#[ignore = "needs Kafka"]
fn the_source_reads_what_java_wrote_in_each_codec() {
    let cluster = Cluster::apache(3);
    let lines = numbered(0..5000);
    let site = cluster.receiver("KAFKA_PLAIN", "");
    for (codec, lines) in CODECS.iter().zip(lines.chunks(1000)) {
        site.write("in", text(lines));
        let compression = format!("compression.type={codec}");
        java_client(&["produce", &cluster.topic, site.path("in").to_str().unwrap(), &compression]);
    }
    let agent = site.start();
    site.wait_for_lines(lines.len());
    agent.stop().succeeded();
    assert_eq!(site.lines().len(), lines.len());
    assert!(distinct_lines(&[&site]).into_iter().eq(lines));
}

#[test]
#[ignore = "needs Kafka"]
fn each_default_of_the_java_client_can_be_written_out() {
    let cluster = Cluster::apache(1);
    let login = format!(
        "security.protocol = SASL_SSL
        ssl.truststore.location = {}/root.jks
        ssl.truststore.password = changeit
        sasl.mechanism = PLAIN
        sasl.jaas.config = a.PlainLoginModule required username=ada password=ada-secret;",
        variable("KAFKA_DIR")
    );
    let [producer, consumer] = ["producer", "consumer"].map(|role| {
        let defaults = java_client(&["defaults", role]);
        assert!(defaults.contains("retry.backoff.ms = 100"));
        let defaults = defaults.lines().filter(|line| !line.starts_with("sasl.oauthbearer."));
        format!("{}\n{login}", Vec::from_iter(defaults).join("\n"))
    });
    let lines = numbered(0..10);
    cluster.sender("KAFKA_SCRAM", &lines, &producer).run_to_end().succeeded();
    let site = cluster.receiver("KAFKA_SCRAM", &(consumer + "\nauto.offset.reset = earliest"));
    site.check().succeeded();
    let _agent = site.start();
    site.wait_for_lines(10);
    assert_eq!(site.lines(), lines);
}

#[test]
#[ignore = "needs Kafka"]
fn values_at_the_ends_of_javas_ranges_work() {
    let keys = "retry.backoff.ms = 0
        retry.backoff.max.ms = 0
        reconnect.backoff.ms = 20000
        metadata.max.age.ms = 9223372036854775807
        connections.max.idle.ms = -1
        request.timeout.ms = 2147483647
        socket.connection.setup.timeout.ms = 500
        fetch.min.bytes = 0
        max.partition.fetch.bytes = 2147483647
        max.request.size = 2147483647
        buffer.memory = 9223372036854775807
        compression.type = gzip
        compression.gzip.level = 9";
    Cluster::apache(1).round_trip("KAFKA_PLAIN", keys, |_| {});
}
