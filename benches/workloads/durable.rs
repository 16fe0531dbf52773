//! The file channel, with every put synced.

use std::fs;
use std::time::{Duration, Instant};

use flumix::channel::{Backlog, File};
use flumix::{Agent, Event, sink, source};

use crate::input::{self, FULL_SIZE, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{Bench, Course, Entrant, RUN_AGENT, TO_FILE, files_in};

/// The source that reads `../in`.
const SOURCE: &str =
    "a.sources.r.type = TAILDIR\na.sources.r.filegroups = g\na.sources.r.filegroups.g = ../in\n";
const CHANNEL: &str = "a.channels.c.type = file\na.channels.c.dataDirs = data\n";
const SMALL: &str = "a.channels.c.capacity = 1000\na.channels.c.transactionCapacity = 100\n";

pub fn run(bench: &Bench) {
    for shape in [input::USUAL, input::SHORT] {
        let title = format!("durable, file to file, {} lines", shape.name);
        if bench.wants(&title) {
            throughput(bench, &title, &log_lines(shape, FULL_SIZE));
        }
    }
    if bench.wants("durable, senders") {
        [1, 64].into_iter().for_each(|senders| single_events(bench, senders));
    }
    if bench.wants("durable, backlog") {
        large_backlog(bench);
    }
}

fn throughput(bench: &Bench, title: &str, lines: &[u8]) {
    bench.provide("in", lines);
    let entrants = vec![
        Entrant::tool("dd, every 2 MiB synced", "dd if=../in of=out/copy bs=2M oflag=dsync"),
        Entrant::flumix("flumix", &format!("{SOURCE}{CHANNEL}")),
        Entrant::flumix("flumix, capacity 1000", &format!("{SOURCE}{CHANNEL}{SMALL}")),
    ];
    bench.race(title, &Course::copy_of(lines), entrants);
}

/// Each sender waits for the sync of one event before it sends the next.
fn single_events(bench: &Bench, senders: u64) {
    const EACH: u64 = 1000;
    let folder = bench.folder("");
    let builder = Agent::builder()
        .source("r", source::Input::new(), "c")
        .channel("c", File::new(folder.path().join("data")))
        .sink("k", sink::FileRoll::new(folder.path().join("out")), "c");
    actix::System::new().block_on(async {
        let agent = builder.start().await.unwrap();
        let (sender, begun) = (agent.sender("r").unwrap(), Instant::now());
        let send = async |_| {
            for _ in 0..EACH {
                sender.send(Event::new(vec![b'x'; 150])).await.unwrap();
            }
        };
        futures::future::join_all((0..senders).map(send)).await;
        let (events, time) = (senders * EACH, begun.elapsed());
        let report = agent.shutdown().await;
        assert_eq!(report.delivered, events);
        let syncs: u64 = report.status.components.iter().map(|part| part.counter("syncs")).sum();
        let rate = events as f64 / time.as_secs_f64();
        println!("durable: {senders} senders, {rate:.0} events/s, {} to a sync", events / syncs);
    });
}

/// Kills an agent whose sink cannot write once it holds 5 GB, and starts it again.
fn large_backlog(bench: &Bench) {
    const BYTES: u64 = 5_000_000_000;
    let line = "x".repeat(149);
    let config = format!(
        "{TO_FILE}{CHANNEL}a.channels.c.capacity = 1000000000\na.channels.c.byteCapacity = {BYTES}\n\
         a.sources.r.type = exec\na.sources.r.command = yes {line}\n"
    );
    let folder = bench.folder(&config);
    let (data, out) = (folder.path().join("data"), folder.path().join("out"));
    let size = |folder| files_in(folder).iter().flat_map(fs::metadata).map(|file| file.len()).sum();
    fs::remove_dir(&out).and_then(|()| fs::write(&out, "")).unwrap();
    let filler = Process::start(RUN_AGENT, folder.path());
    assert!(wait_until(Duration::from_secs(300), || data.exists() && BYTES <= size(&data)));
    drop(filler);
    let events = Backlog::open(&[&data]).unwrap().events();
    fs::remove_file(&out).and_then(|()| fs::create_dir(&out)).unwrap();

    let begun = Instant::now();
    let agent = Process::start(RUN_AGENT, folder.path());
    assert!(wait_until(Duration::from_secs(60), || 0 < size(&out)));
    let first = begun.elapsed();
    assert!(wait_until(Duration::from_secs(60), || BYTES / 10 < size(&out)));
    let peak = agent.peak_mib().unwrap();
    println!("durable: {events} events (5 GB) queued, first out in {first:.0?}, in {peak:.1} MiB");
    agent.stop();
    let output = fs::read_to_string(&files_in(&out)[0]).unwrap();
    assert!(output.lines().all(|written| written == line));
}
