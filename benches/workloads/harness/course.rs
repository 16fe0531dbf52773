//! What a run must bring about.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::bytes_in;
use crate::support::{files_in, read_all};

/// A workload's input size, and the output that shows it was done.
pub struct Course<'a> {
    pub input_bytes: usize,
    goal: Goal<'a>,
}

enum Goal<'a> {
    /// These bytes, in the files below `out`.
    Text(&'a [u8]),
    /// The same lines in any order, of which this has the sorted list.
    Lines(&'a [u8], Vec<&'a [u8]>),
    /// The agent's last words count this many events, for a sink that leaves no files.
    Report(usize),
}

impl<'a> Course<'a> {
    /// The output is the input.
    pub fn copy_of(input: &'a [u8]) -> Self {
        Self { input_bytes: input.len(), goal: Goal::Text(input) }
    }

    /// The output has the lines of the input, in any order.
    pub fn shuffle_of(input: &'a [u8]) -> Self {
        Self { input_bytes: input.len(), goal: Goal::Lines(input, sorted_lines(input)) }
    }

    /// The output is `kept`.
    pub fn selection_of(input: &[u8], kept: &'a [u8]) -> Self {
        Self { input_bytes: input.len(), goal: Goal::Text(kept) }
    }

    /// The agent ends, and reports an event delivered for each line of the input.
    pub fn count_of(input: &[u8]) -> Self {
        let events = memchr::memchr_iter(b'\n', input).count();
        Self { input_bytes: input.len(), goal: Goal::Report(events) }
    }

    /// The share of the work that is done.
    pub(super) fn progress(&self, folder: &Path) -> f64 {
        match self.goal {
            Goal::Text(text) | Goal::Lines(text, _) => {
                bytes_in(&folder.join("out")) as f64 / text.len() as f64
            }
            Goal::Report(_) => last_words(folder).contains("events delivered").into(),
        }
    }

    /// Whether the output is what was expected or, from a run that was cut short, a part of that.
    pub(super) fn is_right(&self, folder: &Path) -> bool {
        let out = folder.join("out");
        match &self.goal {
            Goal::Text(text) => begins(text, &out),
            Goal::Lines(text, lines) => {
                let output = read_all(&out);
                if output.len() >= text.len() {
                    return sorted_lines(&output) == *lines;
                }
                let whole = sorted_lines(&output[..memchr::memrchr(b'\n', &output).unwrap_or(0)]);
                whole.len() > 1 && whole.iter().all(|line| lines.binary_search(line).is_ok())
            }
            Goal::Report(events) => {
                last_words(folder).ends_with(&format!(" {events} events delivered\n"))
            }
        }
    }
}

/// Whether the files in `out` hold the start of `text`. Reading them whole would take longer than
/// most runs do.
fn begins(text: &[u8], out: &Path) -> bool {
    let (mut rest, mut buffer) = (text, vec![0; 1 << 18]);
    for mut file in files_in(out).iter().map(|path| File::open(path).unwrap()) {
        while let length @ 1.. = file.read(&mut buffer).unwrap() {
            let Some(after) = rest.strip_prefix(&buffer[..length]) else { return false };
            rest = after;
        }
    }
    rest.len() < text.len()
}

fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}

/// The end of the log, which may be long.
fn last_words(folder: &Path) -> String {
    let (log, mut end) = (File::open(folder.join("log")).unwrap(), [0; 100]);
    let start = log.metadata().unwrap().len().saturating_sub(end.len() as u64);
    let length = log.read_at(&mut end, start).unwrap();
    String::from_utf8_lossy(&end[..length]).into_owned()
}
