//! The `exec` interceptor.

use std::time::Duration;

use flumix::interceptor::Exec;
use flumix::metrics::{SET_ASIDE, STEP_RETRIES};
use flumix::testkit::CollectingSink;
use flumix::{Batch, Event, Route};
use rustix::process::{Pid, Signal, kill_process};

use crate::faults::{agent, numbers};
use crate::recipes::block;
use crate::support::{Site, is_alive, prefixed, read_all, until, wait_until};

/// Answers with the event `$e` as it is.
const PASS: &str = r#"printf '[%s]\n' "$e""#;

/// A shell script that runs `body` for each event `$e`, whose body is `$n`.
fn script(body: &str) -> String {
    format!("while IFS= read -r e; do\nn=${{e##*:\\\"}}; n=${{n%\\\"*}}\n{body}\ndone\n")
}

/// The numbers up to `count` pass through `script`.
fn site(count: usize, script: &str, settings: &str) -> Site {
    let step = format!("type = exec\ncommand = sh step.sh\n{settings}");
    let site = Site::with_source(&format!("type = exec\ncommand = seq {count}\ninterceptors = i"));
    site.write("step.sh", script);
    site.and(&prefixed("a.sources.r.interceptors.i.", &step))
}

fn texts(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

/// Runs the agent to its end, and gives the body and the reason of each dead letter.
fn run_for_letters(site: &Site) -> Vec<(String, String)> {
    site.run("agent -f agent.conf --exit-when-done --state-dir st").succeeded();
    let letters = read_all(&site.path("st/sources/r/dead-letters"));
    let letters = serde_json::Deserializer::from_slice(&letters).into_iter::<serde_json::Value>();
    let field = |letter: &serde_json::Value, name| letter[name].as_str().unwrap().to_owned();
    letters.flatten().map(|letter| (field(&letter, "body"), field(&letter, "reason"))).collect()
}

#[test]
fn the_python_step_of_the_manual_does_what_the_page_shows() {
    let (_, page) = include_str!("../../docs/processing.md").split_once("## A command").unwrap();
    let site = Site::with_source("type = exec\ncommand = cat sample.log");
    let site = site.and(block(page, "properties"));
    assert!(block(page, "python").lines().count() <= 10);
    site.write("step.py", block(page, "python"));
    site.write("sample.log", block(page, "log"));
    let shown = site.run("test -f agent.conf sample.log").succeeded().never_logged("warning");
    assert_eq!(shown.stdout, block(page, "text"));
    site.run_to_end().succeeded();
    let bodies = shown.stdout.lines().filter_map(|line| line.strip_prefix("  body   "));
    assert_eq!(site.lines(), Vec::from_iter(bodies));
}

#[actix::test]
async fn any_event_comes_back_as_it_was_sent() {
    let bodies: [&[u8]; 5] =
        [b"", b"\xFF\x00", b"two\nlines \"\\", "é".as_bytes(), &[b'x'; 1 << 20]];
    let events = bodies.map(|body| Event::new(body.to_vec()).with_header("a\n", "\"b\""));
    let wrap = "import sys\nfor line in sys.stdin.buffer:\n    \
                sys.stdout.buffer.write(b'\\xef\\xbb\\xbf [' + line.strip() + b'] \\r\\n\\n')\n    \
                sys.stdout.flush()";
    let (route, sink) = (Route::to(["c"]), CollectingSink::new());
    let route = route.intercept(Exec::new(["python3", "-c", wrap]));
    let agent = agent(route, &sink).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(Batch::from_iter(events.clone())).await.unwrap();
    assert!(agent.shutdown().await.is_lossless());
    assert!(sink.events() == events);
}

#[test]
fn copies_work_side_by_side_and_keep_the_order() {
    // No copy answers until all three have an event.
    let meet = "touch copies/$$; until [ $(ls copies | wc -l) -ge 3 ]; do sleep 0.01; done";
    let body = format!(
        "[ $met ] || {{ {meet}; met=yes; }}
        case $n in *0) echo [];; *1) echo \"[$e,$e]\";; *) {PASS};; esac"
    );
    let site = site(3000, &script(&body), "concurrency = 3\ntimeout = 1m");
    std::fs::create_dir(site.path("copies")).unwrap();
    site.run_to_end().succeeded().never_logged("ERROR");
    let copies = |number: usize| vec![number; [0, 2].get(number % 10).copied().unwrap_or(1)];
    assert_eq!(site.lines(), texts((1..=3000).flat_map(copies)));
    assert_eq!(crate::support::files_in(&site.path("copies")).len(), 3);
}

