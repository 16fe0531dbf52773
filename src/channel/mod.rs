//! Channels hold events between a source and its sinks.
//!
//! A source's processor gets a [`Permit`] from the channel's [`Capacity`], and then puts. A sink's
//! runner takes, has the sink write, and commits once the sink has synced; on an error it rolls
//! back. Both hold the open channel by a [`ChannelHandle`]. To write a channel of your own,
//! implement [`Channel`].

mod capacity;
mod earlier;
mod file;
mod handle;
#[cfg(feature = "kafka")]
mod kafka;
mod memory;
mod store;
mod take_tracker;
mod transaction;
mod wakers;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

pub(crate) use self::capacity::reserve_all;
pub use self::capacity::{Capacity, Permit, Usage};
pub(crate) use self::earlier::stored_events;
pub(crate) use self::file::Spillable;
pub use self::file::{Backlog, Damage, File, Finding};
pub(crate) use self::handle::PutCommit;
pub use self::handle::{ChannelHandle, Closed};
#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
pub use self::memory::Memory;
pub(crate) use self::store::Store;
pub use self::take_tracker::TakeTracker;
pub(crate) use self::transaction::Transaction;
use self::transaction::Transactions;
use self::wakers::Wakers;
pub(crate) use self::wakers::{RunnerWakeup, SinkSubscription};
use crate::config::{Build, Validator};
use crate::env::Env;
use crate::event::{Batch, BoxError, Cursor, Mark, Token};
use crate::lifecycle::Monitor;

/// Resolves when a put or a group of takes is committed. The work is under way once the call that
/// returned this has returned, and is done in the order of those calls.
pub type Commit = BoxFuture<'static, Result<(), BoxError>>;

/// A commit that needs no waiting.
pub fn committed() -> Commit {
    Box::pin(std::future::ready(Ok(())))
}

/// A queue of events with transactions. It is called from the threads of its sources and sinks.
///
/// A [`TakeTracker`] does the takes of a volatile channel, and
/// [`check_channel`](crate::testkit::check_channel) tests any channel against the rules here.
pub trait Channel: Send + Sync + 'static {
    /// Prepares the channel before anything else is called. An error stops the agent's start.
    fn open(&mut self, context: ChannelContext) -> Result<(), BoxError> {
        let _ = context;
        Ok(())
    }

    /// The channel's limits. Each put comes with a permit from here.
    fn capacity(&self) -> &Capacity;

    /// Stores a put, without blocking. Not every source can send it again, so a channel keeps
    /// trying through a fault in the world, and fails the commit only when it gives the events up.
    fn put(&self, put: Put) -> Commit;

    /// Hands out up to `limit` of the oldest events, and hides them from other takers.
    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError>;

    /// Says that a sink has written a take but not yet synced it. A volatile channel may free the
    /// events now; it keeps their token until the commit.
    fn written(&self, take: TakeId) {
        let _ = take;
    }

    /// Removes takes for good and releases their tokens. A durable channel stores the cursor of
    /// `sink` in the same step, even if there are no takes.
    fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit;

    /// Returns takes to their places in the queue. For events that were freed when they were
    /// written, it drops the token.
    fn roll_back(&self, takes: Vec<TakeId>);

    /// Rolls back all but the first `events` of an open take, which has more, for a sink that has
    /// delivered only those. Says whether it has: by default the whole take stays open, and is then rolled back.
    fn truncate(&self, take: TakeId, events: usize) -> bool {
        let _ = (take, events);
        false
    }

    /// The number of events that the channel holds. Open takes count, at least until they are
    /// written. The default counts the events whose permits it holds.
    fn backlog(&self) -> u64 {
        self.capacity().used().events
    }

    /// The positions stored with the events. Having them is what makes a channel durable.
    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        None
    }

    /// Whether the backlog will still be there after [`close`](Self::close) and the next start.
    fn survives_stop(&self) -> bool {
        self.checkpoints().is_some()
    }

    /// The folders that hold the events of a channel in the file channel's format. After a reload has
    /// replaced the channel, later starts find its backlog there.
    #[doc(hidden)]
    fn folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether the channel is volatile and implements [`spill`](Self::spill).
    fn can_spill(&self) -> bool {
        false
    }

    /// Hands over all events, oldest first and open takes included: just before the close, or when a
    /// durable channel replaces this one. They are written to the state folder, and delivered first.
    fn spill(&self) -> Vec<(Batch, Token)> {
        Vec::new()
    }

    /// Whether other agents can take from it, so that it needs no sink in this one.
    fn is_shared(&self) -> bool {
        false
    }

    /// Ends the channel's work, after its sources and sinks have stopped. It may block.
    fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

