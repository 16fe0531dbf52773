//! Moves events from one channel through one sink, with a sync in flight beside the writes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::poison::{Finding, PoisonSearch};
use super::poller::Task;
use crate::channel::Transaction;
use crate::dead_letter::Resend;
use crate::event::{Batch, BoxError};
use crate::lifecycle::{Change, Failure, Waiting, Wakeup, catch_panic, guard, sleep_until};
use crate::metrics::{
    Counter, DELIVERED, DELIVERY_ATTEMPTS, EMPTY_BATCHES, FULL_BATCHES, SHORT_BATCHES,
    WRITE_FAILURES,
};
use crate::sink::{BoxSink, DynSink, Pacing, SinkContext};
use crate::source::Status;

/// The pause between attempts while a stop waits for a failing sink.
pub(super) const DRAIN_RETRY: Duration = Duration::from_millis(250);

/// Small writes follow one another within one poll, up to this many and for this long, since a poll
/// costs as much as such a write.
const WRITES_IN_A_POLL: usize = 64;
const POLL_TIME: Duration = Duration::from_micros(500);

pub(super) struct Lane {
    sink: Box<dyn DynSink>,
    pacing: Pacing,
    context: SinkContext,
    /// How long a call into the sink may take.
    timeout: Option<Duration>,
    is_open: bool,
    /// Whether this run's start has been announced. A panic ends a run; an error does not.
    announced: bool,
    /// The takes written since the last sync began.
    transaction: Transaction,
    sync_due: Option<Instant>,
    /// Syncs and then commits the transaction before that one.
    syncing: Option<JoinHandle<Result<(), Failure>>>,
    synced: Wakeup,
    resend: Resend,
    /// The dead letters written since the last sync began.
    resent: usize,
    stopping: bool,
    poison: PoisonSearch,
    counters: Counters,
}

struct Counters {
    attempted: Counter,
    delivered: Counter,
    empty_batches: Counter,
    short_batches: Counter,
    full_batches: Counter,
    failures: Counter,
}

impl Lane {
    pub(super) fn new(
        BoxSink { sink, pacing }: BoxSink,
        context: SinkContext,
        timeout: Option<Duration>,
    ) -> Self {
        let counters = Counters {
            attempted: context.monitor.counter(DELIVERY_ATTEMPTS),
            delivered: context.monitor.counter(DELIVERED),
            empty_batches: context.monitor.counter(EMPTY_BATCHES),
            short_batches: context.monitor.counter(SHORT_BATCHES),
            full_batches: context.monitor.counter(FULL_BATCHES),
            failures: context.monitor.counter(WRITE_FAILURES),
        };
        Self {
            sink,
            pacing,
            transaction: context.begin(),
            resend: context.dead_letters.resend(),
            resent: 0,
            stopping: false,
            poison: PoisonSearch::default(),
            context,
            timeout,
            is_open: false,
            announced: false,
            sync_due: None,
            syncing: None,
            synced: Wakeup::default(),
            counters,
        }
    }

    /// Takes and writes one batch, if there is one.
    pub(super) async fn deliver(&mut self) -> Result<Status, Failure> {
        let outcome = self.step().await;
        self.reset_on_failure(outcome).await
    }

    /// Does all that a delivery does, except to take from the channel.
    pub(super) async fn stand_by(&mut self) -> Result<Status, Failure> {
        let outcome = self.prepare().await;
        self.reset_on_failure(outcome).await
    }

