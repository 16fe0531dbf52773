//! An open channel as processors and runners hold it: counted, guarded, and wired to its sinks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Channel, ChannelContext, Commit, Ledger, Parcel, Room, Take, TakeId};
use crate::event::Cursor;
use crate::lifecycle::{
    Change, ComponentStatus, Failure, Monitor, Wakeup, call, catch_panic, guard,
};
use crate::metrics::{
    BACKLOG, BYTE_CAPACITY, BYTES_USED, CAPACITY, Counter, OLDEST_AGE, PUT, PUT_ATTEMPTS,
    TAKE_ATTEMPTS, TAKEN,
};

/// Wakes the runners of a channel's sinks.
#[derive(Clone, Debug, Default)]
pub(super) struct Doorbell(Arc<Mutex<Vec<Wakeup>>>);

impl Doorbell {
    pub(super) fn ring(&self) {
        self.0.lock().iter().for_each(Wakeup::wake);
    }
}

/// A committed put, which wakes the channel's sinks when it is dropped. Waking a thread takes long
/// enough that senders are better answered first.
pub(crate) struct Arrival(Option<ChannelHandle>);

impl Arrival {
    /// Wakes the sinks at most once a millisecond while the channel has room to spare, for puts that
    /// are tiny and frequent. The first after a pause still wakes them at once.
    pub(crate) fn pace(mut self) {
        let Some(channel) = self.0.clone().filter(|channel| channel.room().is_half_free()) else {
            return;
        };
        match channel.0.wake_pending.clone().try_lock_owned() {
            Ok(pending) => drop(actix_rt::spawn(async move {
                let later = Arrival(Some(channel));
                tokio::time::sleep(Duration::from_millis(1)).await;
                drop((pending, later));
            })),
            Err(_) => self.0 = None,
        }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.iter().for_each(|channel| channel.0.doorbell.ring());
    }
}

#[derive(Clone)]
pub(crate) struct ChannelHandle(Arc<Shared>);

struct Shared {
    channel: Box<dyn Channel>,
    monitor: Monitor,
    doorbell: Doorbell,
    draining: CancellationToken,
    /// Held while a paced wake is still to come.
    wake_pending: Arc<tokio::sync::Mutex<()>>,
    uncommitted_puts: TaskTracker,
    put_attempts: Counter,
    puts: Counter,
    take_attempts: Counter,
    takes: Counter,
}

impl ChannelHandle {
    pub(crate) fn open(
        mut channel: Box<dyn Channel>,
        monitor: Monitor,
        state_dir: Option<PathBuf>,
    ) -> Result<Self, Failure> {
        let (doorbell, draining) = (Doorbell::default(), CancellationToken::new());
        let context = ChannelContext {
            monitor: monitor.clone(),
            state_dir,
            doorbell: doorbell.clone(),
            draining: draining.clone(),
        };
        call(|| channel.open(context))?;
        monitor.announce(Change::Started);
        Ok(Self(Arc::new(Shared {
            wake_pending: Arc::default(),
            uncommitted_puts: TaskTracker::new(),
            put_attempts: monitor.counter(PUT_ATTEMPTS),
            puts: monitor.counter(PUT),
            take_attempts: monitor.counter(TAKE_ATTEMPTS),
            takes: monitor.counter(TAKEN),
            channel,
            monitor,
            doorbell,
            draining,
        })))
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    pub(crate) fn room(&self) -> &Room {
        self.0.channel.room()
    }

    pub(crate) fn ledger(&self) -> Option<&dyn Ledger> {
        self.0.channel.ledger()
    }

    pub(crate) fn backlog(&self) -> u64 {
        self.0.channel.backlog()
    }

    pub(crate) fn survives_stop(&self) -> bool {
        self.0.channel.survives_stop()
    }

    pub(crate) fn stop_fetching(&self) {
        self.0.draining.cancel();
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.channel.is_shared()
    }

    /// Has `wakeup` woken whenever there may be something to take.
    pub(crate) fn notify(&self, wakeup: Wakeup) {
        let mut sinks = self.0.doorbell.0.lock();
        sinks.retain(|sink| !sink.is_abandoned());
        sinks.push(wakeup);
    }

    pub(crate) fn put(
        &self,
        parcel: Parcel,
    ) -> impl Future<Output = Result<Arrival, Failure>> + use<> {
        let (this, events, load) = (self.clone(), parcel.batch.len(), parcel.load);
        self.0.put_attempts.add(events);
        self.0.monitor.arrived(&parcel.source, &parcel.batch);
        let commit = catch_panic(|| self.0.channel.put(parcel));
        if commit.is_err() {
            self.room().free(load);
        }
        self.0.uncommitted_puts.track_future(async move {
            this.await_commit(commit).await?;
            this.0.puts.add(events);
            Ok(Arrival(Some(this)))
        })
    }

    /// Resolves when every put so far can be taken, for a channel that gets no more.
    pub(crate) async fn puts_committed(&self) {
        self.0.uncommitted_puts.close();
        self.0.uncommitted_puts.wait().await;
    }

    pub(super) fn take(&self, limit: usize) -> Result<Option<Take>, Failure> {
        let take = call(|| self.0.channel.take(limit));
        let take = take.inspect_err(|failure| self.0.monitor.fail(failure))?;
        self.0.take_attempts.add(take.as_ref().map_or(0, |take| take.batch.len()));
        Ok(take)
    }

    pub(super) fn written(&self, takes: &[TakeId]) {
        self.tell(|channel| takes.iter().for_each(|&take| channel.written(take)));
    }

    pub(super) async fn commit(
        &self,
        sink: &str,
        takes: Vec<TakeId>,
        events: usize,
        cursor: Option<Cursor>,
    ) -> Result<(), Failure> {
        self.await_commit(catch_panic(|| self.0.channel.commit(sink, takes, cursor))).await?;
        self.0.takes.add(events);
        Ok(())
    }

    pub(super) fn roll_back(&self, takes: Vec<TakeId>) {
        if !takes.is_empty() {
            self.tell(|channel| channel.roll_back(takes));
            self.0.doorbell.ring();
        }
    }

    /// Closes the channel, which may block, and says whether its backlog is kept.
    pub(crate) fn close(&self) -> bool {
        let closed = call(|| self.0.channel.close());
        let closed = closed.inspect_err(|failure| self.0.monitor.fail(failure));
        self.0.monitor.announce(Change::Stopped);
        closed.is_ok() && self.survives_stop()
    }

    pub(crate) fn status(&self) -> ComponentStatus {
        let mut status = self.0.monitor.status();
        let (limit, used) = (self.room().limit(), self.room().used());
        status.record([
            (BACKLOG, self.backlog()),
            (OLDEST_AGE, self.0.monitor.oldest_age(self.backlog())),
            (CAPACITY, limit.events),
            (BYTES_USED, used.bytes),
            (BYTE_CAPACITY, limit.bytes),
        ]);
        status
    }

    async fn await_commit(&self, commit: Result<Commit, Failure>) -> Result<(), Failure> {
        async { guard(commit?).await }.await.inspect_err(|failure| self.0.monitor.fail(failure))
    }

    fn tell(&self, tell: impl FnOnce(&dyn Channel)) {
        if let Err(panic) = catch_panic(|| tell(&*self.0.channel)) {
            self.0.monitor.fail(&panic);
        }
    }
}
