//! The stop protocol.
//!
//! 1. Sources stop reading and flush.
//! 2. Sinks drain their channels, sync and close.
//! 3. Channels close, and keep what is left if they can.
//! 4. Sources save their positions, which the steps before have made safe.
//!
//! Each step has its own deadline, and time that one does not need goes to the next. A component
//! whose thread is stuck is left behind.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, maybe_done};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::ShutdownReport;
use super::components::{Components, Running};
use super::threads::Seat;
use crate::channel::ChannelHandle;
use crate::metrics::KEPT;
use crate::runner::{Runner, SourceRunner};

/// A backlog that survives the stop is no reason to delay it for longer than this.
const DRAIN_OF_KEPT_BACKLOG: Duration = Duration::from_secs(2);

/// A reload does not wait on an address that is known to be dead.
const CLOSE_OF_FAILING_SINK: Duration = Duration::from_millis(500);
/// Nor does it wait long on one that may be: a peer that works answers well within this.
const CLOSE_OF_REMOTE_SINK: Duration = Duration::from_secs(2);

const NO_DEADLINE: Duration = Duration::from_hours(24 * 365);

/// The deadlines of one stop, as percentages of its timeout.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    begun: Instant,
    timeout: Duration,
    /// How long after its deadline a step is given up.
    margin: Duration,
}

impl Schedule {
    const SOURCES_STOPPED: u32 = 60;
    const SINKS_DRAINED: u32 = 75;
    const SINKS_CLOSED: u32 = 85;
    const CHANNELS_CLOSED: u32 = 92;
    const POSITIONS_SAVED: u32 = 95;
    const THREADS_ENDED: u32 = 98;

    pub(super) fn from_now(timeout: Duration) -> Self {
        Self { begun: Instant::now(), timeout, margin: timeout / 100 }
    }

    /// For a sink that a reload cuts short. On a busy machine it needs a moment to roll back, and
    /// a successor that started sooner would deliver later events first.
    fn for_cutting_short(timeout: Duration) -> Self {
        Self { margin: Duration::from_secs(1), ..Self::from_now(timeout) }
    }

    fn at(self, percent: u32) -> Instant {
        self.begun + self.timeout / 100 * percent
    }

    /// Waits for something that belongs to the sources' step.
    pub(super) async fn flush(self, flushed: impl Future) {
        self.step(Self::SOURCES_STOPPED, async |_| flushed.await).await;
    }

    /// Runs a step with its deadline, and gives up on it just after.
    async fn step<T>(self, percent: u32, step: impl AsyncFnOnce(Instant) -> T) -> Option<T> {
        timeout_at(self.at(percent) + self.margin, step(self.at(percent))).await.ok()
    }
}

/// Follows components that are being stopped while the agent goes on, so that its own stop can wait
/// for them.
#[derive(Default)]
pub(super) struct Retirements {
    /// Until their last events are in the channels.
    flushing: TaskTracker,
    /// Until they have saved their positions.
    unfinished: TaskTracker,
}

impl Retirements {
    pub(super) fn begin(&self) -> (TaskTrackerToken, TaskTrackerToken) {
        (self.flushing.token(), self.unfinished.token())
    }

    /// Lets a stopped source save its positions whenever its events are safe. The agent's stop
    /// settles them at the latest, when it closes the channels.
    pub(super) fn finish_in_own_time(&self, source: Running<SourceRunner>) {
        actix_rt::spawn(self.unfinished.track_future(async move {
            source.runner.finish(Instant::now() + NO_DEADLINE).await;
            drop(source);
        }));
    }

    pub(super) fn are_under_way(&self) -> bool {
        !self.unfinished.is_empty()
    }
}

impl Components {
    /// Stops everything, as the end of an agent.
    pub(super) async fn stop(&self, schedule: Schedule, earlier: &Retirements) -> ShutdownReport {
        let mut report = ShutdownReport::default();
        earlier.flushing.close();
        earlier.unfinished.close();
        tokio::join!(self.stop_sources(schedule), schedule.flush(earlier.flushing.wait()));
        self.drain_sinks(schedule).await;
        let channels = self.channels.values().map(|(channel, _)| close(channel, schedule));
        for (backlog, kept) in all_of(channels).await {
            report.count_backlog(backlog, kept);
        }
        tokio::join!(
            all_of(self.sources.values().map(|source| source.finish(schedule, Instant::now()))),
            schedule.step(Schedule::POSITIONS_SAVED, async |_| earlier.unfinished.wait().await),
        );
        let status = self.status();
        report.count(&status);
        ShutdownReport { status, ..report }
    }