    /// Syncs and commits all that has been written.
    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        let outcome = self.settle().await;
        self.reset_on_failure(outcome).await
    }

    /// Puts the channel before dead letters from now on, since those outlast a stop.
    pub(super) fn begin_stop(&mut self) {
        self.stopping = true;
    }

    /// Opens the sink, and sends dead letters again. It gives `Ready` if there were any.
    async fn prepare(&mut self) -> Result<Status, Failure> {
        if !std::mem::replace(&mut self.announced, true) {
            self.context.monitor.announce(Change::Started);
        }
        if !self.is_open {
            within(self.begin_call(), self.sink.open(&self.context)).await?;
            self.is_open = true;
        }
        self.do_chores().await?;
        if self.stopping && self.context.channel.backlog() > 0 {
            return Ok(Status::Backoff);
        }
        let Some(letters) = self.resend.next(self.limit()).await else {
            return Ok(Status::Backoff);
        };
        if letters.is_empty() || self.write(&letters, |lane| lane.resent += letters.len()).await? {
            self.settle().await?;
            self.resend.confirm().await;
        }
        Ok(Status::Ready)
    }

    /// The time limit of a call into the sink, and what shows it as stalled if it takes long.
    fn begin_call(&self) -> (Option<Duration>, Waiting) {
        (self.timeout, self.context.monitor.waiting())
    }

    fn limit(&self) -> usize {
        self.pacing.batch_size.min(self.poison.limit())
    }

    async fn step(&mut self) -> Result<Status, Failure> {
        if self.prepare().await? == Status::Ready {
            return Ok(Status::Ready);
        }
        let Some(batch) = self.transaction.take(self.limit())? else {
            self.counters.empty_batches.increment();
            if self.syncing.is_none() && self.sync_due.is_none() {
                self.context.monitor.recover();
            }
            return Ok(Status::Backoff);
        };
        let full = batch.len() == self.pacing.batch_size;
        if full { &self.counters.full_batches } else { &self.counters.short_batches }.increment();
        let visible = !self.pacing.acknowledged;
        self.write(&batch, |lane| lane.transaction.accept(batch.len(), visible)).await?;
        self.do_chores().await?;
        Ok(Status::Ready)
    }

    /// Gives `true`, after a call of `accept`, if the batch is written or set aside.
    async fn write(
        &mut self,
        batch: &Batch,
        accept: impl FnOnce(&mut Self),
    ) -> Result<bool, Failure> {
        self.counters.attempted.add(batch.len());
        let undeducted = self.context.undeducted.load(Relaxed);
        let Err(failure) = within(self.begin_call(), self.sink.write(batch)).await else {
            self.poison.written(batch.len());
            self.context.monitor.passed(batch);
            accept(self);
            self.schedule_sync();
            return Ok(true);
        };
        // What the failed write set aside comes again.
        self.context.undeducted.fetch_min(undeducted, Relaxed);
        if !matches!(failure, Failure::Panic(_)) {
            return Err(failure);
        }
        let is_poison = match self.poison.panicked(batch.len()) {
            Finding::Crash => return Err(failure),
            Finding::Closer => false,
            Finding::Poison => {
                self.context.set_aside(batch.clone(), &format!("the sink {failure}")).await?;
                self.poison.set_aside();
                accept(self);
                self.schedule_sync();
                true
            }
        };
        self.context.monitor.fail(&failure);
        self.announced = false;
        self.close().await.map(|()| is_poison)
    }

    fn schedule_sync(&mut self) {
        let delay =
            if self.transaction.is_urgent() { Duration::ZERO } else { self.pacing.sync_delay };
        let due = Instant::now() + delay;
        self.sync_due = Some(self.sync_due.map_or(due, |earlier| earlier.min(due)));
    }

    async fn do_chores(&mut self) -> Result<(), Failure> {
        if self.syncing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.end_sync().await?;
        }
        let now = Instant::now();
        if self.roll_due().is_some_and(|due| due <= now) {
            self.settle().await?;
            within(self.begin_call(), self.sink.roll()).await
        } else if self.syncing.is_none() && self.sync_due.is_some_and(|due| due <= now) {
            self.begin_sync()
        } else {
            Ok(())
        }
    }

    fn roll_due(&self) -> Option<Instant> {
        catch_panic(|| self.sink.roll_due().filter(|_| self.is_open)).ok()?
    }

    fn begin_sync(&mut self) -> Result<(), Failure> {
        self.sync_due = None;
        let transaction = self.transaction.split_off();
        let events = transaction.events() + std::mem::take(&mut self.resent);
        let sync = within(self.begin_call(), catch_panic(|| self.sink.sync())?);
        let undeducted = self.context.undeducted.clone();
        let (monitor, delivered) = (self.context.monitor.clone(), self.counters.delivered.clone());
        let mut commit = Box::pin(async move {
            transaction.commit(sync.await?).await?;
            let set_aside = undeducted.load(Relaxed).min(events);
            undeducted.fetch_sub(set_aside, Relaxed);
            delivered.add(events - set_aside);
            monitor.recover();
            Ok(())
        });
        if let Some(outcome) = (&mut commit).now_or_never() {
            return outcome;
        }
        let synced = self.synced.clone();
        self.syncing = Some(actix_rt::spawn(commit.inspect(move |_| synced.wake())));
        Ok(())
    }

    async fn end_sync(&mut self) -> Result<(), Failure> {
        let Some(syncing) = &mut self.syncing else { return Ok(()) };
        let outcome = syncing.await.unwrap_or_else(|error| Err(Failure::Error(error.into())));
        self.syncing = None;
        if outcome.is_err() {
            // A later sync that works would prove nothing about what was written after this one.
            self.sync_due = None;
            self.resent = 0;
            drop(self.transaction.split_off());
        }
        outcome
    }

    /// Syncs and commits all that has been written.
    async fn settle(&mut self) -> Result<(), Failure> {
        self.end_sync().await?;
        if self.sync_due.is_some() {
            self.begin_sync()?;
        }
        self.end_sync().await
    }

    /// Rolls back a write that did not finish, commits those before it, and closes the sink.
    async fn close(&mut self) -> Result<(), Failure> {
        self.transaction.put_back();
        let settled = self.settle().await;
        // What is left belongs to takes that rolled back.
        self.context.undeducted.store(0, Relaxed);
        if std::mem::take(&mut self.is_open) {
            return settled.and(within(self.begin_call(), self.sink.close()).await);
        }
        settled
    }

    async fn reset_on_failure<T>(&mut self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Err(failure) = &outcome {
            self.counters.failures.increment();
            self.announced &= !matches!(failure, Failure::Panic(_));
            // The first failure is the one to report.
            let _ = self.close().await;
        }
        outcome.map_err(Failure::into_delivery)
    }

    /// One turn of draining. Gives `true` once the channel is empty and everything is committed.
    async fn drain_some(&mut self) -> Result<bool, Failure> {
        let empty = self.step().await? == Status::Backoff;
        if empty {
            self.settle().await?;
        }
        Ok(empty)
    }
}

