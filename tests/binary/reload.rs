//! Reloads: what restarts, what stays, and that no event is lost or repeated.

use std::fs;
use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::script;
use crate::support::{Running, Site, is_alive, read_all, wait_until};

/// Counts for ever, so that a restart, a loss or a repeat shows in the output.
const COUNTER: &str =
    "i=0; while :; do echo $i; i=$((i + 1)); [ $((i % 20)) = 0 ] && sleep 0.01; done";

fn start(site: &Site) -> Running {
    site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf"))
}

/// Adds `lines` to the config, sends SIGHUP, and gives what the log says of it.
fn reload(site: &Site, agent: &Running, lines: &str) -> String {
    let before = agent.log().len();
    site.write("agent.conf", format!("{}\n{lines}\n", site.read("agent.conf")));
    agent.signal(Signal::HUP);
    wait_until("it has reloaded", || agent.log()[before..].contains("reloaded"));
    let log = agent.log();
    log[before..]
        .lines()
        .find(|line| line.contains("reloaded"))
        .unwrap()
        .split_once("  INFO ")
        .map_or("not reloaded", |it| it.1)
        .to_owned()
}

fn wait_for_more(site: &Site, folder: &str) {
    let before = read_all(&site.path(folder)).len();
    wait_until("more arrives", || read_all(&site.path(folder)).len() > before);
}

#[track_caller]
fn assert_counts_up(text: &[u8]) {
    let lines: Vec<_> = str::from_utf8(text).unwrap().lines().collect();
    let wrong = lines.iter().enumerate().find(|(number, line)| number.to_string() != **line);
    assert!(!lines.is_empty() && wrong.is_none(), "{wrong:?}");
}

#[test]
fn an_unchanged_command_runs_on_through_every_change_around_it() {
    let site = script(COUNTER, "");
    let agent = start(&site);
    let steps = [
        ("# a comment", "nothing changed"),
        ("a.channels.c.capacity = 7", "adjusted channel c"),
        ("a.sinks.k.sink.rollInterval = 1", "restarted sink k"),
        (
            "a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = timestamp",
            "adjusted source r",
        ),
        (
            "a.channels.c.type = file\na.channels.c.dataDirs = data",
            "restarted channel c, restarted sink k, adjusted source r",
        ),
        ("a.channels.c.capacity = 5000", "adjusted channel c"),
        (
            "a.channels = d\na.channels.d.type = memory\na.sources.r.channels = d\na.sinks.k.channel = d",
            "added channel d, removed channel c, restarted sink k, adjusted source r",
        ),
    ];
    for (edit, outcome) in steps {
        wait_for_more(&site, "out");
        assert_eq!(reload(&site, &agent, edit), format!("reloaded: {outcome}"));
    }
    wait_for_more(&site, "out");
    agent.stop().succeeded();
    assert_counts_up(&site.output());
}

#[test]
fn a_broken_config_changes_nothing() {
    let site = script(COUNTER, "");
    let (agent, good) = (start(&site), site.read("agent.conf"));
    site.write("blocked", "");
    let edits = [
        format!("{good}a.sinks.k.sink.directory = new\na.channels.c.capacity = many"),
        format!("{good}a.channels.c.type = file\na.channels.c.dataDirs = blocked/data"),
        good[..good.len() / 2].to_owned(),
        String::new(),
    ];
    for edit in edits {
        wait_for_more(&site, "out");
        site.write("agent.conf", edit);
        assert_eq!(reload(&site, &agent, ""), "not reloaded");
    }
    wait_for_more(&site, "out");
    agent.stop().succeeded().logged("capacity = many");
    assert_counts_up(&site.output());
    assert_eq!(crate::support::files_in(&site.path("out")).len(), 1);
}

