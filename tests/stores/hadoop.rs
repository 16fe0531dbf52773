//! The two Hadoop clusters of `.ci/servers`, and an agent that writes to one.

use std::process::Command;
use std::time::{Duration, Instant};

use flumix::Event;
use parking_lot::{Mutex, MutexGuard};

use crate::servers::{output_of, variable};
use crate::support::{Site, wait_until};
use crate::{embedded, lines, sorted_lines};

pub(crate) static SIMPLE: Cluster = Cluster { is_secure: false, turn: Mutex::new(()) };
pub(crate) static SECURE: Cluster = Cluster { is_secure: true, turn: Mutex::new(()) };

pub(crate) fn servers(arguments: &str) -> Vec<u8> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/servers");
    output_of(Command::new(script).args(arguments.split(' ')))
}

pub(crate) fn restart_datanode(name: &str) {
    servers(&format!("--kill {name}"));
    servers(&format!("--start {name}"));
    servers(&format!("--call wait_until hadoop_datanode_ready {name}"));
}

pub(crate) struct Cluster {
    is_secure: bool,
    turn: Mutex<()>,
}

impl Cluster {
    /// Some tests stop the servers, so they take turns.
    pub(crate) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// The paths and the lengths of the files below `folder`, as far as they are synced.
    pub(crate) fn listing(&self, folder: &str) -> Vec<(String, usize)> {
        let builder = hdfs_native::ClientBuilder::new();
        let builder = match self.is_secure {
            false => builder.with_url(variable("HDFS_URL")),
            true => builder
                .with_url(format!("hdfs://localhost:{}", variable("SECURE_HDFS_PORT")))
                .with_config([("hadoop.security.authentication", "kerberos")])
                .with_kerberos_principal("hdfs/localhost")
                .with_kerberos_keytab(variable("SERVERS_DIR") + "/secure_hdfs/hdfs.keytab"),
        };
        actix::System::new().block_on(async {
            let files = builder.build().unwrap().list_status(folder, true).await;
            let files = files.unwrap_or_default().into_iter();
            files.filter(|file| !file.isdir).map(|file| (file.path, file.length)).collect()
        })
    }

    /// Runs Hadoop's own `hadoop fs`.
    pub(crate) fn shell(&self, arguments: &str) -> Vec<u8> {
        let function = if self.is_secure { "secure_hadoop fs.FsShell" } else { "hadoop_fs" };
        servers(&format!("--call {function} {arguments}"))
    }

    #[track_caller]
    pub(crate) fn assert_finished_with(&self, folder: &str, expected: &str) {
        let files = self.listing(folder);
        assert!(
            files.iter().all(|(path, _)| path.ends_with(|c: char| c.is_ascii_digit())),
            "{files:?}"
        );
        let text = sorted_lines(&self.shell(&format!("-text {folder}/*")));
        assert!(text == expected, "{} bytes, not {}", text.len(), expected.len());
    }
}

/// An agent in this process, which is sent numbered lines.
pub(crate) struct Flow {
    agent: flumix::Agent,
    sent: usize,
}

impl Flow {
    pub(crate) fn start(site: &Site) -> Self {
        Self { agent: actix::System::new().block_on(embedded(site).start()).unwrap(), sent: 0 }
    }

    /// Sends more lines, and does not wait for their delivery.
    pub(crate) fn send(&mut self, count: usize) {
        let (sender, events) = (self.agent.sender("r").unwrap(), self.next(count));
        actix::System::new().block_on(sender.send_batch(events)).unwrap();
    }

    /// Sends more lines, which must be synced in HDFS within a minute.
    #[track_caller]
    pub(crate) fn deliver(&mut self, count: usize) {
        let (sender, events) = (self.agent.sender("r").unwrap(), self.next(count));
        let start = Instant::now();
        let sent =
            async { tokio::time::timeout(Duration::from_mins(1), sender.send_safe(events)).await };
        let sent = actix::System::new().block_on(sent);
        assert!(matches!(sent, Ok(Ok(()))), "{sent:?}: {:#?}", self.agent.status().components);
        println!("{count} events took {:.1?}", start.elapsed());
    }

    /// Stops once the files that failed are finished, and checks that each line is there once.
    #[track_caller]
    pub(crate) fn finish(self, cluster: &Cluster, folder: &str) {
        let in_use = || cluster.listing(folder).iter().filter(|it| it.0.ends_with(".tmp")).count();
        wait_until("only the last file is in use", || in_use() <= 1);
        actix::System::new().block_on(self.agent.shutdown());
        cluster.assert_finished_with(folder, &lines(0..self.sent));
    }

    fn next(&mut self, count: usize) -> Vec<Event> {
        self.sent += count;
        lines(self.sent - count..self.sent).lines().map(|it| Event::new(it.to_owned())).collect()
    }
}
