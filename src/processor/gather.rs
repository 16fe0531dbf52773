//! Gathers requests into the batches that are routed.

use std::iter::Peekable;

use super::intake::Intake;
use super::request::{Claim, Outcome, Payload, Reply, Request, Tracking, Waiter};
use crate::event::{Batch, BatchBuilder, Mark, Token};

/// A batch to route, and all who sent a part of it.
#[derive(Default)]
pub(super) struct Shipment {
    pub(super) batch: Batch,
    pub(super) token: Token,
    pub(super) mark: Option<Mark>,
    pub(super) senders: Senders,
}

#[derive(Default)]
pub(super) struct Senders {
    admitted: Option<(Reply, Claim)>,
    /// Each reply with the number of events that it is for.
    committed: Vec<(Reply, usize)>,
    /// Events that nobody waits for, and the weight that the intake holds for them.
    unattended: usize,
    held: usize,
}

impl Shipment {
    /// The next batch, or as many single events as follow one another and make a good batch.
    pub(super) fn gather(requests: &mut Peekable<impl Iterator<Item = Request>>) -> Option<Self> {
        let mut shipment = Self::default();
        let mut events = BatchBuilder::default();
        while let Some(Request { payload, waiter }) = requests.next_if(|request| {
            events.is_empty() || !events.is_full() && matches!(request.payload, Payload::Event(_))
        }) {
            if waiter.has_left() {
                continue;
            }
            shipment.add_sender(waiter, &payload);
            match payload {
                Payload::Event(event) => events.push_event(&event),
                Payload::Batch(batch) => return Some(Self { batch, ..shipment }),
            }
        }
        (!events.is_empty()).then(|| Self { batch: events.finish(), ..shipment })
    }

    fn add_sender(&mut self, waiter: Waiter, payload: &Payload) {
        let senders = &mut self.senders;
        match waiter {
            Waiter::Nobody => {
                senders.unattended += payload.len();
                senders.held += payload.weight();
            }
            Waiter::Commit(reply) => senders.committed.push((reply, payload.len())),
            Waiter::Tracked(tracking) => {
                let Tracking { admitted, committed, token, mark, claim } = *tracking;
                senders.admitted = Some((admitted, claim));
                senders.committed.push((committed, payload.len()));
                (self.token, self.mark) = (token, mark);
            }
        }
    }
}

impl Senders {
    /// Says that the batch is about to be put, unless its sender has just given up.
    pub(super) fn admit(&mut self, intake: &Intake) -> bool {
        intake.release(std::mem::take(&mut self.held));
        (self.admitted.take())
            .is_none_or(|(reply, claim)| claim.take() && reply.send(Ok(())).is_ok())
    }

    /// Gives everyone the outcome. A failure that nobody hears of is a drop, and is counted.
    pub(super) fn answer(mut self, outcome: Outcome, intake: &Intake) {
        intake.release(self.held);
        if let Some((refused, _)) = self.admitted.take() {
            return drop(refused.send(outcome));
        }
        let mut unheard = self.unattended;
        for (reply, events) in self.committed {
            unheard += if reply.send(outcome.clone()).is_err() { events } else { 0 };
        }
        if let Some(cause) = outcome.err().filter(|_| unheard > 0) {
            intake.count_dropped(unheard, &cause);
        }
    }
}