    pub(super) async fn stop_sources(&self, schedule: Schedule) {
        all_of(self.sources.values().map(|source| source.stop(schedule))).await;
    }

    /// The sinks of dead-letter channels go last, since the others wait for their letters.
    async fn drain_sinks(&self, schedule: Schedule) {
        let of_letters: HashSet<_> =
            self.sinks.values().filter_map(|sink| sink.dead_letter_channel.as_deref()).collect();
        let has_letters =
            |channel: &ChannelHandle| of_letters.contains(&**channel.monitor().name());
        let (last, first): (Vec<_>, Vec<_>) =
            self.sinks.values().partition(|sink| sink.channels.iter().any(has_letters));
        let drain = async |sinks: Vec<&Running<Runner>>| {
            all_of(sinks.into_iter().map(|sink| sink.drain(schedule))).await;
        };
        let mut first = std::pin::pin!(maybe_done(drain(first)));
        let _ = timeout_at(schedule.at(Schedule::SINKS_DRAINED), &mut first).await;
        tokio::join!(first, drain(last));
    }

    /// Closes sinks while the agent goes on. Only those whose channel `is_going` drain it.
    pub(super) async fn retire_sinks(&self, schedule: Schedule, is_going: impl Fn(&str) -> bool) {
        let retire = async |sink: &Running<Runner>| {
            if sink.monitor.status().fault.is_some() {
                sink.close(Schedule::for_cutting_short(CLOSE_OF_FAILING_SINK), None).await;
            } else if sink.channels.iter().any(|channel| is_going(channel.monitor().name())) {
                sink.drain(schedule).await;
            } else if sink.is_remote && schedule.timeout > CLOSE_OF_REMOTE_SINK {
                sink.close(Schedule::for_cutting_short(CLOSE_OF_REMOTE_SINK), None).await;
            } else {
                sink.close(schedule, None).await;
            }
        };
        all_of(self.sinks.values().map(retire)).await;
    }

    /// Has stopped sources wait for their events to be safe, and save their positions. What is not
    /// safe in time, a successor reads again.
    pub(super) async fn finish_sources(&self, schedule: Schedule) {
        let until = schedule.at(Schedule::SINKS_CLOSED);
        all_of(self.sources.values().map(|source| source.finish(schedule, until))).await;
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
        self.close(schedule, Some(until)).await;
    }

    async fn close(&self, schedule: Schedule, drain_until: Option<Instant>) {
        let close = async |deadline| {
            if let Some(until) = drain_until {
                self.runner.stop(until).await;
            }
            self.runner.finish(deadline).await;
        };
        if schedule.step(Schedule::SINKS_CLOSED, close).await.is_none() {
            self.monitor.fault("is stuck, and did not stop in time");
        }
    }
}

/// Awaits one future for each component. Under tokio's budget only 128 could advance in a turn, while
/// all were polled, and the time would grow with the square of their number.
pub(super) fn all_of<F: Future>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Vec<F::Output>> {
    tokio::task::unconstrained(join_all(futures))
}

/// Gives the channel's backlog, and how much of it is kept.
pub(super) async fn close(channel: &ChannelHandle, schedule: Schedule) -> (u64, u64) {
    let closing = channel.clone();
    let closed = tokio::task::spawn_blocking(move || closing.close());
    let closed = schedule.step(Schedule::CHANNELS_CLOSED, async |_| closed.await).await;
    let backlog = channel.backlog();
    let kept = match closed {
        Some(Ok(true)) => backlog,
        _ => channel.monitor().status().counter(KEPT).min(backlog),
    };
    if backlog > kept {
        channel.monitor().error(format_args!("{} events were not delivered", backlog - kept));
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
