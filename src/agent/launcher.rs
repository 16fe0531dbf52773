//! Starts single components.

use std::path::PathBuf;
use std::sync::Arc;

use super::AgentError;
use super::components::{Components, OpenChannel, Running};
use super::plan::{Part, WiredSink, WiredSource};
use super::succession::Succession;
use super::threads::Threads;
use crate::channel::{Channel, ChannelHandle};
use crate::dead_letter::DeadLetters;
use crate::lifecycle::{ComponentKind, Failure, Monitor, Subscribers};
use crate::process::Watcher;
use crate::processor::Routing;
use crate::runner::{Runner, SourceRunner, SourceSurroundings};
use crate::sink::{Completion, Pacing, SinkContext};
use crate::source::SourceKind;
use crate::storage::StateDir;

/// What all components of an agent share, and from which new ones are started.
pub(super) struct Launcher {
    pub(super) threads: Threads,
    pub(super) subscribers: Subscribers,
    pub(super) state_dir: Option<StateDir>,
    watcher: Watcher,
    pub(super) succession: Succession,
}

impl Launcher {
    pub(super) fn new(
        threads: Threads,
        subscribers: Subscribers,
        state_dir: Option<StateDir>,
    ) -> Self {
        let (watcher, succession) = Default::default();
        Self { threads, subscribers, state_dir, watcher, succession }
    }

    pub(super) fn open_channel(
        &self,
        name: &str,
        part: Part<Box<dyn Channel>>,
    ) -> Result<OpenChannel, Failure> {
        let (monitor, state_dir) = self.provide(ComponentKind::Channel, name, &part.type_name);
        Ok((ChannelHandle::open(part.component, monitor, state_dir)?, part.fingerprint))
    }

    pub(super) fn start_sink(
        &mut self,
        name: &str,
        Part { type_name, fingerprint, component }: Part<WiredSink>,
        running: &Components,
    ) -> Result<Running<Runner>, AgentError> {
        let (monitor, state_dir) = self.provide(ComponentKind::Sink, name, &type_name);
        let WiredSink { sink, channel, group, dead_letter_channel, dead_letter_capacity } =
            component;
        let channel = running.channels[&channel].0.clone();
        let (seat, channels) = (self.threads.alone("flumix-sink")?, vec![channel.clone()]);
        let dead_letters = DeadLetters::new(monitor.clone(), state_dir.clone());
        let (Pacing { remote: is_remote, stages, .. }, completion) =
            (sink.pacing, Completion::default());
        // Until it has looked, it may hold what an earlier run left.
        completion.set_outstanding(stages);
        let context = SinkContext {
            completion: completion.clone(),
            monitor: monitor.clone(),
            channel,
            state_dir,
            watcher: self.watcher.clone(),
            dead_letters: dead_letters.with_capacity(dead_letter_capacity),
            dead_letter_channel: dead_letter_channel
                .as_ref()
                .map(|name| running.channels[name].0.clone()),
            undeducted: Arc::default(),
        };
        let sink = self.succession.line_up_sink(name, &seat, sink);
        let runner = Runner::for_sink(sink, context, group.map(|group| group.place), &seat.arbiter);
        Ok(Running {
            runner,
            monitor,
            channels,
            seat: Arc::new(seat),
            fingerprint,
            dead_letter_channel,
            is_remote,
            stages,
            completion,
            letters: None,
        })
    }

    pub(super) fn start_source(
        &mut self,
        name: &str,
        Part { type_name, fingerprint, component }: Part<WiredSource>,
        running: &Components,
    ) -> Result<Running<SourceRunner>, AgentError> {
        let WiredSource { source, chain, channels } = component;
        let (monitor, state_dir) = self.provide(ComponentKind::Source, name, &type_name);
        let channels = running.channels_called(&channels);
        let seat = match source.0 {
            SourceKind::Pollable(..) => self.threads.alone("flumix-source")?,
            SourceKind::EventDriven(_) => self.threads.shared()?,
        };
        let routing = Routing { chain, channels: channels.as_slice().into() };
        let (watcher, arbiter) = (self.watcher.clone(), seat.arbiter.clone());
        let letters = state_dir.clone().map(|folder| {
            Arc::new(DeadLetters::new(monitor.clone(), Some(folder)).resend().into())
        });
        let source = self.succession.line_up_source(name, &seat, source);
        let held = self.succession.files_held_for(name);
        let around =
            SourceSurroundings { monitor: monitor.clone(), state_dir, watcher, held, arbiter };
        let runner = SourceRunner::for_source(source, routing, around);
        Ok(Running {
            runner,
            monitor,
            channels,
            seat: Arc::new(seat),
            fingerprint,
            dead_letter_channel: None,
            is_remote: false,
            stages: false,
            completion: Completion::default(),
            letters,
        })
    }

    fn provide(
        &self,
        kind: ComponentKind,
        name: &str,
        type_name: &str,
    ) -> (Monitor, Option<PathBuf>) {
        let state_dir = self.state_dir.as_ref().map(|folder| folder.component(kind, name));
        (Monitor::new(kind, name, type_name, self.subscribers.clone()), state_dir)
    }
}
