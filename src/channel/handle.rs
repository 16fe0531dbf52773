//! An open channel as processors and runners hold it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::earlier::{EarlierStores, record, require_recorded};
use super::{
    Capacity, Channel, ChannelContext, CheckpointStore, Put, RunnerWakeup, SinkSubscription, Store,
    Take, Transaction, Usage,
};
use crate::config::{self, Build};
use crate::env::Env;
use crate::event::{BoxError, Safety, Token};
use crate::lifecycle::{Change, ComponentStatus, Failure, Monitor};
use crate::metrics::{
    BACKLOG, BYTE_CAPACITY, BYTES_USED, CAPACITY, Counter, OLDEST_AGE, PUT, PUT_ATTEMPTS,
    TAKE_ATTEMPTS, TAKEN,
};

/// The pause after earlier events could not be moved into a shared channel.
const MOVE_RETRY: Duration = Duration::from_secs(1);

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
            drop(self.spill());
            for store in self.stores() {
                store.close();
            }
            // Stores that were drained leave the record only now that they are closed.
            self.record_stores();
            self.monitor().stop();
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
        if let Some(state_dir) = &env.state_dir {
            require_recorded(&channel.folders(), state_dir)?;
        }
        let current = Store::open(channel, ChannelContext::new(env))?;
        let earlier = EarlierStores::recover(&current, claimed)?;
        let handle = Self::new(Arc::new(current), earlier);
        handle.record_stores();
        env.monitor.announce(Change::Started);
        Ok(handle)
    }

    /// Opens a store that is to [replace](Self::replace) the current one. This may block.
    pub(crate) fn open_store(
        &self,
        channel: Box<dyn Channel>,
        env: &Env,
    ) -> Result<Arc<Store>, Failure> {
        let mut context = ChannelContext { draining: Default::default(), ..self.context().clone() };
        if env.monitor.name() != context.monitor.name() {
            context.monitor = env.monitor.clone();
            context.monitor.announce(Change::Started);
        }
        Store::open(channel, context).map(Arc::new)
    }

    /// A handle that puts into `store`, and takes from this one's stores first. This one is
    /// unchanged, so that its sources can still flush into it. This may block.
    pub(crate) fn replace(&self, store: Arc<Store>) -> Result<Self, Failure> {
        let mut earlier = self.0.earlier.lock().clone();
        earlier.push(self.0.current.clone());
        earlier.remove(&store);
        // The record names the old stores and the new one, since the reload may still be refused.
        record(earlier.iter().chain([&store]), self.context()).map_err(BoxError::from)?;
        Ok(Self::new(store, earlier))
    }

    /// Notes in the state folder where the channel's events lie. This may block.
    fn record_stores(&self) {
        if let Err(error) = record(self.stores().iter(), self.context()) {
            self.monitor().warn(format_args!("cannot note where its events lie: {error}"));
        }
    }

    pub(crate) fn has_earlier_stores(&self) -> bool {
        self.0.earlier.lock().iter().next().is_some()
    }

    /// Moves the earlier stores' marks and cursors into the current one, where they are looked for.
    pub(crate) async fn take_over_positions(&self) -> Result<(), Failure> {
        let earlier = self.0.earlier.lock().clone();
        earlier.move_positions(&self.0.current).await
    }

    /// Whether the channel is durable, and has events in a volatile store that it has replaced.
    pub(crate) fn has_volatile_backlog(&self) -> bool {
        self.0.current.survives_stop
            && self.0.earlier.lock().iter().any(|store| store.can_spill && store.backlog() > 0)
    }

    /// Writes the events of volatile stores to the state folder, which may block. The result
    /// resolves when they are synced, and can be taken again.
    pub(crate) fn spill(&self) -> Safety {
        let (token, synced) = Token::new(true);
        let earlier = self.0.earlier.lock().clone();
        let earlier = earlier.spill(&self.0.current, &token);
        *self.0.earlier.lock() = earlier;
        self.record_stores();
        self.context().backlog_changed();
        token.release();
        synced
    }

    /// The events in the earlier stores that only this agent can deliver.
    pub(crate) fn earlier_backlog(&self) -> u64 {
        self.0.earlier.lock().iter().filter(|it| !it.is_shared).map(|it| it.backlog()).sum()
    }

    /// Moves the earlier stores' events into a shared channel that has no sink here to take them.
    pub(crate) async fn move_earlier_backlog(self) {
        while self.earlier_backlog() > 0 && !self.0.current.is_closing() {
            if !matches!(self.move_earlier_batch().await, Ok(true)) {
                tokio::time::sleep(MOVE_RETRY).await;
            }
        }
    }

    /// Says whether there was a batch to move.
    async fn move_earlier_batch(&self) -> Result<bool, Failure> {
        let mut transaction = Transaction::begin(self.clone(), self.monitor().name().clone());
        let Some(batch) = transaction.take_earlier()? else { return Ok(false) };
        transaction.accept(0, false);
        let (token, safety) = Token::new(true);
        let permit = self.capacity().reserve(Usage::of(&batch)).await;
        let source = self.monitor().name().clone();
        self.0.current.put(Put { batch, token, source, mark: None, permit }).await?;
        safety.await.map_err(BoxError::from)?;
        transaction.commit(None).await.map(|()| true)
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
        self.record_stores();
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

    /// Resolves when the sinks have committed the events that are in the channel now, or with
    /// `false` if those go to the state folder or the channel closes first. Events in a shared
    /// channel count as delivered, since other agents take them.
    pub(crate) async fn until_delivered(&self) -> bool {
        let transactions = &self.context().transactions;
        let committed = || self.0.committed_events.load(Ordering::Relaxed);
        let is_closed = || self.stores().iter().all(|store| store.is_closed());
        while !self.is_shared() {
            let (rollbacks, before) = (transactions.rollbacks(), committed());
            let are_taken = || {
                let later = committed() - before;
                self.backlog() <= later
            };
            self.wait_until(|| are_taken() || is_closed()).await;
            // One sink may still hold some of them, while others have committed later events.
            let newest = transactions.newest();
            self.wait_until(|| transactions.have_ended(newest) || is_closed()).await;
            let is_cut_short = is_closed() && !are_taken();
            if is_cut_short || self.stores().iter().any(|store| store.has_spilled()) {
                return false;
            }
            if transactions.rollbacks() == rollbacks {
                break;
            }
        }
        true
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
        self.put_from(&put.source.clone(), put, false)
    }

    /// A put that counts as `sender`'s. With `is_trickle`, sinks that have just run may rest a moment before they take the events.
    pub(crate) fn put_from(&self, sender: &Arc<str>, mut put: Put, is_trickle: bool) -> PutCommit {
        // An event that comes from another channel may have been changed or copied on its way.
        put.batch.clear_ids();
        let events = put.batch.len();
        self.0.put_attempts.add(events);
        self.monitor().arrived(sender, &put.batch);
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
        let taken = match self.take_earlier(limit)? {
            None => self.0.current.take(limit)?.map(|take| (self.0.current.clone(), take)),
            earlier => earlier,
        };
        match &taken {
            Some((_, take)) => self.0.take_attempts.add(take.batch.len()),
            None => self.context().backlog_changed(),
        }
        Ok(taken)
    }

    /// Like [`take`](Self::take), but not from the current store.
    pub(super) fn take_earlier(&self, limit: usize) -> Result<Option<(Arc<Store>, Take)>, Failure> {
        // Other agents go on delivering from a shared store.
        let earlier =
            Vec::from_iter(self.0.earlier.lock().iter().filter(|it| !it.is_shared).cloned());
        for store in earlier {
            if let Some(take) = store.take(limit)? {
                return Ok(Some((store, take)));
            }
        }
        Ok(None)
    }

    pub(super) fn count_taken(&self, events: usize) {
        self.0.takes.add(events);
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
