//! A backlog that Flume left.

use std::fs;

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::support::{Site, files_in};
use crate::{assert_output, drain, file_site, queue, site};

const FOLDERS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/flume-file-channel/folders.tar.gz");
const PENDING: &str = include_str!("../data/flume-file-channel/pending.txt");

fn unpack(site: &Site, folder: &str) {
    fs::create_dir_all(site.path(folder)).unwrap();
    site.spawn(site.program("tar").args(["xzf", FOLDERS, "-C", folder])).wait().succeeded();
}

#[test]
fn it_is_imported_once_with_its_headers() {
    let site = file_site("checkpointDir = cp\ncapacity = 10");
    unpack(&site, ".");
    queue(&site, "");
    let dumped = site.run("channel dump --json data").succeeded().stdout;
    assert_eq!(dumped.matches(r#""headers":{"dc":"east"}"#).count(), 40);
    assert!(site.path("data/flume-imported/log-2").exists());
    drain(&site).succeeded();
    drain(&site).succeeded();
    assert_output(&site, PENDING);
}

#[test]
fn a_start_that_fails_after_the_import_does_not_import_again() {
    let site = file_site("");
    unpack(&site, ".");
    site.write("data/flume-imported", "not a folder");
    drain(&site).with_status(1).logged("took over 40 events");
    fs::remove_file(site.path("data/flume-imported")).unwrap();
    drain(&site).succeeded();
    assert_output(&site, PENDING);
}

#[test]
fn of_two_channels_without_folders_one_finds_it_in_the_default_place() {
    let site = site("type = file").and(
        "a.channels = c d\na.channels.d.type = file\na.sources.r.channels = c d\n\
         a.sinks = k n\na.sinks.n.type = null\na.sinks.n.channel = d",
    );
    unpack(&site, "home/.flume/file-channel");
    let mut command = site.command("agent -f agent.conf --exit-when-done");
    site.spawn(command.env("HOME", site.path("home"))).wait().succeeded();
    assert_output(&site, PENDING);
}

#[test]
fn the_agent_does_not_start_beside_flume_or_over_logs_that_it_cannot_read() {
    let site = file_site("");
    unpack(&site, ".");
    let lock = fs::File::create(site.path("data/in_use.lock")).unwrap();
    fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
    drain(&site).with_status(1).logged("Flume is running");
    drop(lock);
    site.write("data/log-3", "something else entirely");
    drain(&site).with_status(1).logged("cannot be read past byte 0");
    site.write("data/log-3.meta", [3, 5 << 3 | 2, 1, b'k']);
    drain(&site).with_status(1).logged("is encrypted");
}

/// Flume loses its lock on `in_use.lock` as soon as it has taken it, and only keeps its files open.
#[test]
fn a_flume_that_has_its_files_open_keeps_its_logs() {
    let site = file_site("");
    unpack(&site, ".");
    for name in ["data/in_use.lock", "data/log-2"] {
        let _open = fs::File::options().read(true).write(true).open(site.path(name)).unwrap();
        let before = files_in(&site.path("data"));
        drain(&site).with_status(1).logged("Flume is running").never_logged("took over");
        assert_eq!(files_in(&site.path("data")), before);
        let checked = site.run("check -f agent.conf --live").succeeded().stdout;
        assert!(checked.contains("Flume is running"), "{checked}");
    }
    drain(&site).succeeded();
    assert_output(&site, PENDING);
}
