//! The file channel and the spill, through the binary.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

mod damage;
mod folders;
mod formats;
mod import;
mod kill;
mod limits;
mod renames;
mod sinks;
mod spill;
#[path = "../support/mod.rs"]
mod support;
mod takeover;
mod upgrade;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use support::{Site, files_in, prefixed};

fn line(number: usize) -> String {
    format!("{number:09} {}\n", "x".repeat(number % 180))
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(line).collect()
}

/// The file `in` goes through a channel with `settings` to `out`.
fn site(settings: &str) -> Site {
    let site = Site::with_source("type = exec\ncommand = cat in");
    site.write("in", "");
    site.and(&prefixed("a.channels.c.", settings))
}

/// The channel is a file channel in `data`.
fn file_site(settings: &str) -> Site {
    site(&format!("type = file\ndataDirs = data\nminimumRequiredSpace = 1MiB\n{settings}"))
}

/// Runs the agent until `input` is in the channel, with a sink that cannot write.
fn queue(site: &Site, input: &str) {
    site.write("in", input);
    site.write("blocked", "");
    site.write("down.conf", "a.sinks.k.sink.directory = blocked/out");
    let script = "a.sources.r.shell = sh -c\na.sources.r.command = cat in; touch read";
    site.write("agent.conf", format!("{}\n{script}\n", site.read("agent.conf")));
    let _ = fs::remove_file(site.path("read"));
    let agent = site.spawn(&mut site.command("agent -f agent.conf -f down.conf --state-dir kept"));
    support::wait_until("the input is read", || site.path("read").exists());
    agent.stop().succeeded();
    site.write("in", "");
}

/// Runs the agent on the state that [`queue`] left, until the channel is empty.
fn drain(site: &Site) -> support::Ended {
    site.run("agent -f agent.conf --state-dir kept --exit-when-done")
}

fn segments(site: &Site, folder: &str) -> Vec<PathBuf> {
    let mut files = files_in(&site.path(folder));
    files.retain(|path| path.extension().is_some_and(|extension| extension == "events"));
    files
}

#[track_caller]
fn assert_output(site: &Site, expected: &str) {
    let output = site.output();
    assert!(output == expected.as_bytes(), "{} bytes, not {}", output.len(), expected.len());
}
