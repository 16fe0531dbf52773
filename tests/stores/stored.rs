//! What an earlier release left at a kill must be recovered by every later release.
//!
//! Each folder of `tests/data/hdfs-v1` is from an agent that wrote lines 0 to 4, synced, wrote lines
//! 5 to 9 and was killed. Its paths lead through `/proc/self/cwd`, so a copy works in any folder.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::support::{Site, files_in};
use crate::{FILE_CHANNEL, contents, lines, names, site};

fn restored(name: &str, site: Site) -> Site {
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    for file in files_in(&recorded) {
        let name = file.strip_prefix(&recorded).unwrap().to_str().unwrap();
        site.write(name, fs::read(&file).unwrap());
    }
    site
}

fn recover(site: &Site) {
    let ended = site.run("agent -f agent.conf --exit-when-done --state-dir state");
    ended.succeeded().logged("finishing 1 in-use file(s)");
}

fn in_use(site: &Site) -> fs::File {
    fs::File::options().append(true).open(&files_in(&site.path("out"))[0]).unwrap()
}

#[test]
fn the_last_write_stays_only_if_it_is_whole() {
    for (missing, kept) in [(0, 10), (3, 5)] {
        let site = restored("hdfs-v1/memory", site(""));
        in_use(&site).set_len(lines(0..10).len() as u64 - missing).unwrap();
        recover(&site);
        assert_eq!(names(&site), ["FlumeData.N"]);
        assert_eq!(contents(&site), [lines(0..kept)]);
    }
}

#[test]
fn the_synced_length_stays() {
    let site = restored("hdfs-v1/acknowledged", site(""));
    in_use(&site).write_all(b"never synced\n").unwrap();
    recover(&site);
    assert_eq!(names(&site), ["FlumeData.N"]);
    assert_eq!(contents(&site), [lines(0..10)]);
}

#[test]
fn the_cursors_of_a_file_channel_say_what_stays() {
    let site = restored("hdfs-v1/file", site("").and(FILE_CHANNEL));
    recover(&site);
    assert_eq!(names(&site), ["FlumeData.N"; 2]);
    assert_eq!(contents(&site), [lines(0..5), lines(5..10)]);
}

/// Here the two halves went to a file each, and the second was added to the list.
#[test]
fn added_claims_count() {
    let site = restored("hdfs-v2", site(""));
    let ended = site.run("agent -f agent.conf --exit-when-done --state-dir state");
    ended.succeeded().logged("finishing 2 in-use file(s)");
    assert_eq!(names(&site), ["first.N", "second.N"]);
    assert_eq!(contents(&site), [lines(0..5), lines(5..10)]);
}

/// Here the first seven lines filled a file, whose upload had begun.
#[cfg(feature = "s3")]
#[test]
fn staged_files_are_uploaded() {
    let (site, server) = crate::staging::site_with_server(2, || ());
    let site = restored("hdfs-v1/s3", site);
    recover(&site);
    assert!(files_in(&site.path("state/sinks/k/staged")).is_empty());
    let put = |number: &str| format!("PUT /logs/day/FlumeData.{number} HTTP/1.1");
    let expected = [(put("1798884192423"), lines(0..7)), (put("1798884194423"), lines(7..10))];
    assert_eq!(server.join().unwrap(), expected.into());
}
