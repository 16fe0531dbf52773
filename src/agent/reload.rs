//! Makes the running components those of a plan. A start and a reload are both this.
//!
//! New channels are opened first, since only that can fail; if it does, nothing has changed. Then:
//!
//! 1. Sources that are to stop flush, and those that stay get their new routing.
//! 2. Sinks that are to stop close. One whose channel is left with no sink drains it first.
//! 3. Channels that are removed close. A replaced one stays where it lies, to be drained first,
//!    unless it is volatile and the new one durable: then it spills.
//! 4. New sinks start, and then new sources.
//!
//! The stopped sources save their positions in the background, once their events are safe.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::AgentError;
use super::components::{OpenChannel, Running, SinkActor, SourceActors};
use super::plan::{
    Changes, ComponentSpec, ConfigReader, LIMIT_KEYS, Plan, PlanBuilder, PlanDiff, Settings,
};
use super::renames::Wanted;
use super::shutdown::{NO_DEADLINE, Schedule, all_of, close_channel};
use super::topology::Topology;
use crate::channel::{Channel, ChannelHandle, Store};
use crate::config::{Config, Mode};
use crate::env::Env;
use crate::lifecycle::{ComponentKind, Control, Failure};
use crate::processor::Reroute;
use crate::storage::Manifest;

/// How long a reload waits for a sink that is known to be failing.
const FAILING_SINK_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it waits for one that depends on another machine. A peer that works answers sooner.
const REMOTE_SINK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long new sinks wait for the last puts into a replaced store, in order to take those first.
const LAST_PUTS_TIMEOUT: Duration = Duration::from_secs(2);

impl Topology {
    /// Reading the config and opening its channels may each take as long as a stop.
    pub(super) async fn reload(
        &mut self,
        config: Config,
        reader: ConfigReader,
    ) -> Result<Changes, AgentError> {
        // On another thread, since a config filter may run a command.
        let read = move || reader.read(&config, Mode::Run, PlanBuilder::default());
        let mut builder = blocking(self.stop_timeout, "reading the config", read).await?;
        for (kind, name, _) in self.running().all().filter(|(.., settings)| settings.keys.is_none())
        {
            builder.declare_running(kind, name);
        }
        builder.chains = self.running().chains_in_code();
        builder.require_components();
        self.tidy().await;
        self.apply(builder.finish_and_warn()?, true).await
    }

    pub(super) async fn start(&mut self, plan: Plan) -> Result<(), AgentError> {
        self.apply(plan, false).await.map(drop)
    }

    async fn apply(&mut self, mut plan: Plan, is_reload: bool) -> Result<Changes, AgentError> {
        let open_timeout = if is_reload { self.stop_timeout } else { NO_DEADLINE };
        let manifest = self.follow_renames(&plan, is_reload, open_timeout).await?;
        let mut diff = PlanDiff::between(&self.running(), &mut plan, &manifest)?;
        let changes = diff.describe(&plan);
        let opened = self.open_channels(&mut plan, &mut diff, &manifest, open_timeout).await?;
        self.save_manifest(manifest, Instant::now() + self.stop_timeout).await;
        let schedule = Schedule::from_now(self.stop_timeout);
        let new_channels = HashSet::<_>::from_iter(opened.keys().cloned());
        let (sources, replaced, sinks) = self.retire(&diff, opened);

        let flushed = all_of(sources.iter().map(|source| source.flush(schedule)));
        tokio::join!(flushed, schedule.step(Schedule::SOURCES_STOPPED, self.reroute(&mut diff)));
        let _ =
            timeout(LAST_PUTS_TIMEOUT, all_of(replaced.iter().map(ChannelHandle::puts_committed)))
                .await;
        let served: HashSet<_> = plan.sinks.values().map(|sink| &*sink.component.channel).collect();
        let is_abandoned = |name: &str| {
            let successor =
                diff.predecessors.iter().find(|(_, old)| *old == name).map_or(name, |it| it.0);
            diff.closed.contains(name) && !served.contains(successor)
        };
        all_of(sinks.iter().map(|sink| retire_sink(sink, schedule, is_abandoned))).await;

        // A sink that was stuck has used up the time of the first schedule.
        let schedule = Schedule::from_now(self.stop_timeout);
        self.close_removed_channels(schedule).await;
        self.secure_earlier_stores(|name| new_channels.contains(name), schedule).await;
        let started = self.start_components(plan);
        self.close_retired_sources(&diff, schedule);
        self.move_stranded_backlogs();
        started?;
        self.tidy().await;
        let leftovers = self.leftovers(Instant::now() + self.stop_timeout).await;
        for orphan in leftovers.iter().filter(|leftover| leftover.is_orphan()) {
            tracing::warn!("{orphan}");
        }
        Ok(changes)
    }