#[test]
fn the_event_to_blame_becomes_a_dead_letter_and_the_rest_go_on() {
    let body = format!(
        "case $n in
        1|50) echo \"cannot take $n\" >&2; exit 3;;
        60) echo hangs >&2; sleep 60;;
        70) echo 'not JSON';;
        80) echo \"[$e,{{\\\"headers\\\":{{}}}}]\";;
        *) {PASS};;
        esac"
    );
    let site = site(100, &script(&body), "timeout = 1s");
    let expected = [
        ("1", "ended with status 3; its stderr ended with: cannot take 1"),
        ("50", "ended with status 3; its stderr ended with: cannot take 50"),
        ("60", "gave no answer in 1s, its `timeout`; its stderr ended with: hangs"),
        ("70", "answered with a line that is no JSON array of events"),
        ("80", "missing field `body`"),
    ];
    let letters = run_for_letters(&site);
    assert_eq!(letters.len(), expected.len(), "{letters:?}");
    for ((body, reason), (number, cause)) in letters.iter().zip(expected) {
        assert!(body == number && reason.contains(cause), "{body}: {reason}");
    }
    assert_eq!(site.lines(), texts((2..=100).filter(|n| ![50, 60, 70, 80].contains(n))));
}

#[test]
fn answers_that_a_crash_left_unprinted_do_not_shift_the_blame() {
    // It prints only when it has nothing more to read.
    let python = "import os
rest = b''
while chunk := os.read(0, 1 << 20):
    *lines, rest = (rest + chunk).split(b'\\n')
    assert all(b'\"77\"' not in line for line in lines)
    os.write(1, b''.join(b'[%s]\\n' % line for line in lines))";
    let site = site(100, "exec python3 step.py", "");
    site.write("step.py", python);
    let letters = run_for_letters(&site);
    assert!(letters.len() == 1 && letters[0].0 == "77" && letters[0].1.contains("AssertionError"));
    assert_eq!(site.lines(), texts((1..77).chain(78..=100)));
}

#[test]
fn an_event_that_gets_no_answer_repeats_no_other() {
    let site = site(12, &script(&format!("[ $n = 3 ] || {PASS}")), "timeout = 1s");
    let letters = run_for_letters(&site);
    assert!(letters.len() == 1 && letters[0].0 == "3" && letters[0].1.contains("`[]` drops one"));
    assert_eq!(site.lines(), texts([1, 2].into_iter().chain(4..=12)));
}

#[test]
fn a_command_that_buffers_is_not_waited_for_at_each_event_before_a_fatal_one() {
    let python = "import sys\nfor line in sys.stdin:\n    assert '\"40\"' not in line\n    print(f'[{line.strip()}]')";
    let site = site(41, "unset PYTHONUNBUFFERED; exec python3 -S step.py", "timeout = 3s");
    site.write("step.py", python);
    let letters = run_for_letters(&site);
    assert!(letters.len() == 1 && letters[0].0 == "40" && letters[0].1.contains("AssertionError"));
    assert_eq!(site.lines(), texts((1..40).chain([41])));
}

#[test]
fn a_long_row_of_bad_events_does_not_stop_a_command_that_works() {
    let site = site(14, &script(&format!("case $n in 1|14) {PASS};; *) exit 3;; esac")), "");
    let bodies = Vec::from_iter(run_for_letters(&site).into_iter().map(|(body, _)| body));
    assert_eq!((bodies, site.lines()), (texts(2..14), texts([1, 14])));
}

#[actix::test]
async fn a_command_that_fails_on_everything_is_an_outage_and_no_event_is_blamed() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let body = format!("[ -e down ] && echo 'no database' >&2 && exit 3\n{PASS}");
    let step = Exec::shell(script(&body)).working_directory(folder.path());
    let agent = agent(Route::to(["c"]).intercept(step), &sink).state_dir(folder.path().join("st"));
    let agent = agent.start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("first")).await.unwrap();
    std::fs::write(folder.path().join("down"), "").unwrap();
    let status = || agent.status().source("r").unwrap().clone();
    let recover = async {
        until("it was tried often", || status().counter(STEP_RETRIES) >= 6).await;
        assert!(status().fault.unwrap().contains("no database"));
        std::fs::remove_file(folder.path().join("down")).unwrap();
    };
    tokio::join!(sender.send_batch(numbers(10)), recover).0.unwrap();
    assert_eq!((status().counter(SET_ASIDE), status().fault), (0, None));
    assert_eq!(agent.shutdown().await.delivered, 11);
}

