//! An open channel as processors and runners hold it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::earlier::EarlierStores;
use super::{
    Capacity, Channel, ChannelContext, CheckpointStore, Put, RunnerWakeup, SinkSubscription, Store,
    Take,
};
use crate::config::{self, Build};
use crate::env::Env;
use crate::event::BoxError;
use crate::lifecycle::{Change, ComponentStatus, Failure, Monitor};
use crate::metrics::{
    BACKLOG, BYTE_CAPACITY, BYTES_USED, CAPACITY, Counter, OLDEST_AGE, PUT, PUT_ATTEMPTS,
    TAKE_ATTEMPTS, TAKEN,
};

/// The commit of a put. Most are done at once, and then need no box.
pub(crate) type PutCommit =
    Either<std::future::Ready<Result<(), Failure>>, BoxFuture<'static, Result<(), Failure>>>;

/// An open channel, for a [`ChannelProcessor`](crate::ChannelProcessor) to put into and a
/// [`SinkRunner`](crate::runner::SinkRunner) to take from. Clones share it.
///
/// Events that earlier runs left in the channel's state folder are taken first.
#[derive(Clone)]
pub struct ChannelHandle(Arc<Shared>);

struct Shared {
    /// Where puts go.
    current: Arc<Store>,
    earlier: Mutex<EarlierStores>,
    uncommitted_puts: TaskTracker,
    /// The events that were put through this handle, unlike those of its successors.
    committed_events: AtomicU64,
    closing: Once,
    backlog_at_close: OnceLock<u64>,
    put_attempts: Counter,
    puts: Counter,
    take_attempts: Counter,
    takes: Counter,
}

/// What became of a channel's backlog when it was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Closed {
    /// Events that are on disk, for the next start to deliver.
    pub kept: u64,
    /// Events that it could not keep.
    pub undelivered: u64,
}

impl ChannelHandle {
    /// Checks the settings of a channel of any type, and opens it. This may block.
    pub fn open(settings: impl Build<Box<dyn Channel>>, env: Env) -> Result<Self, BoxError> {
        let channel = config::build("channel", |validator| settings.build(validator))?;
        Ok(Self::open_beside(channel, &env, &[])?)
    }

