//! `flumix status`, `tap` and `drain`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{Site, wait_until};
use crate::{FOLLOW, Watched, assert_has};

/// A sink that cannot make its folder until the file `blocked` is removed.
fn with_a_dead_sink() -> Watched {
    let site = Site::with_source(FOLLOW).and("a.sinks.k.sink.directory = blocked/out");
    site.write("blocked", "");
    site.write("in", "1\n2\n3\n");
    let agent = Watched::start(site);
    agent.wait_for_metric(r#"flumix_channel_size{name="c",type="memory"} 3"#);
    agent.wait_for_metric(r#"flumix_healthy{kind="sink",name="k",type="file_roll"} 0"#);
    agent
}

#[test]
fn status_says_what_is_wrong() {
    let agent = with_a_dead_sink();
    assert_eq!((agent.get("/healthz").0, agent.get("/readyz").0), (200, 200));
    let table = agent.site.run("status -f agent.conf").succeeded().stdout;
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    assert_has(&words, "source r exec ok 3 0 channel c memory ok 3 3 ");
    assert_has(&table, "sink k (failing): cannot create");

    let watch = agent.site.spawn(&mut agent.site.command("status -f agent.conf --watch"));
    wait_until("there are rates", || watch.printed().contains("PER SEC"));

    fs::remove_file(agent.site.path("agent.conf")).unwrap();
    let json = agent.site.run("status -f agent.conf -n a --json").succeeded().stdout;
    let sink = &serde_json::from_str::<Value>(&json).unwrap()["components"][2];
    assert_eq!((&sink["health"], &sink["channels"][0]), (&"failing".into(), &"c".into()));

    agent.process.kill();
    watch.wait().with_status(1).logged("the agent has gone");
    agent.site.run("status -f agent.conf -n a").with_status(1).logged("no agent is running");
}

#[test]
fn the_socket_is_private_and_works_at_a_long_path_and_after_a_crash() {
    let (site, folder) =
        (Site::with_source("type = exec\ncommand = sleep 600"), "long/".repeat(40));
    for _ in 0..2 {
        let agent =
            site.spawn(&mut site.command(&format!("agent -f agent.conf --state-dir {folder}")));
        let status = format!("status --state-dir {folder}");
        wait_until("the agent answers", || site.run(&status).status.success());
        let mode = |name| site.path(&folder).join(name).metadata().unwrap().permissions().mode();
        assert_eq!((mode("control") & 0o777, mode("control/socket") & 0o777), (0o700, 0o600));
        agent.kill();
    }
}

#[test]
fn tap_prints_events_with_control_characters_escaped() {
    let Watched { site, process: _process, .. } = Watched::following("", "");
    let tap = site.spawn(&mut site.command("tap sink.k -f agent.conf --count 2"));
    tap.wait_for_log("tapping sink k");
    let mut input = fs::File::options().append(true).open(site.path("in")).unwrap();
    input
        .write_all(&["{\"é\": 'a\\b'}\n\x1b[2J\u{9b}\u{202e}".as_bytes(), b"\xff\n"].concat())
        .unwrap();
    let printed = tap.wait().succeeded().stdout;
    assert_eq!(printed, "{\"é\": 'a\\b'}\n\\u{1b}[2J\\u{9b}\\u{202e}\\xff\n");
    site.run("tap x -f agent.conf").with_status(1).logged("one of source.r, channel.c, sink.k");
}

#[test]
fn drain_says_why_it_waits_and_ends_the_agent_once_all_is_delivered() {
    let agent = with_a_dead_sink();
    let drain = agent.site.spawn(&mut agent.site.command("drain -f agent.conf"));
    drain.wait_for_log("channel c holds 3 events\nsink k (failing): cannot create");
    wait_until("it is unready", || agent.get("/readyz") == (503, "source r: ended\n".to_owned()));
    agent.site.run("reload -f agent.conf").with_status(1).logged("is draining");
    fs::remove_file(agent.site.path("blocked")).unwrap();
    assert_eq!(drain.wait().succeeded().stdout, "drained: 3 events delivered\n");
    agent.process.wait().succeeded().never_logged("stuck");
    assert_eq!(crate::support::read_all(&agent.site.path("blocked")), b"1\n2\n3\n");
}

#[test]
fn drain_stops_an_endless_source_without_a_gap() {
    let agent = Watched::start(Site::with_source("type = seq"));
    agent.site.wait_for_lines(1);
    let printed = agent.site.run("drain -f agent.conf").succeeded().stdout;
    agent.process.wait().succeeded().never_logged("stuck");
    let lines = agent.site.lines();
    assert_eq!(printed, format!("drained: {} events delivered\n", lines.len()));
    assert_eq!(lines.last().unwrap(), &(lines.len() - 1).to_string());
}

#[test]
fn a_drain_that_is_cut_short_fails_and_the_next_one_delivers_the_rest() {
    let agent = with_a_dead_sink();
    let drain = agent.site.spawn(&mut agent.site.command("drain -f agent.conf"));
    drain.wait_for_log("holds 3 events");
    agent.process.stop();
    drain.wait().with_status(1).logged("not empty: 0 events delivered, 3 kept");

    agent.site.write("in", "");
    let agent = Watched::start(agent.site.and("a.sinks.k.sink.directory = out"));
    agent.site.run("drain -f agent.conf").succeeded();
    assert_eq!(agent.site.lines(), ["1", "2", "3"]);
}

#[test]
fn reload_prints_its_outcome_and_a_tap_follows_the_replaced_sink() {
    let Watched { site, process: _process, .. } = Watched::following("", "");
    let tap = site.spawn(&mut site.command("tap k -f agent.conf --count 1"));
    tap.wait_for_log("tapping sink k");
    let site = site.and("a.sinks.k.sink.directory = elsewhere");
    assert_has(&site.run("reload -f agent.conf").succeeded().stdout, "reloaded");
    let mut input = fs::File::options().append(true).open(site.path("in")).unwrap();
    wait_until("the tap sees an event", || {
        writeln!(input, "after").unwrap();
        tap.printed() == "after\n"
    });
    let site = site.and("a.sinks.k.type = nonsense");
    site.run("reload -f agent.conf").with_status(1).logged("not reloaded").logged("nonsense");
}
