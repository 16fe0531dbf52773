//! The components that are running.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::AgentStatus;
use super::difference::Difference;
use super::plan::{Fingerprint, Part, WiredSource};
use super::threads::Seat;
use crate::channel::ChannelHandle;
use crate::dead_letter::Resend;
use crate::lifecycle::{ComponentKind, LifecycleState, Monitor};
use crate::processor::{Reroute, Routing};
use crate::runner::{Runner, SourceRunner};
use crate::sink::Completion;

pub(super) type OpenChannel = (ChannelHandle, Fingerprint);

#[derive(Clone)]
pub(super) struct Running<R> {
    pub(super) runner: R,
    pub(super) monitor: Monitor,
    pub(super) channels: Vec<ChannelHandle>,
    pub(super) seat: Arc<Seat>,
    pub(super) fingerprint: Fingerprint,
    pub(super) dead_letter_channel: Option<String>,
    /// Whether it is a sink that waits on another machine.
    pub(super) is_remote: bool,
    /// Whether it is a sink that may stage files.
    pub(super) stages: bool,
    pub(super) completion: Completion,
    /// A source's dead letters, locked while they are sent again.
    pub(super) letters: Option<Arc<Mutex<Resend>>>,
}

impl<R> Running<R> {
    /// The names of the channels that it holds.
    pub(super) fn uses(&self) -> impl Iterator<Item = &str> {
        let channels = self.channels.iter().map(|channel| &**channel.monitor().name());
        channels.chain(self.dead_letter_channel.as_deref())
    }
}

/// Components by name.
#[derive(Clone, Default)]
pub(super) struct Components {
    pub(super) sources: BTreeMap<String, Running<SourceRunner>>,
    pub(super) channels: BTreeMap<String, OpenChannel>,
    pub(super) sinks: BTreeMap<String, Running<Runner>>,
}

impl Components {
    pub(super) fn status(&self) -> AgentStatus {
        let sources = self.sources.values().map(Running::status);
        let channels = self.channels.values().map(|(channel, _)| channel.status());
        let sinks = self.sinks.values().map(Running::status);
        AgentStatus::new(sources.chain(channels).chain(sinks).collect())
    }

    pub(super) fn sources_have_ended(&self) -> bool {
        let ended = |state| matches!(state, LifecycleState::Stop | LifecycleState::Error);
        self.sources.values().all(|source| ended(source.monitor.state()))
    }

    /// Whether the channels that have a sink are empty.
    pub(super) fn are_drained(&self) -> bool {
        self.sinks.values().flat_map(|sink| &sink.channels).all(|channel| channel.backlog() == 0)
    }

    pub(super) fn names(&self, kind: ComponentKind) -> Box<dyn Iterator<Item = &String> + '_> {
        match kind {
            ComponentKind::Source => Box::new(self.sources.keys()),
            ComponentKind::Channel => Box::new(self.channels.keys()),
            ComponentKind::Sink => Box::new(self.sinks.keys()),
        }
    }

    /// Those that no config describes.
    pub(super) fn built_in_code(&self) -> impl Iterator<Item = (ComponentKind, &String)> {
        let sources =
            self.sources.iter().map(|(name, it)| (ComponentKind::Source, name, &it.fingerprint));
        let channels = self.channels.iter().map(|(name, it)| (ComponentKind::Channel, name, &it.1));
        let sinks =
            self.sinks.iter().map(|(name, it)| (ComponentKind::Sink, name, &it.fingerprint));
        let all = sources.chain(channels).chain(sinks);
        all.filter(|(.., fingerprint)| fingerprint.is_none()).map(|(kind, name, _)| (kind, name))
    }

    pub(super) fn channels_called(&self, names: &[String]) -> Vec<ChannelHandle> {
        names.iter().map(|name| self.channels[name].0.clone()).collect()
    }

    /// Resizes channels, takes in those that were `opened`, and gives up all that is to stop.
    pub(super) fn exchange(
        &mut self,
        difference: &Difference,
        mut opened: BTreeMap<String, OpenChannel>,
    ) -> Self {
        let Difference { resized, closed, stopped_sources, stopped_sinks, .. } = difference;
        let old = Self {
            sources: self
                .sources
                .extract_if(.., |name, _| stopped_sources.contains(name))
                .collect(),
            channels: self.channels.extract_if(.., |name, _| closed.contains(name)).collect(),
            sinks: self.sinks.extract_if(.., |name, _| stopped_sinks.contains(name)).collect(),
        };
        for (name, (channel, fingerprint)) in &mut self.channels {
            if let Some((limit, settings)) = resized.get(name) {
                channel.room().set_limit(*limit);
                fingerprint.clone_from(settings);
            }
        }
        self.channels.append(&mut opened);
        old
    }

    /// Gives a source the routing of `part`. It resolves once no more goes into a channel of `old`.
    pub(super) fn reroute(
        &mut self,
        name: &str,
        part: Part<WiredSource>,
        old: &Self,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let channels = self.channels_called(&part.component.channels);
        let source = self.sources.get_mut(name)?;
        let urgent = source.uses().any(|channel| old.channels.contains_key(channel));
        let routing = Routing { chain: part.component.chain, channels: channels.as_slice().into() };
        (source.channels, source.fingerprint) = (channels, part.fingerprint);
        Some(source.runner.reroute(Reroute { routing, urgent }))
    }
}
