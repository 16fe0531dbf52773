//! Gathers requests into the batches that are routed.

use std::iter::Peekable;

use super::chain::Reject;
use super::intake::Intake;
use super::request::{Claim, Outcome, Payload, Reply, Request, Tracking, Waiter};
use crate::event::{Batch, BatchBuilder, DeliveryError, Mark, Token};
use crate::metrics::DROPPED;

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
    /// The reply for a batch, with the number of events that are lost if it is not heard.
    committed: Option<(Reply, usize)>,
    /// The replies for single events, by the event's index in the batch.
    singles: Vec<(usize, Option<Reply>)>,
    /// Whether one sender was promised that all of the batch is stored, or none.
    whole: bool,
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
            shipment.add_sender(waiter, &payload, events.len());
            match payload {
                Payload::Event(event) => events.push_event(&event),
                Payload::Batch(batch) => return Some(Self { batch, ..shipment }),
            }
        }
        (!events.is_empty()).then(|| Self { batch: events.finish(), ..shipment })
    }

    fn add_sender(&mut self, waiter: Waiter, payload: &Payload, index: usize) {
        let senders = &mut self.senders;
        match waiter {
            Waiter::Nobody => {
                senders.unattended += payload.len();
                senders.held += payload.weight();
            }
            Waiter::Commit(reply) => match payload {
                Payload::Event(_) => senders.singles.push((index, Some(reply))),
                Payload::Batch(batch) => {
                    (senders.committed, senders.whole) = (Some((reply, batch.len())), true);
                }
            },
            Waiter::Tracked(tracking) => {
                let Tracking { admitted, committed, token, mark, claim, whole } = *tracking;
                senders.admitted = Some((admitted, claim));
                // What has a mark is read again after a failure, and so is never dropped.
                let at_risk = if mark.is_some() { 0 } else { payload.len() };
                (senders.committed, senders.whole) = (Some((committed, at_risk)), whole);
                (self.token, self.mark) = (token, mark);
            }
        }
    }
}

impl Senders {
    pub(super) fn want_all_or_none(&self) -> bool {
        self.whole
    }

    /// Whether the sender reads a stream, whose rest can wait where it is.
    pub(super) fn read_a_stream(&self) -> bool {
        self.admitted.is_some() && !self.whole
    }

    /// Whether some wait for single events, and so can be told of their own.
    pub(super) fn include_singles(&self) -> bool {
        !self.singles.is_empty()
    }

    /// Tells the senders of rejected events, where they are known. The rest count as dropped.
    pub(super) fn turn_away(&mut self, reject: &Reject, cause: &DeliveryError, intake: &Intake) {
        let tell = |origin: &&usize| {
            let place = self.singles.binary_search_by_key(*origin, |(index, _)| *index).ok();
            let reply = place.and_then(|place| self.singles[place].1.take());
            reply.is_some_and(|reply| reply.send(Err(cause.clone())).is_ok())
        };
        let unheard = reject.batch.len() - reject.origins.iter().filter(tell).count();
        if unheard > 0 {
            intake.monitor.report(DROPPED, unheard, format_args!("dropped events: {cause}"));
        }
    }

    /// Says that the batch is about to be put, unless its sender has just given up.
    pub(super) fn admit(&mut self, intake: &Intake) -> bool {
        intake.release(std::mem::take(&mut self.held));
        let waits = (self.admitted.take())
            .is_none_or(|(reply, claim)| claim.take() && reply.send(Ok(())).is_ok());
        if !waits {
            // It knows that nothing is stored, so this is no drop.
            self.committed = None;
        }
        waits
    }

    /// Gives everyone the outcome for the `events` that are not settled yet. A failure that nobody
    /// hears of is a drop, and is counted.
    pub(super) fn answer(mut self, outcome: Outcome, events: usize, intake: &Intake) {
        intake.release(self.held);
        if let Some((refused, _)) = self.admitted.take() {
            return drop(refused.send(outcome));
        }
        let mut unheard = self.unattended;
        let singles = self.singles.into_iter().filter_map(|(_, reply)| Some((reply?, 1)));
        for (reply, events) in singles.chain(self.committed) {
            unheard += if reply.send(outcome.clone()).is_err() { events } else { 0 };
        }
        if let Some(cause) = outcome.err().filter(|_| unheard > 0) {
            intake.count_dropped(unheard.min(events), &cause);
        }
    }
}
