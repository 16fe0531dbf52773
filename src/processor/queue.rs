//! The requests that wait for the router.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::intake::{INTAKE_BYTES, Intake};
use super::request::{Payload, Reply, Request, Waiter};
use super::router::Routing;
use crate::event::DeliveryError;

pub(super) struct Queue {
    requests: RefCell<Vec<Request>>,
    weight: Cell<usize>,
    /// The weight at which requests whose senders have left are next cleared out.
    sweep_at: Cell<usize>,
    rerouting: RefCell<Option<Rerouting>>,
    intake: Arc<Intake>,
}

/// A new routing, and what to do once it is in use.
type Rerouting = (Routing, Box<dyn FnOnce()>);

impl Queue {
    pub(super) fn new(intake: Arc<Intake>) -> Self {
        let (requests, weight, rerouting) = Default::default();
        Self { requests, weight, rerouting, sweep_at: Cell::new(INTAKE_BYTES), intake }
    }

    /// Adds a bare actix message, which has no `reply` if it came by `do_send`.
    pub(super) fn push_message(&self, payload: Payload, reply: Option<Reply>) {
        if let Some(reply) = reply {
            return self.push(Request { payload, waiter: Waiter::Commit(reply) });
        }
        // While the channels have room, even a burst past the budget is about to move on.
        match self.intake.hold(payload.weight(), self.intake.is_stalled()) {
            Ok(()) => self.push(Request { payload, waiter: Waiter::Nobody }),
            Err(cause) => self.intake.count_dropped(payload.len(), &cause),
        }
    }

    pub(super) fn push(&self, request: Request) {
        let verdict = match request.waiter {
            Waiter::Commit(_) | Waiter::Tracked(_) if self.intake.is_closed() => {
                Err(DeliveryError::Closed)
            }
            _ => request.payload.check_size(),
        };
        if let Err(cause) = verdict {
            return self.refuse(request, cause);
        }
        let mut requests = self.requests.borrow_mut();
        if requests.is_empty() {
            self.intake.changed.wake();
        }
        self.weight.set(self.weight.get() + request.payload.weight());
        requests.push(request);
        // Senders that time out and try again would otherwise fill the queue without bound.
        if self.weight.get() > self.sweep_at.get() {
            requests.retain(|request| !request.waiter.has_left());
            self.weight.set(requests.iter().map(|request| request.payload.weight()).sum());
            self.sweep_at.set(INTAKE_BYTES.max(2 * self.weight.get()));
        }
    }

    /// Waits for requests or a new routing, and takes all requests. Gives `None` once the queue is closed and empty.
    pub(super) async fn take(&self) -> Option<Vec<Request>> {
        while self.requests.borrow().is_empty() && self.rerouting.borrow().is_none() {
            if self.intake.is_finished() {
                return None;
            }
            self.intake.changed.woken().await;
        }
        self.weight.set(0);
        self.sweep_at.set(INTAKE_BYTES);
        Some(self.requests.take())
    }

    pub(super) fn reroute(&self, routing: Routing, switched: impl FnOnce() + 'static) {
        self.rerouting.replace(Some((routing, Box::new(switched))));
        self.intake.changed.wake();
    }

    /// The routing that is to be used from now on, if it has changed.
    pub(super) fn take_routing(&self) -> Option<Routing> {
        let (routing, switched) = self.rerouting.take()?;
        switched();
        Some(routing)
    }

    pub(super) fn close(&self) {
        self.intake.close();
    }

    fn refuse(&self, Request { payload, waiter }: Request, cause: DeliveryError) {
        match waiter {
            Waiter::Nobody => {
                self.intake.count_dropped(payload.len(), &cause);
                self.intake.release(payload.weight());
            }
            Waiter::Commit(reply) => drop(reply.send(Err(cause))),
            Waiter::Tracked(tracking) => drop(tracking.admitted.send(Err(cause))),
        }
    }
}