#[actix::test]
async fn a_line_between_two_batches_is_not_taken_for_an_answer() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let stray = "until [ -e go ]; do sleep 0.01; done; echo []; touch printed";
    let step = Exec::shell(script(&format!("{PASS}\n[ -e printed ] || {{ {stray}; }}")));
    let route = Route::to(["c"]).intercept(step.working_directory(folder.path()));
    let agent = agent(route, &sink).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("first")).await.unwrap();
    std::fs::write(folder.path().join("go"), "").unwrap();
    until("it has printed", || folder.path().join("printed").exists()).await;
    sender.send_batch(numbers(3)).await.unwrap();
    assert_eq!(agent.shutdown().await.delivered, 4);
}

#[test]
fn a_command_that_buffers_its_output_is_told_to_flush() {
    let site = site(5, "exec sed 's/.*/[&]/'", "timeout = 500ms");
    site.run_to_end().succeeded().logged("must flush its output");
    assert_eq!(site.lines(), texts(1..=5));
    site.write("sample", "one\n");
    assert!(site.run("test -f agent.conf sample").stdout.contains("must flush its output"));
}

#[test]
fn a_command_that_cannot_be_run_or_answers_twice_is_shown_by_a_test() {
    let twice = script(r#"printf '[%s]\n[]\n' "$e""#);
    for (settings, fault) in
        [("command = ./missing", "cannot run `./missing`"), ("", "more than one line")]
    {
        let site = site(0, &twice, settings);
        site.write("sample", "one\n");
        let shown = site.run("test -f agent.conf sample").stdout;
        assert!(shown.contains(fault), "{shown}");
    }
    site(0, "", "concurrency = 0").check().with_status(1).logged("must be from 1 to 256");
}

#[test]
fn a_reload_replaces_a_command_that_hangs_and_each_command_is_let_finish() {
    let site = site(20, "echo $$ > pid; cat > /dev/null; touch old-ended", "timeout = 1m");
    site.write("mended.sh", script(PASS) + "sleep 0.2; touch new-ended");
    let agent = site.start();
    wait_until("the command runs", || site.read("pid").ends_with('\n'));
    let site = site.and("a.sources.r.interceptors.i.command = sh mended.sh");
    agent.signal(Signal::HUP);
    site.wait_for_lines(20);
    wait_until("the old command has ended", || !is_alive(site.read("pid").trim().parse().unwrap()));
    agent.stop().succeeded();
    assert_eq!(site.lines(), texts(1..=20));
    assert!(site.path("old-ended").exists() && site.path("new-ended").exists());
}

#[actix::test]
async fn a_stop_does_not_wait_for_a_command_that_hangs() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let pid = folder.path().join("pid");
    let step = Exec::shell("trap '' TERM; echo $$ > pid; exec sleep 60");
    let route = Route::to(["c"]).intercept(step.working_directory(folder.path()));
    let agent = agent(route, &sink).stop_timeout(Duration::from_secs(1)).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    let read_pid = || std::fs::read_to_string(&pid).ok()?.trim().parse().ok();
    let stop = async {
        until("the command runs", || read_pid().is_some()).await;
        agent.shutdown().await
    };
    assert!(tokio::join!(sender.send_batch(numbers(3)), stop).0.is_err());
    until("the command is gone", || !is_alive(read_pid().unwrap())).await;
}

#[test]
#[cfg(feature = "tail")]
fn each_line_arrives_once_when_the_command_and_the_agent_are_killed() {
    const ROUNDS: usize = 7;
    const LINES: usize = 3000;
    let site = site(0, &format!("echo $$ > pid.new; mv pid.new pid\n{}", script(PASS)), "").and(
        "a.sources.r.type = TAILDIR
        a.sources.r.filegroups = g
        a.sources.r.filegroups.g = in/log
        a.channels.c.type = file",
    );
    site.write("in/log", "");
    let mut log = std::fs::File::options().append(true).open(site.path("in/log")).unwrap();
    let mut agent = site.start();
    for round in 0..ROUNDS {
        let lines = texts(round * LINES..(round + 1) * LINES).join("\n") + "\n";
        std::io::Write::write_all(&mut log, lines.as_bytes()).unwrap();
        let running = || site.read("pid").trim().parse().ok().filter(|&pid| is_alive(pid));
        wait_until("the command runs", || running().is_some());
        let pid = running().unwrap();
        if round % 2 == 0 {
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        } else {
            agent.kill();
            agent = site.start();
        }
        wait_until("the command is gone", || !is_alive(pid));
    }
    site.wait_for_lines(ROUNDS * LINES);
    agent.stop().succeeded();
    assert!(site.lines() == texts(0..ROUNDS * LINES));
}