/// The committed positions of a durable channel's sources and sinks.
pub trait CheckpointStore {
    /// The latest mark of each stream of `source`.
    fn marks(&self, source: &str) -> Vec<Mark>;

    /// The offset of the latest mark of one stream.
    fn offset(&self, source: &str, stream: &str) -> Option<u64>;

    /// Drops the mark of a stream that will not come back.
    fn forget(&self, source: &str, stream: &str);

    /// The latest cursor of `sink`.
    fn cursor(&self, sink: &str) -> Option<Cursor>;

    /// Every mark with its source. When another store replaces this one, they are moved there.
    fn all_marks(&self) -> Vec<(Arc<str>, Mark)> {
        Vec::new()
    }

    /// Every cursor with its sink. They are moved like the marks.
    fn all_cursors(&self) -> Vec<(String, Cursor)> {
        Vec::new()
    }
}

impl<C: Channel> Build<Box<dyn Channel>> for C {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Channel> {
        Box::new(self)
    }
}

/// One put.
#[derive(Debug)]
#[non_exhaustive]
pub struct Put {
    /// The events. Only a durable channel gets an empty batch, for the sake of its mark.
    pub batch: Batch,
    /// To be released once the events are durable, here or in a sink.
    pub token: Token,
    /// The name of the source.
    pub source: Arc<str>,
    /// For a durable channel to store in the same step as the events.
    pub mark: Option<Mark>,
    /// The space that the events take. Keep it with them, and drop it when they leave.
    pub permit: Permit,
}

impl Put {
    /// Removes the first `count` events, or all if there are fewer, and returns them with their
    /// share of the permit and of the token. The mark stays with the rest.
    #[must_use]
    pub fn split_to(&mut self, count: usize) -> Self {
        let total = self.batch.len().max(1) as u64;
        let batch = self.batch.split_to(count);
        let events = batch.len() as u64;
        let bytes = self.permit.usage().bytes * events / total;
        let permit = self.permit.split(Usage { events, bytes });
        Self { batch, token: self.token.share(), source: self.source.clone(), mark: None, permit }
    }
}

/// Names an open take. The channel picks the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TakeId(pub u64);

/// Events that a channel has handed to a sink.
#[derive(Debug)]
pub struct Take {
    id: TakeId,
    batch: Batch,
    urgent: bool,
}

impl Take {
    /// A take of at least one event.
    pub fn new(id: TakeId, batch: Batch) -> Self {
        Self { id, batch, urgent: false }
    }

    /// Passes on [`Token::is_urgent`], so that the sink syncs without delay.
    #[must_use]
    pub fn urgent(self, urgent: bool) -> Self {
        Self { urgent, ..self }
    }

    /// The number by which it is committed or rolled back.
    pub fn id(&self) -> TakeId {
        self.id
    }

    /// The events.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Whether a sender is held up until the commit.
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }
}

/// What a channel gets from its agent.
#[derive(Clone, Debug)]
pub struct ChannelContext {
    monitor: Monitor,
    state_dir: Option<PathBuf>,
    wakers: Arc<Wakers>,
    transactions: Arc<Transactions>,
    /// Cancelled by a drain. A shared channel then leaves what it has not fetched to other agents.
    draining: CancellationToken,
}

impl ChannelContext {
    fn new(env: &Env) -> Self {
        Self {
            monitor: env.monitor.clone(),
            state_dir: env.state_dir.clone(),
            wakers: Arc::default(),
            transactions: Arc::default(),
            draining: CancellationToken::new(),
        }
    }

    /// The channel's name, counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// A folder of its own, if the agent has a state folder. It may not exist yet.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// Wakes the sinks for events that did not come from a put or a rollback.
    pub fn wake_sinks(&self) {
        self.wakers.wake_sinks(false);
    }

    fn backlog_changed(&self) {
        self.wakers.backlog_changed.notify_waiters();
    }
}
