//! SIGKILL of the agent at random moments.

use std::fs;

use crate::support::{Site, read_all, wait_until};
use crate::{FILE_CHANNEL, assert_same, kill_repeatedly, script};

/// Passes its input on slowly and in blocks that end within lines, until the file `fast` exists.
const SLOWLY: &str = "if [ -e fast ]; then cat; else
    for _ in $(seq 20); do head -c 9001; sleep 0.01; done; exec sleep 600; fi";

/// JSON lines, of which each `sharing` in a row have the same `id`.
fn input(sharing: usize) -> String {
    let line =
        |n| format!("{{\"id\":{},\"n\":{n},\"x\":\"{}\"}}\n", n / sharing, "x".repeat(n % 90));
    (0..30_000).map(line).collect()
}

fn site(command: &str, settings: &str, input: &str) -> Site {
    let site = script(&format!("{command} | {SLOWLY}"), settings).and(FILE_CHANNEL);
    site.write("in", input);
    site.and("a.sinks.k.sink.rollInterval = 40ms")
}

fn arrives_once(command: &str, settings: &str, sharing: usize) {
    let input = input(sharing);
    let site = site(command, settings, &input);
    assert_eq!(kill_repeatedly(&site, 6, input.len()), 6);
    site.write("fast", "");
    site.run_to_end().succeeded();
    assert_same(&site.output(), &input);
}

/// Prints the lines whose `id` compares so with the first argument.
fn lines_with_id(comparison: &str) -> String {
    format!("awk -F '[:,]' -v id=\"${{1:-id=-1}}\" '$2 {comparison} substr(id, 4) + 0' in")
}

#[test]
fn a_count_of_bytes() {
    arrives_once("tail -c +$((FLUMIX_CURSOR + 1)) in", "cursor.count = bytes", 1);
}

#[test]
fn a_count_of_lines() {
    arrives_once("tail -n +$((FLUMIX_CURSOR + 1)) in", "cursor.count = lines", 1);
}

#[test]
fn a_command_that_goes_on_after_its_position() {
    arrives_once(
        &lines_with_id(">"),
        "cursor.jsonField = id\ncursor.resumeArgs.1 = id={cursor}",
        1,
    );
}

#[test]
fn a_command_that_replays_from_a_shared_position() {
    let settings = "cursor.regex = :([0-9]+)\ncursor.resumeArgs.1 = id={cursor}";
    arrives_once(&lines_with_id(">="), settings, 400);
}

#[test]
fn a_command_that_goes_on_after_a_shared_position() {
    let settings =
        "cursor.jsonField = id\ncursor.resumeArgs.1 = id={cursor}\ncursor.stepBack = true";
    arrives_once(&lines_with_id(">"), settings, 7);
}

/// The second channel, in memory, with a sink that cannot write yet.
const HELD_BACK: &str = "a.channels = c d\na.sinks = k l\na.sources.r.channels = c d
    a.channels.d.type = memory\na.channels.d.capacity = 100000
    a.sinks.l.type = file_roll\na.sinks.l.channel = d\na.sinks.l.sink.directory = other";

#[test]
fn a_file_channel_skips_what_is_read_again_for_a_memory_channel() {
    let input = input(3);
    let settings = "cursor.jsonField = id\ncursor.resumeArgs.1 = id={cursor}";
    let site = site(&lines_with_id(">="), settings, &input).and(HELD_BACK);
    site.write("other", "not a folder");
    let agent = site.start();
    site.wait_for_lines(1000);
    agent.kill();
    fs::remove_file(site.path("other")).unwrap();
    site.write("fast", "");
    site.run_to_end().succeeded();
    assert_same(&site.output(), &input);
    assert_same(&read_all(&site.path("other")), &input);
}

#[test]
fn a_command_without_a_position_may_begin_with_other_lines() {
    let site = script("cat in; [ -e last ] || exec sleep 600", "cursor.regex = (.+)");
    let site = site.and(FILE_CHANNEL).and(HELD_BACK);
    site.write("other", "not a folder");
    site.write("in", "1\n2\n3\n");
    let agent = site.start();
    site.wait_for_lines(3);
    agent.kill();
    fs::remove_file(site.path("other")).unwrap();
    site.write("in", "7\n8\n");
    site.write("last", "");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["1", "2", "3", "7", "8"]);
}

#[test]
fn behind_a_memory_channel_the_position_is_saved_once_the_lines_are_durable() {
    let site = script("tail -n +$((FLUMIX_CURSOR + 1)) in", "cursor.count = lines");
    let is_saved = || {
        let mut files = crate::support::files_in(&site.path("state")).into_iter();
        files.any(|file| file.ends_with("cursor.json"))
    };
    site.write("in", "1\n2\n3\n");
    site.write("out", "not a folder");
    let agent = site.start();
    agent.wait_for_log("ended with status 0");
    agent.wait_for_log("cannot create");
    agent.kill();
    assert!(!is_saved());

    // The command ends before its lines are durable, so the save comes between runs.
    fs::remove_file(site.path("out")).unwrap();
    let agent = site.start();
    wait_until("the position is saved", is_saved);
    agent.kill();
    site.write("in", "1\n2\n3\n4\n");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["1", "2", "3", "4"]);
}
