//! Settings, locks, limits and full disks.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{files_in, wait_until};
use crate::{assert_output, drain, file_site, lines, queue, segments, site};

#[test]
fn events_pass_through_small_limits_and_their_space_returns() {
    for limit in ["capacity = 1000", "byteCapacity = 1MB", "dataDirs = data, b\nmaxFileSize = 1MB"]
    {
        let (site, input) = (file_site(limit), lines(0..60_000));
        site.write("in", &input);
        drain(&site).succeeded();
        assert_output(&site, &input);
        assert_eq!([segments(&site, "data"), segments(&site, "b")].concat().len(), 0);
    }
}

#[test]
fn the_files_are_private_and_locked() {
    let site = file_site("");
    queue(&site, "secret\n");
    for file in files_in(&site.path("data")) {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o077, 0);
    }
    let _agent = site.start();
    site.wait_for_lines(1);
    drain(&site).with_status(1).logged("another channel or command is using");
    site.run("channel inspect data").with_status(1).logged("is using");
}

#[test]
fn encryption_is_refused() {
    file_site("encryption.activeKey = k").check().with_status(1).logged("cannot encrypt");
}

#[test]
fn spillable_memory_is_a_file_channel_unless_it_has_no_overflow() {
    for (overflow, on_disk) in [(5000, true), (0, false)] {
        let site = site(&format!(
            "type = SPILLABLEMEMORY\ndataDirs = data\nmemoryCapacity = 100\n\
             overflowCapacity = {overflow}"
        ));
        queue(&site, "one\n");
        assert_eq!(site.path("data").exists(), on_disk);
        drain(&site).succeeded();
        assert_output(&site, "one\n");
    }
}

#[test]
fn a_backlog_drains_while_too_little_space_holds_the_source_back() {
    let site = file_site("");
    queue(&site, &lines(0..1000));
    let site = site.and("a.channels.c.minimumRequiredSpace = 9000TB");
    site.write("in", "held back\n");
    let agent = site.start();
    agent.wait_for_log("sources are held back");
    wait_until("the space returns", || segments(&site, "data").is_empty());
    assert_output(&site, &lines(0..1000));
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_full_disk_holds_the_source_back_until_the_sink_returns() {
    let (site, input) = (file_site("minimumRequiredSpace = 0"), lines(0..300_000));
    site.write("in", &input);
    site.write("out", "not a folder");
    let script = "mkdir data && mount -t tmpfs -o size=4m tmpfs data && \
                  exec \"$0\" agent -f agent.conf --exit-when-done";
    let arguments = ["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_flumix")];
    let agent = site.spawn(site.program("unshare").args(arguments));
    agent.wait_for_log("No space left");
    fs::remove_file(site.path("out")).unwrap();
    agent.wait().succeeded();
    assert_output(&site, &input);
}
