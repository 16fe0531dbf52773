//! The one queue in front of a processor, for events, batches and senders alike.
//!
//! A sender that waits for its reply is slowed by that. Events with nobody waiting for them hold a
//! permit from the inbox's budget instead, and are dropped and counted when that is used up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Context, Message};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::pending::{Counters, PendingBatch};
use super::{ChannelProcessor, Outcome, Targets};
use crate::channel::{Capacity, Permit, Usage};
use crate::env::Env;
use crate::event::{Batch, BatchBuilder, DeliveryError, Event, Reply, Ticket};
use crate::metrics::DROPPED;

/// How much may wait with no sender waiting for it, beyond what the channels have room for.
pub(super) const BUDGET_BYTES: usize = 8 << 20;

/// What a processor shares with its senders, so that they can be refused without a message.
pub(super) struct Shared {
    pub(super) env: Env,
    pub(super) counters: Counters,
    pub(super) targets: RwLock<Arc<Targets>>,
    /// Whether a route with asynchronous steps has events that are not yet in the channels.
    pub(super) has_work_in_steps: watch::Sender<bool>,
    budget: Capacity,
    is_blocked: AtomicBool,
    is_closed: AtomicBool,
}

impl Shared {
    pub(super) fn new(env: Env, targets: Targets) -> Self {
        Self {
            counters: Counters::new(&env.monitor),
            env,
            targets: RwLock::new(Arc::new(targets)),
            has_work_in_steps: watch::Sender::default(),
            budget: Capacity::new(Usage::bytes(BUDGET_BYTES as u64)),
            is_blocked: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Promises to store events whose sender will not wait, even if a shutdown comes first.
    pub(super) fn reserve(&self, weight: usize) -> Result<Permit, DeliveryError> {
        let usage = Usage::bytes(weight as u64);
        let permit = (self.budget.try_reserve(usage))
            .or_else(|| self.budget.try_overdraw(usage, self.targets.read().free_bytes()));
        permit.ok_or_else(|| {
            if self.is_closed() { DeliveryError::Closed } else { DeliveryError::Full }
        })
    }

    pub(super) fn count_dropped(&self, events: usize, cause: &DeliveryError) {
        let message = format_args!("dropped events whose sender did not wait: {cause}");
        self.env.monitor.report(DROPPED, events, message);
    }

    /// Whether the processor is waiting, for a channel or for a resume.
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked.load(Ordering::Relaxed)
    }

    pub(super) fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Ordering::Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.budget.set_blocked(true);
    }
}

pub(super) enum Payload {
    Event(Event),
    Batch(Batch),
}

/// The memory that an event takes in the inbox.
pub(super) fn weight_of(event: &Event) -> usize {
    size_of::<Entry>() + event.size()
}

struct Entry {
    payload: Payload,
    /// For the reply after the commit.
    reply: Option<Reply>,
    permit: Permit,
}

impl Entry {
    fn weight(&self) -> usize {
        match &self.payload {
            Payload::Event(event) => weight_of(event),
            Payload::Batch(batch) => size_of::<Self>() + batch.weight(),
        }
    }

    fn ticket(&self) -> Option<&Ticket> {
        let Payload::Batch(batch) = &self.payload else { return None };
        batch.ticket.0.as_deref()
    }

    /// Whether the sender has stopped waiting, so that its events need not be stored.
    fn is_cancelled(&self) -> bool {
        let admitted = self.ticket().filter(|it| it.is_atomic).and_then(|it| it.admitted.as_ref());
        self.reply.as_ref().or(admitted).is_some_and(Reply::is_closed)
    }

    /// Checks the entry, and takes a permit for it unless its sender waits.
    fn accept(&mut self, shared: &Shared) -> Outcome {
        match &self.payload {
            Payload::Event(event) => event.check_size()?,
            Payload::Batch(batch) => batch.check_size()?,
        }
        if self.reply.is_none() && self.ticket().is_none() {
            self.permit = shared.reserve(self.weight())?;
        } else if shared.is_closed() {
            return Err(DeliveryError::Closed);
        }
        Ok(())
    }

    fn into_pending(self) -> PendingBatch {
        match self.payload {
            Payload::Batch(batch) => PendingBatch::of_batch(batch, self.reply, self.permit),
            Payload::Event(event) => PendingBatch::of_batch(event.into(), self.reply, self.permit),
        }
    }
}

pub(super) struct Inbox(Arc<Queue>);

struct Queue {
    shared: Arc<Shared>,
    /// Only the processor's own thread takes this lock. It lets a [`Deferred`] reach the entries.
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    list: VecDeque<Entry>,
    /// The weight pushed since cancelled entries were last cleared out.
    pushed: usize,
    /// The weight of the entries that were left after that clearing.
    left: usize,
}

impl Entries {
    fn push(&mut self, entry: Entry) {
        self.pushed += entry.weight();
        self.list.push_back(entry);
        // Senders that time out and try again would otherwise fill the inbox without bound.
        if self.pushed > BUDGET_BYTES.max(self.left) {
            self.list.retain(|entry| !entry.is_cancelled());
            self.left = self.list.iter().map(Entry::weight).sum();
            self.pushed = 0;
        }
    }
}

impl Inbox {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(Arc::new(Queue { shared, entries: Mutex::default() }))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Whether nothing waits here, and no reserved event is on its way through the mailbox.
    pub(super) fn is_empty(&self) -> bool {
        self.0.entries.lock().list.is_empty() && self.0.shared.budget.used().bytes == 0
    }

    pub(super) fn defer(&self, payload: Payload) -> Deferred {
        Deferred(self.0.clone(), payload)
    }

    pub(super) fn push_reserved(&self, event: Event, permit: Permit) {
        self.0.entries.lock().push(Entry { payload: Payload::Event(event), reply: None, permit });
    }

    /// The next batch, or as many single events as follow one another and make a good batch.
    pub(super) fn pop(&self) -> Option<PendingBatch> {
        let list = &mut self.0.entries.lock().list;
        let (mut events, mut replies, mut permits) =
            (BatchBuilder::default(), Vec::new(), Permit::default());
        let batch = loop {
            let joins = |entry: &mut Entry| {
                events.is_empty() || !events.is_full() && matches!(entry.payload, Payload::Event(_))
            };
            match list.pop_front_if(joins) {
                Some(entry) if entry.is_cancelled() => {}
                Some(Entry { payload: Payload::Event(event), reply, permit }) => {
                    events.push_event(&event);
                    replies.push(reply);
                    permits.merge(permit);
                }
                Some(entry) => break entry.into_pending(),
                None if events.is_empty() => return None,
                None => break PendingBatch::of_events(events.finish(), replies, permits),
            }
        };
        self.0.shared.counters.receive(batch.events(), &self.0.shared.env.monitor);
        Some(batch)
    }
}

/// A response that is handed the reply sender itself, which it queues with the message. The reply
/// can then wait with the gathered batch, and needs no future of its own.
#[doc(hidden)]
pub struct Deferred(Arc<Queue>, Payload);

impl<M: Message<Result = Outcome>> MessageResponse<ChannelProcessor, M> for Deferred {
    fn handle(self, _: &mut Context<ChannelProcessor>, reply: Option<OneshotSender<Outcome>>) {
        let Self(queue, payload) = self;
        let mut entry = Entry { payload, reply, permit: Permit::default() };
        match entry.accept(&queue.shared) {
            Ok(()) => queue.entries.lock().push(entry),
            Err(cause) => entry.into_pending().answer(Err(cause), &queue.shared),
        }
    }
}
