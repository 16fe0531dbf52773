//! Files that are rotated while the sink is down, so that their lines are not safe or not read.

use std::fs;

use crate::support::{Running, Site, wait_until};
use crate::taildir::{PATTERNS, copy_and_truncate, tailing};
use crate::{append, rename, run_until, sorted};

const FIRST: [&str; 4] = ["1", "2", "3", "4"];

fn without_sink(site: Site) -> Site {
    site.write("out", "in the sink's way");
    site
}

fn restore_sink(site: &Site) {
    fs::remove_file(site.path("out")).unwrap();
}

fn holds(agent: &Running, name: &str) -> bool {
    let handles = fs::read_dir(format!("/proc/{}/fd", agent.id())).unwrap().flatten();
    handles.flat_map(|it| fs::read_link(it.path())).any(|it| it.to_str().unwrap().contains(name))
}

/// An agent whose channel has no room for the [`FIRST`] lines of `app.log`.
fn stuck(pattern: &str) -> (Site, Running) {
    let settings = "batchSize = 1\nfilegroups = g probes\nfilegroups.probes = logs/probe.*";
    let site = without_sink(tailing(pattern, settings).and("a.channels.c.capacity = 1"));
    site.write("logs/app.log", FIRST.join("\n") + "\n");
    let agent = site.start();
    wait_until("the file is known", || site.read("pos.json").contains("app.log"));
    (site, agent)
}

/// Waits until the agent has dealt with every change so far, which it does in order.
fn catch_up(site: &Site, agent: &Running, step: u8) {
    for probe in [format!("logs/probe{step}a"), format!("logs/probe{step}b")] {
        site.write(&probe, "");
        wait_until("the probe is open", || holds(agent, &probe));
    }
}

#[test]
fn lines_between_a_copy_and_its_truncation_are_rescued() {
    for pattern in PATTERNS {
        let (site, agent) = stuck(pattern);
        append(&site, "logs/app.log", "5\n6 is cut");
        fs::copy(site.path("logs/app.log"), site.path("logs/app.log.1")).unwrap();
        append(&site, "logs/app.log", " by the copy\n7\n");
        catch_up(&site, &agent, 0);
        site.write("logs/app.log", "8\n");
        restore_sink(&site);
        site.wait_for_lines(8);
        agent.stop().succeeded();
        append(&site, "logs/app.log", "9\n");
        run_until(&site, 9);
        assert_eq!(sorted(site.lines())[4..], ["5", "6 is cut by the copy", "7", "8", "9"]);
    }
}

#[test]
fn a_file_that_was_never_read_is_followed_into_its_copy() {
    let (site, agent) = stuck("logs/app.log");
    copy_and_truncate(&site, "logs/app.log.1", "");
    catch_up(&site, &agent, 0);
    append(&site, "logs/app.log", "5\n");
    catch_up(&site, &agent, 1);
    copy_and_truncate(&site, "logs/app.log.2", "6\n");
    restore_sink(&site);
    site.wait_for_lines(6);
    agent.stop().succeeded();
    assert_eq!(sorted(site.lines()), ["1", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_new_file_that_is_renamed_after_a_kill_is_not_lost() {
    // A second channel shows when the line has been read.
    let site = without_sink(tailing("logs/app.log", "channels = c d")).and(
        "a.channels = c d\na.channels.d.type = memory
         a.sinks = k l\na.sinks.l.type = logger\na.sinks.l.channel = d",
    );
    let agent = site.start();
    wait_until("the first save is over", || site.read("pos.json") == "[]");
    fs::create_dir(site.path("pos.json.flumix.tmp")).unwrap();
    site.write("logs/app.log", "unsaved\n");
    wait_until("the line is read", || (agent.log() + &agent.printed()).contains("unsaved"));
    agent.kill();
    fs::remove_dir(site.path("pos.json.flumix.tmp")).unwrap();
    rename(&site, "logs/app.log", "logs/app.log.1");
    restore_sink(&site);
    run_until(&site, 1);
    assert_eq!(site.lines(), ["unsaved"]);
    assert!(
        ["new0", "new1"].iter().all(|it| !site.path(&format!("pos.json.flumix.{it}")).exists())
    );
}

#[test]
fn deleted_files_are_held_up_to_a_limit() {
    let site = tailing("logs/.*", "maxDeletedBytes = 1000").and("a.channels.c.capacity = 1");
    let site = without_sink(site);
    site.write("logs/first", "0\n");
    let agent = site.start();
    let large = format!("{}\n", "x".repeat(2000));
    for (name, content) in [("logs/b", "1\n"), ("logs/large", &large), ("logs/c", "2\n3")] {
        site.write(name, content);
        wait_until("the file is open", || holds(&agent, name));
        fs::remove_file(site.path(name)).unwrap();
    }
    agent.wait_for_log("gave up 2001 unread bytes");
    restore_sink(&site);
    site.wait_for_lines(4);
    wait_until("the handles close", || !holds(&agent, "(deleted)"));
    assert_eq!(sorted(site.lines()), ["0", "1", "2", "3"]);
}
