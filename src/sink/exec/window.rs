//! The events that a run has been given and has not finished.

use std::collections::VecDeque;

use tokio::sync::watch;
use tokio::time::Instant;

use super::lines::Lines;
use crate::event::Batch;

/// The most memory that events may take while they wait for the command to acknowledge them.
const MAX_WEIGHT: usize = 8 << 20;

/// Its counts are of events since the run began, so `handled <= touched <= sent` in the end.
pub(super) struct Window {
    /// The batches that are not handled to their end.
    batches: VecDeque<Batch>,
    weight: usize,
    /// The events before the first of `batches`.
    passed: u64,
    /// The events that are in the pipe or past it, or are being written to it.
    pub(super) sent: u64,
    /// The events that the command may have begun to read.
    pub(super) touched: u64,
    /// The events that it has read to their last byte.
    pub(super) read: u64,
    handled: u64,
    /// What acknowledgements count.
    pub(super) lines: Lines,
    /// The events that may be committed. That can be one more than are handled: see
    /// [`Feeder`](super::feeder::Feeder).
    delivered: watch::Sender<u64>,
    /// When the command last finished an event, or was given one while it had none.
    waiting_since: Instant,
}

impl Window {
    /// The first `delivered` events of the run come from an earlier one, which has committed them.
    pub(super) fn new(delivered: u64) -> Self {
        Self {
            batches: VecDeque::new(),
            weight: 0,
            passed: 0,
            sent: 0,
            touched: 0,
            read: 0,
            handled: 0,
            lines: Lines::default(),
            delivered: watch::Sender::new(delivered),
            waiting_since: Instant::now(),
        }
    }

    pub(super) fn push(&mut self, batch: Batch) {
        if self.batches.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.weight += batch.weight();
        self.batches.push_back(batch);
    }

    pub(super) fn is_full(&self) -> bool {
        self.weight >= MAX_WEIGHT
    }

    pub(super) fn handled(&self) -> u64 {
        self.handled
    }

    /// Notes that the command has finished the first `count` events.
    pub(super) fn handle(&mut self, count: u64) {
        if count <= self.handled {
            return;
        }
        self.handled = count;
        self.waiting_since = Instant::now();
        while let Some(batch) =
            self.batches.pop_front_if(|batch| self.passed + batch.len() as u64 <= count)
        {
            self.passed += batch.len() as u64;
            self.weight -= batch.weight();
        }
        self.deliver(count);
    }

    /// Lets the first `count` events be committed.
    pub(super) fn deliver(&mut self, count: u64) {
        self.delivered.send_modify(|delivered| *delivered = count.max(*delivered));
    }

    pub(super) fn delivered(&self) -> u64 {
        *self.delivered.borrow()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.delivered.subscribe()
    }

    /// Since when the command has had events and finished none.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        (self.handled < self.sent).then_some(self.waiting_since)
    }

    /// The number of events that the command may have been working on.
    pub(super) fn in_doubt(&self) -> u64 {
        self.touched.saturating_sub(self.handled)
    }

    /// The number of events that may come again up to the last one in doubt. A channel that cannot
    /// split a take also repeats the handled start of the oldest batch.
    pub(super) fn repeats(&self) -> u64 {
        self.touched.saturating_sub(self.passed)
    }

    /// The oldest event that is not handled.
    pub(super) fn oldest(&self) -> Option<Batch> {
        let (batch, index) = (self.batches.front()?, (self.handled - self.passed) as usize);
        Some(batch.select(&[index]))
    }
}
