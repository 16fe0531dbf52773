//! The components that are running.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, Recipient};
use tokio::sync::Mutex;

use super::AgentStatus;
use super::chains::Chains;
use super::plan::Settings;
use super::threads::ThreadHandle;
use crate::channel::{ChannelHandle, Store};
use crate::dead_letter::Resend;
use crate::env::Env;
use crate::lifecycle::{ComponentKind, ComponentStatus, LifecycleState, Shutdown};
use crate::processor::EventSender;
use crate::runner::{SinkRunner, SourceRunner};
use crate::sink::SinkOptions;

/// Components by name.
#[derive(Clone, Default)]
pub(super) struct Components {
    pub(super) sources: BTreeMap<String, Running<SourceActors>>,
    pub(super) channels: BTreeMap<String, OpenChannel>,
    pub(super) sinks: BTreeMap<String, Running<SinkActor>>,
}

/// A source or a sink.
#[derive(Clone)]
pub(super) struct Running<A> {
    pub(super) actors: A,
    pub(super) shutdown: Recipient<Shutdown>,
    pub(super) settings: Settings,
    pub(super) env: Env,
    pub(super) channels: Vec<ChannelHandle>,
    pub(super) dead_letter_channel: Option<String>,
    pub(super) thread: ThreadHandle,
}

#[derive(Clone)]
pub(super) struct SourceActors {
    pub(super) runner: Addr<SourceRunner>,
    pub(super) sender: EventSender,
    pub(super) has_positions: bool,
    pub(super) stop_grace: Duration,
    /// Its dead letters, locked while they are sent again.
    pub(super) letters: Arc<Mutex<Resend>>,
}

#[derive(Clone)]
pub(super) struct SinkActor {
    pub(super) runner: Addr<SinkRunner>,
    pub(super) options: SinkOptions,
    /// The source that it forwards to.
    pub(super) input: Option<String>,
    pub(super) is_grouped: bool,
}

#[derive(Clone)]
pub(super) struct OpenChannel {
    pub(super) handle: ChannelHandle,
    pub(super) settings: Settings,
    /// The stores that reloads have replaced, since a later reload may ask for one of them again.
    pub(super) replaced: Vec<(Settings, Arc<Store>)>,
}

impl<A> Running<A> {
    pub(super) fn name(&self) -> &str {
        self.env.monitor.name()
    }

    /// The names of the channels that it holds.
    pub(super) fn uses(&self) -> impl Iterator<Item = &str> {
        let channels = self.channels.iter().map(|channel| &**channel.monitor().name());
        channels.chain(self.dead_letter_channel.as_deref())
    }

    pub(super) fn status(&self) -> ComponentStatus {
        let channels = self.channels.iter().map(|channel| channel.monitor().name().to_string());
        ComponentStatus { channels: channels.collect(), ..self.env.monitor.status() }
    }
}

impl Running<SinkActor> {
    pub(super) fn channel(&self) -> &ChannelHandle {
        &self.channels[0]
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.env.monitor.state() == LifecycleState::Error
    }
}

impl OpenChannel {
    pub(super) fn status(&self) -> ComponentStatus {
        ComponentStatus { type_name: self.settings.type_name.clone(), ..self.handle.status() }
    }
}

impl Components {
    pub(super) fn status(&self) -> AgentStatus {
        let sources = self.sources.values().map(Running::status);
        let channels = self.channels.values().map(OpenChannel::status);
        let sinks = self.sinks.values().map(Running::status);
        AgentStatus::new(sources.chain(channels).chain(sinks).collect())
    }

    /// The kind, name and settings of each.
    pub(super) fn all(&self) -> impl Iterator<Item = (ComponentKind, &String, &Settings)> {
        let sources =
            self.sources.iter().map(|(name, it)| (ComponentKind::Source, name, &it.settings));
        let channels =
            self.channels.iter().map(|(name, it)| (ComponentKind::Channel, name, &it.settings));
        let sinks = self.sinks.iter().map(|(name, it)| (ComponentKind::Sink, name, &it.settings));
        sources.chain(channels).chain(sinks)
    }

    pub(super) fn contains(&self, kind: ComponentKind, name: &str) -> bool {
        match kind {
            ComponentKind::Source => self.sources.contains_key(name),
            ComponentKind::Channel => self.channels.contains_key(name),
            ComponentKind::Sink => self.sinks.contains_key(name),
        }
    }

    pub(super) fn chains(&self) -> Chains {
        Chains::of(self.sources.values(), self.sinks.values())
    }

    /// The chains among the components that no config names.
    pub(super) fn chains_in_code(&self) -> Chains {
        let sources = self.sources.values().filter(|it| it.settings.keys.is_none());
        Chains::of(sources, self.sinks.values().filter(|it| it.settings.keys.is_none()))
    }

    pub(super) fn channels_where(
        &self,
        is_wanted: fn(&ChannelHandle) -> bool,
    ) -> Vec<ChannelHandle> {
        self.channels.values().map(|it| &it.handle).filter(|it| is_wanted(it)).cloned().collect()
    }

    /// The sinks that take from `channel`.
    pub(super) fn sinks_of(&self, channel: &str) -> impl Iterator<Item = &Running<SinkActor>> {
        self.sinks.values().filter(move |sink| &**sink.channel().monitor().name() == channel)
    }

    pub(super) fn channels_called(&self, names: &[String]) -> Vec<ChannelHandle> {
        names.iter().map(|name| self.channels[name].handle.clone()).collect()
    }
}