    /// The channel's name, counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.context().monitor
    }

    /// The number of events that it holds.
    pub fn backlog(&self) -> u64 {
        self.stores().iter().map(|store| store.backlog()).sum()
    }

    /// Resolves when it holds no event.
    pub async fn emptied(&self) {
        self.wait_until(|| self.backlog() == 0).await;
    }

    /// Closes the channel once its processors and sinks have stopped. This may block. With a state
    /// folder, a memory channel writes what is left there.
    pub fn close(&self) -> Closed {
        self.0.backlog_at_close.get_or_init(|| self.backlog());
        self.0.closing.call_once(|| {
            let earlier = self.0.earlier.lock().clone();
            let earlier = earlier.spill(&self.0.current);
            *self.0.earlier.lock() = earlier.clone();
            earlier.record_or_warn(self.context());
            for store in self.stores() {
                store.close();
            }
            // Stores that were drained leave the record only now that they are closed.
            earlier.record_or_warn(self.context());
            self.monitor().announce(Change::Stopped);
        });
        self.context().backlog_changed();
        self.closed()
    }

    /// The channel's state, health and counters, with its backlog and limits.
    pub fn status(&self) -> ComponentStatus {
        let mut status = self.monitor().status();
        let (limit, backlog) = (self.capacity().limit(), self.backlog());
        status.record([
            (BACKLOG, backlog),
            (OLDEST_AGE, self.monitor().oldest_age(backlog)),
            (CAPACITY, limit.events),
            (BYTES_USED, self.capacity().used().bytes),
            (BYTE_CAPACITY, limit.bytes),
        ]);
        status
    }

    /// Opens a channel, and leaves the folders that other channels have `claimed` to them.
    pub(crate) fn open_beside(
        channel: Box<dyn Channel>,
        env: &Env,
        claimed: &[PathBuf],
    ) -> Result<Self, Failure> {
        let current = Store::open(channel, ChannelContext::new(env))?;
        let earlier = EarlierStores::recover(&current, claimed)?;
        env.monitor.announce(Change::Started);
        Ok(Self::new(Arc::new(current), earlier))
    }

    /// Opens a store that is to [replace](Self::replace) the current one. This may block.
    pub(crate) fn open_store(&self, channel: Box<dyn Channel>) -> Result<Arc<Store>, Failure> {
        let context = ChannelContext { draining: Default::default(), ..self.context().clone() };
        Store::open(channel, context).map(Arc::new)
    }

    /// A handle that puts into `store`, and takes from this one's stores first. This one is
    /// unchanged, so that its sources can still flush into it. This may block.
    pub(crate) fn replace(&self, store: Arc<Store>) -> Result<Self, Failure> {
        let earlier = self.0.earlier.lock().clone().succeeded(&self.0.current, &store);
        earlier.record(self.context()).map_err(BoxError::from)?;
        Ok(Self::new(store, earlier))
    }

    /// Whether [`close_drained_stores`](Self::close_drained_stores) has anything to do.
    pub(crate) fn has_drained_stores(&self) -> bool {
        self.0.earlier.lock().drained().next().is_some()
    }

    /// Closes the earlier stores that have nothing more for this agent. This may block.
    pub(crate) fn close_drained_stores(&self) {
        let drained = Vec::from_iter(self.0.earlier.lock().drained().cloned());
        for store in drained {
            EarlierStores::retire(&store);
            self.0.earlier.lock().remove(&store);
        }
        let earlier = self.0.earlier.lock().clone();
        earlier.record_or_warn(self.context());
        self.context().backlog_changed();
    }

    /// The earlier stores, oldest first, and then the current one.
    pub(crate) fn stores(&self) -> Vec<Arc<Store>> {
        self.0.earlier.lock().iter().chain([&self.0.current]).cloned().collect()
    }

    /// The folders of all its stores.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        self.stores().iter().flat_map(|store| store.folders.clone()).collect()
    }

    pub(crate) fn current(&self) -> &Arc<Store> {
        &self.0.current
    }

    /// What [`close`](Self::close) has achieved so far.
    pub(crate) fn closed(&self) -> Closed {
        let kept = self.stores().iter().map(|store| store.kept()).sum();
        // Events that are on their way into a spill are in no store.
        let backlog = self.backlog().max(self.0.backlog_at_close.get().copied().unwrap_or(0));
        Closed { kept, undelivered: backlog.saturating_sub(kept) }
    }

    pub(crate) fn capacity(&self) -> &Capacity {
        &self.0.current.capacity
    }

    /// The positions of a durable channel. A panic here is for the caller's supervisor.
    pub(crate) fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        self.0.current.channel.checkpoints()
    }

    pub(crate) fn survives_stop(&self) -> bool {
        self.stores().iter().all(|store| store.survives_stop || store.can_spill)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.current.is_shared
    }

    /// Has a shared channel leave what it has not fetched to other agents.
    pub(crate) fn stop_fetching(&self) {
        self.context().draining.cancel();
    }

    /// Has `wakeup` woken whenever there may be something to take, until the result is dropped.
    pub(crate) fn subscribe(&self, wakeup: RunnerWakeup) -> SinkSubscription {
        self.context().wakers.subscribe(wakeup)
    }

    pub(crate) fn wake_sinks(&self) {
        self.context().wake_sinks();
    }

    /// Resolves when the events that are committed by now have left, with `false` if the channel
    /// has closed first. Those in a shared channel count as gone, since other agents take them.
    pub(crate) fn until_passed(&self) -> impl Future<Output = bool> + use<> {
        let this = self.clone();
        let before = self.0.committed_events.load(Ordering::Relaxed);
        async move {
            let has_passed = || {
                let later = this.0.committed_events.load(Ordering::Relaxed) - before;
                this.is_shared() || this.backlog() <= later
            };
            this.wait_until(|| has_passed() || this.stores().iter().all(|it| it.is_closed())).await;
            has_passed()
        }
    }

    /// Resolves when `condition` holds. It is checked whenever the backlog may have shrunk.
    pub(crate) async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.context().wakers.backlog_changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn put(&self, put: Put) -> PutCommit {
        self.put_and_wake(put, false)
    }

    /// With `is_trickle`, sinks that have just run may rest a moment before they take the events.
    pub(crate) fn put_and_wake(&self, mut put: Put, is_trickle: bool) -> PutCommit {
        // An event that comes from another channel may have been changed or copied on its way.
        put.batch.clear_ids();
        let events = put.batch.len();
        self.0.put_attempts.add(events);
        self.monitor().arrived(&put.source, &put.batch);
        let mut commit = self.0.current.put(put);
        if let Some(outcome) = (&mut commit).now_or_never() {
            return Either::Left(std::future::ready(self.after_put(outcome, events, is_trickle)));
        }
        let this = self.clone();
        let commit = commit.map(move |outcome| {
            this.context().backlog_changed();
            this.after_put(outcome, events, is_trickle)
        });
        Either::Right(self.0.uncommitted_puts.track_future(commit).boxed())
    }

    /// Resolves when every put so far can be taken, for a handle that gets no more.
    pub(crate) async fn puts_committed(&self) {
        self.0.uncommitted_puts.close();
        self.0.uncommitted_puts.wait().await;
    }

    /// Up to `limit` of the oldest events, and the store that they lie in.
    pub(super) fn take(&self, limit: usize) -> Result<Option<(Arc<Store>, Take)>, Failure> {
        // Other agents go on delivering from a shared store.
        let earlier =
            Vec::from_iter(self.0.earlier.lock().iter().filter(|it| !it.is_shared).cloned());
        for store in earlier.iter().chain([&self.0.current]) {
            if let Some(take) = store.take(limit)? {
                self.0.take_attempts.add(take.batch.len());
                return Ok(Some((store.clone(), take)));
            }
        }
        self.context().backlog_changed();
        Ok(None)
    }

    pub(super) fn count_taken(&self, events: usize) {
        self.0.takes.add(events);
        self.context().backlog_changed();
    }

    pub(super) fn context(&self) -> &ChannelContext {
        &self.0.current.context
    }

    fn after_put(
        &self,
        outcome: Result<(), Failure>,
        events: usize,
        is_trickle: bool,
    ) -> Result<(), Failure> {
        outcome.inspect_err(|failure| self.monitor().fail(failure))?;
        self.0.puts.add(events);
        self.0.committed_events.fetch_add(events as u64, Ordering::Relaxed);
        self.context().wakers.wake_sinks(is_trickle && self.capacity().is_half_free());
        Ok(())
    }

    fn new(current: Arc<Store>, earlier: EarlierStores) -> Self {
        let monitor = &current.context.monitor;
        Self(Arc::new(Shared {
            put_attempts: monitor.counter(PUT_ATTEMPTS),
            puts: monitor.counter(PUT),
            take_attempts: monitor.counter(TAKE_ATTEMPTS),
            takes: monitor.counter(TAKEN),
            uncommitted_puts: TaskTracker::new(),
            committed_events: AtomicU64::new(0),
            closing: Once::new(),
            backlog_at_close: OnceLock::new(),
            earlier: Mutex::new(earlier),
            current,
        }))
    }
}

impl std::fmt::Debug for ChannelHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ChannelHandle").field(self.monitor().name()).finish()
    }
}
