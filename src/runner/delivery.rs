//! Moves events from one channel through one sink, with a sync in flight beside the writes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::poison::{Finding, PoisonSearch};
use super::poll_loop::Maintenance;
use super::rejection::RejectionSearch;
use crate::channel::Transaction;
use crate::dead_letter::Resend;
use crate::event::{Batch, BoxError, DeliveryError};
use crate::lifecycle::{
    DeadlineExceeded, Failure, Phase, ShutdownSignal, Waiting, Wakeup, catch_panic, guard,
    sleep_until,
};
use crate::metrics::{
    Counter, DELIVERED, DELIVERY_ATTEMPTS, EMPTY_BATCHES, FULL_BATCHES, SHORT_BATCHES,
    WRITE_FAILURES,
};
use crate::policy::RunOutcome;
use crate::sink::{BoxSink, DynSink, PartlySynced, SinkContext, SinkOptions};

/// Small writes follow one another within one poll, up to this many and for this long, since a poll
/// costs as much as such a write.
const WRITES_IN_A_POLL: usize = 64;
const POLL_TIME: Duration = Duration::from_micros(500);

/// What a poll came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Delivered,
    Idle,
    /// The sink panicked on an event that the next run, with smaller batches, is to find or get past.
    Narrowed,
}

pub(super) struct Delivery {
    sink: Box<dyn DynSink>,
    options: SinkOptions,
    context: SinkContext,
    /// How long a call into the sink may take.
    timeout: Option<Duration>,
    writes_in_a_poll: usize,
    is_open: bool,
    /// The takes written since the last sync began.
    transaction: Transaction,
    sync_due: Option<Instant>,
    /// The task that syncs the sink and then commits the previous transaction.
    syncing: Option<JoinHandle<Result<(), Failure>>>,
    synced: Wakeup,
    resend: Resend,
    /// The dead letters written since the last sync began.
    resent: usize,
    poison: PoisonSearch,
    rejection: RejectionSearch,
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

impl Delivery {
    pub(super) fn new(
        BoxSink { sink, options, .. }: BoxSink,
        context: SinkContext,
        timeout: Option<Duration>,
        is_grouped: bool,
    ) -> Self {
        let context = SinkContext { is_grouped, ..context };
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
            options,
            transaction: context.begin(),
            resend: context.dead_letters.resend(),
            resent: 0,
            poison: PoisonSearch::default(),
            rejection: RejectionSearch::default(),
            context,
            timeout,
            // A member of a group passes its turn on after each write.
            writes_in_a_poll: if is_grouped { 1 } else { WRITES_IN_A_POLL },
            is_open: false,
            sync_due: None,
            syncing: None,
            synced: Wakeup::default(),
            counters,
        }
    }

    /// Sends dead letters again and, if it `takes`, delivers from the channel. During a drain the
    /// channel comes first, since dead letters outlast a stop.
    pub(super) async fn poll(
        &mut self,
        takes: bool,
        is_draining: bool,
    ) -> Result<Progress, Failure> {
        let outcome = async {
            let began = Instant::now();
            let mut progress = self.step(takes, is_draining).await?;
            let mut writes = 1..self.writes_in_a_poll;
            while progress == Progress::Delivered
                && writes.next().is_some()
                && began.elapsed() < POLL_TIME
            {
                match self.step(takes, is_draining).await? {
                    Progress::Idle => break,
                    next => progress = next,
                }
            }
            if progress == Progress::Idle && is_draining {
                self.settle().await?;
            }
            Ok(progress)
        };
        let outcome = outcome.await;
        self.close_on_failure(outcome).await
    }

    /// Commits what has been written, and asks the sink to hand on what it still holds.
    pub(super) async fn drain_sink(&mut self) -> Result<bool, Failure> {
        let outcome = match self.settle().await {
            Ok(()) => guard(self.sink.drain(&self.context)).await,
            Err(failure) => Err(failure),
        };
        self.close_on_failure(outcome).await
    }

    pub(super) async fn close_or_report(&mut self) {
        // A run that ends well may yet leave events to its successor.
        if let Err(failure) = self.close().await
            && failure.run_outcome() != Some(RunOutcome::Succeeded)
        {
            self.context.monitor.fail(&failure);
        }
    }

