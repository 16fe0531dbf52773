//! The open files of the `file_roll` and `hdfs` sinks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Running, Site, files_in, wait_until};
use crate::{
    Client, FILE_CHANNEL, FILE_ROLL, HDFS, append, lines, only_file, output, replace, run_with,
    site, while_frozen,
};

/// Starts an agent, and waits until the first 100 lines are committed to the file that it gives.
fn with_open_file(sink: &str, channel: &str) -> (Site, Running, Client, PathBuf) {
    let site = site().and(sink).and(channel);
    let agent = site.start();
    let mut client = Client::of(&agent);
    client.store(0..100);
    site.wait_for_commits(100);
    let file = only_file(&site);
    (site, agent, client, file)
}

/// Lengthens the file in one of the ways of other programs.
const EDITS: [fn(&Path); 2] = [
    |file| replace(file, lines(0..100).replace("line", "a longer line")),
    |file| fs::write(file, lines(0..100).replace("line", "a longer line")).unwrap(),
];

#[test]
fn a_stop_leaves_an_edited_file_alone() {
    let add_a_note: fn(&Path) = |file| append(file, "a note\n");
    for (sink, channel) in [(FILE_ROLL, FILE_CHANNEL), (HDFS, FILE_CHANNEL), (HDFS, "")] {
        for edit in EDITS.into_iter().chain([add_a_note]) {
            let (site, agent, _client, file) = with_open_file(sink, channel);
            edit(&file);
            let edited = output(&site);
            agent.stop().succeeded();
            assert_eq!(output(&site), edited);
            assert!(only_file(&site).extension().is_none_or(|it| it != "tmp"));
        }
    }
}

#[test]
fn a_start_after_a_kill_leaves_an_edited_file_alone_and_says_so() {
    for sink in [FILE_ROLL, HDFS] {
        for edit in EDITS {
            let (site, agent, _client, file) = with_open_file(sink, FILE_CHANNEL);
            agent.kill();
            edit(&file);
            let edited = output(&site);
            run_with(&site, 100..101).logged("so it is not truncated");
            assert_eq!(output(&site), edited + &lines(100..101));
        }
    }
}

#[test]
fn a_shorter_file_in_its_place_is_not_taken_for_a_torn_write() {
    for sink in [FILE_ROLL, HDFS] {
        let (site, agent, _client, file) = with_open_file(sink, "");
        agent.kill();
        replace(&file, lines(0..99));
        run_with(&site, 100..101);
        assert_eq!(output(&site), lines(0..99) + &lines(100..101));
    }
}

#[test]
fn a_finished_file_that_is_shortened_is_not_taken_for_a_torn_write() {
    let site = site();
    run_with(&site, 0..100);
    fs::write(only_file(&site), lines(0..99)).unwrap();
    run_with(&site, 100..101);
    assert_eq!(output(&site), lines(0..99) + &lines(100..101));
}

#[test]
fn a_renamed_file_is_found_and_truncated_after_a_kill() {
    for sink in [FILE_ROLL, HDFS] {
        let (site, agent, mut client, file) = with_open_file(sink, FILE_CHANNEL);
        client.store(100..200);
        site.wait_for_lines(200);
        while_frozen(&agent, || {
            fs::rename(&file, site.path("out/0-rotated")).unwrap();
            agent.signal(rustix::process::Signal::KILL);
        });
        agent.wait();
        // This stands for a write that was not committed, in case the others were.
        append(&site.path("out/0-rotated"), "line 0");
        run_with(&site, 200..201);
        assert_eq!(output(&site), lines(0..201));
    }
}

#[test]
fn file_roll_begins_a_new_file_when_its_own_is_moved_away() {
    let (site, agent, mut client, file) = with_open_file(FILE_ROLL, FILE_CHANNEL);
    fs::rename(file, site.path("archive")).unwrap();
    client.store(100..101);
    site.wait_for_commits(101);
    client.store(101..200);
    site.wait_for_lines(99);
    agent.kill();
    run_with(&site, 200..201);
    assert_eq!([site.read("archive"), output(&site)], [lines(0..101), lines(101..201)]);
}

/// The sink syncs most of a second after a write. A run in which it was faster proves nothing.
#[test]
fn events_are_not_committed_to_a_file_that_was_deleted_before_its_sync() {
    for sink in [FILE_ROLL, HDFS] {
        wait_until("the events come again", || {
            let (site, agent, mut client, file) = with_open_file(sink, FILE_CHANNEL);
            client.store(100..101);
            site.wait_for_lines(101);
            replace(&file, "");
            site.wait_for_commits(101);
            agent.stop().succeeded();
            output(&site) == lines(100..101)
        });
    }
}

#[test]
fn an_in_use_file_whose_folder_was_away_at_the_start_is_finished_when_it_is_back() {
    for channel in [FILE_CHANNEL, ""] {
        let (site, agent, _client, file) = with_open_file(HDFS, channel);
        agent.kill();
        fs::rename(site.path("out"), site.path("away")).unwrap();
        run_with(&site, 100..101).logged("is missing; it is finished if it comes back");
        let _agent = site.start();
        fs::rename(site.path("out"), site.path("hidden")).unwrap();
        fs::rename(site.path("away"), site.path("out")).unwrap();
        wait_until("it is finished", || !file.exists());
        assert_eq!((files_in(&site.path("out")).len(), output(&site)), (1, lines(0..100)));
    }
}
