//! One agent: its config, its process, and what it says of itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use crate::config::{Config, RENAMED};
use crate::layout::Tier;
use crate::resources::{History, Usage};
use crate::rig::HANG_TIMEOUT;
use crate::{log, support};

/// An entry of `/status`.
#[derive(Debug, Deserialize)]
pub struct Component {
    pub kind: String,
    pub name: String,
    pub type_name: String,
    pub health: String,
    counters: std::collections::BTreeMap<String, u64>,
}

impl Component {
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }
}

pub struct Agent {
    tier: Tier,
    pub config: Config,
    process: Option<Child>,
    is_asked_to_end: bool,
    pub history: History,
}

impl Agent {
    pub fn new(tier: Tier, brokers: String) -> Self {
        Self {
            tier,
            config: Config::new(tier, brokers),
            process: None,
            is_asked_to_end: false,
            history: History::default(),
        }
    }

    /// Writes the config, with `more` at its end.
    pub fn write_config(&self, more: &str) {
        fs::write(self.config_path(), self.config.text() + more).unwrap();
    }

    pub fn spawn(&mut self) {
        self.write_config("");
        let mut command = Command::new(env::var_os("SOAK_BINARY").unwrap());
        command.args(["agent", "--no-reload-conf", "--stop-timeout", "20s"]);
        command.args(["-f", &self.config_path(), "--admin", &self.admin_port().to_string()]);
        command.arg("--state-dir").arg(self.state());
        inherit_no_descriptors(&mut command);
        self.process = Some(command.stdin(Stdio::null()).stderr(log::appender()).spawn().unwrap());
        self.is_asked_to_end = false;
        self.history.begin_life();
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn ask_to_end(&mut self, signal: Signal) {
        self.is_asked_to_end = true;
        self.signal(signal);
    }

    pub fn assert_no_crash(&mut self) {
        if !self.is_asked_to_end {
            assert_eq!(self.reap(), None, "the {} ended by itself", self.tier.name());
        }
    }

    /// The exit status, if the process has ended since the last call.
    pub fn reap(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().unwrap()?;
        self.process = None;
        Some(status)
    }

    /// Its components under their first names, or none if it does not answer yet.
    pub fn status(&self) -> Vec<Component> {
        #[derive(Deserialize)]
        struct Status {
            components: Vec<Component>,
        }
        let Ok(mut admin) = TcpStream::connect(("127.0.0.1", self.admin_port())) else {
            return Vec::new();
        };
        admin.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
        admin.write_all(b"GET /status HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        admin.read_to_string(&mut response).expect("the agent serves its status");
        let (_, body) = response.split_once("\r\n\r\n").unwrap();
        serde_json::from_str::<Status>(&body.replace(RENAMED, "")).unwrap().components
    }

    pub fn has_open(&self, file: &Path) -> bool {
        let file = fs::canonicalize(file).unwrap();
        self.descriptors().any(|link| fs::read_link(link).is_ok_and(|target| target == file))
    }

    pub fn usage(&self) -> Usage {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap()
        };
        let files = support::files_in(&self.state());
        let bytes: u64 = files.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        [field("RssAnon"), self.descriptors().count() as u64, field("Threads"), bytes >> 10]
    }

    fn descriptors(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.proc("fd")).unwrap().flatten().map(|entry| entry.path())
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid())
    }

    fn config_path(&self) -> String {
        format!("{}.conf", self.tier.name())
    }

    fn state(&self) -> PathBuf {
        Path::new(self.tier.name()).join("state")
    }

    fn admin_port(&self) -> u16 {
        9410 + self.tier as u16
    }
}

/// The mock cluster's connections are not closed on exec. In an agent they would outlive an outage.
fn inherit_no_descriptors(command: &mut Command) {
    let mark = || {
        // SAFETY: the call takes no pointers, and only sets a flag on the descriptors past stderr.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: `mark` makes one system call, which is safe between a fork and an exec.
    unsafe { command.pre_exec(mark) };
}