    /// Closes the sink for good. What is not committed by the deadline rolls back.
    pub(super) async fn finish(
        &mut self,
        shutdown: &ShutdownSignal,
    ) -> Result<(), DeadlineExceeded> {
        let deadline = shutdown.deadline(Phase::Close).unwrap_or_else(Instant::now);
        let stop = async {
            if let Err(failure) = guard(self.sink.stop(deadline)).await {
                self.context.monitor.fail(&failure);
            }
            self.close_or_report().await;
        };
        let outcome = shutdown.until(Phase::Close, stop).await;
        if outcome.is_err() {
            self.context.monitor.fault("did not finish syncing before the stop's deadline");
            // The sync's takes are the oldest, and must be back before a successor takes the others.
            if let Some(syncing) = self.syncing.take() {
                syncing.abort();
                let _ = syncing.await;
            }
            drop(self.transaction.split_off());
        }
        self.context.monitor.stop();
        outcome
    }

    async fn open(&mut self) -> Result<(), Failure> {
        // A remote sink keeps nothing under its name, and a lookup that hangs must not delay it.
        if !self.options.remote && !self.context.env.wait_for_predecessors().await {
            let fault = "waits for the sink that it replaces, which is stuck; \
                         with another name and other settings it would start now";
            return Err(Failure::Error(fault.into()));
        }
        within(self.begin_call(), self.sink.open(&self.context)).await?;
        self.is_open = true;
        Ok(())
    }

    async fn step(&mut self, takes: bool, is_draining: bool) -> Result<Progress, Failure> {
        if !self.is_open {
            self.open().await?;
        }
        self.maintain().await?;
        if !is_draining && let Some(letters) = self.resend.next(self.limit()).await {
            return self.resend_letters(&letters).await;
        }
        if !takes {
            return Ok(Progress::Idle);
        }
        let Some(batch) = self.transaction.take(self.limit())? else {
            self.counters.empty_batches.increment();
            if self.syncing.is_none() && self.sync_due.is_none() {
                self.context.monitor.recover();
            }
            return Ok(Progress::Idle);
        };
        let full = batch.len() == self.options.batch_size;
        if full { &self.counters.full_batches } else { &self.counters.short_batches }.increment();
        let visible = !self.options.acknowledged;
        let progress =
            self.write(&batch, |this| this.transaction.accept(batch.len(), visible)).await?;
        self.maintain().await?;
        Ok(progress)
    }

    async fn resend_letters(&mut self, letters: &Batch) -> Result<Progress, Failure> {
        let (mut progress, mut is_accepted) = (Progress::Delivered, letters.is_empty());
        if !is_accepted {
            let accept = |this: &mut Self| {
                this.resent += letters.len();
                is_accepted = true;
            };
            progress = self.write(letters, accept).await?;
        }
        if is_accepted {
            self.settle().await?;
            self.resend.confirm().await;
        }
        Ok(progress)
    }

    /// The time limit of a call into the sink, and what shows it as stalled if it takes long.
    fn begin_call(&self) -> (Option<Duration>, Waiting) {
        (self.timeout, self.context.monitor.waiting())
    }

    fn limit(&self) -> usize {
        let wanted = catch_panic(|| self.sink.next_batch_size()).unwrap_or(usize::MAX).max(1);
        self.options.batch_size.min(wanted).min(self.poison.limit()).min(self.rejection.limit())
    }

    /// Calls `accept` if the batch is written or set aside.
    async fn write(
        &mut self,
        batch: &Batch,
        accept: impl FnOnce(&mut Self),
    ) -> Result<Progress, Failure> {
        self.counters.attempted.add(batch.len());
        let uncommitted_letters = self.context.uncommitted_letters.load(Relaxed);
        let outcome = match within(self.begin_call(), self.sink.write(batch)).await {
            Ok(()) => {
                self.rejection.written(batch.len());
                self.context.monitor.passed(batch);
                Ok(())
            }
            Err(failure) => self.set_rejected_aside(batch, failure).await,
        };
        let Err(failure) = outcome else {
            self.poison.written(batch.len());
            accept(self);
            self.schedule_sync();
            return Ok(Progress::Delivered);
        };
        // What the failed write set aside comes again.
        self.context.uncommitted_letters.fetch_min(uncommitted_letters, Relaxed);
        // Smaller batches are of no use with a channel that does not keep to the limit.
        if let Some(DeliveryError::Rejected(_)) = failure.delivery_error()
            && batch.len() <= self.limit()
        {
            self.rejection.rejected(batch.len());
            self.transaction.put_back();
            return Ok(Progress::Delivered);
        }
        if !matches!(failure, Failure::Panic(_)) {
            return Err(failure);
        }
        match self.poison.panicked(batch.len()) {
            Finding::Crash => return Err(failure),
            Finding::Closer => {}
            Finding::Poison => {
                self.context.set_aside(batch.clone(), &format!("the sink {failure}")).await?;
                self.poison.set_aside();
                accept(self);
                self.schedule_sync();
            }
        }
        self.context.monitor.fail(&failure);
        self.close().await.map(|()| Progress::Narrowed)
    }

