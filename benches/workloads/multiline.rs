//! What it costs to join lines into records.

use crate::harness::input::{FULL_SIZE, USUAL, lines_of, log_lines};
use crate::harness::{Bench, Course, Entrant, TAIL, to_file};

pub fn run(bench: &Bench) {
    let title = "multi-line records";
    if !bench.wants(title) {
        return;
    }
    let frames = "\tat com.example.billing.Worker.process(Worker.java:214)\n".repeat(20);
    let mut text = Vec::new();
    for line in lines_of(&log_lines(USUAL, FULL_SIZE)) {
        text.extend(line);
        if memchr::memmem::find(line, b" ERROR ").is_some() {
            text.extend(frames.as_bytes());
        }
    }
    bench.provide("in", &text);
    let starting_with = |name: &str, pattern: &str| {
        // The last record is sent after the timeout, which is not what is measured.
        let source = format!("{TAIL}\nmultiline.startPattern = {pattern}\nmultiline.timeout = 1");
        Entrant::flumix(name, to_file(&source))
    };
    let entrants = vec![
        Entrant::flumix("plain lines", to_file(TAIL)),
        starting_with("starting with a date", "^[0-9]{4}-"),
        starting_with("with a level as the second word", r"^\\S+ (INFO|DEBUG)"),
    ];
    bench.race(title, &Course::copy_of(&text), entrants);
}
