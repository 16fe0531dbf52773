//! One sender's events, with the ways in which it wants to hear of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;

use crate::event::{Batch, DeliveryError, Event, Mark, Token};

pub(super) type Outcome = Result<(), DeliveryError>;
pub(super) type Reply = oneshot::Sender<Outcome>;

pub(super) enum Payload {
    Event(Event),
    Batch(Batch),
}

impl Payload {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Event(_) => 1,
            Self::Batch(batch) => batch.len(),
        }
    }

    /// The memory that it takes while it waits.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Event(event) => Self::weight_of(event),
            Self::Batch(batch) => size_of::<Request>() + batch.weight(),
        }
    }

    pub(super) fn weight_of(event: &Event) -> usize {
        size_of::<Request>() + event.size()
    }

    pub(super) fn check_size(&self) -> Outcome {
        match self {
            Self::Event(event) => event.check_size(),
            Self::Batch(batch) => batch.check_size(),
        }
    }
}

#[derive(actix::Message)]
#[rtype(result = "()")]
pub(super) struct Request {
    pub(super) payload: Payload,
    pub(super) waiter: Waiter,
}

pub(super) enum Waiter {
    /// The intake holds the payload's weight in place of a sender.
    Nobody,
    Commit(Reply),
    Tracked(Box<Tracking>),
}

/// For a sender that follows its batch through admission, commit and safety.
pub(super) struct Tracking {
    pub(super) admitted: Reply,
    pub(super) committed: Reply,
    pub(super) token: Token,
    pub(super) mark: Option<Mark>,
    pub(super) claim: Claim,
    /// Whether the sender was promised that all of its events are stored, or none.
    pub(super) whole: bool,
}

impl Waiter {
    /// Whether the sender has stopped waiting, so that its events need not be stored.
    pub(super) fn has_left(&self) -> bool {
        match self {
            Self::Nobody => false,
            Self::Commit(reply) => reply.is_closed(),
            Self::Tracked(tracking) => tracking.admitted.is_closed(),
        }
    }
}

/// Settles the race between a put and a sender that gives up: only the first to claim may act.
#[derive(Clone, Default)]
pub(super) struct Claim(Arc<AtomicBool>);

impl Claim {
    pub(super) fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
}
