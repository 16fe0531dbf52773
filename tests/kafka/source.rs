use flumix::source::Kafka;
use flumix::{Agent, Event, channel::Memory};
use futures::StreamExt;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr::*};

use crate::cluster::Cluster;
use crate::support::{Site, wait_until};
use crate::{dead_letters, distinct_lines, numbered, source_of, text};

fn site(cluster: &Cluster) -> Site {
    Site::with_source(&source_of(&cluster.servers))
}

async fn first_event(source: Kafka) -> Event {
    let (sink, mut deliveries) = flumix::sink::stream();
    let agent = Agent::builder().source("r", source, "c").channel("c", Memory::new());
    let agent = agent.sink("k", sink, "c").start().await.unwrap();
    let delivery = deliveries.next().await.unwrap();
    let event = delivery.to_events().remove(0);
    delivery.ack();
    agent.shutdown().await;
    event
}

#[actix::test]
async fn a_record_gives_flumes_headers() {
    let cluster = Cluster::new(2);
    let headers = OwnedHeaders::new().insert(Header { key: "trace-id", value: Some("abc") });
    let record = BaseRecord::to("logs").payload(&b"hi"[..]).key(&b"k"[..]).headers(headers);
    cluster.send([record.partition(1).timestamp(1234)]);
    let event = first_event(Kafka::new(&cluster.servers, "logs").header("trace", "trace-id")).await;
    let expected = [
        ("topic", "logs"),
        ("partition", "1"),
        ("offset", "0"),
        ("timestamp", "1234"),
        ("key", "k"),
        ("trace", "abc"),
    ];
    assert_eq!((event.body(), event.headers()), (&b"hi"[..], &expected.into_iter().collect()));
}

#[actix::test]
async fn the_headers_of_a_flume_event_win_except_for_the_key() {
    let cluster = Cluster::new(1);
    let value = b"\x06\x12timestamp\x027\x0atopic\x02t\x06key\x06old\x00\x04hi";
    cluster.send([BaseRecord::to("logs").payload(&value[..]).key(&b"new"[..])]);
    let event = first_event(Kafka::new(&cluster.servers, "logs").flume_event_format(true)).await;
    let headers = ["timestamp", "topic", "key", "offset"].map(|name| event.header(name).unwrap());
    assert_eq!((event.body(), headers), (&b"hi"[..], ["7", "t", "new", "0"]));
}

#[test]
fn a_record_that_is_no_flume_event_is_set_aside() {
    let cluster = Cluster::new(1);
    let values: [&[u8]; 3] = [b"\x00\x02a", b"plain text", b"\x00\x02b"];
    cluster.send(values.map(|value| BaseRecord::to("logs").payload(value)));
    let site = site(&cluster).and("a.sources.r.useFlumeEventFormat = true");
    let agent = site.start();
    wait_until("all are committed", || cluster.committed() == 3);
    agent.stop().logged("not a Flume event");
    assert_eq!(site.lines(), ["a", "b"]);
    assert!(matches!(&dead_letters(&site)[..], [letter] if letter.contains("plain text")));
}

#[test]
fn a_pattern_matches_whole_names() {
    let cluster = Cluster::new(1);
    let topics = ["app-1", "app-22", "app-x", "my-app-1"];
    topics.iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
    cluster.send(topics.map(|topic| BaseRecord::to(topic).payload(topic.as_bytes())));
    let site = site(&cluster).and(r"a.sources.r.kafka.topics.regex = (?:app)[\\-_]\\d+");
    let agent = site.start();
    site.wait_for_lines(2);
    agent.stop().logged("assigned 2 partition(s)");
    assert_eq!(Vec::from_iter(distinct_lines(&[&site])), ["app-1", "app-22"]);
}

#[test]
fn a_clean_restart_repeats_nothing() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..20_000));
    let site = site(&cluster);
    for half in [0..10_000, 10_000..20_000] {
        cluster.send_lines(&lines[half.clone()]);
        let agent = site.start();
        site.wait_for_lines(half.end);
        agent.stop().succeeded();
        assert_eq!(cluster.committed(), half.end as i64);
    }
    assert!(site.lines() == lines);
}

