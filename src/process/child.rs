//! Waits for a running command, and stops it.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal as Raw};
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::output::watch_readable;
use super::tree::{KILL_TIMEOUT, ProcSnapshot, ProcessTree};
use super::{Signal, Watcher, platform};
use crate::lifecycle::Exit;

const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A command and its descendants. Dropping it kills them all.
pub(crate) struct Child {
    pid: Pid,
    state: State,
    pidfd: Option<AsyncFd<OwnedFd>>,
    watcher: Watcher,
}

enum State {
    Present(ProcessTree),
    Gone(Exit),
}

impl Child {
    pub(super) fn new(tree: ProcessTree, watcher: Watcher) -> Self {
        let pid = tree.leader.pid();
        let pidfd = platform::pidfd(pid).and_then(|pidfd| watch_readable(pidfd).ok());
        Self { pid, state: State::Present(tree), pidfd, watcher }
    }

    #[cfg(test)]
    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// The id, which no other process can get before `terminate` or drop.
    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for the direct child, which stays a zombie until `terminate` or drop. Cancel-safe.
    pub(crate) async fn wait(&mut self) -> Exit {
        let tree = match &self.state {
            State::Present(tree) => tree,
            State::Gone(exit) => return *exit,
        };
        if let Some(pidfd) = &self.pidfd {
            let _ = pidfd.readable().await;
        }
        // With a pidfd the child has exited by now. Without one, this loop polls.
        let began = Instant::now();
        loop {
            match tree.leader.exit() {
                Some(exit) => return exit,
                None => sleep(poll_delay(began)).await,
            }
        }
    }

    /// Signals the child and its descendants, kills those left after `grace`, and returns the
    /// child's exit once all are gone. If cancelled it can be called again, and signals again.
    pub(crate) async fn terminate(&mut self, signal: Signal, grace: Duration) -> Exit {
        let tree = match &mut self.state {
            State::Present(tree) => tree,
            State::Gone(exit) => return *exit,
        };
        let gone = timeout(grace, stop_gracefully(tree, signal)).await.is_ok()
            || timeout(KILL_TIMEOUT, kill(tree)).await.is_ok();
        let exit = tree.leader.exit().unwrap_or(Exit::UNKNOWN);
        if gone {
            self.state = State::Gone(exit);
        } else {
            tracing::warn!(
                pid = self.pid.as_raw_pid(),
                "the command or a descendant is still there after KILL"
            );
        }
        exit
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let state = std::mem::replace(&mut self.state, State::Gone(Exit::UNKNOWN));
        if let State::Present(tree) = state {
            self.watcher.dispose(tree);
        }
    }
}

async fn stop_gracefully(tree: &mut ProcessTree, signal: Signal) {
    // A stopped process acts on a signal only once it continues.
    let signals = [signal.raw(), Raw::CONT];
    for signal in signals {
        tree.signal_group(signal);
    }
    let began = Instant::now();
    let mut since = next_check(began).await;
    // Processes that start after this are not signalled: they may be the command's cleanup.
    tree.signal_outside_group(since, &signals);
    while !tree.is_gone(since) {
        since = next_check(began).await;
    }
}

async fn kill(tree: &mut ProcessTree) {
    tree.signal_group(Raw::KILL);
    let began = Instant::now();
    loop {
        let since = next_check(began).await;
        tree.kill(since);
        if tree.is_gone(since) {
            return;
        }
    }
}

/// Sleeps until the next check of a process tree. Returns the time at which the sleep began: any
/// [`ProcSnapshot`] taken since then is fresh enough for that check.
async fn next_check(began: Instant) -> Instant {
    let asked = Instant::now();
    sleep(poll_delay(began).max(ProcSnapshot::delay())).await;
    asked
}

fn poll_delay(began: Instant) -> Duration {
    (began.elapsed() / 4).clamp(Duration::from_millis(1), MAX_POLL_INTERVAL)
}
