//! The sinks `file_roll`, `logger`, `null` and `stdout`, fed by `seq`, `stress` and `exec`.

use std::fs;
use std::process::Stdio;

use crate::script;
use crate::support::{Ended, Site, files_in, wait_until};

fn names(site: &Site) -> Vec<String> {
    let files = files_in(&site.path("out"));
    files.iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

/// The name with each digit as `9`.
fn shape(name: &str) -> String {
    name.replace(|letter: char| letter.is_ascii_digit(), "9")
}

#[test]
fn files_roll_under_flumes_names_and_none_is_empty() {
    let site = script("echo one; sleep 1; echo two; sleep 1", "")
        .and("a.sinks.k.sink.directory = out/deep/er\na.sinks.k.sink.rollInterval = 200ms");
    site.run_to_end().succeeded();
    let names = names(&site);
    assert_eq!(shape(&names[0]), "9999999999999-9");
    assert_eq!(names, [1, 2].map(|count| format!("{}-{count}", &names[0][..13])));
    assert_eq!(site.read(&format!("out/deep/er/{}", names[1])), "two\n");
}

#[test]
fn rolltime_never_overwrites_a_file_of_the_same_second() {
    let site = script("echo line", "")
        .and("a.sinks.k.sink.pathManager = org.apache.flume.formatter.output.RollTimePathManager$Builder")
        .and("a.sinks.k.sink.pathManager.prefix = app-\na.sinks.k.sink.pathManager.extension = log");
    (0..4).for_each(|_| drop(site.run_to_end().succeeded()));
    assert_eq!(site.lines(), ["line"; 4]);
    assert_eq!(shape(&names(&site)[0]), "app-99999999999999-9.log");
}

#[test]
fn two_sinks_can_share_a_folder_and_a_channel() {
    let site = Site::with_source("type = seq\ntotalEvents = 50000\nbatchSize = 10")
        .and("a.sinks = k l\na.sinks.l.type = file_roll\na.sinks.l.channel = c")
        .and("a.sinks.l.sink.directory = out");
    site.run_to_end().succeeded().never_logged("ERROR");
    let mut numbers: Vec<u32> = site.lines().iter().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..50_000));
}

#[test]
fn a_deleted_output_file_is_replaced() {
    let site = script("echo one; until [ -e go ]; do sleep 0.01; done; echo two", "");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --exit-when-done"));
    site.wait_for_lines(1);
    fs::remove_dir_all(site.path("out")).unwrap();
    site.write("go", "");
    agent.wait().succeeded();
    assert_eq!(site.lines(), ["two"]);
}

/// Runs an agent whose files may have 16 KiB, so that the fourth write to one is cut short.
fn run_with_small_files(on_signal: &str) -> (Site, Ended) {
    let site = Site::with_source("type = seq\ntotalEvents = 4000\nbatchSize = 1000")
        .and("a.sinks.k.sink.batchSize = 1000");
    let limited = format!(
        "trap {on_signal} XFSZ; ulimit -c 0; ulimit -f 32; \
         exec \"$0\" agent -f agent.conf --exit-when-done"
    );
    let mut shell = site.program("/bin/sh");
    let ended = site.spawn(shell.args(["-c", &limited, env!("CARGO_BIN_EXE_flumix")])).wait();
    (site, ended)
}

#[test]
fn a_write_that_fails_halfway_leaves_no_torn_line() {
    let (site, ended) = run_with_small_files("''");
    ended.succeeded().logged("File too large");
    assert!(site.lines().into_iter().eq((0..4000).map(|number| number.to_string())));
}

#[test]
fn a_write_that_a_kill_cuts_short_is_removed_at_the_next_start() {
    let (site, killed) = run_with_small_files("-");
    assert_eq!((killed.status.code(), site.output().len()), (None, 16_384));
    let site = site.and("a.sources.r.totalEvents = 0");
    site.run_to_end().succeeded();
    assert!(site.lines().into_iter().eq((0..3000).map(|number| number.to_string())));
}

/// The note names an inode, so no recorded one fits. This spells out its layout instead.
#[test]
fn a_last_write_of_version_1_is_understood() {
    let site = Site::with_source("type = seq\ntotalEvents = 0");
    site.write("out/1-1", "whole\nto");
    let file = site.path("out/1-1");
    let inode = std::os::unix::fs::MetadataExt::ino(&file.metadata().unwrap());
    let words = [u64::from(b'1'), inode, 6, 11].map(u64::to_le_bytes);
    let note = [words.as_flattened(), file.to_str().unwrap().as_bytes(), b"\0"].concat();
    site.write("kept/sinks/k/last-write", note);
    site.run("agent -f agent.conf --exit-when-done --state-dir kept").succeeded();
    assert_eq!(site.output(), b"whole\n");
}

#[test]
#[ignore = "needs strace"]
fn files_and_their_folder_are_synced_while_the_agent_runs() {
    let site = script("echo one; until [ -e go ]; do sleep 0.01; done", "");
    let mut strace = site.program("strace");
    strace.args(["-fy", "-e", "fsync,fdatasync", "-o", "calls", env!("CARGO_BIN_EXE_flumix")]);
    let agent = site.spawn(strace.args(["agent", "-f", "agent.conf", "--exit-when-done"]));
    site.wait_for_lines(1);
    let file = format!("/out/{}>", names(&site)[0]);
    wait_until("both are synced", || {
        [&*file, "/out>"].iter().all(|path| site.read("calls").contains(path))
    });
    site.write("go", "");
    agent.wait().succeeded();
}

#[test]
fn stdout_gets_the_events_and_nothing_else() {
    let site = Site::with_source("type = seq\ntotalEvents = 3").and("a.sinks.k.type = stdout");
    assert_eq!(site.run_to_end().succeeded().stdout, "0\n1\n2\n");
}

#[test]
fn a_sink_that_is_stuck_in_a_write_does_not_hold_up_the_stop() {
    let site = script("touch up; yes", "").and("a.sinks.k.type = stdout");
    let mut command = site.command("agent -f agent.conf --stop-timeout 2");
    let mut agent = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let unread = agent.stdout.take().unwrap();
    wait_until("the pipe is full", || rustix::io::ioctl_fionread(&unread).unwrap() >= 60_000);
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&agent),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    wait_until("the agent exits", || agent.try_wait().unwrap().is_some());
    let log = std::io::read_to_string(agent.stderr.take().unwrap()).unwrap();
    assert!(log.contains("sink k: is stuck") && log.contains("agent a stopped"), "{log}");
}

#[test]
fn stress_sends_its_count_into_null() {
    let site = Site::with_source(
        "type = org.apache.flume.source.StressSource\nmaxSuccessfulEvents = 1234",
    )
    .and("a.sinks.k.type = NULL");
    site.run_to_end().succeeded().logged("1234 events delivered");
    let site =
        Site::with_source("type = stress\nsize = 2\nmaxTotalEvents = 2\nmaxEventsPerSecond = 100");
    site.run_to_end().succeeded();
    assert_eq!(site.output(), b"\x7F\x7F\n\x7F\x7F\n");
}
