//! What becomes of the events of an `exec` sink whose command dies, hangs or is killed.

use std::collections::BTreeSet;

use rustix::process::{Pid, Signal, kill_process};

use crate::exec::site;
use crate::support::{Site, is_alive, read_all, wait_until};

const FILE_CHANNEL: &str = "a.channels.c.type = file";

/// A sink whose command is Python, which reads ahead. It runs `before` and `after` around its write
/// of each number `n`, of which `count` were written by this run.
fn python(lines: usize, before: &str, after: &str, settings: &str) -> Site {
    let site = site(lines, &format!("command = exec python3 sink.py\n{settings}"));
    site.write(
        "sink.py",
        format!(
            "import os, sys, time
out = open('out/lines', 'ab', buffering=0)
for count, line in enumerate(sys.stdin.buffer):
    n = int(line)
    {before}
    out.write(line)
    {after}
"
        ),
    );
    site
}

fn numbers(site: &Site) -> Vec<usize> {
    site.lines().iter().map(|line| line.parse().unwrap()).collect()
}

/// The numbers in the order in which each first arrived.
fn first_arrivals(site: &Site) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    numbers(site).into_iter().filter(|&number| seen.insert(number)).collect()
}

fn letters(site: &Site) -> Vec<serde_json::Value> {
    let mut files = crate::support::files_in(&site.path("state"));
    files.retain(|file| file.ends_with("letters.jsonl"));
    let text = String::from_iter(files.iter().flat_map(std::fs::read_to_string));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn what_a_command_had_only_read_ahead_is_sent_again() {
    for status in [0, 3] {
        let site = python(400, &format!("if count == 150: sys.exit({status})"), "", "");
        site.run_to_end().succeeded().logged("400 events delivered");
        assert!(first_arrivals(&site).into_iter().eq(1..=400));
    }
}

#[test]
fn a_command_that_takes_one_event_for_each_run_gets_each_once() {
    let site = site(6, "command = read n && echo $n >> out/lines; true");
    site.run_to_end().succeeded();
    assert_eq!((numbers(&site), letters(&site).len()), (vec![1, 2, 3, 4, 5, 6], 0));
}

#[test]
fn the_last_event_is_sent_again_if_the_command_dies_long_after_reading_it() {
    let wait = "while not os.path.exists('go'): time.sleep(0.01)";
    let site = python(
        1,
        &format!("{wait}\n    if os.path.exists('die'): os.remove('die'); sys.exit(3)"),
        "",
        "",
    );
    site.write("die", "");
    let agent = site.start();
    let status = || site.run("status --json -f agent.conf").stdout;
    wait_until("it is committed", || status().contains("\"EventDrainSuccessCount\":1"));
    site.write("go", "");
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(numbers(&site), [1]);
}

#[test]
fn a_command_that_is_killed_at_a_stop_loses_nothing() {
    // The last event is committed while the command hangs, and any other is not.
    for stuck_at in [100, 400] {
        let hang = format!(
            "if n == {stuck_at} and not os.path.exists('stuck'): open('stuck', 'w'); time.sleep(60)"
        );
        let site = python(400, &hang, "", "stopGrace = 10");
        let agent = site.start();
        wait_until("the command hangs", || site.path("stuck").exists());
        agent.stop().succeeded().logged("signal 15");
        let site = site.and("a.sources.r.command = true");
        site.run_to_end().succeeded();
        assert!(first_arrivals(&site).into_iter().eq(1..=400));
    }
}

#[test]
fn a_reload_in_the_middle_of_a_backlog_repeats_nothing() {
    let site = python(3000, "time.sleep(0.0005)", "", "");
    let agent = site.start();
    site.wait_for_lines(100);
    let site = site.and("a.sinks.k.logStdErr = true");
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded");
    site.wait_for_lines(3000);
    agent.stop().succeeded().never_logged("ERROR");
    assert!(numbers(&site).into_iter().eq(1..=3000));
}

#[test]
fn only_what_is_acknowledged_is_committed() {
    for (channel, ack) in [("", "'ok'"), (FILE_CHANNEL, "count + 1")] {
        let ack = format!("print({ack}, flush=True)");
        let site = python(400, "if count == 150: sys.exit(0)", &ack, "acknowledge = true");
        let site = site.and(channel);
        site.run_to_end().succeeded().logged("400 events delivered");
        assert!(numbers(&site).into_iter().eq(1..=400));
    }
}

#[test]
fn events_that_are_read_and_never_acknowledged_stay_in_the_channel() {
    let site = site(50, "command = cat >> out/lines\nacknowledge = true\nacknowledgeTimeout = 300");
    let site = site.and("a.sinks.k.restart = never");
    let agent = site.start();
    agent.wait_for_log("must print `ok` or a count, and flush");
    agent.stop().logged(": 0 events delivered").logged("50 kept");
}

#[test]
fn output_that_is_no_acknowledgement_ends_the_run() {
    for (output, fault) in [("done", "printed `done`"), ("99", "acknowledged 99 lines, and was")] {
        let command = format!("command = read n; echo {output}; exec sleep 60");
        let site = site(5, &format!("{command}\nacknowledge = true\nrestart = never"));
        let agent = site.start();
        agent.wait_for_log("gave up");
        agent.stop().logged(fault).logged(": 0 events delivered");
    }
}

#[test]
fn an_event_that_kills_the_command_every_time_becomes_a_dead_letter() {
    let modes = [("", ""), ("print('ok', flush=True)", "acknowledge = true")];
    for (ack, settings) in modes {
        let site =
            python(400, "if n in (1, 200, 201): sys.exit(f'cannot take {n}')", ack, settings);
        site.run_to_end().succeeded().logged("397 events delivered");
        assert!(first_arrivals(&site).into_iter().eq((2..200).chain(202..=400)));
        assert_eq!(letters(&site).len(), 3);
        for (letter, number) in letters(&site).iter().zip(["1", "200", "201"]) {
            let reason = format!(
                "the command ended with status 1; its stderr ended with: cannot take {number}"
            );
            assert_eq!((&letter["body"], &letter["reason"]), (&number.into(), &reason.into()));
        }
    }
}

#[test]
fn letters_that_are_sent_again_and_still_kill_the_command_are_set_aside_once_each() {
    let site = python(0, "if n % 2 == 0: sys.exit(3)", "", "");
    let lines = (1..=5).map(|number| format!("{{\"version\":1,\"body\":\"{number}\"}}\n"));
    site.write("state/sinks/k/dead-letters/letters.jsonl", String::from_iter(lines));
    site.run("dead-letters resend --state-dir state").succeeded();
    site.run("agent -f agent.conf --state-dir state --exit-when-done").succeeded();
    let bodies = Vec::from_iter(letters(&site).into_iter().map(|letter| letter["body"].clone()));
    assert_eq!((first_arrivals(&site), bodies), (vec![1, 3, 5], vec!["2".into(), "4".into()]));
}

#[test]
fn a_command_that_fails_on_everything_makes_few_dead_letters() {
    let site = site(100, "command = read n; echo $n >> out/lines; exit 3");
    let agent = site.start();
    site.wait_for_lines(8 * 3 + 6 + 12 + 1);
    agent.stop();
    let tries = |number| numbers(&site).iter().filter(|&&it| it == number).count();
    assert_eq!([1, 8, 9, 10].map(tries), [3, 3, 6, 12]);
}

#[test]
fn lines_like_those_that_a_standby_took_over_are_not_skipped() {
    let command = "command = test -e died && exec cat >> out/main; \
                   for _ in 1 2 3 4 5; do read n; done; touch died; exit 3";
    let ten = "yes same | head -n 10";
    let site = site(0, command).and(&format!(
        "a.sources.r.shell = /bin/sh -c
        a.sources.r.command = {ten}; until [ -e go ]; do sleep 0.01; done; {ten}
        a.sinks = k spare
        a.sinks.spare.type = file_roll
        a.sinks.spare.channel = c
        a.sinks.spare.sink.directory = spare
        a.sinkgroups = g
        a.sinkgroups.g.sinks = k spare
        a.sinkgroups.g.processor.type = failover
        a.sinkgroups.g.processor.maxpenalty = 500"
    ));
    let agent = site.start();
    let spare = || read_all(&site.path("spare")).len() / "same\n".len();
    wait_until("the standby has taken over", || spare() + site.lines().len() >= 6);
    wait_until("the command is back", || site.path("out/main").exists());
    let before = spare() + site.lines().len();
    site.write("go", "");
    wait_until("ten more have arrived", || spare() + site.lines().len() >= before + 10);
    agent.stop().succeeded().logged("20 events delivered");
}

#[test]
#[cfg(feature = "tail")]
fn no_line_is_lost_when_the_command_and_the_agent_are_killed() {
    const LINES: usize = 6000;
    for (ack, settings) in [("", ""), ("print('ok', flush=True)", "acknowledge = true")] {
        let before = "if not line.endswith(b'\\n'): break
    if count == 0: open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid')
    if n % 10 == 0: time.sleep(0.002)";
        let site = python(0, before, ack, settings).and(FILE_CHANNEL).and(
            "a.sources.r.type = spooldir\na.sources.r.spoolDir = in\na.sources.r.settleTime = 0",
        );
        site.write("in/lines", String::from_iter((1..=LINES).map(|number| format!("{number}\n"))));
        let (mut agent, mut random) = (site.start(), fastrand::Rng::with_seed(1));
        for round in 0..6 {
            let goal = site.lines().len() + random.usize(100..400);
            let is_done = || numbers(&site).contains(&LINES);
            wait_until("more has arrived", || site.lines().len() >= goal || is_done());
            let pid: u32 = site.read("pid").parse().unwrap();
            if round % 2 == 0 {
                let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
                wait_until("the command is gone", || !is_alive(pid));
            } else {
                agent.kill();
                wait_until("the command is gone", || !is_alive(pid));
                agent = site.start();
            }
        }
        wait_until("all has arrived", || numbers(&site).contains(&LINES));
        agent.stop();
        assert!(first_arrivals(&site).into_iter().eq(1..=LINES) && letters(&site).is_empty());
    }
}
