//! Makes the running components those of a plan. A start and a reload are both this.
//!
//! New channels are opened first, since only that can fail; if it does, nothing has changed. Then:
//!
//! 1. Sources that are to stop flush, and those that stay get their new routing.
//! 2. Sinks that are to stop close. One whose channel is going drains it first.
//! 3. A replaced channel hands its events to its successor, and channels that are going close.
//! 4. New sinks start.
//! 5. The stopped sources save their positions, once those sinks have made their events safe. For
//!    one that has a successor this may go on after the reload.
//! 6. New sources start.

use std::collections::BTreeMap;
use std::io;

use super::components::{Components, OpenChannel, Running};
use super::difference::{Changes, Difference};
use super::leftovers::{self, Leftover};
use super::plan::{Part, Plan};
use super::stage::Stage;
use super::stop::{Schedule, all_of, close};
use super::{AgentError, AgentStatus};
use crate::channel::ChannelHandle;
use crate::event::BoxError;
use crate::lifecycle::Failure;
use crate::runner::SourceRunner;
use crate::source::SourceKind;

impl Stage {
    pub(super) async fn apply(&self, mut plan: Plan) -> Result<Changes, AgentError> {
        let difference = Difference::between(&self.board.components.read(), &mut plan)?;
        let changes = difference.describe(&plan);
        let opened = self.open_channels(&mut plan, &difference)?;
        let (flushing, _unfinished) = self.retirements.begin();
        let schedule = Schedule::from_now(self.stop_timeout);
        let mut old = self.board.components.write().exchange(&difference, opened);

        let handovers: Vec<_> = (old.channels.iter())
            .filter_map(|(name, (old, _))| Some(old.hand_over_to(self.channel(name)?)))
            .collect();
        let reroutes = difference
            .rerouted
            .into_iter()
            .filter_map(|(name, part)| self.board.components.write().reroute(&name, part, &old));
        tokio::join!(old.stop_sources(schedule), schedule.flush(all_of(reroutes)));
        schedule.flush(all_of(old.channels.values().map(|(old, _)| old.puts_committed()))).await;
        old.retire_sinks(schedule, |channel| self.channel(channel).is_none()).await;
        // Dropping them ends their threads, for which their successors wait.
        let sinks = Components { sinks: std::mem::take(&mut old.sinks), ..Components::default() };
        self.tally.lock().count(&sinks.status());
        drop(sinks);
        all_of(handovers).await;
        for (name, channel) in &old.channels {
            self.retire_channel(name, channel, schedule).await;
        }
        drop(flushing);

        let sinks_started = self.start_sinks(&mut plan);
        for (_, source) in old.sources.extract_if(.., |name, old| self.can_await(name, old, &plan))
        {
            self.tally.lock().count(&AgentStatus::new(vec![source.status()]));
            self.retirements.finish_in_own_time(source);
        }
        old.finish_sources(schedule).await;
        self.tally.lock().count(&old.status());
        sinks_started.and(self.start_sources(&mut plan))?;
        let orphans = self.survey(leftovers::find).into_iter().filter(Leftover::is_orphan);
        orphans.for_each(|orphan| tracing::warn!("{orphan}"));
        Ok(changes)
    }

    /// Whether a polled source's successor loses nothing by waiting until `old`'s events are safe,
    /// because its own would only queue up behind them.
    fn can_await(&self, name: &str, old: &Running<SourceRunner>, plan: &Plan) -> bool {
        plan.sources.get(name).is_some_and(|Part { component: new, .. }| {
            let is_fed = |channel| new.channels.iter().any(|name| name == channel);
            matches!(new.source.0, SourceKind::Pollable(..))
                && old.seat.thread_ended().is_some()
                && old.uses().all(|channel| is_fed(channel) || self.channel(channel).is_none())
        })
    }

    /// Stops one source while the rest go on.
    pub(super) fn remove_source(
        &self,
        name: String,
    ) -> Result<impl Future<Output = AgentStatus> + use<>, AgentError> {
        let remove = |_: &mut _| {
            let removed = self.board.components.write().sources.remove_entry(&name);
            removed.ok_or(AgentError::UnknownSource(name))
        };
        let old =
            Components { sources: [self.with_launcher(remove)?].into(), ..Components::default() };
        let ((flushing, unfinished), schedule) =
            (self.retirements.begin(), Schedule::from_now(self.stop_timeout));
        Ok(async move {
            old.stop_sources(schedule).await;
            drop(flushing);
            old.finish_sources(schedule).await;
            drop(unfinished);
            old.status()
        })
    }

    fn channel(&self, name: &str) -> Option<ChannelHandle> {
        self.board.components.read().channels.get(name).map(|(channel, _)| channel.clone())
    }

    fn open_channels(
        &self,
        plan: &mut Plan,
        difference: &Difference,
    ) -> Result<BTreeMap<String, OpenChannel>, AgentError> {
        let mut opened = BTreeMap::new();
        let outcome = self.with_launcher(|launcher| {
            for (name, part) in std::mem::take(&mut plan.channels) {
                let channel = launcher.open_channel(&name, part).map_err(|failure| {
                    let is_held = matches!(&failure, Failure::Error(error) if is_busy(error));
                    let cause = is_held.then(|| difference.explain_held_folder(&name, &failure));
                    let cause = cause.flatten().map_or_else(|| failure.into(), BoxError::from);
                    AgentError::Channel { name: name.clone(), cause }
                })?;
                opened.insert(name, channel);
            }
            Ok(())
        });
        if outcome.is_err() {
            opened.values().for_each(|(channel, _)| _ = channel.close());
        }
        outcome.map(|()| opened)
    }

    /// Closes a channel that is going, unless that would lose its events.
    async fn retire_channel(&self, name: &str, open: &OpenChannel, schedule: Schedule) {
        let (channel, monitor) = (&open.0, open.0.monitor());
        let backlog = channel.backlog();
        if backlog > 0 && !channel.survives_stop() && self.with_launcher(|_| Ok(())).is_ok() {
            monitor
                .warn(format_args!("stays open for its {backlog} events, until a sink takes them"));
            self.board.components.write().channels.entry(name.to_owned()).or_insert(open.clone());
            return;
        }
        let (backlog, kept) = close(channel, schedule).await;
        self.tally.lock().count_backlog(backlog, kept);
        if kept > 0 {
            monitor.warn(format_args!(
                "{kept} events stay on disk; to deliver them, bring the channel back as it was"
            ));
        }
    }
}

fn is_busy(error: &BoxError) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy)
}