#[test]
fn r1_queued_events_go_to_the_corrected_sink() {
    let site =
        script(COUNTER, "").and("a.sinks.k.sink.directory = dead/end\na.channels.c.capacity = 500");
    site.write("dead", "");
    let agent = start(&site);
    agent.wait_for_log("cannot create");
    for folder in ["dead/too", "out"] {
        site.write(
            "next",
            format!("{}a.sinks.k.sink.directory = {folder}\n", site.read("agent.conf")),
        );
        fs::rename(site.path("next"), site.path("agent.conf")).unwrap();
        agent.signal(Signal::HUP);
    }
    site.wait_for_lines(1000);
    agent.signal(Signal::HUP);
    agent.stop().succeeded();
    assert_counts_up(&site.output());
}

#[test]
fn a_full_channel_that_is_replaced_hands_its_events_over_in_order() {
    let site = script(COUNTER, "").and("a.channels.c.capacity = 100");
    site.write("out", "");
    let agent = start(&site);
    agent.wait_for_log("cannot create");
    std::thread::sleep(std::time::Duration::from_millis(300));
    reload(&site, &agent, "a.channels.c.type = file\na.channels.c.dataDirs = data");
    fs::remove_file(site.path("out")).unwrap();
    site.wait_for_lines(500);
    agent.stop().succeeded();
    assert_counts_up(&site.output());
}

#[test]
fn a_removed_channel_keeps_its_events_until_it_is_back() {
    let site = script("seq 0 99; exec sleep 600", "");
    site.write("out", "");
    let agent = start(&site);
    agent.wait_for_log("cannot create");
    std::thread::sleep(std::time::Duration::from_millis(300));
    let wire = |name: &str| {
        format!(
            "a.channels = {name}\na.channels.{name}.type = memory\na.sources.r.channels = {name}\na.sinks.k.channel = {name}"
        )
    };
    // With the same sink, `d` would be `c` under a new name.
    let other_sink = "a.sinks = n\na.sinks.n.type = null\na.sinks.n.channel = d";
    reload(&site, &agent, &format!("{}\n{other_sink}", wire("d")));
    agent.stop().succeeded().logged("channel c: 100 events stay on disk");

    fs::remove_file(site.path("out")).unwrap();
    site.write("script", "exec sleep 600");
    let agent = start(&site);
    agent.wait_for_log("100 undelivered events");
    reload(&site, &agent, &format!("{}\na.sinks = k", wire("c")));
    site.wait_for_lines(100);
    agent.stop().succeeded();
    assert_counts_up(&site.output());
}

#[test]
fn e1_there_is_never_a_second_copy_of_a_changed_command() {
    let pipeline = "for pid in $(cat pids); do kill -0 $pid 2> /dev/null && ! grep -q ') Z' /proc/$pid/stat && echo twin; done
        (trap '' TERM; sleep 600 & echo $! > pids; echo up; wait) | cat";
    let site = script(pipeline, "stopGrace = 50");
    let agent = start(&site);
    for edit in 1..=10 {
        site.wait_for_lines(edit);
        let outcome = reload(&site, &agent, &format!("a.sources.r.args.1 = {edit}"));
        assert_eq!(outcome, "reloaded: restarted source r");
    }
    site.wait_for_lines(11);
    agent.kill();
    assert_eq!(site.lines(), ["up"; 11]);
    wait_until("the last is gone", || !is_alive(site.read("pids").trim().parse().unwrap()));
}

#[test]
fn an_edit_and_a_switched_symlink_are_noticed() {
    let site = script(COUNTER, "");
    let version =
        |folder: &str| format!("{}a.sinks.k.sink.directory = {folder}", site.read("agent.conf"));
    site.write("one", version("out/1"));
    site.write("two", version("out/3"));
    std::os::unix::fs::symlink("one", site.path("link")).unwrap();
    let agent = site.spawn(&mut site.command("agent -f link -i 50ms"));
    wait_for_more(&site, "out/1");
    site.write("one", version("out/2"));
    wait_for_more(&site, "out/2");
    std::os::unix::fs::symlink("two", site.path("new")).unwrap();
    fs::rename(site.path("new"), site.path("link")).unwrap();
    wait_for_more(&site, "out/3");
    agent.stop().succeeded();
    assert_counts_up(&site.output());
}

