//! What each run is given, and what is skipped of its output.

use std::fs;

use crate::script;
use crate::support::Site;

/// The command prints the next of `outputs` in each run, and fails unless that is the last. It
/// notes its cursor and its arguments in `given`.
fn runs(outputs: &[&str], settings: &str) -> Site {
    let command = "echo \"${FLUMIX_CURSOR-unset}|$*\" >> given; run=$(wc -l < given)
        cat run-$run; [ ! -e run-$((run + 1)) ]";
    let site = script(command, &format!("restart = on_failure\nrestartThrottle = 1\n{settings}"));
    for (index, output) in outputs.iter().enumerate() {
        site.write(&format!("run-{}", index + 1), output);
    }
    site
}

fn given(site: &Site) -> Vec<String> {
    site.read("given").lines().map(str::to_owned).collect()
}

#[test]
fn each_run_gets_the_last_position_and_no_half_line_is_delivered() {
    let settings = "cursor.regex = ^(\\\\w+) \ncursor.resumeArgs.1 = --after={cursor}
        cursor.firstArgs.1 = --new";
    let site = runs(&["a 1\nb 2\nc hal", "", "c half\nd unended"], settings);
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["a 1", "b 2", "c half", "d unended"]);
    site.write("run-4", "e 5\n");
    site.run_to_end().succeeded();
    assert_eq!(given(&site), ["unset|--new", "b|--after=b", "b|--after=b", "d|--after=d"]);
}

#[test]
fn a_stop_delivers_no_half_line() {
    let site =
        script("trap exit TERM; printf 'one\\ntw'; sleep 600 & wait", "cursor.count = bytes");
    let agent = site.start();
    site.wait_for_lines(1);
    agent.stop().succeeded();
    site.write("script", "echo resumed at $FLUMIX_CURSOR");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["one", "resumed at 4"]);
}

#[test]
fn a_half_record_is_not_delivered() {
    let settings =
        "cursor.regex = ^([0-9]+)\nmultiline.startPattern = ^[0-9]\nmultiline.timeout = 1h";
    let site = runs(&["1\n at a\n2\n at b\n", "2\n at b\n at c\n"], settings);
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["1", " at a", "2", " at b", " at c"]);
}

#[test]
fn the_pieces_of_a_half_line_are_not_repeated() {
    let outputs = ["1 a\n2 bbbbbbccccccccdddd", "2 bbbbbbccccccccddddddddee\n3 f\n"];
    let site = runs(&outputs, "cursor.regex = ^([0-9]+) \nmaxLineLength = 8");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["1 a", "2 bbbbbb", "cccccccc", "dddddddd", "ee", "3 f"]);
    assert_eq!(given(&site), ["unset|", "1|"]);
}

#[test]
fn lines_without_a_position_displace_no_line_that_has_one() {
    let outputs = ["banner\n1 a\n more\n1 b\nerror\n", "banner\n1 a\n more\n1 b\n1 c\n"];
    let site = runs(&outputs, "cursor.regex = ^([0-9]+)");
    site.run_to_end().succeeded().logged("exec.unplaced = 2");
    assert_eq!(site.lines(), ["banner", "1 a", " more", "1 b", "error", "banner", "1 c"]);
}

#[test]
fn a_possible_gap_in_a_shared_position_is_logged() {
    let site = runs(&["1 a\n1 b\n", "2 d\n"], "cursor.regex = ^([0-9]+)");
    site.run_to_end().succeeded().logged("set `cursor.stepBack = true`");
}

#[test]
fn a_position_stays_text() {
    let odd = "$(touch run) `touch run`; 'x' \"y\" {cursor} *";
    let unusable = format!("--option\na\0b\n{}\n", "x".repeat(5000));
    let site = runs(
        &[&format!("{odd}\n{unusable}"), ""],
        "cursor.regex = (.+)\ncursor.resumeArgs.1 = {cursor}",
    );
    site.run_to_end().succeeded();
    assert_eq!(given(&site)[1], format!("{odd}|{odd}"));
    assert_eq!(site.lines().len(), 4);
    assert!(!site.path("run").exists());
}

#[test]
fn a_cursor_of_another_kind_starts_over() {
    let site = runs(&["a\n"], "cursor.count = bytes").and(crate::FILE_CHANNEL);
    site.run_to_end().succeeded();
    let site = site.and("a.sources.r.cursor.count = lines");
    for (run, output) in [("run-2", "b\n"), ("run-3", "c\n")] {
        site.write(run, output);
        let ended = site.run_to_end().succeeded();
        assert_eq!(ended.log.contains("starts over"), run == "run-2");
    }
    assert_eq!(given(&site), ["unset|", "unset|", "1|"]);
    assert_eq!(site.lines(), ["a", "b", "c"]);
}

#[test]
fn a_stored_position_opens_and_a_damaged_one_is_set_aside() {
    let site = runs(&["7 a\n7 b\n7 c\n"], "cursor.regex = ^([0-9]+)");
    let run = || site.run("agent -f agent.conf --state-dir kept --exit-when-done").succeeded();
    site.write("kept/sources/r/cursor.json", include_str!("../data/positions-v1/cursor"));
    run();
    assert_eq!(site.lines(), ["7 c"]);

    site.write("kept/sources/r/cursor.json", "{\"version\":1,\"sta");
    site.write("run-2", "");
    run().logged("is damaged");
    assert_eq!(given(&site), ["7|", "unset|"]);
}

#[test]
fn the_command_waits_until_its_position_can_be_read() {
    let site = script("echo ran", "cursor.count = lines\nrestartThrottle = 20");
    fs::create_dir_all(site.path("kept/sources/r/cursor.json")).unwrap();
    let agent =
        site.spawn(&mut site.command("agent -f agent.conf --state-dir kept --exit-when-done"));
    agent.wait_for_log("cursor.json");
    assert!(site.lines().is_empty());
    fs::remove_dir(site.path("kept/sources/r/cursor.json")).unwrap();
    agent.wait().succeeded();
    assert_eq!(site.lines(), ["ran"]);
}
