//! All that an agent owns, and the starting of single components.
//!
//! Every change keeps each component either running or retired at each `await`. So a shutdown can
//! drop a reload wherever it is, and stop whatever it finds here.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::Actor;
use parking_lot::RwLockReadGuard;
use tokio::time::Instant;

use super::components::{Components, OpenChannel, Running, SinkActor, SourceActors};
use super::plan::{ComponentSpec, Plan, Settings, WiredSink, WiredSource};
use super::shutdown::all_of;
use super::status::SharedStatus;
use super::threads::Threads;
use super::{AgentError, ShutdownReport};
use crate::channel::ChannelHandle;
use crate::dead_letter::DeadLetters;
use crate::env::Env;
use crate::lifecycle::{ComponentKind, Monitor, Subscribers};
use crate::process::Watcher;
use crate::processor::ChannelProcessor;
use crate::runner::{SinkRunner, SourceRunner};
use crate::sink::SinkContext;
use crate::storage::{Manifest, StateDir};

pub(super) struct Topology {
    /// Holds the running components. Only the topology changes them.
    pub(super) shared: Arc<SharedStatus>,
    pub(super) retired: Retired,
    /// What the components that are gone have delivered and dropped.
    pub(super) tally: ShutdownReport,
    pub(super) stop_timeout: Duration,
    pub(super) state_dir: Option<Arc<StateDir>>,
    /// The components in the state folder. It is empty until the start has been accepted.
    pub(super) manifest: Arc<Manifest>,
    has_warned_of_manifest: bool,
    pub(super) threads: Threads,
    pub(super) watcher: Watcher,
}

/// Components that were taken out, and have yet to end.
#[derive(Default)]
pub(super) struct Retired {
    pub(super) sources: Vec<Running<SourceActors>>,
    pub(super) channels: Vec<OpenChannel>,
    pub(super) sinks: Vec<Running<SinkActor>>,
}

impl Retired {
    /// The sources that have not been given their last message.
    pub(super) fn unstopped_sources(&self) -> impl Iterator<Item = &Running<SourceActors>> {
        self.sources.iter().filter(|source| !source.thread.is_stopped())
    }

    pub(super) fn unstopped_sinks(&self) -> impl Iterator<Item = &Running<SinkActor>> {
        self.sinks.iter().filter(|sink| !sink.thread.is_stopped())
    }
}

impl Topology {
    pub(super) fn new(
        threads: Threads,
        subscribers: Subscribers,
        state_dir: Option<StateDir>,
        stop_timeout: Duration,
    ) -> Self {
        let shared = Arc::new(SharedStatus { subscribers, ..SharedStatus::default() });
        let state_dir = state_dir.map(Arc::new);
        let (retired, tally, manifest, has_warned_of_manifest, watcher) = Default::default();
        Self {
            shared,
            retired,
            tally,
            stop_timeout,
            state_dir,
            manifest,
            has_warned_of_manifest,
            threads,
            watcher,
        }
    }