#[test]
fn systemd_hears_of_readiness_reloads_and_life_though_the_sink_is_dead() {
    let site = script("yes", "");
    site.write("out", "");
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let mut shell = site.program("/bin/sh");
    shell.args([
        "-c",
        "WATCHDOG_PID=$$ exec \"$0\" agent -f agent.conf",
        env!("CARGO_BIN_EXE_flumix"),
    ]);
    let agent =
        site.spawn(shell.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "300000"));
    let hear = |state: &str| {
        let mut message = [0; 256];
        while !systemd.recv(&mut message).map(|_| message.starts_with(state.as_bytes())).unwrap() {}
    };
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    agent.signal(Signal::HUP);
    ["RELOADING=1", "READY=1"].into_iter().for_each(hear);
    agent.signal(Signal::TERM);
    hear("STOPPING=1");
    // A socket that nobody reads would fill with pings, and block the agent.
    drop(systemd);
    agent.wait().succeeded().logged("kept for the next start");
}

#[test]
fn a_file_channel_that_cannot_be_opened_anew_says_why_and_runs_on() {
    let site = script(COUNTER, "").and("a.channels.c.type = file\na.channels.c.dataDirs = data");
    let (agent, good) = (start(&site), site.read("agent.conf"));
    let edits = [
        (
            "a.channels.c.byteCapacity = 1GiB",
            "`byteCapacity` cannot change while its folder is in use",
        ),
        ("a.channels.c.dataDirs = data,more", "a channel which this reload would close, restart"),
    ];
    for (edit, reason) in edits {
        wait_for_more(&site, "out");
        site.write("agent.conf", &good);
        assert_eq!(reload(&site, &agent, edit), "not reloaded");
        agent.wait_for_log(reason);
    }
    wait_for_more(&site, "out");
    agent.stop().succeeded();
    site.write("agent.conf", format!("{good}{}", edits[0].0));
    site.write("script", "");
    site.run_to_end().succeeded();
    assert_counts_up(&site.output());
}

fn shell(site: &Site, script: &str) {
    site.spawn(site.program("/bin/sh").args(["-c", script])).wait().succeeded();
}

fn status_has(site: &Site, text: &str) -> bool {
    site.run("status -f agent.conf --json").stdout.contains(text)
}

