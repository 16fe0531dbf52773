//! Other programs delete, replace, rename and unmount what an agent has open.

#![cfg(all(target_os = "linux", feature = "default"))]
#![allow(clippy::unwrap_used)]

mod buckets;
mod channel;
mod mounts;
mod outputs;
mod positions;
#[path = "../support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Signal;
use support::{Running, Site, files_in, wait_until};

const FILE_CHANNEL: &str = "
a.channels.c.type = file
a.channels.c.dataDirs = data
a.channels.c.minimumRequiredSpace = 0
";
/// Each sink writes lines to one file in `out` until it stops.
const FILE_ROLL: &str = "a.sinks.k.sink.rollInterval = 0";
const HDFS: &str = "
a.sinks.k.type = hdfs
a.sinks.k.hdfs.path = file:out
a.sinks.k.hdfs.fileType = DataStream
a.sinks.k.hdfs.rollInterval = 0
a.sinks.k.hdfs.rollSize = 0
a.sinks.k.hdfs.rollCount = 0
";

/// A netcat source in front of a memory channel and a `file_roll` sink.
fn site() -> Site {
    Site::with_source("type = netcat\nbind = 127.0.0.1\nport = 0")
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("line {number:05}\n")).collect()
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn of(agent: &Running) -> Self {
        agent.wait_for_log("listening on 127.0.0.1:");
        let log = agent.log();
        let address = log.split("listening on ").nth(1).unwrap().lines().next().unwrap();
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, numbers: Range<usize>) {
        self.0.get_mut().write_all(lines(numbers).as_bytes()).unwrap();
    }

    fn expect_acks(&mut self, count: usize) {
        assert_eq!(
            (&mut self.0).lines().take(count).filter(|it| it.as_ref().unwrap() == "OK").count(),
            count
        );
    }

    /// Sends lines, and waits until each is acknowledged.
    fn store(&mut self, numbers: Range<usize>) {
        self.send(numbers.clone());
        self.expect_acks(numbers.len());
    }
}

/// Does `work` while the agent is frozen, so that the agent meets all of it at once.
fn while_frozen(agent: &Running, work: impl FnOnce()) {
    agent.signal(Signal::STOP);
    wait_until("it is frozen", || support::is_frozen(agent.id()));
    work();
    agent.signal(Signal::CONT);
}

#[track_caller]
fn only_file(site: &Site) -> PathBuf {
    let [file] = files_in(&site.path("out")).try_into().unwrap();
    file
}

fn append(path: &Path, text: &str) {
    File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Puts a new file in the place of the old, as `sed -i` does.
fn replace(path: &Path, content: impl AsRef<[u8]>) {
    let scratch = path.with_extension("edit");
    fs::write(&scratch, content).unwrap();
    fs::rename(scratch, path).unwrap();
}

fn output(site: &Site) -> String {
    String::from_utf8(site.output()).unwrap()
}

/// Starts the agent and stops it again, once its sink has opened and has written `numbers`.
fn run_with(site: &Site, numbers: Range<usize>) -> support::Ended {
    let agent = site.start();
    Client::of(&agent).store(numbers.clone());
    wait_until("they are written", || output(site).contains(&lines(numbers.clone())));
    agent.stop().succeeded()
}
