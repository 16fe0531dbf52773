//! The feed of an `exec` source.
//!
//! The command is a shell that notes its id and waits for a background job. The feed writes into
//! that shell's stdout, and so knows exactly what a run had printed when it crashed.

use std::fs::{self, File};
use std::io::Write;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};

use super::lines;
use crate::audit::Ledger;

/// Each run of the command is a part.
#[derive(Default)]
pub struct Pipe {
    /// The shell of the latest run.
    shell: Option<Pid>,
    is_over: bool,
}

impl Pipe {
    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger) {
        if events == 0 {
            return;
        }
        let noted = fs::read_to_string(ledger.stream.input().join("pid")).unwrap_or_default();
        let Some(shell) = noted.trim().parse().ok().and_then(Pid::from_raw) else { return };
        let path = format!("/proc/{}/fd/1", shell.as_raw_pid());
        // The shell points its stdout at that file for a moment.
        if !fs::read_link(&path).is_ok_and(|it| it.to_string_lossy().starts_with("pipe:")) {
            return;
        }
        if self.shell.replace(shell) != Some(shell) {
            self.is_over = false;
            ledger.begin_part();
        }
        if !self.is_over {
            let mut pipe = File::options().write(true).open(path).expect("the command still runs");
            for _ in 0..events {
                if has_room(&pipe) {
                    pipe.write_all(lines(1, ledger).as_bytes()).unwrap();
                }
            }
        }
    }

    pub(super) fn hang_up(&mut self) {
        self.is_over = true;
    }

    pub fn is_running(&self) -> bool {
        self.shell.is_some() && !self.is_over
    }

    /// Kills the shell just after its last lines, and leaves its background job to the agent.
    pub fn crash(&mut self, ledger: &mut Ledger) {
        self.tick(5, ledger);
        kill_process(self.shell.unwrap(), Signal::KILL).unwrap();
        self.hang_up();
    }
}

/// Whether a page is free, which is enough for any line.
fn has_room(pipe: &File) -> bool {
    poll(&mut [PollFd::new(pipe, PollFlags::OUT)], Some(&Timespec::default())).unwrap() == 1
}

/// How many background jobs of commands there are in the soak's namespace.
pub fn running_commands() -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let lines = processes.flat_map(|process| fs::read(process.path().join("cmdline")));
    lines.filter(|line| line.starts_with(b"sleep\0")).count()
}
