//! The stop protocol.
//!
//! 1. Sources stop reading and flush.
//! 2. Sinks drain their channels, sync and close.
//! 3. Channels close, and keep what is left if they can.
//! 4. Sources save their positions, which the steps before have made safe.
//!
//! Each step has its own deadline, and time that one does not need goes to the next. A component
//! whose thread is stuck is left behind.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::ShutdownReport;
use super::components::{Components, Running};
use super::threads::Seat;
use crate::channel::ChannelHandle;
use crate::runner::{Runner, SourceRunner};

/// A backlog that survives the stop is no reason to delay it for longer than this.
const DRAIN_OF_KEPT_BACKLOG: Duration = Duration::from_secs(2);

/// The deadlines of one stop, as percentages of its timeout.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    begun: Instant,
    timeout: Duration,
}

impl Schedule {
    const SOURCES_STOPPED: u32 = 60;
    const SINKS_DRAINED: u32 = 75;
    const SINKS_CLOSED: u32 = 85;
    const CHANNELS_CLOSED: u32 = 92;
    const POSITIONS_SAVED: u32 = 95;
    const THREADS_ENDED: u32 = 98;

    pub(super) fn from_now(timeout: Duration) -> Self {
        Self { begun: Instant::now(), timeout }
    }

    fn at(self, percent: u32) -> Instant {
        self.begun + self.timeout / 100 * percent
    }

    /// Runs a step with its deadline, and gives up on it just after.
    async fn step<T>(self, percent: u32, step: impl AsyncFnOnce(Instant) -> T) -> Option<T> {
        timeout_at(self.at(percent + 1), step(self.at(percent))).await.ok()
    }
}

impl Components {
    /// Stops everything, as the end of an agent. `retiring` resolves when sources that were removed
    /// earlier have stopped too.
    pub(super) async fn stop(&self, schedule: Schedule, retiring: impl Future) -> ShutdownReport {
        let mut report = ShutdownReport::default();
        let sources = join_all(self.sources.values().map(|source| source.stop(schedule)));
        tokio::join!(sources, schedule.step(Schedule::SOURCES_STOPPED, async |_| retiring.await));
        join_all(self.sinks.values().map(|sink| sink.drain(schedule))).await;
        let channels = self.channels.values().map(|(channel, _)| close(channel, schedule));
        for (backlog, kept) in join_all(channels).await {
            *if kept { &mut report.kept } else { &mut report.undelivered } += backlog;
        }
        join_all(self.sources.values().map(|source| source.finish(schedule, Instant::now()))).await;
        let status = self.status();
        report.count(&status);
        ShutdownReport { status, ..report }
    }

    /// Stops sources and sinks while the rest of the agent goes on. Channels keep their events.
    pub(super) async fn retire(&self, schedule: Schedule) {
        let sinks = self.sinks.values().map(|sink| sink.close(schedule, Instant::now()));
        let sources = self.sources.values().map(async |source| {
            source.stop(schedule).await;
            // What is not safe by then, the source's successor reads again.
            source.finish(schedule, schedule.at(Schedule::SINKS_CLOSED)).await;
        });
        tokio::join!(join_all(sinks), join_all(sources));
    }

    pub(super) fn into_seats(self) -> impl Iterator<Item = Seat> {
        let sources = self.sources.into_values().map(|source| source.seat);
        sources.chain(self.sinks.into_values().map(|sink| sink.seat)).filter_map(Arc::into_inner)
    }
}

impl Running<SourceRunner> {
    async fn stop(&self, schedule: Schedule) {
        let stop = async |deadline| self.runner.stop(deadline).await;
        if schedule.step(Schedule::SOURCES_STOPPED, stop).await.is_none() {
            self.monitor.fault("is stuck, and did not stop in time");
        }
    }

    async fn finish(&self, schedule: Schedule, wait_until: Instant) {
        schedule
            .step(Schedule::POSITIONS_SAVED, async |_| self.runner.finish(wait_until).await)
            .await;
    }
}

impl Running<Runner> {
    async fn drain(&self, schedule: Schedule) {
        let mut until = schedule.at(Schedule::SINKS_DRAINED);
        if self.channels.iter().all(ChannelHandle::survives_stop) {
            until = until.min(Instant::now() + DRAIN_OF_KEPT_BACKLOG);
        }
        self.close(schedule, until).await;
    }

    async fn close(&self, schedule: Schedule, drain_until: Instant) {
        let close = async |deadline| {
            self.runner.stop(drain_until).await;
            self.runner.finish(deadline).await;
        };
        if schedule.step(Schedule::SINKS_CLOSED, close).await.is_none() {
            self.monitor.fault("is stuck, and did not stop in time");
        }
    }
}

/// Gives the channel's backlog, and whether it is kept.
async fn close(channel: &ChannelHandle, schedule: Schedule) -> (u64, bool) {
    let closing = channel.clone();
    let closed = tokio::task::spawn_blocking(move || closing.close());
    let closed = schedule.step(Schedule::CHANNELS_CLOSED, async |_| closed.await).await;
    let (backlog, kept) = (channel.backlog(), matches!(closed, Some(Ok(true))));
    if backlog > 0 && !kept {
        tracing::error!("{}: {backlog} events were not delivered", channel.monitor());
    }
    (backlog, kept)
}

/// Ends threads and then drops `last`, and waits for that for as long as the schedule allows.
pub(super) async fn end_threads(seats: Vec<Seat>, last: impl Send + 'static, schedule: Schedule) {
    let ended = tokio::task::spawn_blocking(|| {
        seats.into_iter().for_each(Seat::join);
        drop(last);
    });
    schedule.step(Schedule::THREADS_ENDED, async |_| ended.await).await;
}
