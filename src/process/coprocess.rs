//! A command that the agent writes to, as a sink or an interceptor does.

use std::io;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Child, Command, Output, Signal, Spawned, StderrTail, Watcher};
use crate::codec::Printable;
use crate::lifecycle::{Exit, Monitor};

/// A longer line on stderr is taken in pieces.
const MAX_STDERR_LINE: usize = 16 << 10;

/// A running command whose stderr is read in the background. Dropping it kills the command.
pub(crate) struct Coprocess {
    child: Child,
    stderr: AbortOnDropHandle<StderrTail>,
    is_gone: CancellationToken,
}

impl Coprocess {
    /// Starts `command`, and gives its stdin and stdout. With a `log`, its stderr is copied there.
    pub(crate) fn spawn(
        command: &Command,
        watcher: &Watcher,
        log: Option<Monitor>,
    ) -> io::Result<(Self, pipe::Sender, Output)> {
        let command = Command { pipe_stdin: true, ..command.clone() };
        let Spawned { child, stdin, stdout, stderr } = command.spawn(watcher)?;
        let stdin = stdin.ok_or(io::ErrorKind::BrokenPipe)?;
        let is_gone = CancellationToken::new();
        let stderr = tokio::spawn(read_stderr(stderr, log, is_gone.clone()));
        Ok((Self { child, stderr: AbortOnDropHandle::new(stderr), is_gone }, stdin, stdout))
    }

    /// Resolves when the command has ended by itself. Cancel-safe.
    pub(crate) async fn exited(&mut self) {
        self.child.wait().await;
    }

    /// Ends what is left of the command, as [`Child::terminate`] does.
    pub(crate) async fn terminate(mut self, signal: Signal, grace: Duration) -> (Exit, StderrTail) {
        let exit = self.child.terminate(signal, grace).await;
        self.is_gone.cancel();
        (exit, self.stderr.await.unwrap_or_default())
    }
}

async fn read_stderr(
    mut stderr: Output,
    log: Option<Monitor>,
    is_gone: CancellationToken,
) -> StderrTail {
    let (mut tail, mut buffer) = (StderrTail::default(), Vec::with_capacity(2 * MAX_STDERR_LINE));
    loop {
        let read = match is_gone.run_until_cancelled(stderr.read(&mut buffer)).await {
            Some(read) => read,
            None => {
                stderr.close_after_buffered();
                stderr.read(&mut buffer).await
            }
        };
        let has_ended = !read.is_ok_and(|count| count > 0);
        let mut whole = memchr::memrchr(b'\n', &buffer).map_or(0, |end| end + 1);
        if has_ended || buffer.len() - whole >= MAX_STDERR_LINE {
            whole = buffer.len();
        }
        let lines = buffer[..whole].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        if let Some(monitor) = &log {
            for line in lines.clone() {
                monitor.info(format_args!("stderr: {}", Printable(line)));
            }
        }
        tail.extend(lines);
        if has_ended {
            return tail;
        }
        buffer.drain(..whole);
    }
}
