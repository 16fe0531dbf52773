//! TAILDIR and spooldir, and the framing that they share with exec.

#![cfg(all(feature = "tail", feature = "cli"))]
#![allow(clippy::unwrap_used)]

mod exactly_once;
mod framing;
mod spooldir;
#[path = "../support/mod.rs"]
mod support;
mod taildir;

use std::fs::File;
use std::io::Write;

use support::Site;

fn append(site: &Site, name: &str, content: impl AsRef<[u8]>) {
    let mut file = File::options().create(true).append(true).open(site.path(name)).unwrap();
    file.write_all(content.as_ref()).unwrap();
}

fn rename(site: &Site, from: &str, to: &str) {
    std::fs::rename(site.path(from), site.path(to)).unwrap();
}

/// Runs the agent until the output has `count` lines, and gives its log.
fn run_until(site: &Site, count: usize) -> String {
    let agent = site.start();
    site.wait_for_lines(count);
    agent.stop().succeeded().log
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
