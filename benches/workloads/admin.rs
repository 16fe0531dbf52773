//! What it costs to be watched: the exec workload with a scraper and a tap, and without.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::{self, FULL_SIZE, log_lines};
use crate::harness::{Bench, Course, Entrant, Process, to_file, wait_until};

/// The command waits for the file `go`, so that the watchers are there from the first event.
const GATED_CAT: &str = "type = exec\nshell = /bin/sh -c
    command = until [ -e go ]; do sleep 0.002; done; exec cat ../in";
/// Far more often than any monitor scrapes, so that each short run pays for some.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(100);
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(bench: &Bench) {
    let title = "being watched";
    if bench.wants(title) {
        let lines = log_lines(input::USUAL, FULL_SIZE);
        bench.provide("in", &lines);
        let agent = |name| Entrant::flumix(name, to_file(GATED_CAT));
        let entrants = vec![
            agent("flumix").fed_by(start_input),
            agent("flumix, scraped and tapped").with_arguments("--admin 0").fed_by(watch),
            agent("flumix again, to show the noise").fed_by(start_input),
        ];
        bench.race(title, &Course::copy_of(&lines), entrants);
    }
}

/// Lets the command begin once the agent is up, and gives that moment.
fn start_input(folder: &Path) -> Instant {
    assert!(wait_until(START_TIMEOUT, || folder.join("state/control/socket").exists()));
    std::thread::sleep(SCRAPE_INTERVAL);
    fs::write(folder.join("go"), "").unwrap();
    Instant::now()
}

/// Attaches a tap and a scraper, which end with the agent.
fn watch(folder: &Path) -> Instant {
    assert!(wait_until(START_TIMEOUT, || folder.join("state/control/socket").exists()));
    let tapping = folder.join("tap");
    fs::create_dir(&tapping).unwrap();
    let tap = Process::start("exec \"$FLUMIX\" tap c --state-dir ../state", &tapping);
    let is_tapping = || fs::read_to_string(tapping.join("log")).unwrap().contains("tapping");
    assert!(wait_until(START_TIMEOUT, is_tapping));

    assert!(get(folder, "/metrics").unwrap().contains("flumix_channel_size"));
    let site = folder.to_owned();
    std::thread::spawn(move || {
        while get(&site, "/metrics").is_ok() {
            std::thread::sleep(SCRAPE_INTERVAL);
        }
        drop(tap);
    });
    start_input(folder)
}

/// A page of the agent that runs in `folder` with `--admin 0`, and has logged its address there.
pub fn get(folder: &Path, page: &str) -> io::Result<String> {
    let log = fs::read_to_string(folder.join("log"))?;
    let address =
        log.split('/').find(|it| it.starts_with("127.")).ok_or(io::ErrorKind::NotFound)?;
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    write!(stream, "GET {page} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}