    /// The manifest under which `plan` is to run, unless that would leave state behind.
    async fn follow_renames(
        &self,
        plan: &Plan,
        is_reload: bool,
        timeout: Duration,
    ) -> Result<Manifest, AgentError> {
        let Some(state_dir) = self.state_dir.clone() else { return Ok(Manifest::default()) };
        let (wanted, old) =
            (Wanted::of(plan, self.running().all(), is_reload), self.manifest.clone());
        let follow = move || match is_reload {
            true => wanted.follow(&old, &state_dir),
            false => wanted.follow(&Manifest::load(state_dir.path())?, &state_dir),
        };
        blocking(timeout, "reading the state folder", follow).await?
    }

    /// Opens the channels that are left in `plan`, on another thread.
    pub(super) async fn open_channels(
        &self,
        plan: &mut Plan,
        diff: &mut PlanDiff,
        manifest: &Manifest,
        timeout: Duration,
    ) -> Result<BTreeMap<String, OpenChannel>, AgentError> {
        let running = self.running().channels.values().map(|it| it.handle.folders()).collect();
        let wanted = plan.channels.values().map(|spec| spec.component.folders()).collect();
        let claimed = [running, wanted].map(|folders: Vec<_>| folders.concat()).concat();
        let mut specs = Vec::new();
        for (name, spec) in std::mem::take(&mut plan.channels) {
            let env = self.env_by(manifest, ComponentKind::Channel, &name, &spec.settings);
            let has_its_state = |old: &String| {
                self.running().channels[old].handle.monitor().stored_name()
                    == env.monitor.stored_name()
            };
            let old_name = diff.closed.iter().find(|old| has_its_state(old)).cloned();
            let mut old = old_name.as_ref().map(|old| self.running().channels[old].clone());
            diff.predecessors.extend(old_name.map(|old| (name.clone(), old)));
            let reused = old.as_mut().and_then(|old| old.take_replaced(&name, &spec.settings));
            if reused.is_some() {
                let limit = spec.component.capacity().limit();
                diff.resized.insert(name.clone(), (limit, spec.settings.clone()));
            }
            specs.push((name, spec, env, old, reused));
        }
        let open = move || {
            let opened =
                specs.into_iter().map(|(name, spec, env, old, reused)| {
                    match open_channel(spec, &env, old, reused, &claimed) {
                        Ok(channel) => Ok((name, channel)),
                        Err(failure) => Err((name, failure, env.monitor)),
                    }
                });
            opened.collect::<Result<_, _>>()
        };
        let opened = blocking(timeout, "opening the new channels", open).await?;
        opened.map_err(|(name, failure, monitor)| AgentError::Channel {
            cause: monitor.redact_error(diff.explain(&name, failure)),
            name,
        })
    }

