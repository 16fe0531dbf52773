//! The feed of an `exec` source with a cursor, whose command is a `tail` of one file.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

use super::lines;
use crate::audit::Ledger;

/// The whole file is one part.
pub struct History {
    file: File,
    /// The end of the last line, which the next tick writes, so that each crash meets a half line.
    unwritten: String,
    pid_file: PathBuf,
}

impl History {
    pub(super) fn new(ledger: &mut Ledger) -> Self {
        ledger.begin_part();
        let folder = ledger.stream.input();
        let file = File::create(folder.join("history")).unwrap();
        Self { file, unwritten: String::new(), pid_file: folder.join("pid") }
    }

    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger) {
        let mut text = std::mem::take(&mut self.unwritten) + &lines(events, ledger);
        if events > 0 {
            self.unwritten = text.split_off(text.len() - 5);
        }
        self.file.write_all(text.as_bytes()).unwrap();
    }

    /// Kills the command, and says whether it was running.
    pub fn crash(&self) -> bool {
        let pid = fs::read_to_string(&self.pid_file).unwrap_or_default();
        let command = fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default();
        let pid = pid.trim().parse().ok().and_then(Pid::from_raw);
        command.starts_with(b"tail\0")
            && pid.is_some_and(|it| kill_process(it, Signal::KILL).is_ok())
    }
}
