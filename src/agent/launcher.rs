//! Starts single components.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::AgentError;
use super::components::{Components, OpenChannel, Running};
use super::plan::{Part, WiredSink, WiredSource};
use super::threads::Threads;
use crate::channel::{Channel, ChannelHandle};
use crate::dead_letter::{DeadLetters, Resend};
use crate::lifecycle::{ComponentKind, Monitor, Subscribers};
use crate::process::Watcher;
use crate::processor::{EventSender, Routing};
use crate::runner::{Runner, SourceRunner, SourceSurroundings};
use crate::sink::SinkContext;
use crate::source::SourceKind;
use crate::storage::StateDir;

/// Passes a source's dead letters through its processor, whenever an operator asks for that.
async fn resend(mut letters: Resend, sender: EventSender) {
    loop {
        while let Some(batch) = letters.next(usize::MAX).await
            && (batch.is_empty() || sender.send_safe(batch).await.is_ok())
        {
            letters.confirm().await;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// What all components of an agent share, and from which new ones are started.
pub(super) struct Launcher {
    pub(super) threads: Threads,
    pub(super) subscribers: Subscribers,
    pub(super) state_dir: Option<StateDir>,
    pub(super) watcher: Watcher,
}

impl Launcher {
    pub(super) fn open_channel(
        &self,
        name: &str,
        part: Part<Box<dyn Channel>>,
    ) -> Result<OpenChannel, AgentError> {
        let (monitor, state_dir) = self.provide(ComponentKind::Channel, name, &part.type_name);
        match ChannelHandle::open(part.component, monitor, state_dir) {
            Ok(channel) => Ok((channel, part.fingerprint)),
            Err(failure) => {
                Err(AgentError::Channel { name: name.to_owned(), cause: failure.into() })
            }
        }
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
        let context = SinkContext {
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
        let is_remote = sink.pacing.remote;
        let runner = Runner::for_sink(sink, context, group.map(|group| group.place), &seat.arbiter);
        Ok(Running {
            runner,
            monitor,
            channels,
            seat: Arc::new(seat),
            fingerprint,
            dead_letter_channel,
            is_remote,
            _resending: None,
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
        let letters =
            (state_dir.is_some()).then(|| DeadLetters::new(monitor.clone(), state_dir.clone()));
        let around = SourceSurroundings { monitor: monitor.clone(), state_dir, watcher, arbiter };
        let runner = SourceRunner::for_source(source, routing, around);
        let _resending = letters.map(|letters| {
            let gone = CancellationToken::new();
            let resending = resend(letters.resend(), runner.sender().clone());
            seat.arbiter.spawn(gone.clone().run_until_cancelled_owned(resending).map(drop));
            Arc::new(gone.drop_guard())
        });
        Ok(Running {
            runner,
            monitor,
            channels,
            seat: Arc::new(seat),
            fingerprint,
            dead_letter_channel: None,
            is_remote: false,
            _resending,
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
