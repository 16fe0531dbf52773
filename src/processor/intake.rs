//! What a processor shares with its senders, so that they can be refused without a message.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::event::DeliveryError;
use crate::lifecycle::{Monitor, Wakeup};
use crate::metrics::DROPPED;

/// How much may wait in a processor with no sender waiting beside it.
pub(super) const INTAKE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Intake {
    pub(super) monitor: Monitor,
    /// Tells the router that its queue, or whether that can still grow, has changed.
    pub(super) changed: Wakeup,
    /// The weight of the events that were accepted without a reply and are not yet in a channel.
    held: AtomicUsize,
    stalled: AtomicBool,
    closed: AtomicBool,
}

impl Intake {
    pub(super) fn new(monitor: Monitor) -> Self {
        let (changed, held, stalled, closed) = Default::default();
        Self { monitor, changed, held, stalled, closed }
    }

    /// Promises to store events whose sender will not wait, if they fit or the budget is not
    /// `enforced`.
    pub(super) fn hold(&self, weight: usize, enforced: bool) -> Result<(), DeliveryError> {
        // Counted first: a stop that this does not see will then see it, and wait for the events.
        let held = self.held.fetch_add(weight, SeqCst);
        let refusal = if self.is_closed() {
            DeliveryError::Closed
        } else if enforced && held > 0 && held + weight > INTAKE_BYTES {
            DeliveryError::Full
        } else {
            return Ok(());
        };
        self.release(weight);
        Err(refusal)
    }

    pub(super) fn release(&self, weight: usize) {
        if weight > 0 && self.held.fetch_sub(weight, SeqCst) == weight && self.is_closed() {
            self.changed.wake();
        }
    }

    pub(super) fn count_dropped(&self, events: usize, cause: &DeliveryError) {
        let message = format_args!("dropped events whose sender did not wait: {cause}");
        self.monitor.report(DROPPED, events, message);
    }

    /// Whether the router is waiting, for room or for a resume.
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.load(SeqCst)
    }

    pub(super) fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.changed.wake();
    }

    /// Whether no more events can come.
    pub(super) fn is_finished(&self) -> bool {
        self.is_closed() && self.held.load(SeqCst) == 0
    }
}
