//! The order in which an agent stops.
//!
//! 1. Sources stop reading and flush.
//! 2. Sinks drain their channels, sync and close.
//! 3. Channels close, and keep what is left if they can.
//! 4. Sources save their positions, which the steps before have made safe.
//!
//! In a chain of pipelines, steps 1 and 2 go down the chain, so that each stage still has its way
//! out. Step 3 goes back up: a sink that forwards commits what the channels below have just kept,
//! and only then does its own channel close.
//!
//! Each step has its own deadline, and time that one does not need goes to the next. A component
//! whose thread is stuck is left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::ShutdownReport;
use super::chains::Chains;
use super::components::{OpenChannel, Running, SinkActor, SourceActors};
use super::topology::Topology;
use crate::channel::{ChannelHandle, Closed};
use crate::lifecycle::{Control, DeadlineExceeded, Phase, Shutdown};
use crate::metrics::DROPPED;
use crate::runner::announce_abandoned;
use crate::storage::Manifest;

/// A backlog that survives the stop is no reason to delay it for longer than this.
const KEPT_BACKLOG_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than any wait, and short enough to add to an `Instant`.
pub(super) const NO_DEADLINE: Duration = Duration::from_hours(24 * 365);

/// The deadlines of one stop, as percentages of its timeout.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    began: Instant,
    timeout: Duration,
}

impl Schedule {
    pub(super) const SOURCES_STOPPED: u32 = 60;
    const SINKS_DRAINED: u32 = 75;
    const FED_SOURCES_STOPPED: u32 = 80;
    pub(super) const SINKS_CLOSED: u32 = 85;
    const FORWARDING_SINKS_CLOSED: u32 = 89;
    pub(super) const CHANNELS_CLOSED: u32 = 92;
    const POSITIONS_SAVED: u32 = 95;
    const THREADS_ENDED: u32 = 98;

    pub(super) fn from_now(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout: timeout.min(NO_DEADLINE) }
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
        let sources = Vec::from_iter(running.sources.values().chain(retired.unstopped_sources()));
        let sinks = Vec::from_iter(running.sinks.values().chain(retired.unstopped_sinks()));
        let channels = Vec::from_iter(running.channels.values().chain(&retired.channels));
        let dropped = || sources.iter().map(|it| it.status().counter(DROPPED)).sum::<u64>();
        let dropped_before = dropped();

        let mut report = std::mem::take(&mut self.tally);
        let stages = Stage::all(&sources, &channels, &sinks);
        let mut unfinished = drain_stages(&stages, schedule).await;
        for stage in stages.iter().rev() {
            unfinished.extend(stage.close(schedule, &mut report).await);
        }
        all_of(sources.iter().map(|source| source.save_positions(Instant::now(), schedule))).await;

        let stopped =
            Manifest { is_running: !unfinished.is_empty(), ..Manifest::clone(&self.manifest) };
        self.save_manifest(stopped, schedule.at(Schedule::THREADS_ENDED)).await;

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
        let unfinished = unfinished.iter();
        report.leftovers.extend(unfinished.map(|it| format!("{it} was not done with its events")));

        let finishing = &self.shared.subscribers.finishing;
        finishing.close();
        schedule.step(Schedule::POSITIONS_SAVED, finishing.wait()).await;

        let threads = sources.iter().map(|it| &it.thread).chain(sinks.iter().map(|it| &it.thread));
        let threads = Vec::from_iter(threads.cloned().chain(self.threads.take_shared()));
        drop(stages);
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

/// The components at one [depth](super::chains) of the agent's chains. Most agents have one stage.
#[derive(Default)]
struct Stage<'a> {
    depth: usize,
    sources: Vec<&'a Running<SourceActors>>,
    channels: Vec<&'a OpenChannel>,
    sinks: Vec<&'a Running<SinkActor>>,
    drained: CancellationToken,
}

