//! The switch from Flume and the way back, as docs/flume.md describes them.

use std::fs;

use crate::Program::{self, Flume, Flumix};
use crate::support::{Site, prefixed, wait_until};
use crate::{SMALL_FILE_CHANNEL, append, assert_in_order, numbers_in};

/// A site whose source has `settings`, in which `$PWD` stands for its folder.
fn site_with(settings: &str) -> Site {
    let site = Site::with_source(settings).and("a.sinks.k.sink.rollInterval = 0");
    let folder = site.path("");
    site.write("agent.conf", site.read("agent.conf").replace("$PWD/", folder.to_str().unwrap()));
    fs::create_dir(site.path("out")).unwrap();
    site
}

/// Runs a program until the event before `end` is out.
fn run_until(program: Program, site: &Site, end: usize) {
    let agent = program.start(site);
    wait_until("the last event is out", || numbers_in(site, "out").contains(&(end - 1)));
    program.stop(agent);
}

fn take_turns_at_a_log(position_file: &str) {
    let site = site_with(&format!(
        "type = TAILDIR\nfilegroups = g\nfilegroups.g = $PWD/logs/app.log\n{position_file}"
    ));
    append(&site, "logs/app.log", 0..500);
    run_until(Flume, &site, 500);

    append(&site, "logs/app.log", 500..1000);
    fs::rename(site.path("logs/app.log"), site.path("logs/app.log.1")).unwrap();
    append(&site, "logs/app.log", 0..0);
    run_until(Flumix, &site, 1000);
    let mut end = 1000;
    for program in [Flumix, Flume, Flumix] {
        append(&site, "logs/app.log", end..end + 500);
        end += 500;
        run_until(program, &site, end);
    }
    assert_in_order("the log", &numbers_in(&site, "out"), end, 0);
}

#[test]
#[ignore = "needs Flume"]
fn taildir_takes_turns_with_flume_at_a_position_file() {
    take_turns_at_a_log("positionFile = positions/app.json");
}

#[test]
#[ignore = "needs Flume"]
fn taildir_takes_turns_with_flume_without_a_position_file() {
    take_turns_at_a_log("");
}

/// `folders` are the channel's settings for its files, and `emptied` the folders that they lead to.
fn take_over_a_spool_and_a_backlog(folders: &str, emptied: &[&str]) {
    let channel =
        format!("{SMALL_FILE_CHANNEL}\ncapacity = 500\ntransactionCapacity = 100\n{folders}");
    let site = site_with("type = spooldir\nspoolDir = $PWD/spool")
        .and(&prefixed("a.channels.c.", &channel));
    append(&site, "spool/batch", 0..3000);
    // Flume's sink fails without its folder, so the channel fills up in the middle of the file.
    fs::remove_dir(site.path("out")).unwrap();
    let flume = Flume.start(&site);
    flume.wait_for_log("The channel is full");

    site.run("check -f agent.conf -n a").succeeded();
    Flumix.start(&site).wait().with_status(1).logged("Flume");
    Flume.stop(flume);
    site.run("check -f agent.conf -n a --live").succeeded();

    let flumix = Flumix.start(&site);
    wait_until("the file is complete", || site.path("spool/batch.COMPLETED").exists());
    site.drain().wait().succeeded();
    flumix.wait().succeeded();
    assert_in_order("after the switch", &numbers_in(&site, "out"), 3000, 0);

    for folder in emptied {
        fs::remove_dir_all(site.path(folder)).unwrap();
    }
    fs::remove_file(site.path("spool/batch.COMPLETED")).unwrap();
    append(&site, "spool/batch", 3000..4000);
    let flume = Flume.start(&site);
    wait_until("the last event is out", || numbers_in(&site, "out").contains(&3999));
    assert_in_order("after the way back", &numbers_in(&site, "out"), 4000, 0);
    flume.kill();
}

#[test]
#[ignore = "needs Flume"]
fn a_spool_and_a_backlog_are_taken_over_and_given_back() {
    let folders = "dataDirs = data\ncheckpointDir = checkpoint";
    take_over_a_spool_and_a_backlog(folders, &["data", "checkpoint"]);
}

#[test]
#[ignore = "needs Flume"]
fn a_backlog_in_flumes_default_place_is_taken_over() {
    take_over_a_spool_and_a_backlog("", &["home/.flume/file-channel"]);
}
