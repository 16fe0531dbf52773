//! Hands out the letters that an operator wants sent again.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::folder::{Folder, Parcel};
use crate::event::Batch;
use crate::lifecycle::Monitor;
use crate::metrics::{DEAD_LETTER_ERRORS, RESENT, UNREADABLE_DEAD_LETTERS};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Gives the same letters again and again until they are [confirmed](Self::confirm).
pub(crate) struct Resend {
    monitor: Monitor,
    folder: Option<Folder>,
    next_look: Instant,
    handed_out: Option<Parcel>,
    /// Letters that are safe, and could not yet be taken out of the outbox.
    confirmed: Option<Parcel>,
}

impl Resend {
    pub(super) fn new(monitor: Monitor, folder: Option<Folder>) -> Self {
        Self { monitor, folder, next_look: Instant::now(), handed_out: None, confirmed: None }
    }

    /// Up to `limit` letters. The batch is empty if the lines that were read held none.
    pub(crate) async fn next(&mut self, limit: usize) -> Option<Batch> {
        let now = Instant::now();
        let folder = self.folder.as_ref().filter(|_| self.next_look <= now)?.clone();
        self.next_look = now + LOOK_INTERVAL;
        if !self.advance().await || !folder.has_outbox() {
            return None;
        }
        let (batch, parcel) = self.attempt(move || folder.read_outbox(limit)).await??;
        (self.next_look, self.handed_out) = (now, Some(parcel));
        Some(batch)
    }

    /// Says that the last letters are safe.
    pub(crate) async fn confirm(&mut self) {
        let Some((folder, parcel)) = self.folder.clone().zip(self.handed_out.take()) else {
            return;
        };
        self.monitor.counter(RESENT).add(parcel.events);
        if parcel.unreadable > 0 {
            let message = format_args!("lines that are no letters go to {:?}", folder.unreadable());
            self.monitor.report(UNREADABLE_DEAD_LETTERS, parcel.unreadable, message);
        }
        self.confirmed = Some(parcel);
        self.advance().await;
    }

    /// Gives `false` while reading on would send the same letters again.
    async fn advance(&mut self) -> bool {
        if let Some((folder, parcel)) = self.folder.clone().zip(self.confirmed.clone())
            && self.attempt(move || folder.advance(&parcel)).await.is_some()
        {
            self.confirmed = None;
        }
        self.confirmed.is_none()
    }

    /// A fault in these files is no reason to hold up the component's other events.
    async fn attempt<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let outcome = async { tokio::task::spawn_blocking(work).await? }.await;
        let report = |error: &io::Error| self.monitor.report(DEAD_LETTER_ERRORS, 1, error);
        outcome.inspect_err(report).ok()
    }
}
