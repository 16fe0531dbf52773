//! What the broker itself refuses.

use std::time::Duration;

use flumix::{Agent, Batch, Event};

use super::security::scram;
use super::{Apache, java_client, variable};
use crate::cluster::Cluster;
use crate::support::{Site, prefixed, wait_until};
use crate::{dead_letters, numbered, sink_site};

async fn start(site: &Site) -> Agent {
    let config = flumix::Config::from_properties(&site.read("agent.conf")).unwrap();
    Agent::builder().config(config).state_dir(site.path("state")).start().await.unwrap()
}

/// Puts `events` as one batch, and waits until each is delivered or set aside.
async fn put(site: &Site, events: Vec<Event>) {
    let agent = start(site).await;
    let sender = agent.sender("r").unwrap();
    let sent =
        tokio::time::timeout(Duration::from_secs(60), sender.send_batch(Batch::from(events)));
    sent.await.expect("the put commits").unwrap();
    assert_eq!(agent.shutdown().await.undelivered, 0);
}

fn sink(cluster: &Cluster<Apache>, listener: &str, settings: &str) -> Site {
    let settings = format!("kafka.topic = {}\n{settings}", cluster.topic);
    sink_site(&variable(listener), "type = input", &settings)
}

/// Puts 3,000 events with keys, of which `spoil` makes every tenth invalid.
async fn check_refusals(
    cluster: &Cluster<Apache>,
    site: &Site,
    spoil: fn(Event) -> Event,
    reason: &str,
) {
    let mut events = Vec::new();
    let mut valid = Vec::new();
    for (index, line) in numbered(0..3000).into_iter().enumerate() {
        if index % 10 == 3 {
            events.push(spoil(Event::new(format!("invalid {index}"))));
        } else {
            events.push(Event::new(line.clone()).with_header("key", &line));
            valid.push(line);
        }
    }
    put(site, events).await;
    let mut values = cluster.values(&cluster.topic);
    values.sort();
    assert!(values == valid, "{} records", values.len());
    let letters = dead_letters(site);
    assert_eq!(letters.len(), 300);
    for letter in letters {
        assert!(letter.contains("\"invalid ") && letter.contains(reason), "{letter}");
    }
}

const NO_KEY: &str = "no key on a compacted topic";

#[actix::test]
#[ignore = "needs Kafka"]
async fn the_sink_sets_aside_records_without_a_key_on_a_compacted_topic() {
    let cluster = Cluster::configured(2, &[("cleanup.policy", "compact")]);
    check_refusals(&cluster, &sink(&cluster, "KAFKA_PLAIN", ""), |it| it, NO_KEY).await;
}

#[actix::test]
#[ignore = "needs Kafka"]
async fn the_channel_sets_aside_records_without_a_key_on_a_compacted_topic() {
    let cluster = Cluster::configured(2, &[("cleanup.policy", "compact")]);
    let channel = format!(
        "type = kafka\nparseAsFlumeEvent = false\nkafka.topic = {}\nkafka.bootstrap.servers = {}",
        cluster.topic, cluster.servers
    );
    let site = Site::new("a.sources = r\na.channels = c")
        .and(&prefixed("a.sources.r.", "type = input\nchannels = c"))
        .and(&prefixed("a.channels.c.", &channel));
    check_refusals(&cluster, &site, |it| it, NO_KEY).await;
}

#[actix::test]
#[ignore = "needs Kafka"]
async fn records_whose_time_is_out_of_range_are_set_aside() {
    let cluster = Cluster::configured(1, &[("message.timestamp.before.max.ms", "3600000")]);
    let site = sink(&cluster, "KAFKA_PLAIN", "timestampHeader = at");
    check_refusals(&cluster, &site, |it| it.with_header("at", "1000"), "Kafka refuses it").await;
}

#[actix::test]
#[ignore = "needs Kafka"]
async fn a_record_over_the_topics_size_limit_is_set_aside() {
    let cluster = Cluster::configured(1, &[("max.message.bytes", "2000")]);
    let site = sink(&cluster, "KAFKA_PLAIN", "");
    let lines = numbered(0..500);
    let mut events = Vec::from_iter(lines.iter().cloned().map(Event::new));
    events.insert(100, Event::new("x".repeat(3000)));
    put(&site, events).await;
    let mut values = cluster.values(&cluster.topic);
    values.sort();
    assert!(values == lines);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.contains("too large")));
}

#[actix::test]
#[ignore = "needs Kafka"]
async fn a_small_event_that_shares_a_request_with_a_large_one_is_delivered() {
    let cluster = Cluster::configured(1, &[("max.message.bytes", "2000")]);
    let site = sink(&cluster, "KAFKA_PLAIN", "kafka.producer.linger.ms = 500");
    let agent = start(&site).await;
    for body in ["small".to_owned(), "x".repeat(3000)] {
        agent.sender("r").unwrap().send(Event::new(body)).await.unwrap();
        // The sink takes each event by itself, within the time that the request lingers.
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(agent.shutdown().await.undelivered, 0);
    assert_eq!(cluster.values(&cluster.topic), ["small"]);
    assert_eq!(dead_letters(&site).len(), 1);
}

#[actix::test]
#[ignore = "needs Kafka"]
async fn an_event_that_names_a_forbidden_topic_is_set_aside() {
    let cluster = Cluster::apache(1);
    let forbidden = format!("{}-forbidden", cluster.topic);
    cluster.create(&forbidden, &[]);
    java_client(&["forbid", &forbidden, "ada"]);
    let login = prefixed("kafka.producer.", &scram("SCRAM-SHA-256", "ada-secret"));
    let site = sink(&cluster, "KAFKA_SCRAM", &login);
    let stray = Event::new("stray").with_header("topic", &forbidden);
    put(&site, vec![Event::new("before"), stray, Event::new("after")]).await;
    assert_eq!(cluster.values(&cluster.topic), ["before", "after"]);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.contains("authorization")));
}

#[test]
#[ignore = "needs Kafka"]
fn events_wait_for_a_missing_topic_that_only_the_date_names() {
    let cluster = Cluster::apache(1);
    let lines = numbered(0..100);
    let dated = "interceptors = i
        interceptors.i.type = static
        interceptors.i.key = timestamp
        interceptors.i.value = 1720000000000";
    let site = cluster
        .sender("KAFKA_PLAIN", &lines, "topic.metadata.propagation.max.ms = 500")
        .and(&prefixed("a.sources.r.", dated))
        .and(&format!("a.sinks.k.kafka.topic = {}-%Y", cluster.topic));
    let agent = site.start();
    wait_until("the topic is missed", || agent.log().contains("Unknown topic"));
    let topic = format!("{}-2024", cluster.topic);
    cluster.create(&topic, &[]);
    assert_eq!(dead_letters(&site).len(), 0);
    wait_until("all have arrived", || cluster.values(&topic) == lines);
}
