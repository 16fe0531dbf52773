//! The order in which an agent stops.
//!
//! 1. Sources stop reading and flush.
//! 2. Sinks drain their channels, sync and close.
//! 3. Channels close, and keep what is left if they can.
//! 4. Sources save their positions, which the steps before have made safe.
//!
//! Each step has its own deadline, and time that one does not need goes to the next. A component
//! whose thread is stuck is left behind.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::{join_all, maybe_done};
use tokio::time::{Instant, timeout_at};

use super::components::{Running, SinkActor, SourceActors};
use super::topology::Topology;
use crate::channel::{ChannelHandle, Closed};
use crate::lifecycle::{DeadlineExceeded, Phase, Shutdown};
use crate::metrics::DROPPED;

/// A backlog that survives the stop is no reason to delay it for longer than this.
const KEPT_BACKLOG_TIMEOUT: Duration = Duration::from_secs(2);

/// The deadlines of one stop, as percentages of its timeout.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    began: Instant,
    timeout: Duration,
}

impl Schedule {
    pub(super) const SOURCES_STOPPED: u32 = 60;
    const SINKS_DRAINED: u32 = 75;
    pub(super) const SINKS_CLOSED: u32 = 85;
    pub(super) const CHANNELS_CLOSED: u32 = 92;
    const POSITIONS_SAVED: u32 = 95;
    const THREADS_ENDED: u32 = 98;

    pub(super) fn from_now(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }

    pub(super) fn at(self, percent: u32) -> Instant {
        self.began + self.timeout / 100 * percent
    }

    /// Awaits a step, and gives up on it just after its deadline.
    pub(super) async fn step(self, percent: u32, step: impl Future) {
        let _ = timeout_at(self.at(percent + 1), step).await;
    }
}

impl Topology {
    pub(super) async fn shut_down(mut self) {
        let schedule = Schedule::from_now(self.stop_timeout);
        // A copy, so that handles can still read the status meanwhile.
        let running = self.running().clone();
        let retired = std::mem::take(&mut self.retired);
        let sources = Vec::from_iter(running.sources.values().chain(unstopped(&retired.sources)));
        let sinks = Vec::from_iter(running.sinks.values().chain(unstopped(&retired.sinks)));
        let channels = Vec::from_iter(running.channels.values().chain(&retired.channels));
        let dropped = || sources.iter().map(|it| it.status().counter(DROPPED)).sum::<u64>();
        let dropped_before = dropped();

        let mut report = std::mem::take(&mut self.tally);
        let flushed = all_of(sources.iter().map(|source| source.flush(schedule))).await;
        let unfinished_sinks = drain_sinks(&sinks, schedule).await;
        for closed in all_of(channels.iter().map(|it| close_channel(&it.handle, schedule))).await {
            report.count_closed(closed);
        }
        all_of(sources.iter().map(|source| source.save_positions(Instant::now(), schedule))).await;

        report.status = running.status();
        report.dropped_at_stop = dropped() - dropped_before;
        let gone = (retired.sources.iter().map(Running::status))
            .chain(retired.channels.iter().map(|channel| channel.status()))
            .chain(retired.sinks.iter().map(Running::status));
        for status in report.status.components.clone().into_iter().chain(gone) {
            report.count(&status);
        }
        let leftovers = self.leftovers(schedule.at(Schedule::THREADS_ENDED)).await;
        report.leftovers = leftovers.iter().map(ToString::to_string).collect();
        let unfinished_sources = sources.iter().zip(flushed).filter(|(_, is_done)| !is_done);
        let unfinished = unfinished_sources.map(|(source, _)| source.env.monitor.to_string());
        let unfinished = unfinished.chain(unfinished_sinks);
        report.leftovers.extend(unfinished.map(|it| format!("{it} was not done with its events")));

        let threads = sources.iter().map(|it| &it.thread).chain(sinks.iter().map(|it| &it.thread));
        let threads = Vec::from_iter(threads.cloned().chain(self.threads.take_shared()));
        drop((running, retired));
        let Self { shared, state_dir, watcher, .. } = self;
        shared.last_status.get_or_init(|| report.status.clone());
        drop(std::mem::take(&mut *shared.components.write()));
        let ended = async {
            for thread in &threads {
                thread.stop();
            }
            all_of(threads.iter().map(|thread| thread.ended.cancelled())).await;
            // Dropping the watcher waits for its process.
            tokio::task::spawn_blocking(|| drop(watcher)).await
        };
        schedule.step(Schedule::THREADS_ENDED, ended).await;
        drop(state_dir);
        shared.report.send_replace(Some(report));
    }
}

