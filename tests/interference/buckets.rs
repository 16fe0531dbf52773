//! Folders of the `hdfs` sink that the agent may not write in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Running, Site, read_all};
use crate::{Client, HDFS, lines, output, site};

/// Sorts lines into folders by their last digits.
const BY_DIGIT: &str = r"
a.sinks.k.hdfs.path = file:out/%{digit}/logs
a.sources.r.interceptors = i
a.sources.r.interceptors.i.type = regex_extractor
a.sources.r.interceptors.i.regex = (\\d)$
a.sources.r.interceptors.i.serializers = s
a.sources.r.interceptors.i.serializers.s.name = digit
";

fn set_mode(site: &Site, folder: &str, mode: u32) {
    fs::create_dir_all(site.path(folder)).unwrap();
    fs::set_permissions(site.path(folder), Permissions::from_mode(mode)).unwrap();
}

/// Starts the agent without root's right to pass over permissions.
fn start_unprivileged(site: &Site) -> Running {
    if !rustix::process::geteuid().is_root() {
        return site.start();
    }
    let mut command = site.program("setpriv");
    command.args([
        "--bounding-set",
        "-dac_override,-dac_read_search",
        env!("CARGO_BIN_EXE_flumix"),
    ]);
    site.spawn(command.args(["agent", "-f", "agent.conf"]))
}

#[test]
fn events_for_folders_that_cannot_be_written_are_set_aside_and_can_be_sent_again() {
    for (root_mode, names) in [(0o755, ""), (0o555, "a.sinks.k.hdfs.emptyInUseSuffix = true")] {
        let site = site().and(HDFS).and(BY_DIGIT).and(names);
        // In the first no folder can be made, and in the second no file.
        set_mode(&site, "out/0", 0o555);
        set_mode(&site, "out/1/logs", 0o555);
        set_mode(&site, "out/2", 0o755);
        set_mode(&site, "out", root_mode);
        let agent = start_unprivileged(&site);
        let mut client = Client::of(&agent);
        client.store(0..3);
        client.store(10..13);
        site.wait_for_commits(2);
        assert_eq!(output(&site), lines(2..3) + &lines(12..13));
        let letters = String::from_utf8_lossy(&read_all(&site.path("state"))).into_owned();
        assert_eq!(letters.matches("Permission denied").count(), 4, "{letters}");

        for folder in ["out", "out/0", "out/1/logs"] {
            set_mode(&site, folder, 0o755);
        }
        site.run("dead-letters resend -f agent.conf").succeeded();
        site.wait_for_lines(6);
        agent.stop().succeeded();
        assert_eq!(site.lines().len(), 6);
    }
}

#[test]
fn events_wait_if_no_other_folder_can_be_written_either() {
    let year = format!("out/{}", jiff::Zoned::now().year());
    for (path, folder) in [(BY_DIGIT, "out"), ("a.sinks.k.hdfs.path = file:out/%Y", &year)] {
        let site = site().and(HDFS).and(path);
        set_mode(&site, folder, 0o555);
        let agent = start_unprivileged(&site);
        Client::of(&agent).store(0..3);
        agent.wait_for_log("Permission denied");
        set_mode(&site, folder, 0o755);
        site.wait_for_lines(3);
        agent.stop().succeeded().never_logged("aside");
        assert_eq!(output(&site), lines(0..3));
    }
}