impl<'a> Stage<'a> {
    /// The stages, from the top down.
    fn all(
        sources: &[&'a Running<SourceActors>],
        channels: &[&'a OpenChannel],
        sinks: &[&'a Running<SinkActor>],
    ) -> Vec<Self> {
        let depths = Chains::of(sources.iter().copied(), sinks.iter().copied()).depths();
        let mut stages = BTreeMap::<usize, Self>::new();
        for source in sources {
            stages.entry(depths.of_source(source)).or_default().sources.push(source);
        }
        for channel in channels {
            let depth = depths.of_channel(channel.handle.monitor().name());
            stages.entry(depth).or_default().channels.push(channel);
        }
        for sink in sinks {
            stages.entry(depths.of_sink(sink)).or_default().sinks.push(sink);
        }
        stages.into_iter().map(|(depth, stage)| Self { depth, ..stage }).collect()
    }

    /// Flushes the sources and drains the sinks. Gives the names of those that were cut short.
    async fn drain(&self, schedule: Schedule) -> Vec<String> {
        let step = match self.depth {
            0 => Schedule::SOURCES_STOPPED,
            _ => Schedule::FED_SOURCES_STOPPED,
        };
        let flush = async |source: &&Running<SourceActors>| {
            source.unless(source.stop(Phase::Drain, schedule.at(step), schedule.at(step + 1)).await)
        };
        let drain = async |sink: &&Running<SinkActor>| {
            if sink.actors.input.is_none() {
                return sink.unless(sink.drain_and_close(schedule).await);
            }
            let drain = Shutdown::new(Phase::Drain, sink.drain_deadline(schedule));
            schedule.step(Schedule::SINKS_DRAINED, sink.shutdown.send(drain)).await;
            None
        };
        let sources = all_of(self.sources.iter().map(flush)).await;
        let sinks = all_of(self.sinks.iter().map(drain)).await;
        self.drained.cancel();
        sources.into_iter().chain(sinks).flatten().collect()
    }

    /// Closes the sinks that forward, and then the channels. Gives the sinks that were cut short.
    async fn close(&self, schedule: Schedule, report: &mut ShutdownReport) -> Vec<String> {
        let step = Schedule::FORWARDING_SINKS_CLOSED;
        let forwarding = self.sinks.iter().filter(|sink| sink.actors.input.is_some());
        let close = async |sink: &&Running<SinkActor>| {
            sink.unless(sink.close(schedule.at(step), schedule.at(step + 1)).await)
        };
        let unfinished = all_of(forwarding.map(close)).await;
        for closed in
            all_of(self.channels.iter().map(|it| close_channel(&it.handle, schedule))).await
        {
            report.count_closed(closed);
        }
        unfinished.into_iter().flatten().collect()
    }
}

/// Drains each stage after the one above it, or when the time for draining is over.
async fn drain_stages(stages: &[Stage<'_>], schedule: Schedule) -> Vec<String> {
    for source in stages.iter().filter(|it| it.depth > 0).flat_map(|it| &it.sources) {
        // A paused source would hold up the stages above it.
        source.actors.runner.do_send(Control::Resume);
    }
    let drain = async |(index, stage): (usize, &Stage<'_>)| {
        if let Some(above) = stages[..index].last() {
            schedule.step(Schedule::SINKS_DRAINED, above.drained.cancelled()).await;
        }
        stage.drain(schedule).await
    };
    all_of(stages.iter().enumerate().map(drain)).await.concat()
}

impl<A> Running<A> {
    /// The component's kind and name, unless it `is_done`.
    fn unless(&self, is_done: bool) -> Option<String> {
        (!is_done).then(|| self.env.monitor.to_string())
    }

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
        announce_abandoned(&self.env.monitor);
    }
}

impl Running<SinkActor> {
    fn drain_deadline(&self, schedule: Schedule) -> Instant {
        let deadline = schedule.at(Schedule::SINKS_DRAINED);
        match self.channel().survives_stop() {
            true => deadline.min(Instant::now() + KEPT_BACKLOG_TIMEOUT),
            false => deadline,
        }
    }

    pub(super) async fn drain_and_close(&self, schedule: Schedule) -> bool {
        self.shutdown.do_send(Shutdown::new(Phase::Drain, self.drain_deadline(schedule)));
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
