//! A file's lines into Kafka, beside `kcat -P`. The broker is the mock cluster, in this process.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::input::{self, log_lines};
use crate::harness::{
    Bench, CAT, MEMORY, Process, RUN_AGENT, flow, is_installed, median, wait_until,
};

const SIZE: usize = 150_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The mock keeps only the end of a topic, so this many records are compared with the input.
const CHECKED_RECORDS: usize = 500;

const SINK: &str = "type = kafka\nkafka.bootstrap.servers = $BROKER\nkafka.topic = logs";
const KCAT: &str = "exec kcat -P -b $BROKER -t logs -l ../in";

pub fn run(bench: &Bench) {
    for shape in [input::USUAL, input::SHORT, input::LONG] {
        let title = format!("kafka, {} lines", shape.name);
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
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("logs", 1, 1).unwrap();
    let broker = cluster.bootstrap_servers();
    let observer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &broker)
        .set("group.id", "g")
        .create()
        .unwrap();
    let stored = || observer.fetch_watermarks("logs", 0, TIME_LIMIT).unwrap().1 as usize;
    assert_eq!(stored(), 0);

    let folder = bench.folder(&config.replace("$BROKER", &broker));
    let (begun, mut peak) = (Instant::now(), 0.0);
    let process = Process::start(&command.replace("$BROKER", &broker), folder.path());
    wait_until(TIME_LIMIT, || {
        std::thread::sleep(Duration::from_millis(4));
        peak = process.peak_mib().unwrap_or(peak);
        stored() >= lines.len()
    });
    let seconds = begun.elapsed().as_secs_f64();
    drop(process);

    assert_eq!(stored(), lines.len(), "{command}");
    let mut end = TopicPartitionList::new();
    end.add_partition_offset("logs", 0, Offset::Offset((lines.len() - CHECKED_RECORDS) as i64))
        .unwrap();
    observer.assign(&end).unwrap();
    for line in &lines[lines.len() - CHECKED_RECORDS..] {
        assert_eq!(observer.poll(TIME_LIMIT).unwrap().unwrap().payload(), Some(*line));
    }
    (seconds, peak)
}
