//! Seeing a running agent: its pages, its socket, and the truth of its counters.

#![cfg(all(feature = "cli", feature = "http"))]
#![allow(clippy::unwrap_used)]

mod commands;
mod counters;
mod dashboard;
mod health;
mod ports;
#[path = "../support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;

use support::{Running, Site};

/// A source that prints `in`, and then each line that is added to it.
const FOLLOW: &str = "type = exec\ncommand = tail -n +1 -f in";

/// An agent with both ports and its socket open.
struct Watched {
    site: Site,
    process: Running,
    admin: String,
    flume: String,
}

impl Watched {
    fn start(site: Site) -> Self {
        let process = site.spawn(&mut site.command(
            "agent -f agent.conf --admin 0 --admin-host logs.example -Dflume.monitoring.type=HTTP \
             -Dflume.monitoring.host=127.0.0.1 -Dflume.monitoring.port=0",
        ));
        process.wait_for_log("/metrics\n");
        support::wait_until("the socket is open", || {
            site.run("status -f agent.conf").status.success()
        });
        let log = process.log();
        let mut addresses = log.split("http://").skip(1).map(|rest| rest.split('/').next());
        let [admin, flume] = [(); 2].map(|()| addresses.next().flatten().unwrap().to_owned());
        Self { site, process, admin, flume }
    }

    /// One whose source has read `lines`.
    fn following(lines: impl AsRef<[u8]>, config: &str) -> Self {
        let site = Site::with_source(FOLLOW).and(config);
        site.write("in", lines);
        Self::start(site)
    }

    fn get(&self, path: &str) -> (u16, String) {
        request(&self.admin, &format!("GET {path}"), &self.admin)
    }

    #[track_caller]
    fn wait_for_metric(&self, line: &str) {
        support::wait_until(line, || self.get("/metrics").1.lines().any(|it| it == line));
    }
}

/// Gives the status and the body.
fn request(address: &str, line: &str, host: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.20000}");
}
