//! One run of the command, and the pipe into it.

use std::io;
use std::time::Duration;

use futures::FutureExt;
use rustix::io::ioctl_fionread;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep, timeout};

use super::Exec;
use crate::codec::{Encoder, Printable};
use crate::event::Batch;
use crate::lifecycle::{Change, Exit, Monitor};
use crate::process::{Child, Command, Output, Signal, Spawned};
use crate::sink::SinkContext;

/// No event says that a pipe is empty. These looks are finer than the runtime's timer allows.
const QUICK_LOOKS: [Duration; 20] = [Duration::from_micros(20); 20];
const SLOWEST_LOOK: Duration = Duration::from_millis(50);

pub(super) struct Run {
    process: Process,
    /// Gone once the input has ended.
    stdin: Option<pipe::Sender>,
    encoder: Encoder,
    /// Whether a write was cancelled, so that the pipe may end in the middle of an event.
    torn: bool,
}

struct Process {
    child: Child,
    monitor: Monitor,
    signal: Signal,
    grace: Duration,
}

impl Run {
    pub(super) fn start(command: &Command, settings: &Exec, at: &SinkContext) -> io::Result<Self> {
        let Spawned { child, stdin, stdout, stderr } = command.spawn(&at.watcher)?;
        actix_rt::spawn(read_to_end(stdout, None));
        actix_rt::spawn(read_to_end(stderr, settings.log_std_err.then(|| at.monitor.clone())));
        let (signal, grace) = (settings.command.stop_signal, settings.command.stop_grace.0);
        Ok(Self {
            process: Process { child, monitor: at.monitor.clone(), signal, grace },
            stdin,
            encoder: settings.serializer.encoder(),
            torn: false,
        })
    }

    /// Resolves when the command has read the batch. If it ends first, this gives its exit and the
    /// number of events that it had read.
    pub(super) async fn feed(&mut self, batch: &Batch) -> io::Result<Option<(Exit, usize)>> {
        let stdin = self.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut rest = self.encoder.encode(batch)?;
        let length = rest.len();
        self.torn = true;
        let fed = async {
            stdin.write_all_buf(&mut rest).await?;
            until_empty(stdin).await
        };
        let fed = tokio::select! {
            biased;
            fed = fed => fed.is_ok(),
            _ = self.process.child.wait() => false,
        };
        // The exit can be noticed before the last read is.
        if fed || rest.is_empty() && ioctl_fionread(&*stdin)? == 0 {
            self.torn = false;
            return Ok(None);
        }
        let exit = self.process.wait().await;
        let read = length.saturating_sub(rest.len() + ioctl_fionread(&*stdin)? as usize);
        Ok(Some((exit, self.encoder.events_within(batch, read))))
    }

    /// The command's exit, if it has ended by itself.
    pub(super) async fn exit(&mut self) -> Option<Exit> {
        self.process.child.wait().now_or_never()?;
        Some(self.process.terminate().await)
    }

    /// Waits up to `limit` for the command to end, and says whether it has.
    pub(super) async fn ends_within(&mut self, limit: Duration) -> bool {
        timeout(limit, self.process.child.wait()).await.is_ok()
    }

    pub(super) async fn until_exit(&mut self) -> Exit {
        self.process.child.wait().await;
        self.process.terminate().await
    }

    pub(super) fn has_input(&self) -> bool {
        self.stdin.is_some()
    }

    pub(super) fn end_input(&mut self) {
        self.stdin = None;
    }

    /// Ends the command's input, and then the command.
    pub(super) async fn finish(mut self) -> Exit {
        if self.torn {
            return self.process.terminate().await;
        }
        self.end_input();
        self.process.wait().await
    }
}

impl Process {
    async fn wait(&mut self) -> Exit {
        let _ = timeout(self.grace, self.child.wait()).await;
        self.terminate().await
    }

    async fn terminate(&mut self) -> Exit {
        let exit = self.child.terminate(self.signal, self.grace).await;
        self.monitor.announce(Change::Exited(exit));
        exit
    }
}

async fn until_empty(pipe: &pipe::Sender) -> io::Result<()> {
    let (began, mut quick_looks) = (Instant::now(), QUICK_LOOKS.into_iter());
    while ioctl_fionread(pipe)? > 0 {
        // A command may close its input and live on.
        if pipe.ready(tokio::io::Interest::WRITABLE).await?.is_write_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        match quick_looks.next() {
            Some(pause) => std::thread::sleep(pause),
            None => sleep((began.elapsed() / 4).min(SLOWEST_LOOK)).await,
        }
    }
    Ok(())
}

/// Keeps the command from blocking on its output.
async fn read_to_end(mut output: Output, log: Option<Monitor>) {
    let mut buffer = Vec::with_capacity(16 << 10);
    while output.read(&mut buffer).await.is_ok_and(|count| count > 0) {
        if let Some(monitor) = &log {
            for line in buffer.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                monitor.info(format_args!("stderr: {}", Printable(line)));
            }
        }
        buffer.clear();
    }
}
