//! What a monitor knows of the events that pass its component.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Monitor;
use super::arrivals::Arrivals;
use super::tap::{Tap, Taps};
use crate::event::Batch;

/// A wait that lasts this long shows in the component's health.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Flow {
    begun: Instant,
    taps: Taps,
    pub(super) arrivals: Mutex<Arrivals>,
    /// When each of the waits that are under way began.
    waits: Mutex<Vec<Instant>>,
}

impl Default for Flow {
    fn default() -> Self {
        let (taps, arrivals, waits) = Default::default();
        Self { begun: Instant::now(), taps, arrivals, waits }
    }
}

impl Monitor {
    pub(crate) fn tap(&self) -> Tap {
        self.flow().taps.open()
    }

    /// Shows a batch to the component's taps.
    pub(crate) fn passed(&self, batch: &Batch) {
        self.flow().taps.offer(batch);
    }

    /// Notes a put into a channel.
    pub(crate) fn arrived(&self, source: &Arc<str>, batch: &Batch) {
        self.flow().arrivals.lock().record(source, batch.len() as u64, Instant::now());
        self.passed(batch);
    }

    /// The age in milliseconds of the oldest event of a channel's `backlog`. Events that were there
    /// when the channel was opened count from then.
    pub(crate) fn oldest_age(&self, backlog: u64) -> u64 {
        let oldest = self.flow().arrivals.lock().oldest(backlog).unwrap_or(self.flow().begun);
        if backlog == 0 { 0 } else { oldest.elapsed().as_millis() as u64 }
    }

    /// Whether one of the [waits](Self::waiting) that are under way has lasted this long.
    pub(crate) fn has_waited(&self, duration: Duration) -> bool {
        self.flow().waits.lock().iter().any(|since| since.elapsed() >= duration)
    }

    /// Notes that events wait for something, until the result is dropped.
    pub(crate) fn waiting(&self) -> Waiting {
        let since = Instant::now();
        self.flow().waits.lock().push(since);
        Waiting { monitor: self.clone(), since }
    }
}

#[must_use]
pub(crate) struct Waiting {
    monitor: Monitor,
    since: Instant,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut waits = self.monitor.flow().waits.lock();
        if let Some(index) = waits.iter().position(|&since| since == self.since) {
            waits.swap_remove(index);
        }
    }
}