#[test]
fn a_file_channel_does_not_skip_a_topic_that_is_read_again() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..1000));
    cluster.send_lines(&lines);
    let mut site = site(&cluster).and("a.channels.c.type = file");
    for (group, total) in [("one", 1000), ("other", 2000)] {
        site = site.and(&format!("a.sources.r.kafka.consumer.group.id = {group}"));
        site = site.and("a.channels.c.checkpointDir = checkpoint\na.channels.c.dataDirs = data");
        let agent = site.start();
        site.wait_for_lines(total);
        agent.stop().succeeded();
    }
    assert!(site.lines() == [lines.clone(), lines].concat());
}

#[test]
fn offsets_stay_while_events_are_only_in_memory() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..1000));
    cluster.send_lines(&lines);
    let site = site(&cluster);
    site.write("out", "a file, where the sink needs a folder");
    let agent = site.start();
    agent.wait_for_log("assigned 1 partition(s)");
    // Long enough to fetch, and for several commit intervals.
    std::thread::sleep(std::time::Duration::from_secs(2));
    agent.kill();
    assert_eq!(cluster.committed(), 0);

    std::fs::remove_file(site.path("out")).unwrap();
    let _agent = site.start();
    wait_until("all are committed", || cluster.committed() == 1000);
    assert_eq!(site.lines(), lines);
}

#[test]
fn an_outage_and_broker_faults_lose_nothing() {
    let (cluster, lines) = (Cluster::for_outage(2), numbered(0..20_000));
    cluster.send_lines(&lines[..10_000]);
    cluster.request_errors(RDKafkaApiKey::Fetch, &[RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION; 2]);
    cluster.request_errors(RDKafkaApiKey::OffsetCommit, &[RD_KAFKA_RESP_ERR_NOT_COORDINATOR]);
    let site = site(&cluster);
    let agent = site.start();
    site.wait_for_lines(1);
    cluster.broker_down(1).unwrap();
    agent.wait_for_log("cannot reach Kafka");
    cluster.broker_up(1).unwrap();
    cluster.send_lines(&lines[10_000..]);
    agent.wait_for_log("works again");
    wait_until("all are committed", || cluster.committed() == 20_000);
    assert!(distinct_lines(&[&site]).into_iter().eq(lines));
}

#[test]
fn a_forbidden_topic_is_a_fault_until_it_is_allowed() {
    let cluster = Cluster::new(1);
    cluster.send_lines(&numbered(0..1));
    cluster.topic_error("logs", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let site = site(&cluster).and("a.sources.r.kafka.consumer.metadata.max.age.ms = 500");
    let agent = site.start();
    agent.wait_for_log("refuses the subscription");
    assert!(!agent.log().contains("works again"));
    cluster.topic_error("logs", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    agent.wait_for_log("works again");
    site.wait_for_lines(1);
}

#[test]
fn two_agents_share_a_topic_and_the_survivor_finishes_it() {
    let (cluster, lines) = (Cluster::new(4), numbered(0..60_000));
    let (one, other) = (site(&cluster), site(&cluster));
    let (survivor, victim) = (one.start(), other.start());
    survivor.wait_for_log("assigned 2 partition(s)");
    victim.wait_for_log("assigned 2 partition(s)");
    cluster.send_lines(&lines[..20_000]);
    wait_until("all are committed", || cluster.committed() == 20_000);
    assert_eq!((one.lines().len(), other.lines().len()), (10_000, 10_000));

    cluster.send_lines(&lines[20_000..40_000]);
    victim.kill();
    cluster.send_lines(&lines[40_000..]);
    wait_until("all are committed", || cluster.committed() == 60_000);
    let written = distinct_lines(&[&one, &other]);
    assert!(lines.iter().all(|line| written.contains(line)));
}

#[test]
#[ignore = "needs kcat"]
fn reads_what_kcat_wrote() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..5000));
    let site = site(&cluster);
    site.write("in", text(&lines));
    let mut kcat = site.program("kcat");
    kcat.args(["-P", "-z", "snappy", "-t", "logs", "-l", "-b", &cluster.servers, "in"]);
    site.spawn(&mut kcat).wait().succeeded();
    let _agent = site.start();
    site.wait_for_lines(5000);
    assert!(site.lines() == lines);
}
