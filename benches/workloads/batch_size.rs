//! What a source's `batchSize` costs in speed and memory, beside the default.

use std::cell::LazyCell;

use crate::harness::input::{FULL_SIZE, USUAL, log_lines};
use crate::harness::{Bench, CAT, Course, Entrant, MEMORY, ON_DISK, ONE_FILE, TAIL, flow};

const SPOOL: &str = "type = spooldir\nspoolDir = spool\nsettleTime = 0\npollDelay = 1";

/// Each source's name and settings, and the command that prepares its folder.
const SOURCES: [(&str, &str, &str); 3] = [
    ("exec", CAT, "true"),
    ("TAILDIR", TAIL, "true"),
    ("spooldir", SPOOL, "mkdir spool && ln ../in spool"),
];
const CHANNELS: [(&str, &str); 2] = [("memory", MEMORY), ("file", ON_DISK)];
const BATCH_SIZES: [usize; 3] = [100, 20, 1];

/// A table's name is like `batchSize, TAILDIR, file channel`.
pub fn run(bench: &Bench) {
    let text = LazyCell::new(|| {
        let text = log_lines(USUAL, FULL_SIZE);
        bench.provide("in", &text);
        text
    });
    for (source_name, source, preparation) in SOURCES {
        for (channel_name, channel) in CHANNELS {
            let title = format!("batchSize, {source_name}, {channel_name} channel");
            if !bench.wants(&title) {
                continue;
            }
            let entrant = |name: &str, source: &str| {
                Entrant::flumix(name, flow(source, channel, ONE_FILE)).prepared_by(preparation)
            };
            let mut entrants = vec![entrant("default", source)];
            for size in BATCH_SIZES {
                entrants.push(entrant(&size.to_string(), &format!("{source}\nbatchSize = {size}")));
            }
            bench.race(&title, &Course::copy_of(&text), entrants);
        }
    }
}
