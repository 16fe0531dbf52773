//! The Kafka source, channel and sink, on librdkafka's mock cluster and on Apache Kafka.

#![cfg(all(feature = "kafka", feature = "cli"))]
#![allow(clippy::unwrap_used, unreachable_pub)]

mod apache;
mod channel;
mod cluster;
mod settings;
mod sink;
mod source;
#[path = "../support/mod.rs"]
mod support;
mod tls;

use std::collections::BTreeSet;

use support::{Site, files_in, prefixed};

/// Has the source `r` print the file `in`.
const CAT: &str = "type = exec\ncommand = cat in";

/// Lets a group notice a dead member, and rebalance, in seconds.
const QUICK_GROUP: &str = "
kafka.consumer.session.timeout.ms = 3000
kafka.consumer.heartbeat.interval.ms = 200
";

fn numbered(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("event {number:07}")).collect()
}

fn text(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// The lines that any of the sites has written.
fn distinct_lines(sites: &[&Site]) -> BTreeSet<String> {
    sites.iter().flat_map(|site| site.lines()).collect()
}

/// One line for each event that was set aside.
fn dead_letters(site: &Site) -> Vec<String> {
    let files = files_in(&site.path("state")).into_iter();
    let files = files.filter(|file| file.ends_with("letters.jsonl"));
    let all: String = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    all.lines().map(str::to_owned).collect()
}

/// A site whose source has `source` as its settings, and whose Kafka sink has `settings`.
fn sink_site(servers: &str, source: &str, settings: &str) -> Site {
    let sink = format!(
        "type = org.apache.flume.sink.kafka.KafkaSink
        channel = c
        kafka.bootstrap.servers = {servers}
        kafka.topic = logs
        {settings}"
    );
    Site::new("a.sources = r\na.channels = c\na.sinks = k\na.channels.c.type = memory")
        .and(&prefixed("a.sources.r.", &format!("channels = c\n{source}")))
        .and(&prefixed("a.sinks.k.", &sink))
}

/// The settings of a source that reads `logs`.
fn source_of(servers: &str) -> String {
    format!(
        "type = org.apache.flume.source.kafka.KafkaSource
        kafka.bootstrap.servers = {servers}
        kafka.topics = logs
        {QUICK_GROUP}"
    )
}
