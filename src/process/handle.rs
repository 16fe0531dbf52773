//! Lets an application reach a supervised command while it runs.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustix::process::{Pid, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::{Child, Signal};

/// The way to a source's command, through all its runs. From
/// [`Exec::handle`](crate::source::Exec::handle).
///
/// It can be cloned, and works on any thread and under any executor. While no command runs, its
/// methods fail with [`ErrorKind::NotConnected`].
#[derive(Clone, Debug, Default)]
pub struct CommandHandle(watch::Sender<Option<Arc<Run>>>);

#[derive(Debug)]
struct Run {
    pid: Pid,
    stdin: Mutex<Option<pipe::Sender>>,
    ended: CancellationToken,
}

impl CommandHandle {
    /// The id of the command's process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.0.borrow().as_deref().map(Run::id)
    }

    /// Waits until a command runs, and gives its id. It does not resolve if none ever runs again.
    pub async fn started(&self) -> u32 {
        let mut runs = self.0.subscribe();
        loop {
            if let Some(pid) = runs.borrow_and_update().as_deref().map(Run::id) {
                return pid;
            }
            // This handle is a sender, so the wait cannot fail.
            let _ = runs.changed().await;
        }
    }

    /// Sends a signal to the command's own process, and not to its descendants.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        // The borrow keeps the run attached, and so its id from going to another process.
        let run = self.0.borrow();
        Ok(kill_process(run.as_ref().ok_or_else(not_running)?.pid, signal.raw())?)
    }

    /// Writes to the command's stdin, and waits while that pipe is full. Two writes are never mixed.
    ///
    /// It fails if stdin is closed or [no pipe](crate::source::Exec::pipe_stdin), or if the run ends
    /// first. If it fails or is dropped, a part of `bytes` may have been written.
    pub async fn write(&self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let run = self.run()?;
        let write = async {
            match &mut *run.stdin.lock().await {
                Some(stdin) => stdin.write_all(bytes.as_ref()).await,
                None => Err(io::Error::new(
                    ErrorKind::BrokenPipe,
                    "the command's stdin is closed, or `pipe_stdin` is not set",
                )),
            }
        };
        run.ended.run_until_cancelled(write).await.unwrap_or_else(|| Err(not_running()))
    }

    /// Closes this run's stdin, after the writes that are under way. The next run has a new one.
    pub async fn close_stdin(&self) -> io::Result<()> {
        *self.run()?.stdin.lock().await = None;
        Ok(())
    }

    /// Connects the handle to `child`. The result must be dropped before the child is terminated.
    pub(crate) fn attach(&self, child: &Child, stdin: Option<pipe::Sender>) -> Attached<'_> {
        let ended = CancellationToken::new();
        let run = Arc::new(Run { pid: child.pid(), stdin: stdin.into(), ended });
        self.0.send_replace(Some(run.clone()));
        Attached { handle: self, run }
    }

    fn run(&self) -> io::Result<Arc<Run>> {
        self.0.borrow().clone().ok_or_else(not_running)
    }
}

impl Run {
    fn id(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }
}

fn not_running() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "the command is not running")
}

/// Keeps a handle connected to one run.
pub(crate) struct Attached<'a> {
    handle: &'a CommandHandle,
    run: Arc<Run>,
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.run.ended.cancel();
        // Sources that were cloned from one `Exec` share a handle, which the latest run has.
        self.handle.0.send_modify(|run| drop(run.take_if(|run| Arc::ptr_eq(run, &self.run))));
    }
}
