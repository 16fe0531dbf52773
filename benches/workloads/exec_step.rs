//! What an `exec` interceptor costs, when its command does next to nothing.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use crate::harness::input::{FULL_SIZE, USUAL, log_lines};
use crate::harness::{Bench, Course, Entrant, TAIL, to_file};

const TITLE: &str = "processing, exec";
/// Makes the benchmark's own program the command.
pub const ARGUMENT: &str = "pass-events";

pub fn run(bench: &Bench) {
    if !bench.wants(TITLE) {
        return;
    }
    let text = log_lines(USUAL, FULL_SIZE);
    bench.provide("in", &text);
    let through = |name, copies: usize| {
        let source = format!(
            "{TAIL}
            interceptors = i
            interceptors.i.type = exec
            interceptors.i.shell = /bin/sh -c
            interceptors.i.command = exec \"$HOST\" {ARGUMENT}
            interceptors.i.concurrency = {copies}"
        );
        Entrant::flumix(name, to_file(&source))
    };
    let entrants = vec![
        Entrant::flumix("no interceptor", to_file(TAIL)),
        through("exec, one copy", 1),
        through("exec, two copies", 2),
    ];
    let laps = bench.race(TITLE, &Course::copy_of(&text), entrants);
    let events = memchr::memchr_iter(b'\n', &text).count() as f64;
    println!("\n| {TITLE} | events/s |\n|---|--:|");
    for (name, lap) in laps {
        println!("| {name} | {:.0} |", events / lap.seconds);
    }
}

/// Answers each event with itself, and flushes whenever it has no more input.
pub fn pass_events() -> io::Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, io::stdin().lock());
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        for piece in [b"[", line.trim_ascii_end(), b"]\n"] {
            output.write_all(piece)?;
        }
        line.clear();
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}