    /// Takes in the channels that were `opened`, resizes channels, and retires all that is to stop. Gives
    /// the retired sources, the handles that were replaced, and the retired sinks.
    fn retire(
        &mut self,
        diff: &PlanDiff,
        opened: BTreeMap<String, OpenChannel>,
    ) -> (Vec<Running<SourceActors>>, Vec<ChannelHandle>, Vec<Running<SinkActor>>) {
        let running = &mut *self.shared.components.write();
        let mut replaced = Vec::new();
        for (name, old) in diff.closed.iter().filter_map(|it| running.channels.remove_entry(it)) {
            if diff.predecessors.values().any(|predecessor| *predecessor == name) {
                replaced.push(old.handle);
            } else {
                self.retired.channels.push(old);
            }
        }
        running.channels.extend(opened);
        for (name, channel) in &mut running.channels {
            if let Some((limit, settings)) = diff.resized.get(name) {
                channel.handle.capacity().set_limit(*limit);
                channel.settings = settings.clone();
            }
        }
        let sources =
            Vec::from_iter(diff.stopped_sources.iter().filter_map(|it| running.sources.remove(it)));
        let sinks =
            Vec::from_iter(diff.stopped_sinks.iter().filter_map(|it| running.sinks.remove(it)));
        self.retired.sources.extend_from_slice(&sources);
        self.retired.sinks.extend_from_slice(&sinks);
        (sources, replaced, sinks)
    }

    /// Gives the sources that stay their new routing. The future ends when all use it.
    fn reroute(&self, diff: &mut PlanDiff) -> impl Future + use<> {
        let (running, mut replies) = (&mut *self.shared.components.write(), Vec::new());
        for (name, ComponentSpec { settings, component }) in std::mem::take(&mut diff.rerouted) {
            let channels = running.channels_called(&component.channels);
            let Some(source) = running.sources.get_mut(&name) else { continue };
            replies.push(
                source.actors.sender.processor().send(Reroute(component.routing, channels.clone())),
            );
            source.channels = channels;
            source.env.monitor.hide(&settings.redactor);
            source.settings = settings;
        }
        all_of(replies)
    }

    /// Closes each channel that is no longer wanted, unless that would lose its events.
    async fn close_removed_channels(&mut self, schedule: Schedule) {
        while let Some(channel) = self.retired.channels.last().cloned() {
            let (monitor, backlog) = (channel.handle.monitor().clone(), channel.handle.backlog());
            if backlog > 0 && !channel.handle.survives_stop() {
                monitor.warn(format_args!(
                    "stays open for its {backlog} events, until a sink takes them"
                ));
                self.shared.components.write().channels.insert(monitor.name().to_string(), channel);
            } else {
                let closed = close_channel(&channel.handle, schedule).await;
                self.tally.count_closed(closed);
                self.tally.count(&channel.status());
                if let kept @ 1.. = closed.kept {
                    monitor.warn(format_args!(
                        "{kept} events stay on disk; to deliver them, bring the channel back"
                    ));
                }
            }
            self.retired.channels.pop();
        }
    }

    /// Has each new channel take over the positions in its earlier stores. A durable one also
    /// spills the volatile ones, since its backlog is taken to be safe.
    pub(super) async fn secure_earlier_stores(
        &self,
        is_new: impl Fn(&str) -> bool,
        schedule: Schedule,
    ) {
        let mut channels = self.running().channels_where(ChannelHandle::has_earlier_stores);
        channels.retain(|channel| is_new(channel.monitor().name()));
        let secured = channels.into_iter().map(async |channel| {
            if let Err(failure) = channel.take_over_positions().await {
                channel.monitor().warn(format_args!("events may repeat: {failure}"));
            }
            if channel.has_volatile_backlog()
                && let Ok(synced) = tokio::task::spawn_blocking(move || channel.spill()).await
            {
                let _ = synced.await;
            }
        });
        schedule.step(Schedule::CHANNELS_CLOSED, all_of(secured)).await;
    }

    /// A shared channel needs no sink here, but then nothing would take from its earlier stores.
    fn move_stranded_backlogs(&self) {
        let running = self.running();
        for channel in running.channels_where(|it| it.is_shared() && it.earlier_backlog() > 0) {
            if running.sinks_of(channel.monitor().name()).next().is_none() {
                actix_rt::spawn(channel.move_earlier_backlog());
            }
        }
    }

    /// Has the stopped sources save their positions, in the background. Those that still wait for
    /// that from an earlier reload may now have to end sooner.
    fn close_retired_sources(&self, diff: &PlanDiff, schedule: Schedule) {
        for source in self.retired.unstopped_sources().cloned() {
            if source.actors.has_positions || diff.stopped_sources.contains(source.name()) {
                let waits = self.can_wait_for(&source);
                let schedule = if waits { Schedule::from_now(NO_DEADLINE) } else { schedule };
                let until = schedule.at(Schedule::SINKS_CLOSED);
                actix_rt::spawn(async move { source.save_positions(until, schedule).await });
            }
        }
    }

