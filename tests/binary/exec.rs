//! The exec source: lines, streams, restarts and environment.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::script;
use crate::support::{Site, TO_FILES, golden, wait_until};

#[test]
fn matches_what_flume_recorded() {
    for row in golden::table("exec") {
        let config = golden::properties(&row, "a.sources.r.");
        let site = Site::with_source("type = exec\ncommand = cat printed").and(&config);
        site.write("printed", golden::bytes(&row, "stdout").unwrap_or_default());
        let mut agent = site.command("agent -f agent.conf --exit-when-done");
        site.spawn(agent.env("APP_ENV", "prod")).wait();

        let expected = match row["name"].as_str().unwrap() {
            // Flume splits at a lone CR and replaces invalid bytes. Here they pass unchanged.
            "lone-cr" | "invalid-utf8" => golden::bytes(&row, "stdout").unwrap(),
            _ => (golden::events(&row["events"]).iter())
                .flat_map(|event| [event.body(), b"\n"].concat())
                .collect(),
        };
        assert_eq!(site.output(), expected, "{}", row["name"]);
    }
}

#[test]
fn exits_with_the_status_of_the_command() {
    let site = script("echo one; exit 3", "");
    site.run_to_end().with_status(3).logged("ended with status 3");
    assert_eq!(site.lines(), ["one"]);
    script("kill -9 $$", "").run_to_end().with_status(137);
    Site::with_source("type = exec\ncommand = no-such-program").run_to_end().with_status(127);
}

#[test]
fn keeps_running_after_the_command_until_a_signal() {
    let site = script("echo done", "");
    let agent = site.start();
    agent.wait_for_log("ended with status 0");
    agent.signal(rustix::process::Signal::INT);
    agent.wait().succeeded().logged("stopping on SIGINT").logged("1 events delivered");
}

#[test]
fn e3_noisy_stderr_blocks_nothing() {
    let noisy =
        "echo first; yes noise-noise-noise-noise-noise-noise-noise-noise- | head -c 10000000 >&2
        echo second; printf '\\nTraceback:\\n  in main\\n\\033[31mValueError' >&2; exit 1";
    for log_stderr in [false, true] {
        let site = script(noisy, &format!("logStdErr = {log_stderr}"));
        let ended = site.run_to_end().with_status(1).logged("ended with status 1");
        assert_eq!(site.lines(), ["first", "second"]);
        for line in
            ["stderr: Traceback:\n", "stderr:   in main\n", "stderr: \\u{1b}[31mValueError\n"]
        {
            assert_eq!(ended.log.contains(line), log_stderr, "{line}");
        }
    }
}

#[test]
fn a_fault_has_the_last_lines_of_stderr() {
    let failing = r"seq 100 >&2; printf '\n%0400d\r\n\033[31m\377' 0 >&2; exit 1";
    let tail = format!("98 | 99 | 100 | {}… | \\u{{1b}}[31m\\xff\n", "0".repeat(300));
    let ended = script(failing, "").run_to_end().with_status(1);
    ended.logged(&format!("ended with status 1; its stderr ended with: {tail}"));
    script("echo chatter >&2", "").run_to_end().succeeded().never_logged("chatter");
}

#[test]
fn e4_a_missing_program_is_tried_until_it_exists() {
    let site =
        Site::with_source("type = exec\ncommand = ./late\nrestart = true\nrestartThrottle = 20")
            .and("a.sources = r other\na.sources.other.channels = c")
            .and("a.sources.other.type = exec\na.sources.other.command = echo other");
    let agent = site.start();
    site.wait_for_lines(1);
    agent.wait_for_log("./late");
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(agent.log().matches("./late").count(), 1, "{}", agent.log());

    site.write("draft", "#!/bin/sh\necho here; exec sleep 600");
    fs::set_permissions(site.path("draft"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(site.path("draft"), site.path("late")).unwrap();
    site.wait_for_lines(2);
    agent.wait_for_log("works again");
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["other", "here"]);
}

#[test]
fn attempts_are_a_throttle_apart_until_the_limit() {
    let settings =
        "restart = on_failure\nrestartThrottle = 100\nrestartMultiplier = 2\nrestartLimit = 3";
    let site = script("date +%s%N; exit 4", settings);
    site.run_to_end().with_status(4).logged("gave up");
    let starts: Vec<u64> = site.lines().iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(starts.len(), 4);
    for (pair, least) in starts.windows(2).zip([100, 200, 400]) {
        assert!(Duration::from_nanos(pair[1] - pair[0]) >= Duration::from_millis(least));
    }
}

#[test]
fn on_failure_stops_at_the_first_success() {
    let fails_twice = "echo x >> runs; wc -l < runs; [ $(wc -l < runs) = 3 ]";
    let site = script(fails_twice, "restart = on_failure\nrestartThrottle = 1");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["1", "2", "3"]);
}

