//! Reads the dead letters that an operator wants sent again.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::folder::{Folder, OutboxChunk};
use crate::event::Batch;
use crate::lifecycle::Monitor;
use crate::metrics::{DEAD_LETTER_ERRORS, RESENT, UNREADABLE_DEAD_LETTERS};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Gives the same dead letters at each call, until they are [confirmed](Self::confirm).
pub(crate) struct Resend {
    monitor: Monitor,
    folder: Option<Folder>,
    next_poll: Instant,
    handed_out: Option<OutboxChunk>,
    /// A chunk that has been delivered, but could not yet be removed from the outbox.
    confirmed: Option<OutboxChunk>,
}

impl Resend {
    pub(super) fn new(monitor: Monitor, folder: Option<Folder>) -> Self {
        Self { monitor, folder, next_poll: Instant::now(), handed_out: None, confirmed: None }
    }

    /// Up to `limit` dead letters. The batch is empty if none of the lines that were read was
    /// valid.
    pub(crate) async fn next(&mut self, limit: usize) -> Option<Batch> {
        let now = Instant::now();
        let folder = self.folder.as_ref().filter(|_| self.next_poll <= now)?.clone();
        self.next_poll = now + POLL_INTERVAL;
        if !self.advance().await || !folder.has_outbox() {
            return None;
        }
        let (batch, chunk) = self.attempt(move || folder.read_outbox(limit)).await??;
        self.next_poll = now;
        self.handed_out = Some(chunk);
        Some(batch)
    }

    /// The interceptors that the dead letters from the last [`next`](Self::next) have passed.
    pub(crate) fn passed(&self) -> Vec<String> {
        self.handed_out.as_ref().map(|chunk| chunk.passed.clone()).unwrap_or_default()
    }

    /// Confirms that the dead letters from the last [`next`](Self::next) are delivered or stored.
    pub(crate) async fn confirm(&mut self) {
        let Some((folder, chunk)) = self.folder.clone().zip(self.handed_out.take()) else {
            return;
        };
        self.monitor.counter(RESENT).add(chunk.events);
        if chunk.unreadable > 0 {
            let message = format_args!("lines that are no letters go to {:?}", folder.unreadable());
            self.monitor.report(UNREADABLE_DEAD_LETTERS, chunk.unreadable, message);
        }
        self.confirmed = Some(chunk);
        self.advance().await;
    }

    /// Removes the confirmed chunk from the outbox. Gives `false` if it is still there, since
    /// reading on would then repeat it.
    async fn advance(&mut self) -> bool {
        if let Some((folder, chunk)) = self.folder.clone().zip(self.confirmed.clone())
            && self.attempt(move || folder.advance(&chunk)).await.is_some()
        {
            self.confirmed = None;
        }
        self.confirmed.is_none()
    }

    /// Runs file work on another thread. An error is only reported, so that it does not hold up the
    /// component's other events.
    async fn attempt<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let outcome = async { tokio::task::spawn_blocking(work).await? }.await;
        let report = |error: &io::Error| self.monitor.report(DEAD_LETTER_ERRORS, 1, error);
        outcome.inspect_err(report).ok()
    }
}
