//! The calls into a pollable source, in their order, and how far its events are safe.

use std::future::pending;

use futures::FutureExt;

use super::poll_loop::Maintenance;
use crate::lifecycle::{Failure, Monitor, call, guard};
use crate::metrics::REWINDS;
use crate::source::{DynPollable, PollContext, Status};

pub(super) struct PolledSource {
    source: Box<dyn DynPollable>,
    context: PollContext,
    /// Whether the positions that are stored under the source's name are its own yet.
    has_taken_over: bool,
    /// Whether the source's `start` has succeeded in this run.
    is_started: bool,
    must_rewind: bool,
    /// Whether the source's present fault came from its runner, which must then also clear it.
    is_failing: bool,
}

impl PolledSource {
    pub(super) fn new(source: Box<dyn DynPollable>, context: PollContext) -> Self {
        let (has_taken_over, is_started, must_rewind, is_failing) = Default::default();
        Self { source, context, has_taken_over, is_started, must_rewind, is_failing }
    }

    fn monitor(&self) -> &Monitor {
        self.context.monitor()
    }

    pub(super) async fn poll(&mut self) -> Result<Status, Failure> {
        let outcome = guard(async { Ok(self.prepare_and_process().await) }).await.flatten();
        if outcome.is_ok() && std::mem::take(&mut self.is_failing) {
            self.monitor().recover();
        }
        self.note(outcome)
    }

    /// Has the source send what it still holds.
    pub(super) async fn flush(&mut self) {
        if self.is_started {
            let flushed = guard(self.source.flush(&mut self.context)).await;
            self.report(flushed);
        }
    }

    /// Waits until each marked batch is safe, or has failed.
    pub(super) async fn settle(&mut self) {
        while self.context.progress.settle_one().await {}
    }

    /// Has the source save the positions that are safe by now.
    pub(super) fn finish(&mut self) {
        let advanced = self.advance();
        self.report(advanced);
        if std::mem::take(&mut self.is_started) {
            let finished = call(|| self.source.finish(&mut self.context));
            self.report(finished);
        }
    }

    /// Ends the run cleanly for a restart, unless a shutdown comes first and does that itself.
    pub(super) async fn end_run(&mut self) {
        self.flush().await;
        if self.settle_unless_stopping().await {
            self.finish();
            self.context.begin_epoch();
        }
    }

    async fn prepare_and_process(&mut self) -> Result<Status, Failure> {
        self.advance()?;
        if self.must_rewind || self.context.progress.is_broken() {
            if !self.settle_unless_stopping().await {
                return Ok(Status::Backoff);
            }
            self.advance()?;
            self.source.rewind();
            self.context.progress.rewind();
            self.context.begin_epoch();
            self.monitor().counter(REWINDS).increment();
            self.must_rewind = false;
        }
        if !self.has_taken_over {
            if !self.wait_for_predecessors().await {
                return Ok(Status::Backoff);
            }
            self.context.adopt_marks();
            self.has_taken_over = true;
        }
        if !self.is_started {
            self.source.start(&mut self.context).await?;
            self.is_started = true;
        }
        Ok(self.source.process(&mut self.context).await?)
    }

    /// Waits until the sources that this one replaces have saved their positions, or it would read
    /// their events again. Gives `false` at a stop.
    async fn wait_for_predecessors(&mut self) -> bool {
        let context = &self.context;
        tokio::select! {
            biased;
            () = context.predecessors_ended() => true,
            () = context.stopping() => false,
            never = self.source.stand_by(context).then(|()| pending()) => never,
        }
    }

    async fn settle_unless_stopping(&mut self) -> bool {
        let stopping = self.context.stopping.clone();
        stopping.run_until_cancelled(self.settle()).await.is_some()
    }

    fn advance(&mut self) -> Result<(), Failure> {
        let mut outcome = Ok(());
        // Every mark is passed on, even after a failure, since each may be the last of its stream.
        for mark in self.context.progress.take_reached() {
            outcome = outcome.and(call(|| self.source.advance(&mark, &mut self.context)));
        }
        outcome
    }

    fn note<T>(&mut self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Err(Failure::Panic(_)) = outcome {
            self.is_started = false;
            // It may have read events that it never put.
            self.must_rewind = true;
        }
        self.is_failing |= outcome.is_err();
        outcome
    }

    fn report(&self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            self.monitor().fail(&failure);
        }
    }
}

impl Maintenance for PolledSource {
    async fn maintenance_due(&mut self) {
        if !self.context.progress.settle_one().await {
            pending().await
        }
    }

    async fn run_maintenance(&mut self) -> Result<(), Failure> {
        if self.context.progress.is_broken() {
            self.context.wakeup.wake();
        }
        let outcome = self.advance();
        self.note(outcome)
    }
}