#[test]
fn a_stop_interrupts_the_throttle_and_restarts_nothing() {
    let site = script("echo run", "restart = true\nrestartThrottle = 1h");
    let agent = site.start();
    agent.wait_for_log("ended with status 0");
    agent.stop().succeeded().never_logged("in time");
    assert_eq!(site.lines(), ["run"]);
}

#[test]
fn runs_at_an_interval_never_overlap() {
    let site = script("echo begin; sleep 0.1; echo end", "interval = 10");
    let agent = site.start();
    site.wait_for_lines(6);
    agent.stop().succeeded();
    assert_eq!(site.lines()[..6], ["begin", "end"].repeat(3));
}

#[test]
fn a_silent_command_is_restarted() {
    let site = script("echo hello; sleep 600", "restartAfterSilence = 200\nrestartThrottle = 1");
    let agent = site.start();
    site.wait_for_lines(3);
    agent.stop().succeeded().logged("silent for too long");
}

#[test]
fn e5_a_lone_line_and_the_last_words_arrive() {
    let summing_up = "trap 'printf summary; exit' TERM; echo first; sleep 600 & wait";
    let site = script(summing_up, "batchSize = 1000\nbatchTimeout = 3000");
    let agent = site.start();
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["first", "summary"]);
}

#[test]
fn the_stop_signal_can_be_chosen() {
    let site =
        script("trap 'echo usr1; exit' USR1; echo up; sleep 600 & wait", "stopSignal = sigusr1");
    let agent = site.start();
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["up", "usr1"]);
}

#[test]
fn e6_each_source_has_its_own_environment() {
    let site = Site::with_source(
        "type = exec
        shell = /bin/sh -c
        command = N=5; echo $TOKEN ${TOKEN} ${N} $INHERITED; cat /proc/$$/cmdline > cmdline
        env.TOKEN = ${env:SECRET}",
    )
    .and("a.sources = r alone\na.sources.alone.channels = c\na.sources.alone.type = exec")
    .and("a.sources.alone.command = /usr/bin/env\na.sources.alone.inheritEnv = false")
    .and("a.sources.alone.env.ONLY = this");
    let mut agent = site.command("agent -f agent.conf --exit-when-done");
    agent.env("SECRET", "hunter2").env("INHERITED", "yes");
    site.spawn(&mut agent).wait().succeeded().never_logged("hunter2");
    let mut lines = site.lines();
    lines.sort();
    assert_eq!(lines, ["ONLY=this", "hunter2 hunter2 5 yes"]);
    assert!(site.read("cmdline").contains("$TOKEN") && !site.read("cmdline").contains("hunter2"));
}

#[test]
fn commands_inherit_nothing_that_was_meant_for_the_agent() {
    let site = script("env; exec ls /proc/self/fd", "env.WATCHDOG_OWN = kept");
    let mut agent = site.program("bash");
    agent.args(["-c", "exec \"$0\" agent -f agent.conf --exit-when-done 7< script 300< script"]);
    agent.arg(env!("CARGO_BIN_EXE_flumix")).env("NOTIFY_SOCKET", site.path("notify"));
    agent.envs(["WATCHDOG_USEC", "WATCHDOG_PID", "FLUMIX_CURSOR", "OTHER"].map(|name| (name, "1")));
    site.spawn(&mut agent).wait().succeeded();
    let (variables, descriptors): (Vec<_>, Vec<_>) =
        site.lines().into_iter().partition(|line| line.parse::<u32>().is_err());
    // The last is the folder that `ls` lists.
    assert_eq!(descriptors, ["0", "1", "2", "3"]);
    let mut seen = Vec::from_iter(variables.iter().filter(|line| {
        ["NOTIFY_", "WATCHDOG_", "FLUMIX_CURSOR", "OTHER="].iter().any(|it| line.starts_with(it))
    }));
    seen.sort();
    assert_eq!(seen, ["OTHER=1", "WATCHDOG_OWN=kept"]);
}