    pub(super) fn running(&self) -> RwLockReadGuard<'_, Components> {
        self.shared.components.read()
    }

    pub(super) fn env(&self, kind: ComponentKind, name: &str, settings: &Settings) -> Env {
        self.env_by(&self.manifest, kind, name, settings)
    }

    /// Like [`env`](Self::env), by a manifest that is not in force yet.
    pub(super) fn env_by(
        &self,
        manifest: &Manifest,
        kind: ComponentKind,
        name: &str,
        settings: &Settings,
    ) -> Env {
        let stored_name = manifest.stored_name(kind, name);
        let monitor =
            Monitor::new(kind, name, &settings.type_name, self.shared.subscribers.clone());
        let monitor = monitor.within(&self.threads.span).stored_as(&stored_name);
        monitor.hide(&settings.redactor);
        let state_dir = self.state_dir.as_ref().map(|folder| folder.component(kind, &stored_name));
        Env { state_dir, ..Env::new(monitor) }
    }

    /// Starts the sinks of a plan whose channels are open, and then its sources. The `input` sources
    /// come first, since sinks may forward to them.
    pub(super) fn start_components(&mut self, mut plan: Plan) -> Result<(), AgentError> {
        for (name, input) in plan.sources.extract_if(.., |_, it| it.settings.is_input()) {
            self.start_source(name, input)?;
        }
        for (name, sink) in plan.sinks {
            self.start_sink(name, sink)?;
        }
        for (name, source) in plan.sources {
            self.start_source(name, source)?;
        }
        Ok(())
    }

    /// Starts a sink whose channels are open. If it may block, it has a thread of its own.
    fn start_sink(
        &mut self,
        name: String,
        spec: ComponentSpec<WiredSink>,
    ) -> Result<(), AgentError> {
        let ComponentSpec { settings, component } = spec;
        let WiredSink { sink, channel, group, dead_letter_channel, dead_letter_capacity } =
            component;
        let env = after(&self.retired.sinks, self.env(ComponentKind::Sink, &name, &settings));
        let thread = if sink.options.never_blocks {
            self.threads.shared()
        } else {
            self.threads.dedicated("flumix-sink")
        }?;
        let handle = |name: &String| self.running().channels[name].handle.clone();
        let channels = vec![handle(&channel)];
        let mut context = SinkContext::new(env.clone(), handle(&channel), self.watcher.clone());
        context.dead_letter_channel = dead_letter_channel.as_ref().map(handle);
        context.dead_letters = context.dead_letters.with_capacity(dead_letter_capacity);
        let (options, input, is_grouped) = (sink.options, sink.input.clone(), group.is_some());
        context.input = input.as_ref().map(|it| self.running().sources[it].actors.sender.clone());
        let runner = SinkRunner::in_context(sink, context, group.map(|group| group.member));
        let runner = SinkRunner::start_in_arbiter(&thread.arbiter, |_| runner);
        let shutdown = runner.clone().recipient();
        let actors = SinkActor { runner, options, input, is_grouped };
        let sink =
            Running { actors, shutdown, settings, env, channels, dead_letter_channel, thread };
        self.shared.components.write().sinks.insert(name, sink);
        Ok(())
    }

    /// Starts a source whose channels are open, with its processor on the same thread.
    fn start_source(
        &mut self,
        name: String,
        spec: ComponentSpec<WiredSource>,
    ) -> Result<(), AgentError> {
        let ComponentSpec { settings, component: WiredSource { source, routing, channels } } = spec;
        let env = after(&self.retired.sources, self.env(ComponentKind::Source, &name, &settings));
        let (has_positions, stop_grace) = (source.has_positions, source.stop_grace);
        let thread = if source.is_polled() && source.arbiter.is_none() {
            self.threads.dedicated("flumix-source")
        } else {
            self.threads.shared()
        }?;
        let channels = self.running().channels_called(&channels);
        let processor = ChannelProcessor::with_routing(
            routing,
            channels.clone(),
            env.clone(),
            self.watcher.clone(),
        );
        let sender = processor.start_on(&thread.arbiter);
        let runner = SourceRunner::for_source(source, sender.processor().clone())?;
        let runner = runner.with_watcher(self.watcher.clone());
        let runner = SourceRunner::start_in_arbiter(&thread.arbiter, |_| runner);
        let letters = DeadLetters::new(env.monitor.clone(), env.state_dir.clone()).resend();
        let shutdown = runner.clone().recipient();
        let letters = Arc::new(letters.into());
        let actors = SourceActors { runner, sender, has_positions, stop_grace, letters };
        let source = Running {
            actors,
            shutdown,
            settings,
            env,
            channels,
            dead_letter_channel: None,
            thread,
        };
        self.shared.components.write().sources.insert(name, source);
        Ok(())
    }

    /// Puts `manifest` in force, and saves it. If that fails, the next start finds the same renames.
    pub(super) async fn save_manifest(&mut self, manifest: Manifest, by: Instant) {
        let has_changed = *self.manifest != manifest;
        self.manifest = Arc::new(manifest);
        if has_changed {
            self.write_manifest(by).await;
        }
    }

    async fn write_manifest(&mut self, by: Instant) {
        let is_wanted = !self.manifest.components.is_empty();
        let Some(state_dir) = self.state_dir.clone().filter(|_| is_wanted) else { return };
        let manifest = self.manifest.clone();
        let saved = tokio::task::spawn_blocking(move || manifest.save(state_dir.path()));
        if let Ok(Ok(Err(error))) = tokio::time::timeout_at(by, saved).await
            && !std::mem::replace(&mut self.has_warned_of_manifest, true)
        {
            tracing::warn!("{error}; a component that is renamed may not find its state");
        }
    }

    /// Forgets the retired components that have ended, closes the stores that are drained, and writes
    /// the manifest again if someone has deleted it.
    pub(super) async fn tidy(&mut self) {
        if self.state_dir.as_ref().is_some_and(|folder| !Manifest::exists(folder.path())) {
            self.write_manifest(Instant::now() + self.stop_timeout).await;
        }
        let sources = self.retired.sources.extract_if(.., |it| it.thread.ended.is_cancelled());
        let sinks = self.retired.sinks.extract_if(.., |it| it.thread.ended.is_cancelled());
        for status in sources.map(|it| it.status()).chain(sinks.map(|it| it.status())) {
            self.tally.count(&status);
        }
        let channels = self.running().channels_where(ChannelHandle::has_drained_stores);
        let closing = (channels.into_iter())
            .map(|channel| tokio::task::spawn_blocking(move || channel.close_drained_stores()));
        let _ = tokio::time::timeout(self.stop_timeout, all_of(closing)).await;
    }

    /// Passes sources' dead letters through their processors again, if an operator has asked for
    /// that. It lists one folder, so a source that has never stored anything costs no call.
    pub(super) fn resend_dead_letters(&self) {
        let Some(state_dir) = &self.state_dir else { return };
        let folders: HashSet<_> = state_dir.components(ComponentKind::Source).collect();
        for source in self.running().sources.values() {
            let SourceActors { sender, letters, .. } = &source.actors;
            if source.env.state_dir.as_ref().is_some_and(|folder| folders.contains(folder))
                && let Ok(mut letters) = letters.clone().try_lock_owned()
            {
                let sender = sender.clone();
                source.thread.arbiter.spawn(async move {
                    while let Some(batch) = letters.next(usize::MAX).await
                        && (batch.is_empty()
                            || sender.resend(batch, letters.passed()).await.is_ok())
                    {
                        letters.confirm().await;
                    }
                });
            }
        }
    }
}

/// Makes a new component the successor of the retired ones whose state it has.
fn after<A>(retired: &[Running<A>], mut env: Env) -> Env {
    for predecessor in
        retired.iter().filter(|it| it.env.monitor.stored_name() == env.monitor.stored_name())
    {
        env.predecessors.push(predecessor.thread.ended.clone());
        env.handover = predecessor.env.handover.clone();
    }
    env
}
