//! What an agent says about itself.

use std::fmt;

use serde::Serialize;

use crate::counters::{DELIVERED, DROPPED};
use crate::lifecycle::{ComponentKind, ComponentStatus};

/// Every component's state, health and counters at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AgentStatus {
    /// The sources, then the channels, then the sinks, each in the order of their names.
    pub components: Vec<ComponentStatus>,
}

impl AgentStatus {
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

    /// The sum of one counter over all components.
    pub fn total(&self, counter: &str) -> u64 {
        self.components.iter().map(|component| component.counter(counter)).sum()
    }

    fn find(&self, kind: ComponentKind, name: &str) -> Option<&ComponentStatus> {
        self.components.iter().find(|component| component.kind == kind && component.name == name)
    }
}

/// What was delivered in an agent's life, and what was not. An event that went to two channels
/// counts twice.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Events that sinks made durable.
    pub delivered: u64,
    /// Events that are left on disk, for the next start to deliver.
    pub kept: u64,
    /// Events that were left in a channel which could not keep them. A source that can read them
    /// again will.
    pub undelivered: u64,
    /// Events that never reached a channel, and whose sender could not be told.
    pub dropped: u64,
    /// Each component as it ended.
    pub status: AgentStatus,
}

impl ShutdownReport {
    /// Whether every event is delivered or kept.
    pub fn is_lossless(&self) -> bool {
        self.undelivered == 0 && self.dropped == 0
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.delivered += other.delivered;
        self.kept += other.kept;
        self.undelivered += other.undelivered;
        self.dropped += other.dropped;
    }

    /// Adds what a channel held when it closed.
    pub(super) fn count_backlog(&mut self, backlog: u64, kept: bool) {
        *if kept { &mut self.kept } else { &mut self.undelivered } += backlog;
    }

    /// Adds what components have delivered or dropped.
    pub(super) fn count(&mut self, status: &AgentStatus) {
        self.delivered += status.total(DELIVERED);
        self.dropped += status.total(DROPPED);
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} events delivered", self.delivered)?;
        let rest = [
            (self.kept, "kept for the next start"),
            (self.undelivered, "not delivered"),
            (self.dropped, "dropped"),
        ];
        let mut rest = rest.iter().filter(|(events, _)| *events > 0);
        rest.try_for_each(|(events, fate)| write!(f, ", {events} {fate}"))
    }
}
