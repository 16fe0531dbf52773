//! Waits for a running command, and stops it.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::Signal as Raw;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::family::{Census, Family, KILL_PATIENCE};
use super::output::watch_readable;
use super::{Signal, Watcher, platform};
use crate::lifecycle::Exit;

const LONGEST_POLL: Duration = Duration::from_millis(100);

/// A command and its descendants. Dropping it kills them all.
pub(crate) struct Child {
    id: u32,
    state: State,
    exit_notice: Option<AsyncFd<OwnedFd>>,
    watcher: Watcher,
}

enum State {
    Present(Family),
    Gone(Exit),
}

impl Child {
    pub(super) fn new(family: Family, watcher: Watcher) -> Self {
        let pid = family.leader.pid();
        let exit_notice = platform::exit_notice(pid).and_then(|notice| watch_readable(notice).ok());
        Self {
            id: pid.as_raw_pid().unsigned_abs(),
            state: State::Present(family),
            exit_notice,
            watcher,
        }
    }

    #[cfg(test)]
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Waits for the direct child, which stays a zombie until `terminate` or drop. Cancel-safe.
    pub(crate) async fn wait(&mut self) -> Exit {
        let family = match &self.state {
            State::Present(family) => family,
            State::Gone(exit) => return *exit,
        };
        if let Some(notice) = &self.exit_notice {
            let _ = notice.readable().await;
        }
        // With a notice, the first try succeeds.
        let began = Instant::now();
        loop {
            match family.leader.exit() {
                Some(exit) => return exit,
                None => sleep(poll_delay(began)).await,
            }
        }
    }

    /// Signals the child and its descendants, kills those left after `grace`, and returns the
    /// child's exit once all are gone. If cancelled it can be called again, and signals again.
    pub(crate) async fn terminate(&mut self, signal: Signal, grace: Duration) -> Exit {
        let family = match &mut self.state {
            State::Present(family) => family,
            State::Gone(exit) => return *exit,
        };
        let gone = timeout(grace, ask_to_end(family, signal)).await.is_ok()
            || timeout(KILL_PATIENCE, kill(family)).await.is_ok();
        let exit = family.leader.exit().unwrap_or(Exit::UNKNOWN);
        if gone {
            self.state = State::Gone(exit);
        } else {
            tracing::warn!(pid = self.id, "the command or a descendant is still there after KILL");
        }
        exit
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let state = std::mem::replace(&mut self.state, State::Gone(Exit::UNKNOWN));
        if let State::Present(family) = state {
            self.watcher.dispose(family);
        }
    }
}

async fn ask_to_end(family: &mut Family, signal: Signal) {
    // A stopped process acts on a signal only once it continues.
    let signals = [signal.raw(), Raw::CONT];
    signals.into_iter().for_each(|signal| family.signal_group(signal));
    let began = Instant::now();
    let mut since = next_census(began).await;
    // Only once: whatever starts after this may be part of the command's cleaning up.
    family.signal_strays(since, &signals);
    while !family.is_gone(since) {
        since = next_census(began).await;
    }
}

async fn kill(family: &mut Family) {
    family.signal_group(Raw::KILL);
    let began = Instant::now();
    loop {
        let since = next_census(began).await;
        family.kill(since);
        if family.is_gone(since) {
            return;
        }
    }
}

/// Waits for the turn of the next look at a family, and returns how old a census may be for it.
async fn next_census(began: Instant) -> Instant {
    let asked = Instant::now();
    sleep(poll_delay(began).max(Census::delay())).await;
    asked
}

fn poll_delay(began: Instant) -> Duration {
    (began.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_POLL)
}