#[test]
fn a_changed_taildir_behind_a_dead_sink_reads_nothing_again() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = f\nfilegroups.f = log");
    let numbers =
        |range: std::ops::Range<u32>| range.map(|it| format!("{it}\n")).collect::<String>();
    site.write("log", numbers(0..100));
    site.write("out", "");
    let agent =
        site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf --stop-timeout 4"));
    wait_until("the lines are queued", || status_has(&site, r#""ChannelSize":100"#));
    for size in [10, 20] {
        let outcome = reload(&site, &agent, &format!("a.sources.r.batchSize = {size}"));
        assert_eq!(outcome, "reloaded: restarted source r");
    }
    site.write("more", numbers(100..200));
    shell(&site, "cat more >> log");
    agent.wait_for_log("waits until the sinks have delivered");
    fs::remove_file(site.path("out")).unwrap();
    site.wait_for_lines(200);
    agent.stop().succeeded();
    assert_eq!(site.output(), numbers(0..200).as_bytes());
}

#[test]
fn a_changed_taildir_that_waits_loses_no_log_that_goes_away() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = f\nfilegroups.f = [abc]\\\\.log");
    site.write("a.log", "0\n");
    site.write("out", "");
    let agent = start(&site);
    wait_until("the line is queued", || status_has(&site, r#""ChannelSize":1"#));
    assert_eq!(
        reload(&site, &agent, "a.sources.r.skipToEnd = true"),
        "reloaded: restarted source r"
    );
    shell(&site, "echo 1 >> a.log; echo 2 > b.log; echo 3 > c.log");
    wait_until("the files are held", || status_has(&site, r#""files.open":3"#));
    shell(&site, "rm a.log b.log; mv c.log c.old; rm out");
    site.wait_for_lines(4);
    agent.stop().succeeded();
    let mut lines = site.lines();
    lines.sort();
    assert_eq!(lines, ["0", "1", "2", "3"]);
}

#[test]
fn a_deleted_log_outlasts_further_changes_of_a_taildir_that_waits() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = f\nfilegroups.f = log");
    site.write("log", "0\n");
    site.write("out", "");
    let agent = start(&site);
    wait_until("the line is queued", || status_has(&site, r#""ChannelSize":1"#));
    reload(&site, &agent, "a.sources.r.batchSize = 10");
    wait_until("the file is held", || status_has(&site, r#""files.open":1"#));
    shell(&site, "echo 1 >> log; rm log");
    for size in [20, 30] {
        let outcome = reload(&site, &agent, &format!("a.sources.r.batchSize = {size}"));
        assert_eq!(outcome, "reloaded: restarted source r");
    }
    shell(&site, "rm out");
    site.wait_for_lines(2);
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["0", "1"]);
}

#[test]
fn a_changed_taildir_that_waits_follows_a_log_into_a_copy_that_goes_away() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = f\nfilegroups.f = log");
    site.write("log", "0\n");
    site.write("out", "");
    let agent = start(&site);
    wait_until("the line is queued", || status_has(&site, r#""ChannelSize":1"#));
    assert_eq!(reload(&site, &agent, "a.sources.r.batchSize = 9"), "reloaded: restarted source r");
    wait_until("the log is held", || status_has(&site, r#""files.open":1"#));
    shell(&site, "echo 1 >> log; cp log log.1; : > log");
    wait_until("its copy is held", || status_has(&site, r#""files.open":2"#));
    shell(&site, "rm log.1; echo 2 >> log; rm out");
    site.wait_for_lines(3);
    agent.stop().succeeded();
    let mut lines = site.lines();
    lines.sort();
    assert_eq!(lines, ["0", "1", "2"]);
}

#[test]
fn a_stop_while_a_changed_taildir_waits_repeats_nothing() {
    let site = Site::with_source("type = TAILDIR\nfilegroups = f\nfilegroups.f = log");
    site.write("log", "0\n1\n");
    site.write("out", "");
    let agent = start(&site);
    wait_until("the lines are queued", || status_has(&site, r#""ChannelSize":2"#));
    reload(&site, &agent, "a.sources.r.batchSize = 10");
    agent.stop().succeeded().logged("2 kept for the next start");

    fs::remove_file(site.path("out")).unwrap();
    site.spawn(site.program("/bin/sh").args(["-c", "echo 2 >> log"])).wait().succeeded();
    let agent = start(&site);
    wait_until("the last line is there", || site.lines().contains(&"2".to_owned()));
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["0", "1", "2"]);
}

#[test]
fn a_secret_that_cannot_be_fetched_again_changes_nothing() {
    let site = script(COUNTER, "").and(
        "a.configfilters = f\na.configfilters.f.type = external\na.configfilters.f.command = cat
        a.sinks.k.sink.directory = ${f['vault']}",
    );
    site.write("vault", "out");
    let agent = start(&site);
    wait_for_more(&site, "out");
    fs::remove_file(site.path("vault")).unwrap();
    assert_eq!(reload(&site, &agent, ""), "not reloaded");
    wait_for_more(&site, "out");
    agent.stop().succeeded().logged("has no value: the filter's command failed");
    assert_counts_up(&site.output());
}

#[test]
fn a_source_sends_its_dead_letters_again_by_its_new_mapping() {
    let site =
        script("echo 0; exec sleep 600", "selector.type = multiplexing\nselector.header = h")
            .and("a.sources.r.selector.mapping.x = c");
    let agent = start(&site);
    agent.wait_for_log("set 1 event(s) aside");
    reload(&site, &agent, "a.sources.r.selector.default = c");
    site.run("dead-letters resend -f agent.conf").succeeded();
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["0"]);
}
