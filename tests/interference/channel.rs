//! The files and folders of a running file channel.

use std::fs;
use std::path::PathBuf;

use crate::support::{Running, Site, files_in, wait_until};
use crate::{Client, FILE_CHANNEL, lines, output, replace, run_with, site, while_frozen};

/// Starts an agent whose sink cannot write, and has it store the first 100 lines.
fn with_backlog(config: &str) -> (Site, Running, Client) {
    let site = site().and(config);
    site.write("out", "in the sink's way");
    let agent = site.start();
    let mut client = Client::of(&agent);
    client.store(0..100);
    (site, agent, client)
}

fn segments(site: &Site) -> Vec<PathBuf> {
    let mut files = files_in(&site.path("data"));
    files.retain(|path| path.extension().is_some_and(|it| it == "events"));
    files
}

#[track_caller]
fn assert_delivers(site: &Site, count: usize) {
    fs::remove_file(site.path("out")).unwrap();
    run_with(site, count..count + 1).never_logged("lost");
    assert_eq!(output(site), lines(0..count + 1));
}

#[test]
fn a_deleted_state_folder_costs_no_acknowledged_event() {
    let in_state = "a.channels.c.type = file\na.channels.c.minimumRequiredSpace = 0";
    let (site, agent, mut client) = with_backlog(in_state);
    while_frozen(&agent, || fs::remove_dir_all(site.path("state")).unwrap());
    client.store(100..1100);
    agent.kill().logged("was deleted or replaced, and is restored");
    assert_delivers(&site, 1100);
}

#[test]
fn a_deleted_folder_is_restored_and_locked_while_nothing_comes() {
    let (site, agent, _client) =
        with_backlog(&format!("{FILE_CHANNEL}a.channels.c.dataDirs = data, more"));
    let before = files_in(&site.path("data"));
    while_frozen(&agent, || fs::remove_dir_all(site.path("data")).unwrap());
    wait_until("all files are back", || files_in(&site.path("data")) == before);
    site.run("channel inspect data").with_status(1).logged("is using");
    agent.kill();
    assert_delivers(&site, 100);
}

#[test]
fn a_stop_restores_what_it_reports_as_kept() {
    let (site, agent, _client) = with_backlog(FILE_CHANNEL);
    while_frozen(&agent, || fs::remove_dir_all(site.path("data")).unwrap());
    agent.stop().succeeded();
    assert_delivers(&site, 100);
}

#[test]
fn an_older_copy_in_the_place_of_the_open_file_costs_nothing() {
    let (site, agent, mut client) = with_backlog(FILE_CHANNEL);
    let segment = segments(&site).remove(0);
    let older = fs::read(&segment).unwrap();
    client.store(100..200);
    while_frozen(&agent, || replace(&segment, older));
    client.store(200..300);
    agent.kill();
    assert_delivers(&site, 300);
}

#[test]
fn a_moved_folder_holds_the_sources_back_until_it_returns() {
    let (site, agent, mut client) = with_backlog(FILE_CHANNEL);
    fs::rename(site.path("data"), site.path("away")).unwrap();
    // An unmounted disk leaves an empty folder.
    fs::create_dir(site.path("data")).unwrap();
    client.send(100..200);
    agent.wait_for_log("has been moved or unmounted");
    assert!(files_in(&site.path("data")).is_empty());
    fs::rename(site.path("away"), site.path("data")).unwrap();
    client.expect_acks(100);
    agent.kill();
    assert_delivers(&site, 200);
}

#[test]
fn a_stop_does_not_report_events_in_a_moved_folder_as_kept() {
    let (site, agent, _client) = with_backlog(FILE_CHANNEL);
    fs::rename(site.path("data"), site.path("away")).unwrap();
    agent.stop().with_status(1).logged("100 events were not delivered");
    fs::rename(site.path("away"), site.path("data")).unwrap();
    assert_delivers(&site, 100);
}

#[test]
fn a_deleted_file_that_was_closed_is_reported_at_once_and_at_the_stop() {
    let (site, agent, mut client) =
        with_backlog(&format!("{FILE_CHANNEL}a.channels.c.maxFileSize = 1"));
    let first = segments(&site);
    client.store(100..150);
    while_frozen(&agent, || first.iter().for_each(|file| fs::remove_file(file).unwrap()));
    agent.wait_for_log("the files of 100 events are missing");
    agent.stop().with_status(1).logged("100 events were not delivered");
}
