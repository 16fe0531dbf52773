//! Kills the commands whose `Child` was dropped, and all commands if the agent itself is killed.
//!
//! A shell blocks on a pipe that only the agent can write to. When the pipe closes, the shell kills
//! the process groups in a table that it shares with the agent, and all processes with one of the
//! agent's marks. The shell holds no state of its own, so it can be restarted if it dies.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Signal, getpid};

use super::exec::{DEFAULT_PATH, Program, SHELL, as_path};
use super::platform;
use super::reap::ClaimedChild;
use super::tree::{KILL_TIMEOUT, ProcSnapshot, ProcessTree};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A mark is 13 random digits for the agent, then six for the row.
const MAX_ROWS: u64 = 1_000_000;
const BLANK_ROW: [u8; 11] = *b"          \n";

/// Ensures that an agent's commands do not outlive it. The first command starts one shell and one
/// thread, which end when the last clone is dropped. Each `Child` holds a clone.
#[derive(Clone, Default)]
pub(crate) struct Watcher(Arc<Mutex<Option<Running>>>);

struct Running {
    table: Arc<Table>,
    dropped: Sender<ProcessTree>,
    // Declared after `dropped`, because the thread ends only once that sender is dropped.
    _thread: JoinOnDrop,
}

impl Watcher {
    pub(super) fn spawn(
        &self,
        program: &Program,
        stdio: [BorrowedFd; 3],
    ) -> io::Result<ProcessTree> {
        let entry = match &mut *self.0.lock() {
            Some(running) => running,
            idle => idle.insert(Running::start()?),
        }
        .table
        .reserve()?;
        // The child fills in the entry. Until its program starts it holds the shell's pipe open
        // too, so the shell cannot act before that.
        // SAFETY: `register_self` only makes system calls.
        let leader = unsafe { program.start(stdio, &|| entry.register_self()) }?;
        Ok(ProcessTree::new(leader, entry))
    }

    /// Kills the process group now. The thread kills the other descendants and reaps the child.
    pub(super) fn dispose(&self, tree: ProcessTree) {
        tree.signal_group(Signal::KILL);
        if let Some(running) = &*self.0.lock() {
            let _ = running.dropped.send(tree);
        }
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let table = Arc::new(Table::new()?);
        let mut shell = Shell { table: table.clone(), pipe: io::pipe()?, process: None };
        match shell.keep_alive() {
            // An image without a shell mostly has the agent as PID 1, whose end kills everything.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::warn!("there is no /bin/sh, so commands will outlive a killed agent");
            }
            started => started?,
        }
        let (dropped, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("flumix-watcher".into());
        let span = tracing::Span::current();
        let thread = thread.spawn(move || span.in_scope(|| run_thread(shell, &inbox)))?;
        Ok(Self { table, dropped, _thread: JoinOnDrop(Some(thread)) })
    }
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}

/// The watcher's thread: keeps the shell alive and kills dropped trees, until `inbox` closes.
fn run_thread(mut shell: Shell, inbox: &Receiver<ProcessTree>) {
    // A tree that survives KILL stays here, so that it is reaped if it ever ends.
    let mut dying = Vec::new();
    loop {
        match inbox.recv_timeout(CHECK_INTERVAL) {
            Ok(tree) => {
                dying.push(tree);
                let mut latest_arrival = Instant::now();
                while !dying.is_empty() && latest_arrival.elapsed() < KILL_TIMEOUT {
                    thread::sleep(ProcSnapshot::delay());
                    for tree in inbox.try_iter() {
                        dying.push(tree);
                        latest_arrival = Instant::now();
                    }
                    kill_all(&mut dying);
                }
            }
            Err(RecvTimeoutError::Timeout) => kill_all(&mut dying),
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // A failure is tried again on the next round.
        let _ = shell.keep_alive();
    }
}

fn kill_all(dying: &mut Vec<ProcessTree>) {
    let now = Instant::now();
    dying.retain_mut(|tree| {
        tree.kill(now);
        !tree.is_gone(now)
    });
}

struct Shell {
    table: Arc<Table>,
    pipe: (PipeReader, PipeWriter),
    process: Option<ClaimedChild>,
}

impl Shell {
    fn keep_alive(&mut self) -> io::Result<()> {
        if self.process.take_if(|process| process.exit().is_some()).is_some() {
            tracing::warn!("the process that watches over commands has died; starting another");
        }
        if self.process.is_none() {
            self.process = Some(self.start()?);
        }
        Ok(())
    }

    fn start(&self) -> io::Result<ClaimedChild> {
        let marks = if platform::has_proc() { self.table.agent.to_string() } else { String::new() };
        let shell = as_path(SHELL).to_string_lossy();
        let argv = [&shell, "-c", include_str!("watcher.sh"), "flumix-watcher", &marks];
        let mut search = env::var_os("PATH").unwrap_or_default();
        search.push(format!(":{DEFAULT_PATH}"));
        let env = BTreeMap::from([("PATH".into(), search)]);
        let program = Program::new(&argv, &env, Some(Path::new("/")))?;
        let null = File::options().write(true).open("/dev/null")?;
        // This agent may be a command of an outer agent. The shell drops the outer agent's mark,
        // so that it is not killed before it has killed this agent's commands.
        let unmark = || {
            platform::set_mark(None);
            Ok(())
        };
        let stdio = [self.pipe.0.as_fd(), self.table.file.as_fd(), null.as_fd()];
        // SAFETY: `unmark` only makes system calls.
        unsafe { program.start(stdio, &unmark) }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            process.kill_and_reap();
        }
    }
}

/// The process groups of the running commands, one on each row of a file. Rows are used again.
struct Table {
    file: File,
    agent: u64,
    rows: Mutex<Rows>,
}

#[derive(Default)]
struct Rows {
    count: u64,
    free: Vec<u64>,
}

impl Table {
    fn new() -> io::Result<Self> {
        // Seeded by the system, so that agents started at the same instant differ.
        let agent = 10_u64.pow(12) + RandomState::new().hash_one(()) % (8 * 10_u64.pow(12));
        Ok(Self { file: platform::anonymous_file()?, agent, rows: Mutex::default() })
    }

    fn reserve(self: &Arc<Self>) -> io::Result<Entry> {
        let Rows { count, free } = &mut *self.rows.lock();
        let row = match free.pop() {
            Some(row) => row,
            None if *count < MAX_ROWS => {
                *count += 1;
                *count - 1
            }
            None => return Err(io::Error::other("a million commands are running already")),
        };
        Ok(Entry { table: self.clone(), row })
    }
}

/// A command's row in the table, which is cleared on drop.
pub(super) struct Entry {
    table: Arc<Table>,
    row: u64,
}

impl Entry {
    pub(super) fn mark(&self) -> u64 {
        self.table.agent * MAX_ROWS + self.row
    }

    /// Marks the calling process and writes its id into the row, without allocating.
    fn register_self(&self) -> io::Result<()> {
        platform::set_mark(Some(self.mark()));
        let mut text = BLANK_ROW;
        write!(&mut text[..], "{}", getpid())?;
        self.write(&text)
    }

    fn write(&self, text: &[u8]) -> io::Result<()> {
        self.table.file.write_all_at(text, self.row * BLANK_ROW.len() as u64)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = self.write(&BLANK_ROW);
        self.table.rows.lock().free.push(self.row);
    }
}
