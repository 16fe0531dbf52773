//! State follows a component that is renamed, `dataDirs` that change, and a config that moves.

#![cfg(feature = "tail")]

use std::fs;
use std::io::Write;

use crate::support::{Ended, Running, Site, files_in, wait_until};
use crate::{assert_output, drain, file_site, lines, queue, site};

/// TAILDIR with default positions, which it saves only at a stop, into a file channel.
fn tailing() -> Site {
    let source = "type = taildir\nfilegroups = g\nfilegroups.g = in\nwritePosInterval = 3600000";
    let site = Site::with_source(source)
        .and("a.channels.c.type = file\na.channels.c.minimumRequiredSpace = 0");
    site.write("in", "");
    site
}

fn append(site: &Site, text: &str) {
    let mut file = fs::File::options().append(true).open(site.path("in")).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

/// Gives the component `old` the name `new`, wherever the config names it.
fn rename(site: &Site, old: &str, new: &str) {
    let config = site.read("agent.conf").replace(&format!("s.{old}."), &format!("s.{new}."));
    site.write("agent.conf", config.replace(&format!("= {old}\n"), &format!("= {new}\n")));
}

fn start(site: &Site) -> Running {
    site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf"))
}

/// Adds the lines up to `end` to the log, and waits until the output ends with them.
fn deliver_up_to(site: &Site, end: usize) {
    append(site, &lines(end - 1000..end));
    let last = lines(end - 1..end);
    wait_until("the last line is delivered", || site.output().ends_with(last.as_bytes()));
}

fn wait_for_backlog(site: &Site, events: usize) {
    let status = || site.run("status -f agent.conf --json").stdout;
    let expected = format!("\"ChannelSize\":{events},");
    wait_until(&format!("the channel has {events} events"), || status().contains(&expected));
}

/// Runs the command that a refusal names, the `index`th of its suggestions.
fn follow_advice(site: &Site, refusal: &Ended, index: usize) {
    let command = refusal.log.lines().filter(|line| line.starts_with("  ")).nth(index).unwrap();
    let command = command.replace("  flumix", env!("CARGO_BIN_EXE_flumix"));
    site.spawn(site.program("sh").args(["-c", &command])).wait().succeeded();
}

#[test]
fn each_line_comes_once_whatever_changes_between_a_kill_and_the_start() {
    let site = tailing();
    let set = |line: &str| site.write("agent.conf", site.read("agent.conf") + line + "\n");
    let changes: [&dyn Fn(); 7] = [
        &|| set("a.channels.c.dataDirs = first"),
        &|| {
            rename(&site, "r", "log");
            set("a.sources.log.idleTimeout = 5000");
        },
        &|| rename(&site, "k", "files"),
        &|| set("a.channels.c.dataDirs = second"),
        &|| set("a.channels.c.dataDirs = first"),
        &|| rename(&site, "c", "queue"),
        &|| {
            for (old, new) in [("log", "r"), ("queue", "c"), ("files", "k")] {
                rename(&site, old, new);
            }
        },
    ];
    for (round, change) in changes.iter().enumerate() {
        let agent = start(&site);
        // A second kill while earlier folders are drained may repeat events.
        wait_for_backlog(&site, 0);
        deliver_up_to(&site, 1000 * (round + 1));
        agent.kill();
        change();
    }
    let agent = start(&site);
    deliver_up_to(&site, 8000);
    agent.stop().succeeded();
    assert_output(&site, &lines(0..8000));
}

#[test]
fn nothing_repeats_when_a_reload_renames_every_component() {
    let site = tailing().and("a.channels.c.type = memory");
    site.write("out", "");
    append(&site, &lines(0..1000));
    let agent = start(&site);
    wait_for_backlog(&site, 1000);
    for (old, new) in [("r", "log"), ("c", "queue"), ("k", "files")] {
        rename(&site, old, new);
    }
    site.run("reload -f agent.conf").succeeded();
    fs::remove_file(site.path("out")).unwrap();
    deliver_up_to(&site, 2000);
    agent.stop().succeeded();

    let agent = start(&site);
    deliver_up_to(&site, 3000);
    agent.stop().succeeded();
    assert_output(&site, &lines(0..3000));
}

#[test]
fn a_backlog_follows_other_data_dirs_and_its_own_move() {
    let site = file_site("");
    queue(&site, &lines(0..1000));
    fs::rename(site.path("data"), site.path("moved")).unwrap();
    // As a disk that is not mounted leaves it.
    fs::create_dir(site.path("data")).unwrap();
    drain(&site).with_status(1).logged("where they are missing");
    let site = site.and("a.channels.c.dataDirs = empty");
    drain(&site).with_status(1).logged("where they are missing");

    let site = site.and("a.channels.c.dataDirs = moved");
    queue(&site, &lines(1000..2000));
    let site = site.and("a.channels.c.dataDirs = other");
    drain(&site).succeeded().logged("delivers 2000 events");
    assert_output(&site, &lines(0..2000));
}

/// The channel `c` has left a backlog, and the config has another channel with another sink.
fn orphaned_backlog() -> (Site, Ended) {
    let site = site("");
    queue(&site, &lines(0..1000));
    rename(&site, "c", "it's");
    rename(&site, "k", "other");
    let refusal = drain(&site).with_status(1).logged("the channel c, which left 1000 undelivered");
    (site, refusal)
}

#[test]
fn a_backlog_with_no_clear_successor_stops_the_start_until_it_is_moved() {
    let (site, refusal) = orphaned_backlog();
    follow_advice(&site, &refusal, 0);
    drain(&site).succeeded();
    assert_output(&site, &lines(0..1000));
}

#[test]
fn a_backlog_with_no_clear_successor_can_be_discarded() {
    let (site, refusal) = orphaned_backlog();
    follow_advice(&site, &refusal, 1);
    drain(&site).succeeded();
    assert_output(&site, "");
    assert!(files_in(&site.path("kept/channels")).is_empty());
    site.run("state discard channel c --state-dir kept").with_status(1).logged("has no state");
}

#[test]
fn a_source_that_is_renamed_and_changed_is_not_guessed_at() {
    let site = tailing().and("a.channels.c.type = memory");
    let agent = start(&site);
    deliver_up_to(&site, 1000);
    agent.stop().succeeded();
    let agent = start(&site);
    deliver_up_to(&site, 2000);
    rename(&site, "r", "log");
    let site = site.and("a.sources.log.filegroups.g = in|other");
    site.run("reload -f agent.conf").with_status(1).logged("do that in two reloads");
    agent.stop().succeeded();

    follow_advice(&site, &start(&site).wait().with_status(1).logged("left its positions"), 0);
    let agent = start(&site);
    deliver_up_to(&site, 3000);
    agent.stop().succeeded();
    assert_output(&site, &lines(0..3000));
}

#[test]
fn a_new_source_with_a_renamed_ones_old_name_starts_afresh() {
    let site = tailing();
    let agent = start(&site);
    deliver_up_to(&site, 1000);
    agent.stop().succeeded();
    let original = site.read("agent.conf");
    rename(&site, "r", "log");
    let agent = start(&site);
    deliver_up_to(&site, 2000);
    agent.stop().succeeded();

    let site = site.and(&original).and("a.sources = r log");
    let agent = start(&site);
    site.wait_for_lines(4000);
    agent.stop().succeeded();
    assert_output(&site, &lines(0..2000).repeat(2));
}

#[test]
fn the_default_state_folder_follows_a_config_that_moves() {
    let site = tailing();
    let run = |config: &str, end: usize| {
        let agent = site.spawn(site.command("agent -f").arg(config));
        deliver_up_to(&site, end);
        agent.stop().succeeded();
    };
    run("agent.conf", 1000);
    fs::rename(site.path("agent.conf"), site.path("moved.conf")).unwrap();
    run("moved.conf", 2000);

    site.write("elsewhere/moved.conf", site.read("moved.conf") + "# edited");
    fs::remove_file(site.path("moved.conf")).unwrap();
    let refusal =
        site.run("agent -f elsewhere/moved.conf").with_status(1).logged("its sources' positions");
    follow_advice(&site, &refusal, 0);
    run("elsewhere/moved.conf", 3000);
    site.write("more.conf", "");
    site.run("agent -f elsewhere/moved.conf -f more.conf").with_status(1).logged("positions");
    assert_output(&site, &lines(0..3000));
}

#[test]
fn a_backlog_stays_with_its_pipeline_when_another_takes_its_names() {
    for is_reload in [false, true] {
        let site = tailing().and("a.channels.c.type = memory");
        site.write("out", "");
        site.write("other", "");
        append(&site, &lines(0..1000));
        let mut agent = start(&site);
        wait_for_backlog(&site, 1000);
        let inserted =
            site.read("agent.conf").replace("= in\n", "= other\n").replace("= out\n", "= wrong\n");
        for (old, new) in [("r", "r2"), ("c", "c2"), ("k", "k2")] {
            rename(&site, old, new);
        }
        let site = site.and(&inserted).and("a.sources = r r2\na.channels = c c2\na.sinks = k k2");
        if is_reload {
            site.run("reload -f agent.conf").succeeded();
        } else {
            agent.stop().succeeded();
            agent = start(&site);
        }
        fs::remove_file(site.path("out")).unwrap();
        deliver_up_to(&site, 2000);
        agent.stop().succeeded();
        assert_output(&site, &lines(0..2000));
        assert!(files_in(&site.path("wrong")).is_empty());
    }
}
