//! Disks that are not mounted, in a mount namespace that outlives the agents.

use std::fs;
use std::path::PathBuf;

use crate::support::{Running, Site, files_in, read_all, wait_until};
use crate::{Client, FILE_CHANNEL, FILE_ROLL, HDFS, append, lines, site};

pub(crate) struct Namespace<'a> {
    site: &'a Site,
    holder: Running,
}

impl<'a> Namespace<'a> {
    pub(crate) fn new(site: &'a Site) -> Self {
        let arguments = ["--map-root-user", "--mount", "sh", "-c", "echo ready; exec sleep 600"];
        let holder = site.spawn(site.program("unshare").args(arguments));
        wait_until("the namespace is there", || holder.printed().contains("ready"));
        Self { site, holder }
    }

    fn spawn(&self, script: &str) -> Running {
        let mut command = self.site.program("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--wd", "--target"]);
        command.arg(self.holder.id().to_string());
        self.site.spawn(command.args(["sh", "-c", script, env!("CARGO_BIN_EXE_flumix")]))
    }

    pub(crate) fn run(&self, script: &str) {
        self.spawn(script).wait().succeeded();
    }

    pub(crate) fn start(&self) -> Running {
        self.spawn("exec \"$0\" agent -f agent.conf")
    }

    /// The way to a file as it is seen inside.
    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.holder.id()).into()
    }
}

/// Mounts a disk at `out`, and starts an agent that commits the first 100 lines to it.
fn with_disk(site: &Site) -> (Namespace<'_>, Running, Client) {
    let namespace = Namespace::new(site);
    namespace.run("mkdir disk out && mount -t tmpfs tmpfs disk && mount --bind disk out");
    let agent = namespace.start();
    let mut client = Client::of(&agent);
    client.store(0..100);
    site.wait_for_commits(100);
    (namespace, agent, client)
}

#[test]
#[ignore = "needs the right to make namespaces"]
fn a_start_after_a_kill_waits_for_the_disk_with_the_in_use_file() {
    for sink in [FILE_ROLL, HDFS] {
        let site = site().and(sink).and(FILE_CHANNEL);
        let (namespace, agent, _client) = with_disk(&site);
        agent.kill();
        let disk = namespace.path("disk");
        append(&files_in(&disk)[0], "a write that was not comm");
        namespace.run("umount out");

        let agent = namespace.start();
        Client::of(&agent).store(100..200);
        agent.wait_for_log("is not mounted");
        namespace.run("mount --bind disk out");
        site.wait_for_commits(100);
        agent.stop().succeeded();
        assert_eq!(read_all(&disk), lines(0..200).as_bytes());
        assert!(files_in(&disk).iter().all(|file| file.extension().is_none_or(|it| it != "tmp")));
        assert!(files_in(&site.path("out")).is_empty());
    }
}

#[test]
#[ignore = "needs the right to make namespaces"]
fn nothing_is_written_to_a_bare_mount_point_until_its_disk_is_given_up() {
    for sink in [FILE_ROLL, HDFS] {
        let site = site().and(sink).and(FILE_CHANNEL);
        let (namespace, agent, mut client) = with_disk(&site);
        namespace.run("umount --lazy out");
        // `file_roll` has its file open, and learns of the unmount at its next sync.
        let mut sent = 100;
        wait_until("the sink waits", || {
            client.store(sent..sent + 1);
            sent += 1;
            agent.log().contains("is not mounted")
        });
        assert!(files_in(&site.path("out")).is_empty());
        fs::write(site.path("out/flumix-no-mount"), "").unwrap();
        site.wait_for_commits(sent as u64);
        agent.stop().succeeded();
        assert_eq!(
            [read_all(&namespace.path("disk")), site.output()].concat(),
            lines(0..sent).as_bytes()
        );
    }
}
