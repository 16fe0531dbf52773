//! A file's lines into Kafka, beside `kcat -P`.
//!
//! The broker is Apache Kafka under `.ci/servers --only kafka`, and otherwise the mock cluster, in this
//! process.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::input::{self, log_lines};
use crate::harness::{
    Bench, CAT, MEMORY, Process, RUN_AGENT, flow, is_installed, median, wait_until,
};

const SIZE: usize = 150_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The mock keeps only the end of a topic, so this many records are compared with the input.
const CHECKED_RECORDS: usize = 500;

const SINK: &str = "type = kafka\nkafka.bootstrap.servers = $BROKER\nkafka.topic = $TOPIC";
const KCAT: &str = "exec kcat -P -b $BROKER -t $TOPIC -l ../in";

/// A new topic with one partition, which lasts for one lap.
struct Topic {
    name: String,
    address: String,
    broker: Broker,
}

enum Broker {
    Apache(AdminClient<DefaultClientContext>),
    Mock { _cluster: MockCluster<'static, DefaultProducerContext> },
}

fn apache_address() -> Option<String> {
    std::env::var("KAFKA_PLAIN").ok()
}

impl Topic {
    fn create() -> Self {
        let name = format!("bench-{:08x}", fastrand::u32(..));
        let Some(address) = apache_address() else {
            let cluster = MockCluster::new(1).unwrap();
            cluster.create_topic(&name, 1, 1).unwrap();
            let address = cluster.bootstrap_servers();
            return Self { name, address, broker: Broker::Mock { _cluster: cluster } };
        };
        let admin: AdminClient<_> =
            ClientConfig::new().set("bootstrap.servers", &address).create().unwrap();
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
        block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        Self { name, address, broker: Broker::Apache(admin) }
    }

    fn fill_in(&self, text: &str) -> String {
        text.replace("$BROKER", &self.address).replace("$TOPIC", &self.name)
    }

    fn delete(self) {
        if let Broker::Apache(admin) = &self.broker {
            let deleted = block_on(admin.delete_topics(&[&self.name], &AdminOptions::new()));
            deleted.unwrap().remove(0).unwrap();
        }
    }
}

pub fn run(bench: &Bench) {
    for shape in [input::USUAL, input::SHORT, input::LONG] {
        let broker = if apache_address().is_some() { "Apache" } else { "mock" };
        let title = format!("kafka ({broker}), {} lines", shape.name);
        if bench.wants(&title) {
            race(bench, &title, &log_lines(shape, SIZE));
        }
    }
}

fn race(bench: &Bench, title: &str, input: &[u8]) {
    bench.provide("in", input);
    let lines: Vec<_> = input.trim_ascii_end().split(|&byte| byte == b'\n').collect();
    let idempotent = KCAT.replace("-P", "-P -X enable.idempotence=true");
    let mut entrants = vec![
        ("kcat -P", KCAT, String::new()),
        ("kcat -P, idempotent", &idempotent, String::new()),
        ("flumix", RUN_AGENT, flow(CAT, MEMORY, SINK)),
    ];
    entrants.retain(|(name, ..)| !name.starts_with("kcat") || is_installed("kcat"));
    let mut laps = vec![Vec::new(); entrants.len()];
    // A lap that is not counted lets the broker's JVM compile its code.
    lap(bench, entrants[0].1, &entrants[0].2, &lines);
    for _ in 0..bench.runs {
        for ((_, command, config), laps) in entrants.iter().zip(&mut laps) {
            laps.push(lap(bench, command, config, &lines));
        }
    }
    println!("\n| {title} | MB/s | ÷ first | peak MiB |\n|---|--:|--:|--:|");
    let mut first = None;
    for ((name, ..), laps) in entrants.iter().zip(laps) {
        let (seconds, peak) = median(laps, |(seconds, _)| *seconds);
        let rate = input.len() as f64 / 1e6 / seconds;
        println!("| {name} | {rate:.0} | {:.2} | {peak:.0} |", rate / *first.get_or_insert(rate));
    }
}

/// Gives the seconds until the broker has every line, and the peak memory in MiB.
fn lap(bench: &Bench, command: &str, config: &str, lines: &[&[u8]]) -> (f64, f64) {
    let topic = Topic::create();
    let observer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &topic.address)
        .set("group.id", "g")
        .create()
        .unwrap();
    let watermarks = || observer.fetch_watermarks(&topic.name, 0, TIME_LIMIT);
    let stored = || watermarks().unwrap().1 as usize;
    assert!(wait_until(TIME_LIMIT, || watermarks() == Ok((0, 0))));

    let folder = bench.folder(&topic.fill_in(config));
    let (begun, mut peak) = (Instant::now(), 0.0);
    let process = Process::start(&topic.fill_in(command), folder.path());
    wait_until(TIME_LIMIT, || {
        std::thread::sleep(Duration::from_millis(4));
        peak = process.peak_mib().unwrap_or(peak);
        stored() >= lines.len()
    });
    let seconds = begun.elapsed().as_secs_f64();
    drop(process);

    assert_eq!(stored(), lines.len(), "{command}");
    let mut end = TopicPartitionList::new();
    end.add_partition_offset(
        &topic.name,
        0,
        Offset::Offset((lines.len() - CHECKED_RECORDS) as i64),
    )
    .unwrap();
    observer.assign(&end).unwrap();
    for line in &lines[lines.len() - CHECKED_RECORDS..] {
        assert_eq!(observer.poll(TIME_LIMIT).unwrap().unwrap().payload(), Some(*line));
    }
    drop(observer);
    topic.delete();
    (seconds, peak)
}
