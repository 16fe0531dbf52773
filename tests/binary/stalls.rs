//! A stalled stderr or a slow start neither holds up events nor keeps a signal waiting.

use std::io::{BufRead, BufReader, PipeReader, Write};

use rustix::io::ioctl_fionbio;
use rustix::process::Signal;

use crate::script;
use crate::support::{Running, Site, is_alive, wait_until};

/// Starts the agent with a full pipe as its stderr. The pipe holds empty lines.
fn start_with_full_stderr(site: &Site, flags: &str) -> (Running, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(b"\n").is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();
    // `spawn` redirects stderr, so the pipe is passed as stdin, and the shell moves it.
    let line = format!("exec \"$0\" agent -f agent.conf {flags} 2>&0 </dev/null");
    let mut command = site.program("/bin/sh");
    command.args(["-c", &line, env!("CARGO_BIN_EXE_flumix")]).stdin(writer);
    (site.spawn(&mut command), reader)
}

/// A script that writes `lines` lines of 1,000 bytes to stderr.
fn flood(lines: usize) -> String {
    format!("yes {} | head -n {lines} >&2", "x".repeat(999))
}

#[test]
fn with_stderr_full_events_flow_and_sigterm_stops_the_agent() {
    let site = script(&format!("{}; seq 100; exec sleep 600", flood(1000)), "logStdErr = true");
    let (agent, _unread) = start_with_full_stderr(&site, "");
    site.wait_for_lines(100);
    agent.stop().succeeded();
}

#[test]
fn with_stderr_full_a_failed_start_still_exits() {
    let site = Site::with_source("type = nonsense");
    let (agent, _unread) = start_with_full_stderr(&site, "");
    agent.wait().with_status(1);
}

#[test]
fn log_lines_that_do_not_fit_are_counted() {
    const LINES: usize = 30_000;
    let commands = format!("{}; echo last >&2; exec sleep 600", flood(LINES - 1));
    let site = script(&commands, "logStdErr = true\nstderrEvents = true");
    let (agent, stderr) = start_with_full_stderr(&site, "--log-format json");
    wait_until("the last line is delivered", || site.output().ends_with(b"last\n"));

    let (mut logged, mut dropped) = (0, 0);
    let lines = BufReader::new(stderr).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    let mut lines = lines.map(|line| serde_json::from_str::<serde_json::Value>(&line).unwrap());
    while dropped == 0 {
        let line = lines.next().unwrap();
        logged += u64::from(line["name"] == "r");
        dropped += line["dropped"].as_u64().unwrap_or(0);
    }
    agent.signal(Signal::TERM);
    let rest: Vec<_> = lines.collect();
    assert_eq!(logged + dropped, LINES as u64);
    assert!(rest.last().unwrap()["message"].as_str().unwrap().starts_with("agent a stopped"));
    agent.wait().succeeded();
}

#[test]
fn a_reader_that_keeps_up_gets_every_line() {
    let ended = script(&flood(10_000), "logStdErr = true").run_to_end().succeeded();
    assert_eq!(ended.log.matches("source r: stderr: x").count(), 10_000);
    ended.logged("agent a stopped");
}

#[test]
fn the_logger_sink_delivers_nothing_that_stderr_has_not_taken() {
    let site = script("seq 1000; exec sleep 600", "").and("a.sinks.k.type = logger");
    let (agent, _unread) = start_with_full_stderr(&site, "--stop-timeout 2s");
    wait_until("the channel holds the events", || {
        site.run("status -f agent.conf --json")
            .stdout
            .replace(' ', "")
            .contains("\"ChannelSize\":1000")
    });
    agent.stop().succeeded();

    site.write("script", "true");
    assert_eq!(site.run_to_end().succeeded().log.matches("Event: {").count(), 1000);
}

#[test]
fn sigterm_does_not_wait_for_a_slow_start() {
    let site = script("touch started", "note = ${slow['key']}").and(
        "a.configfilters = slow\na.configfilters.slow.type = external\n\
         a.configfilters.slow.command = /bin/sh filter",
    );
    site.write("filter", "echo $$ > pid; exec sleep 600");
    let agent = site.start();
    wait_until("the filter runs", || site.read("pid").ends_with('\n'));
    // A start that ran to its end would fail, when the filter timed out.
    agent.stop().succeeded().logged("stopped before it had started");
    assert!(!site.path("started").exists());
    let filter = site.read("pid").trim().parse().unwrap();
    wait_until("the filter's command has ended", || !is_alive(filter));
}
