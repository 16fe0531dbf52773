//! What an agent says about itself.

use std::collections::HashSet;
use std::fmt;
use std::sync::OnceLock;

use parking_lot::RwLock;
use serde::Serialize;
use tokio::sync::watch;

use super::components::Components;
use crate::channel::Closed;
use crate::lifecycle::{ComponentKind, ComponentStatus, Health, LifecycleState, Subscribers, now};
use crate::metrics::{DELIVERED, DROPPED, SET_ASIDE};

/// Batches are admitted whole, so a full channel seldom reaches its limit exactly.
const NEARLY_FULL: f64 = 0.9;

/// Every component's state, health and counters at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AgentStatus {
    /// That moment, in milliseconds since 1970.
    pub at: u64,
    /// The sources, then the channels, then the sinks, each in the order of their names.
    pub components: Vec<ComponentStatus>,
}

impl AgentStatus {
    /// Adds what shows only beside a component's neighbours.
    pub(super) fn new(mut components: Vec<ComponentStatus>) -> Self {
        let channels_of = |kind, health| -> HashSet<String> {
            let users = components.iter().filter(|it| it.kind == kind && it.health == health);
            users.flat_map(|user| user.channels.clone()).collect()
        };
        let served = channels_of(ComponentKind::Sink, Health::Ok);
        let awaited = channels_of(ComponentKind::Source, Health::Blocked);
        for channel in components.iter_mut().filter(|it| it.backlog() > 0) {
            let has_room = channel.fill() < NEARLY_FULL && !awaited.contains(&channel.name);
            if channel.health == Health::Ok && !has_room && !served.contains(&channel.name) {
                channel.health = Health::Full;
            }
        }
        Self { at: now(), components }
    }

    /// The components that keep the agent from taking in events, so none while it is ready.
    ///
    /// These are sources and channels that are starting, paused or in trouble, and all the sources
    /// once the last has ended. A sink is never among them.
    pub fn unready(&self) -> impl Iterator<Item = &ComponentStatus> {
        let mut sources = self.components.iter().filter(|it| it.kind == ComponentKind::Source);
        let all_ended = sources.all(|source| source.state == LifecycleState::Stop);
        self.components.iter().filter(move |it| match it.kind {
            ComponentKind::Source if it.state == LifecycleState::Stop => all_ended,
            ComponentKind::Source | ComponentKind::Channel => it.health != Health::Ok,
            ComponentKind::Sink => false,
        })
    }

    /// The source called `name`.
    pub fn source(&self, name: &str) -> Option<&ComponentStatus> {
        self.find(ComponentKind::Source, name)
    }

    /// The channel called `name`.
    pub fn channel(&self, name: &str) -> Option<&ComponentStatus> {
        self.find(ComponentKind::Channel, name)
    }

    /// The sink called `name`.
    pub fn sink(&self, name: &str) -> Option<&ComponentStatus> {
        self.find(ComponentKind::Sink, name)
    }

    /// The sum of one metric over all components. It takes a [`Metric`](crate::metrics::Metric) or a
    /// name.
    pub fn total(&self, metric: impl AsRef<str>) -> u64 {
        self.components.iter().map(|component| component.counter(&metric)).sum()
    }

    fn find(&self, kind: ComponentKind, name: &str) -> Option<&ComponentStatus> {
        self.components.iter().find(|component| component.kind == kind && component.name == name)
    }
}

/// What a director shares with the agent's handles.
#[derive(Default)]
pub(super) struct SharedStatus {
    pub(super) components: RwLock<Components>,
    pub(super) subscribers: Subscribers,
    /// Takes the place of the components when they have stopped.
    pub(super) last_status: OnceLock<AgentStatus>,
    /// Set when the agent has stopped.
    pub(super) report: watch::Sender<Option<ShutdownReport>>,
}

impl SharedStatus {
    pub(super) fn status(&self) -> AgentStatus {
        let components = self.components.read();
        self.last_status.get().cloned().unwrap_or_else(|| components.status())
    }
}

/// What was delivered in an agent's life, and what was not. An event that went to two channels
/// counts twice.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Events that sinks made durable. Those that a `forward` sink passed on count at the chain's end.
    pub delivered: u64,
    /// Events that are left on disk, for the next start to deliver.
    pub kept: u64,
    /// Events that were left in a channel which could not keep them. A source that can read them
    /// again will, and a channel further up a chain may still have them.
    pub undelivered: u64,
    /// Events that never reached a channel, and whose sender could not be told.
    pub dropped: u64,
    /// Those of the dropped events that a source still held at the stop's deadline.
    pub dropped_at_stop: u64,
    /// Events that became dead letters.
    pub set_aside: u64,
    /// What else is unfinished, each in a sentence: files that are staged for S3, dead letters that
    /// are to be sent again, the backlog of a channel that is gone, and a source or sink that the
    /// deadline cut short.
    pub leftovers: Vec<String>,
    /// Each component as it ended.
    pub status: AgentStatus,
}

impl ShutdownReport {
    /// Whether every event is delivered or kept.
    pub fn is_lossless(&self) -> bool {
        self.undelivered == 0 && self.dropped == 0
    }

    pub(super) fn count_closed(&mut self, channel: Closed) {
        self.kept += channel.kept;
        self.undelivered += channel.undelivered;
    }

    /// Adds what a component has delivered or dropped.
    pub(super) fn count(&mut self, status: &ComponentStatus) {
        if status.type_name != "forward" {
            self.delivered += status.counter(DELIVERED);
        }
        self.dropped += status.counter(DROPPED);
        self.set_aside += status.counter(SET_ASIDE);
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} events delivered", self.delivered)?;
        let rest = [
            (self.kept, "kept for the next start"),
            (self.undelivered, "not delivered"),
            (self.dropped, "dropped"),
            (self.set_aside, "set aside"),
        ];
        let mut rest = rest.iter().filter(|(events, _)| *events > 0);
        rest.try_for_each(|(events, fate)| write!(f, ", {events} {fate}"))?;
        self.leftovers.iter().try_for_each(|leftover| write!(f, "; {leftover}"))
    }
}