/// The retired components that have not been given their last message.
fn unstopped<A>(retired: &[Running<A>]) -> impl Iterator<Item = &Running<A>> {
    retired.iter().filter(|component| !component.thread.is_stopped())
}

/// Gives the sinks that were cut short. Those of dead-letter channels go last, since the others
/// wait for their letters.
async fn drain_sinks(sinks: &[&Running<SinkActor>], schedule: Schedule) -> Vec<String> {
    let of_letters: HashSet<_> =
        sinks.iter().filter_map(|it| it.dead_letter_channel.as_deref()).collect();
    let has_letters = |channel: &ChannelHandle| of_letters.contains(&**channel.monitor().name());
    let (last, first): (Vec<_>, Vec<_>) =
        sinks.iter().partition(|sink| sink.channels.iter().any(has_letters));
    let drain = async |sink: &&Running<SinkActor>| {
        (!sink.drain_and_close(schedule).await).then(|| sink.env.monitor.to_string())
    };
    let mut first = std::pin::pin!(maybe_done(all_of(first.into_iter().map(drain))));
    let _ = timeout_at(schedule.at(Schedule::SINKS_DRAINED), &mut first).await;
    let ((), last) = tokio::join!(&mut first, all_of(last.into_iter().map(drain)));
    first.take_output().into_iter().flatten().chain(last).flatten().collect()
}

impl<A> Running<A> {
    /// Takes the component through a phase, and says whether that was done by its deadline. If the
    /// component has not answered by `give_up`, its thread is stuck.
    async fn stop(&self, phase: Phase, deadline: Instant, give_up: Instant) -> bool {
        let reply = timeout_at(give_up, self.shutdown.send(Shutdown::new(phase, deadline))).await;
        if reply.is_err() {
            self.env.monitor.fault("is stuck, and did not stop in time");
        }
        !matches!(reply, Err(_) | Ok(Ok(Err(DeadlineExceeded))))
    }

    /// Closes the component, and then ends its thread, for which a successor waits.
    pub(super) async fn close(&self, deadline: Instant, give_up: Instant) -> bool {
        let is_done = self.stop(Phase::Close, deadline, give_up).await;
        self.thread.stop();
        is_done
    }
}

impl Running<SourceActors> {
    /// Stops the source's reading, and says whether all that it held is in its channels.
    pub(super) async fn flush(&self, schedule: Schedule) -> bool {
        let step = Schedule::SOURCES_STOPPED;
        self.stop(Phase::Drain, schedule.at(step), schedule.at(step + 1)).await
    }

    /// Waits for the source's events to be safe, at most `until` then, and has it save its
    /// positions. What is not safe in time, a successor reads again.
    pub(super) async fn save_positions(&self, until: Instant, schedule: Schedule) {
        self.close(until, schedule.at(Schedule::POSITIONS_SAVED + 1)).await;
    }
}

impl Running<SinkActor> {
    pub(super) async fn drain_and_close(&self, schedule: Schedule) -> bool {
        let mut until = schedule.at(Schedule::SINKS_DRAINED);
        if self.channels.iter().all(ChannelHandle::survives_stop) {
            until = until.min(Instant::now() + KEPT_BACKLOG_TIMEOUT);
        }
        self.shutdown.do_send(Shutdown::new(Phase::Drain, until));
        let step = Schedule::SINKS_CLOSED;
        self.close(schedule.at(step), schedule.at(step + 1)).await
    }
}

pub(super) async fn close_channel(channel: &ChannelHandle, schedule: Schedule) -> Closed {
    let closing = channel.clone();
    let closing = tokio::task::spawn_blocking(move || closing.close());
    schedule.step(Schedule::CHANNELS_CLOSED, closing).await;
    let closed = channel.closed();
    if closed.undelivered > 0 {
        channel.monitor().error(format_args!("{} events were not delivered", closed.undelivered));
    }
    closed
}

/// Awaits one future for each component. Under tokio's budget only 128 could advance in a turn, while
/// all were polled, and the time would grow with the square of their number.
pub(super) fn all_of<F: Future>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Vec<F::Output>> {
    tokio::task::unconstrained(join_all(futures))
}