/// Like [`guard`], and a call that takes too long has failed.
async fn within<T>(
    (timeout, _waiting): (Option<Duration>, Waiting),
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Failure> {
    let Some(timeout) = timeout else { return guard(call).await };
    let late =
        |_| Failure::Error(format!("no answer in {timeout:?}, the group's `timeout`").into());
    tokio::time::timeout(timeout, guard(call)).await.map_err(late)?
}

impl Task for Lane {
    async fn poll(&mut self) -> Result<Status, Failure> {
        let begun = Instant::now();
        let status = self.deliver().await?;
        for _ in 1..WRITES_IN_A_POLL {
            let goes_on = status == Status::Ready && begun.elapsed() < POLL_TIME;
            if !goes_on || self.deliver().await? != Status::Ready {
                break;
            }
        }
        Ok(status)
    }

    async fn chore_due(&mut self) {
        let sync_due = self.sync_due.filter(|_| self.syncing.is_none());
        tokio::select! {
            () = self.synced.woken() => {}
            () = sleep_until(sync_due.into_iter().chain(self.roll_due()).min()) => {}
        }
    }

    async fn tend(&mut self) -> Result<(), Failure> {
        let outcome = self.do_chores().await;
        self.reset_on_failure(outcome).await
    }

    async fn restart(&mut self) {
        self.announced = false;
        if let Err(failure) = self.close().await {
            self.context.monitor.fail(&failure);
        }
    }

    async fn stop(&mut self) {
        self.begin_stop();
        while self.is_open || self.context.channel.backlog() > 0 {
            let outcome = self.drain_some().await;
            match self.reset_on_failure(outcome).await {
                Ok(true) => break,
                Ok(false) => tokio::task::yield_now().await,
                Err(failure) => {
                    self.context.monitor.fail(&failure);
                    if self.context.channel.survives_stop() {
                        break;
                    }
                    tokio::time::sleep(DRAIN_RETRY).await;
                }
            }
        }
    }

    async fn finish(&mut self, deadline: Instant) {
        match tokio::time::timeout_at(deadline, self.close()).await {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => self.context.monitor.fail(&failure),
            Err(_) => {
                self.context.monitor.fault("did not finish syncing before the stop's deadline");
                // Its takes are the oldest, and must be back before a successor takes the others.
                if let Some(syncing) = self.syncing.take() {
                    syncing.abort();
                    let _ = syncing.await;
                }
                drop(self.transaction.split_off());
            }
        }
    }
}