    /// Whether a source's successor loses nothing by waiting until `old`'s events are safe,
    /// because its own would only queue up behind them.
    fn can_wait_for(&self, old: &Running<SourceActors>) -> bool {
        let running = self.running();
        let stored_name = old.env.monitor.stored_name();
        let new = running.sources.values().find(|it| it.env.monitor.stored_name() == stored_name);
        let Some(new) = new else { return false };
        let (before, now) = (old.actors.sender.targets(), new.actors.sender.targets());
        let is_same = |a: &ChannelHandle, b: &ChannelHandle| {
            a.monitor().stored_name() == b.monitor().stored_name()
        };
        let holds_up_new = |channel| now.required().any(|it| is_same(it, channel));
        let is_open = |channel| running.channels.values().any(|it| is_same(&it.handle, channel));
        old.actors.has_positions
            && before.required().all(|channel| holds_up_new(channel) || !is_open(channel))
    }
}

impl OpenChannel {
    /// A replaced store that `settings` describe. While it is being drained it holds its folders,
    /// so it is used again as it is.
    fn take_replaced(&mut self, name: &str, settings: &Settings) -> Option<Arc<Store>> {
        let stores = self.handle.stores();
        self.replaced.retain(|(_, store)| {
            store.holds_folders() && stores.iter().any(|it| Arc::ptr_eq(it, store))
        });
        let alike = self.replaced.iter().position(|(known, store)| {
            known.is_alike(settings, LIMIT_KEYS) && store.has_name(name)
        })?;
        Some(self.replaced.remove(alike).1)
    }
}

/// Opens a channel, in the place of `old` if there is one. This may block.
fn open_channel(
    ComponentSpec { settings, component }: ComponentSpec<Box<dyn Channel>>,
    env: &Env,
    old: Option<OpenChannel>,
    reused: Option<Arc<Store>>,
    claimed: &[PathBuf],
) -> Result<OpenChannel, Failure> {
    let Some(mut old) = old else {
        let handle = ChannelHandle::open_beside(component, env, claimed)?;
        return Ok(OpenChannel { handle, settings, replaced: Vec::new() });
    };
    let store = reused.map_or_else(|| old.handle.open_store(component, env), Ok)?;
    old.replaced.push((old.settings, old.handle.current().clone()));
    Ok(OpenChannel { handle: old.handle.replace(store)?, settings, replaced: old.replaced })
}

/// Closes a sink while the agent goes on. It drains its channel only if no other sink will.
pub(super) async fn retire_sink(
    sink: &Running<SinkActor>,
    schedule: Schedule,
    is_abandoned: impl Fn(&str) -> bool,
) {
    let is_failing = sink.env.monitor.status().fault.is_some();
    if !is_failing && sink.channels.iter().any(|channel| is_abandoned(channel.monitor().name())) {
        sink.drain_and_close(schedule).await;
        return;
    }
    let timeout = match sink.actors.options.remote {
        _ if is_failing => FAILING_SINK_TIMEOUT,
        true => REMOTE_SINK_TIMEOUT,
        false => Duration::MAX,
    };
    let deadline = schedule.at(Schedule::SINKS_CLOSED);
    let deadline = Instant::now().checked_add(timeout).map_or(deadline, |cut| cut.min(deadline));
    sink.actors.runner.do_send(Control::Pause);
    // On a busy machine a sink needs a moment to roll back, and a successor that started sooner
    // would deliver later events first.
    sink.close(deadline, deadline + Duration::from_secs(1)).await;
}

/// Does `work` on another thread. After the timeout it goes on there, and its result is dropped.
async fn blocking<T: Send + 'static>(
    limit: Duration,
    what: &'static str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, AgentError> {
    let done = timeout(limit, tokio::task::spawn_blocking(work)).await;
    Ok(done.map_err(|_| AgentError::TimedOut { what, limit })?.map_err(std::io::Error::from)?)
}
