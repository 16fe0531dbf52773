//! flumix beside Apache Flume 1.11 and Java's own tools. These tests run under `.ci/servers`.

#![cfg(all(
    feature = "avro",
    feature = "cli",
    feature = "http",
    feature = "tail",
    feature = "tls"
))]
#![allow(clippy::unwrap_used)]

mod clients;
mod keystores;
mod rpc;
#[path = "../support/mod.rs"]
mod support;
mod takeover;
mod tiers;

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use support::{Running, Site};

/// Options for a JVM that starts fast and shares a small machine. flumix ignores them.
const SMALL_JVM: [&str; 3] = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// Settings that keep a file channel of Flume's small.
const SMALL_FILE_CHANNEL: &str = "type = file\ncapacity = 100000\nminimumRequiredSpace = 1048576";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Program {
    Flume,
    Flumix,
}

impl Program {
    /// Starts the site's agent. Both programs get the same arguments.
    fn start(self, site: &Site) -> Running {
        let mut command = match self {
            Self::Flume => site.program("flume-ng"),
            Self::Flumix => site.command(""),
        };
        command.args(["agent", "-n", "a", "-f", "agent.conf", "--no-reload-conf"]).args(SMALL_JVM);
        site.spawn(command.arg(format!("-Duser.home={}", site.path("home").display())))
    }

    /// Waits until the agent's source of this `name` listens.
    fn wait_for_source(self, agent: &Running, name: &str) {
        agent.wait_for_log(&match self {
            Self::Flume => format!("SOURCE, name: {name} started"),
            Self::Flumix => format!("source {name}: listening on"),
        });
    }

    /// Stops the agent with SIGTERM, after which a JVM exits with 143.
    fn stop(self, agent: Running) {
        agent.stop().with_status(if self == Self::Flume { 143 } else { 0 });
    }
}

/// A port that nothing else gets, even while its agent is down.
fn reserve_port() -> u16 {
    static USED: AtomicU16 = AtomicU16::new(0);
    let first = std::env::var("FLUME_PORT").expect("this test runs under .ci/servers");
    let index = USED.fetch_add(1, Relaxed);
    assert!(index < 80, "the reserved ports are used up");
    first.parse::<u16>().unwrap() + index % 40 + index / 40 * 10_000
}

/// Appends a line for each number to a file of the site.
fn append(site: &Site, name: &str, numbers: Range<usize>) {
    let path = site.path(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    let lines = String::from_iter(numbers.map(|number| format!("event {number};\n")));
    file.write_all(lines.as_bytes()).unwrap();
}

/// The numbers of the events in the files below `folder`. A kill may leave a torn line, which is
/// left out.
fn numbers_in(site: &Site, folder: &str) -> Vec<usize> {
    let text = String::from_utf8(support::read_all(&site.path(folder))).unwrap();
    let events = text.split("event ").filter_map(|event| event.split_once(";\n"));
    events.map(|(number, _)| number.parse().unwrap()).collect()
}

/// Asserts that `found` is `0..count` in order, apart from at most `max_repeats` repeated events.
#[track_caller]
fn assert_in_order(what: &str, found: &[usize], count: usize, max_repeats: usize) {
    let mut next = 0;
    for &number in found {
        assert!(number <= next, "{what}: {number} came before {next}");
        next = next.max(number + 1);
    }
    assert_eq!(next, count, "{what}: the end is missing");
    let repeats = found.len() - count;
    assert!(repeats <= max_repeats, "{what}: {repeats} events were repeated");
}
