//! Whether a processor admits events, derived from all that it has been told.

use std::cell::Cell;

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Gate {
    #[default]
    Open,
    Paused,
    /// The batch in hand must not wait, and is admitted over capacity.
    Flushing,
    /// The stop's deadline has passed.
    Closed,
}

/// A reason for the gate not to be simply open.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Paused,
    /// One of its channels is about to close.
    Rerouting,
    Stopping,
    Expired,
}

#[derive(Default)]
pub(super) struct Gatekeeper {
    gate: watch::Sender<Gate>,
    in_force: [Cell<bool>; 4],
}

impl Gatekeeper {
    pub(super) fn gate(&self) -> watch::Receiver<Gate> {
        self.gate.subscribe()
    }

    pub(super) fn set(&self, order: Order, in_force: bool) {
        self.in_force[order as usize].set(in_force);
        let is = |order: Order| self.in_force[order as usize].get();
        self.gate.send_replace(if is(Order::Expired) {
            Gate::Closed
        } else if is(Order::Stopping) || is(Order::Rerouting) {
            Gate::Flushing
        } else if is(Order::Paused) {
            Gate::Paused
        } else {
            Gate::Open
        });
    }
}
