//! Moves events from one channel through one sink, with a sync in flight beside the writes.

use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::poller::Task;
use crate::channel::Transaction;
use crate::counters::{Counter, DELIVERED};
use crate::lifecycle::{Change, Failure, Wakeup, catch_panic, guard, sleep_until};
use crate::sink::{BoxSink, DynSink, Pacing, SinkContext};
use crate::source::Status;

/// The pause between attempts while a stop waits for a failing sink.
const DRAIN_RETRY: Duration = Duration::from_millis(250);

pub(super) struct Lane {
    sink: Box<dyn DynSink>,
    pacing: Pacing,
    context: SinkContext,
    is_open: bool,
    /// Whether this run's start has been announced. A panic ends a run; an error does not.
    announced: bool,
    /// The takes written since the last sync began.
    transaction: Transaction,
    sync_due: Option<Instant>,
    /// Syncs and then commits the transaction before that one.
    syncing: Option<JoinHandle<Result<(), Failure>>>,
    synced: Wakeup,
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
    pub(super) fn new(BoxSink { sink, pacing }: BoxSink, context: SinkContext) -> Self {
        let counters = Counters {
            attempted: context.monitor.counter("EventDrainAttemptCount"),
            delivered: context.monitor.counter(DELIVERED),
            empty_batches: context.monitor.counter("BatchEmptyCount"),
            short_batches: context.monitor.counter("BatchUnderflowCount"),
            full_batches: context.monitor.counter("BatchCompleteCount"),
            failures: context.monitor.counter("EventWriteFail"),
        };
        Self {
            sink,
            pacing,
            transaction: context.begin(),
            context,
            is_open: false,
            announced: false,
            sync_due: None,
            syncing: None,
            synced: Wakeup::default(),
            counters,
        }
    }

    async fn step(&mut self) -> Result<Status, Failure> {
        if !std::mem::replace(&mut self.announced, true) {
            self.context.monitor.announce(Change::Started);
        }
        if !self.is_open {
            guard(self.sink.open(&self.context)).await?;
            self.is_open = true;
        }
        self.do_chores().await?;
        let Some(batch) = self.transaction.take(self.pacing.batch_size)? else {
            self.counters.empty_batches.increment();
            if self.syncing.is_none() && self.sync_due.is_none() {
                self.context.monitor.recover();
            }
            return Ok(Status::Backoff);
        };
        let full = batch.len() == self.pacing.batch_size;
        if full { &self.counters.full_batches } else { &self.counters.short_batches }.increment();
        self.counters.attempted.add(batch.len());
        guard(self.sink.write(&batch)).await?;
        self.transaction.accept(batch.len(), !self.pacing.acknowledged);
        let delay =
            if self.transaction.is_urgent() { Duration::ZERO } else { self.pacing.sync_delay };
        let due = Instant::now() + delay;
        self.sync_due = Some(self.sync_due.map_or(due, |earlier| earlier.min(due)));
        self.do_chores().await?;
        Ok(Status::Ready)
    }

    async fn do_chores(&mut self) -> Result<(), Failure> {
        if self.syncing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.end_sync().await?;
        }
        let now = Instant::now();
        if self.roll_due().is_some_and(|due| due <= now) {
            self.settle().await?;
            guard(self.sink.roll()).await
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
        let sync = catch_panic(|| self.sink.sync())?;
        let (monitor, delivered) = (self.context.monitor.clone(), self.counters.delivered.clone());
        let mut commit = Box::pin(async move {
            let events = transaction.events();
            transaction.commit(guard(sync).await?).await?;
            delivered.add(events);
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
        if std::mem::take(&mut self.is_open) {
            return settled.and(guard(self.sink.close()).await);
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

impl Task for Lane {
    async fn poll(&mut self) -> Result<Status, Failure> {
        let outcome = self.step().await;
        self.reset_on_failure(outcome).await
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
                self.context.monitor.fault("did not finish syncing before the stop's deadline")
            }
        }
    }
}