    /// Makes dead letters of the events that `failure` rejects, if it says which they are, and so
    /// completes the write. Otherwise it gives `failure` back.
    async fn set_rejected_aside(&mut self, batch: &Batch, failure: Failure) -> Result<(), Failure> {
        match failure.delivery_error() {
            Some(DeliveryError::Rejected(reason)) if batch.len() == 1 => {
                self.rejection.found();
                Ok(self.context.set_aside(batch.clone(), reason).await?)
            }
            Some(DeliveryError::RejectedEvents(events)) => {
                let reasons = BTreeMap::from_iter(events.iter().cloned());
                if reasons.keys().any(|&index| index >= batch.len()) {
                    let mistake = "the sink rejected an index that is not in its batch";
                    return Err(Failure::Error(mistake.into()));
                }
                let delivered = (0..batch.len()).filter(|index| !reasons.contains_key(index));
                let delivered = batch.select(&Vec::from_iter(delivered));
                let letters = reasons.into_iter().map(|(index, why)| (batch.select(&[index]), why));
                if let Err(error) = self.context.set_all_aside(letters.collect()).await {
                    // The batch comes again. Smaller ones keep the delivered events from being
                    // repeated for as long as no dead letter can be stored.
                    self.rejection.rejected(batch.len());
                    return Err(Failure::Error(error));
                }
                self.rejection.written(batch.len());
                self.context.monitor.passed(&delivered);
                Ok(())
            }
            _ => Err(failure),
        }
    }

    fn schedule_sync(&mut self) {
        let delay =
            if self.transaction.is_urgent() { Duration::ZERO } else { self.options.sync_delay };
        let due = Instant::now() + delay;
        self.sync_due = Some(self.sync_due.map_or(due, |earlier| earlier.min(due)));
    }

    async fn maintain(&mut self) -> Result<(), Failure> {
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
        let mut transaction = self.transaction.split_off();
        let mut events = transaction.events() + std::mem::take(&mut self.resent);
        let sync = within(self.begin_call(), catch_panic(|| self.sink.sync())?);
        let uncommitted_letters = self.context.uncommitted_letters.clone();
        let (monitor, delivered) = (self.context.monitor.clone(), self.counters.delivered.clone());
        let mut commit = Box::pin(async move {
            let (cursor, outcome) = match sync.await {
                Ok(cursor) => (cursor, Ok(())),
                Err(Failure::Error(error)) => {
                    let synced = error.downcast::<PartlySynced>().map_err(Failure::Error)?;
                    transaction.truncate(synced.events);
                    events = transaction.events();
                    (None, Err(synced.cause.into()))
                }
                Err(failure) => return Err(failure),
            };
            transaction.commit(cursor).await?;
            let set_aside = uncommitted_letters.load(Relaxed).min(events);
            uncommitted_letters.fetch_sub(set_aside, Relaxed);
            delivered.add(events - set_aside);
            outcome.map(|()| monitor.recover())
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

    /// Rolls back a write that did not finish, and commits those before it.
    async fn abandon_write(&mut self) -> Result<(), Failure> {
        self.transaction.put_back();
        let settled = self.settle().await;
        // Events that are still counted here were set aside from takes that have rolled back.
        self.context.uncommitted_letters.store(0, Relaxed);
        settled
    }

    async fn close(&mut self) -> Result<(), Failure> {
        let settled = self.abandon_write().await;
        if std::mem::take(&mut self.is_open) {
            return settled.and(within(self.begin_call(), self.sink.close()).await);
        }
        settled
    }

    async fn close_on_failure<T>(&mut self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Err(failure) = &outcome {
            self.counters.failures.increment();
            let stays_open = self.options.is_actor && failure.run_outcome().is_none();
            // The first failure is the one to report.
            let _ = if stays_open { self.abandon_write().await } else { self.close().await };
        }
        outcome.map_err(Failure::into_delivery)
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

impl Maintenance for Delivery {
    async fn maintenance_due(&mut self) {
        let sync_due = self.sync_due.filter(|_| self.syncing.is_none());
        tokio::select! {
            () = self.synced.woken() => {}
            () = sleep_until(sync_due.into_iter().chain(self.roll_due()).min()) => {}
        }
    }

    async fn run_maintenance(&mut self) -> Result<(), Failure> {
        let outcome = self.maintain().await;
        self.close_on_failure(outcome).await
    }
}
