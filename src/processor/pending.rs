//! A batch on its way into the channels, with all who wait to hear of it.
//!
//! Every event that is received ends in one counter: it is accepted (put into its channels, or
//! filtered out), set aside, or refused. A refusal that nobody hears of is also counted as a drop.

use std::task::{Context, Poll};

use futures::FutureExt;

use super::Outcome;
use super::chain::{Intercepted, Reject};
use super::inbox::Shared;
use crate::channel::{Permit, PutCommit};
use crate::event::{Batch, DeliveryError, Reply, Ticket};
use crate::lifecycle::Monitor;
use crate::metrics::{
    ACCEPTED, BATCHES_ACCEPTED, BATCHES_RECEIVED, CHANNEL_WRITE_FAILURES, Counter, DROPPED,
    FILTERED, RECEIVED, REFUSED, UNMAPPED,
};

pub(super) struct Counters {
    received: Counter,
    accepted: Counter,
    refused: Counter,
    batches_received: Counter,
    batches_accepted: Counter,
    filtered: Counter,
    pub(super) unmapped: Counter,
    write_failures: Counter,
}

impl Counters {
    pub(super) fn new(monitor: &Monitor) -> Self {
        Self {
            received: monitor.counter(RECEIVED),
            accepted: monitor.counter(ACCEPTED),
            refused: monitor.counter(REFUSED),
            batches_received: monitor.counter(BATCHES_RECEIVED),
            batches_accepted: monitor.counter(BATCHES_ACCEPTED),
            filtered: monitor.counter(FILTERED),
            unmapped: monitor.counter(UNMAPPED),
            write_failures: monitor.counter(CHANNEL_WRITE_FAILURES),
        }
    }

    pub(super) fn receive(&self, batch: &Batch, monitor: &Monitor) {
        self.received.add(batch.len());
        self.batches_received.increment();
        monitor.passed(batch);
    }
}

pub(super) struct PendingBatch {
    /// The events that are next to be put, and what the interceptors found.
    pub(super) work: Intercepted,
    /// The events as they came, until some are put or set aside.
    pub(super) original: Option<Batch>,
    /// The events that a rate limit has left for later puts.
    pub(super) later: Option<Batch>,
    pub(super) ticket: Ticket,
    /// For gathered events, the reply to each. One that was sent by `do_send` has none.
    replies: Vec<Option<Reply>>,
    /// The number of received events that are neither set aside nor turned away.
    unsettled: usize,
    /// The events' place in the inbox's budget.
    permit: Permit,
    pub(super) commits: Vec<PutCommit>,
    failure: Option<DeliveryError>,
    /// Whether the steps never finished it, so that the router is to refuse it in its turn.
    pub(super) is_given_up: bool,
}

impl PendingBatch {
    pub(super) fn of_batch(mut batch: Batch, reply: Option<Reply>, permit: Permit) -> Self {
        let ticket = match batch.ticket.0.take() {
            Some(ticket) => *ticket,
            None => Ticket { is_atomic: reply.is_some(), committed: reply, ..Ticket::default() },
        };
        Self { ticket, ..Self::of_events(batch, Vec::new(), permit) }
    }

    pub(super) fn of_events(batch: Batch, replies: Vec<Option<Reply>>, permit: Permit) -> Self {
        Self {
            unsettled: batch.len(),
            original: Some(batch.clone()),
            work: Intercepted::new(batch, replies.len() > 1),
            later: None,
            ticket: Ticket::default(),
            replies,
            permit,
            commits: Vec::new(),
            failure: None,
            is_given_up: false,
        }
    }

    pub(super) fn events(&self) -> &Batch {
        &self.work.batch
    }

    /// Forgets what the interceptors did, if the batch still has its [`original`](Self::original).
    pub(super) fn start_over(&mut self) {
        if let Some(original) = &self.original {
            self.work = Intercepted::new(original.clone(), self.replies.len() > 1);
            self.later = None;
        }
    }

    /// Has the batch refused if all its senders can be told, and otherwise set aside.
    pub(super) fn give_up(&mut self, reason: &str) {
        let waits = |reply: &Option<Reply>| reply.as_ref().is_some_and(|it| !it.is_closed());
        let Ticket { admitted, committed, replay, is_atomic, .. } = &self.ticket;
        self.is_given_up = replay.is_some()
            || *is_atomic && (admitted.is_some() || waits(committed))
            || !self.replies.is_empty() && self.replies.iter().all(waits);
        self.work.reject_all(reason);
    }

