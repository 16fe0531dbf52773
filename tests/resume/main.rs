//! Commands that resume, through the binary.

#![cfg(all(feature = "cli", feature = "java-regex"))]
#![allow(clippy::unwrap_used)]

mod journald;
mod kills;
mod positions;
mod reloads;
mod settings;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use support::{Site, wait_until};

const FILE_CHANNEL: &str = "a.channels.c.type = file\na.channels.c.minimumRequiredSpace = 1MiB";

/// A site whose source runs `script` in a shell, with more `settings`.
fn script(script: &str, settings: &str) -> Site {
    let site = Site::with_source(&format!("type = exec\ncommand = /bin/sh script\n{settings}"));
    site.write("script", script);
    site
}

/// Starts the agent `kills` times, and kills it a random moment after its output has grown. Gives
/// how many kills came before the output had `total` bytes.
fn kill_repeatedly(site: &Site, kills: usize, total: usize) -> usize {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut early = 0;
    for _ in 0..kills {
        let before = site.output().len();
        let agent = site.start();
        wait_until("it writes", || site.output().len() > before.min(total - 1));
        std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        agent.kill();
        early += usize::from(site.output().len() < total);
    }
    early
}

#[track_caller]
fn assert_same(output: &[u8], expected: &str) {
    let output = String::from_utf8_lossy(output);
    let difference = output.lines().zip(expected.lines()).find(|(got, wanted)| got != wanted);
    assert_eq!(difference, None);
    assert_eq!(output.len(), expected.len());
}