#[test]
fn an_inherited_ignored_sigchld_does_not_hide_the_status() {
    let site = script("exit 3", "");
    let mut agent = site.program("env");
    agent.args(["--ignore-signal=CHLD", env!("CARGO_BIN_EXE_flumix")]);
    agent.args(["agent", "-f", "agent.conf", "--exit-when-done"]);
    site.spawn(&mut agent).wait().with_status(3).logged("ended with status 3");
}

#[test]
fn takes_an_argument_list_a_folder_and_no_stdin() {
    let site = Site::with_source(
        "type = exec
        command = sh -c
        args.2 = name
        args.10 = a  b
        args.1 = basename \"$PWD\"; echo \"$1\"; readlink /proc/self/fd/0
        workingDirectory = inner",
    );
    site.write("inner/file", "");
    site.run_to_end().succeeded();
    assert_eq!(site.lines(), ["inner", "a  b", "/dev/null"]);
}

#[test]
fn a_pseudo_terminal_unbuffers_the_command() {
    let site = script("(echo seen; sleep 600) | sed s/s/S/", "pty = true");
    let agent = site.start();
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(site.output(), b"Seen\n");
}

#[test]
fn background_jobs_are_heard_out_and_then_stopped() {
    let site = script("(sleep 0.1; echo late; exec sleep 600) & echo early", "linger = 2s");
    site.run_to_end().succeeded().logged("left background jobs");
    assert_eq!(site.lines(), ["early", "late"]);
}

#[test]
fn t8_a_huge_line_is_split_in_bounded_memory() {
    const HUGE: usize = 200_000_000;
    let lines = format!("echo before; head -c {HUGE} /dev/zero; echo; echo after; exec sleep 600");
    let site = script(&lines, "").and("a.sinks.k.sink.rollInterval = 0");
    let agent = site.start();
    let pieces = HUGE.div_ceil(4 << 20);
    let size = || {
        crate::support::files_in(&site.path("out"))
            .first()
            .map(|file| file.metadata().unwrap().len())
    };
    wait_until("all is written", || {
        size() == Some((HUGE + pieces + "before\nafter\n".len()) as u64)
    });
    assert!(agent.proc_status("VmHWM") < 100 << 10);
    agent.stop().succeeded().logged("lines.split = 1");
    let output = site.output();
    assert!(output.starts_with(b"before\n\0") && output.ends_with(b"\0\nafter\n"));
    assert_eq!(memchr::memchr_iter(b'\n', &output).count(), pieces + 2);
}

#[test]
fn a_full_channel_pauses_the_command_until_the_folder_can_be_written() {
    let site = Site::new(TO_FILES)
        .and("a.sources.r.type = exec\na.sources.r.shell = /bin/sh -c")
        .and("a.sources.r.command = seq -f %0150.0f 200000 && touch finished");
    // A file in the folder's place stops even root.
    site.write("out", "");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --exit-when-done"));
    let begun = Instant::now();
    agent.wait_for_log("cannot create");
    std::thread::sleep(Duration::from_secs(8).saturating_sub(begun.elapsed()));
    assert!(!site.path("finished").exists());
    fs::remove_file(site.path("out")).unwrap();

    let ended = agent.wait().succeeded().logged("200000 events delivered");
    assert_eq!(ended.log.matches("cannot create").count(), 1);
    assert!(site.lines().into_iter().eq((1..=200_000).map(|number| format!("{number:0150}"))));
}
