//! Sink groups.
//!
//! Each member keeps its own runner and thread, since a sink may block and the others must then go
//! on. They share only a roster, which says whose turn it is to take from the channel.

mod roster;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::roster::Place;
use super::lane::{DRAIN_RETRY, Lane};
use super::poller::Task;
use crate::lifecycle::{Failure, sleep_until};
use crate::metrics::{Counter, DELIVERED};
use crate::sink::{BoxSink, SinkContext};
use crate::source::Status;

/// How often a member looks for its turn during a stop.
const DRAIN_LOOK: Duration = Duration::from_millis(2);

pub(super) struct Member {
    lane: Lane,
    place: Place,
    context: SinkContext,
    penalty_end: Option<Instant>,
    delivered: Counter,
    delivered_at_failure: u64,
}

impl Member {
    pub(super) fn new(sink: BoxSink, context: SinkContext, place: Place) -> Self {
        Self {
            lane: Lane::new(sink, context.clone(), place.timeout()),
            place,
            delivered: context.monitor.counter(DELIVERED),
            context,
            penalty_end: None,
            delivered_at_failure: 0,
        }
    }

    /// A failure earns a penalty, which takes the place of the runner's pause.
    async fn attempt<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Lane) -> Result<T, Failure>,
    ) -> Option<T> {
        self.place.set_busy(true);
        let outcome = work(&mut self.lane).await;
        if let Err(failure) = &outcome {
            self.context.monitor.fail(failure);
            let before = std::mem::replace(&mut self.delivered_at_failure, self.delivered.get());
            self.penalty_end = Some(self.place.fail(self.delivered_at_failure > before));
        }
        self.place.set_busy(false);
        outcome.ok()
    }

    async fn take_turn(&mut self) -> Option<Status> {
        let status = self.attempt(Lane::deliver).await?;
        if status == Status::Ready {
            self.place.pass_turn();
        }
        Some(status)
    }
}

impl Task for Member {
    async fn poll(&mut self) -> Result<Status, Failure> {
        self.penalty_end.take_if(|end| *end <= Instant::now());
        let status = match self.place.has_turn() {
            _ if self.penalty_end.is_some() => None,
            Some(true) => self.take_turn().await,
            _ => self.attempt(Lane::stand_by).await,
        };
        Ok(status.unwrap_or(Status::Backoff))
    }

    async fn chore_due(&mut self) {
        tokio::select! {
            () = self.lane.chore_due() => {}
            () = sleep_until(self.penalty_end) => {}
        }
    }

    async fn tend(&mut self) -> Result<(), Failure> {
        if self.penalty_end.take_if(|end| *end <= Instant::now()).is_some() {
            self.place.wakeup().wake();
        }
        self.attempt(Lane::tend).await;
        Ok(())
    }

    async fn restart(&mut self) {
        self.lane.restart().await;
    }

    /// Stays until the channel is empty, since the member whose turn it is may yet fail.
    async fn stop(&mut self) {
        self.lane.begin_stop();
        let wakeup = self.place.wakeup();
        while self.context.channel.backlog() > 0 {
            // When no sink works, there is no time to sit a penalty out.
            let status = match self.place.has_turn() {
                Some(false) => Some(Status::Backoff),
                _ => self.take_turn().await,
            };
            match status {
                Some(Status::Ready) => tokio::task::yield_now().await,
                Some(_) => {
                    self.attempt(Lane::flush).await;
                    let _ = tokio::time::timeout(DRAIN_LOOK, wakeup.woken()).await;
                }
                None => sleep(DRAIN_RETRY).await,
            }
        }
    }

    async fn finish(&mut self, deadline: Instant) {
        self.lane.finish(deadline).await;
    }
}
