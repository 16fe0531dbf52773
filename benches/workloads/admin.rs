//! What it costs to be watched: the exec workload with a scraper and a tap, and without.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::input::{self, FULL_SIZE, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{Bench, Course, Entrant, RUN_AGENT};

/// The command waits for the file `go`, so that the watchers are there from the first event.
const CAT: &str = "
a.sources.r.type = exec
a.sources.r.shell = /bin/sh -c
a.sources.r.command = until [ -e go ]; do sleep 0.002; done; exec cat ../in
";
/// Far more often than any monitor scrapes, so that each short run pays for some.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(10);

pub fn run(bench: &Bench) {
    for shape in [input::USUAL, input::SHORT] {
        let title = format!("admin, {} lines", shape.name);
        if bench.wants(&title) {
            let lines = log_lines(shape, FULL_SIZE);
            bench.provide("in", &lines);
            let watched = Entrant::flumix("flumix, scraped and tapped", CAT);
            let entrants = vec![
                Entrant::flumix("flumix", CAT).fed_by(go),
                watched.run_by(&format!("{RUN_AGENT} --admin 0")).fed_by(watch),
                Entrant::flumix("flumix again, to show the noise", CAT).fed_by(go),
            ];
            bench.race(&title, &Course::copy_of(&lines), entrants);
        }
    }
}

fn go(folder: &Path) -> Instant {
    assert!(wait_until(PATIENCE, || folder.join("state/control/socket").exists()));
    std::thread::sleep(SCRAPE_INTERVAL);
    fs::write(folder.join("go"), "").unwrap();
    Instant::now()
}

/// Attaches a tap and a scraper, which end with the agent.
fn watch(folder: &Path) -> Instant {
    assert!(wait_until(PATIENCE, || folder.join("state/control/socket").exists()));
    let tapping = folder.join("tap");
    fs::create_dir(&tapping).unwrap();
    let tap = Process::start("exec \"$FLUMIX\" tap c --state-dir ../state", &tapping);
    let log = |folder: &Path| fs::read_to_string(folder.join("log")).unwrap();
    assert!(wait_until(PATIENCE, || log(&tapping).contains("tapping")));

    let address = log(folder).split('/').find(|it| it.starts_with("127.")).unwrap().to_owned();
    assert!(scrape(&address).unwrap().contains("flumix_channel_size"));
    std::thread::spawn(move || {
        while scrape(&address).is_ok() {
            std::thread::sleep(SCRAPE_INTERVAL);
        }
        drop(tap);
    });
    go(folder)
}

fn scrape(address: &str) -> std::io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}
