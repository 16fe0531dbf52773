//! Drives a pollable source, and tells it how far its events are safe.

use tokio::time::Instant;

use super::poller::{Poller, Task};
use crate::lifecycle::{Change, Failure, call, catch_panic, guard};
use crate::metrics::REWINDS;
use crate::source::{DynPollable, PollContext, Status};

pub(super) type PollableSourceRunner = Poller<PolledSource>;

pub(super) struct PolledSource {
    source: Box<dyn DynPollable>,
    context: PollContext,
    /// Whether the source's `start` has succeeded in this run.
    started: bool,
    /// Whether this run's start has been announced.
    announced: bool,
    must_rewind: bool,
    /// Whether the source's present fault came from this runner, which must then also clear it.
    failing: bool,
}

impl PolledSource {
    pub(super) fn new(source: Box<dyn DynPollable>, context: PollContext) -> Self {
        Self {
            source,
            context,
            started: false,
            announced: false,
            must_rewind: false,
            failing: false,
        }
    }

    async fn step(&mut self) -> Result<Status, Failure> {
        self.advance()?;
        if self.must_rewind || self.context.progress.is_broken() {
            let stopping = self.context.stopping.clone();
            if stopping.run_until_cancelled(self.settle_all()).await.is_none() {
                return Ok(Status::Backoff);
            }
            self.advance()?;
            catch_panic(|| self.source.rewind())?;
            self.context.progress.rewind();
            self.context.monitor.counter(REWINDS).increment();
            self.must_rewind = false;
        }
        if !std::mem::replace(&mut self.announced, true) {
            self.context.monitor.announce(Change::Started);
        }
        if !self.started {
            guard(self.source.start(&mut self.context)).await?;
            self.started = true;
        }
        guard(self.source.process(&mut self.context)).await
    }

    async fn settle_all(&mut self) {
        while self.context.progress.settle_one().await {}
    }

    fn advance(&mut self) -> Result<(), Failure> {
        // Every mark is passed on, since each may be the last of its stream.
        let marks = self.context.progress.take_reached();
        let outcomes =
            marks.iter().map(|mark| call(|| self.source.advance(mark, &mut self.context)));
        outcomes.fold(Ok(()), Result::and)
    }

    fn note<T>(&mut self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Err(Failure::Panic(_)) = outcome {
            // It may have read events that it never put.
            (self.started, self.announced, self.must_rewind) = (false, false, true);
        }
        self.failing |= outcome.is_err();
        outcome
    }

    fn report(&self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            self.context.monitor.fail(&failure);
        }
    }
}

impl Task for PolledSource {
    async fn poll(&mut self) -> Result<Status, Failure> {
        let outcome = self.step().await;
        if outcome.is_ok() && std::mem::take(&mut self.failing) {
            self.context.monitor.recover();
        }
        self.note(outcome)
    }

    async fn chore_due(&mut self) {
        if !self.context.progress.settle_one().await {
            std::future::pending().await
        }
    }

    async fn tend(&mut self) -> Result<(), Failure> {
        if self.context.progress.is_broken() {
            self.context.wakeup.wake();
        }
        let outcome = self.advance();
        self.note(outcome)
    }

    async fn restart(&mut self) {
        self.stop().await;
        let stopping = self.context.stopping.clone();
        if stopping.run_until_cancelled(self.settle_all()).await.is_some() {
            self.finish(Instant::now()).await;
            (self.started, self.announced) = (false, false);
        }
    }

    async fn stop(&mut self) {
        if self.started {
            let flushed = guard(self.source.flush(&mut self.context)).await;
            self.report(flushed);
        }
    }

    async fn finish(&mut self, deadline: Instant) {
        let _ = tokio::time::timeout_at(deadline, self.settle_all()).await;
        let advanced = self.advance();
        self.report(advanced);
        if self.started {
            let finished = call(|| self.source.finish(&mut self.context));
            self.report(finished);
        }
    }
}