    /// Whether a failure reaches someone who can send the events again.
    pub(super) fn can_be_resent(&self) -> bool {
        self.ticket.is_atomic
            || self.ticket.replay.is_some()
            || self.replies.iter().any(Option::is_some)
    }

    /// Whether it is gathered from events whose senders each wait for their reply.
    pub(super) fn is_trickle(&self) -> bool {
        self.replies.first().is_some_and(Option::is_some)
    }

    /// Lets the sender go on. Fails if it has just given up, and so knows that nothing is stored.
    pub(super) fn admit(&mut self) -> Outcome {
        let has_left = self.ticket.admitted.take().is_some_and(|reply| reply.send(Ok(())).is_err());
        if has_left && self.ticket.may_give_up {
            self.ticket.committed = None;
            return Err(DeliveryError::Full);
        }
        Ok(())
    }

    pub(super) fn count_set_aside(&mut self, reject: &Reject) {
        self.unsettled = self.unsettled.saturating_sub(reject.batch.len());
    }

    /// Refuses events that cannot be set aside, so that the rest can go on. Fails if their sender
    /// can only be told of the whole batch, or would otherwise move its position past them.
    pub(super) fn turn_away(
        &mut self,
        reject: &Reject,
        cause: DeliveryError,
        shared: &Shared,
    ) -> Outcome {
        if self.can_be_resent() && reject.origins.len() < reject.batch.len() {
            return Err(cause);
        }
        let replies = reject.origins.iter().filter_map(|&index| self.replies[index].take());
        let heard = replies.filter_map(|reply| reply.send(Err(cause.clone())).ok()).count();
        if let unheard @ 1.. = reject.batch.len() - heard {
            shared.env.monitor.report(DROPPED, unheard, format_args!("dropped events: {cause}"));
        }
        shared.counters.refused.add(reject.batch.len());
        self.count_set_aside(reject);
        Ok(())
    }

    /// Leaves the events to the channels, which now hold their space and their token.
    pub(super) fn hand_over(&mut self) {
        std::mem::take(&mut self.ticket.token).release();
        self.permit = Permit::default();
    }

    /// Resolves when the puts so far are committed, with the batch's first failure.
    pub(super) fn poll_commits(&mut self, task: &mut Context<'_>) -> Poll<Outcome> {
        self.commits.retain_mut(|commit| {
            let polled = commit.poll_unpin(task);
            if let Poll::Ready(Err(failure)) = &polled {
                self.failure.get_or_insert_with(|| DeliveryError::failed(failure));
            }
            polled.is_pending()
        });
        if self.commits.is_empty() {
            Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
        } else {
            Poll::Pending
        }
    }

    /// Counts the outcome, and answers everyone.
    pub(super) fn settle(self, outcome: Outcome, shared: &Shared) {
        let counters = &shared.counters;
        if outcome.is_ok() {
            counters.accepted.add(self.unsettled);
            counters.filtered.add(self.work.filtered);
            counters.batches_accepted.increment();
        } else {
            counters.refused.add(self.unsettled);
            counters.write_failures.increment();
        }
        self.answer(outcome, shared);
    }

    pub(super) fn answer(self, outcome: Outcome, shared: &Shared) {
        let Ticket { admitted, committed, replay, is_atomic, .. } = self.ticket;
        let tell = |reply: Reply| reply.send(outcome.clone()).is_ok();
        let heard = self.replies.into_iter().flatten().map(tell).filter(|&heard| heard).count();
        // An atomic sender that was never admitted knows that nothing is stored.
        let is_accounted_for = match (admitted, committed) {
            (Some(admitted), _) => {
                tell(admitted);
                is_atomic
            }
            (None, Some(committed)) => tell(committed),
            (None, None) => is_atomic,
        };
        if let Err(cause) = &outcome
            && !is_accounted_for
            && replay.is_none()
            && let unheard @ 1.. = self.unsettled.saturating_sub(heard)
        {
            shared.count_dropped(unheard, cause);
        }
    }
}
