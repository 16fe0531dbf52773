//! What a component says about itself.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use super::{ComponentKind, Exit, LifecycleState};
use crate::metrics::{
    ACCEPTED, BACKLOG, BYTE_CAPACITY, BYTES_USED, CAPACITY, DELIVERED, Metric, PUT, STAGED,
};

/// A component as it was at one moment. Times are milliseconds since 1970.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ComponentStatus {
    /// Source, channel or sink.
    pub kind: ComponentKind,
    /// Its name.
    pub name: String,
    /// Its type, such as `exec`.
    pub type_name: String,
    /// The channels that a source puts into, or the one that a sink takes from.
    pub channels: Vec<String>,
    /// Where it is in its life.
    pub state: LifecycleState,
    /// Whether events get through it, and if not, why.
    pub health: Health,
    /// Whether a source is paused.
    pub paused: bool,
    /// What is wrong, or `None` while it is healthy.
    pub fault: Option<String>,
    /// Its latest fault or warning, which stays after it has recovered.
    pub last_error: Option<LastError>,
    /// The number of its latest run.
    pub run: u64,
    /// How its command last exited.
    pub last_exit: Option<Exit>,
    /// When its first run began.
    pub started_at: Option<u64>,
    /// When it ended, unless it is running.
    pub stopped_at: Option<u64>,
    /// The events that each source has put into a channel.
    pub inflow: BTreeMap<String, u64>,
    /// Its counters, by name.
    pub counters: BTreeMap<&'static str, u64>,
    /// The declaration of each of `counters`.
    #[serde(skip)]
    pub(crate) declarations: BTreeMap<&'static str, Metric>,
}

impl ComponentStatus {
    /// The value of a [`Metric`] or a name, or zero if the component has not used it.
    pub fn counter(&self, metric: impl AsRef<str>) -> u64 {
        self.counters.get(metric.as_ref()).copied().unwrap_or(0)
    }

    /// Each metric that the component has used, with its value.
    pub fn metrics(&self) -> impl Iterator<Item = (Metric, u64)> {
        self.declarations.values().map(|&metric| (metric, self.counter(metric)))
    }

    pub(crate) fn record(&mut self, values: impl IntoIterator<Item = (Metric, u64)>) {
        for (metric, value) in values {
            self.counters.insert(metric.name(), value);
            self.declarations.insert(metric.name(), metric);
        }
    }

    /// The events that a source has accepted, a channel has stored, or a sink has delivered.
    pub fn events(&self) -> u64 {
        self.counter(match self.kind {
            ComponentKind::Source => ACCEPTED,
            ComponentKind::Channel => PUT,
            ComponentKind::Sink => DELIVERED,
        })
    }

    /// The events that a channel holds.
    pub fn backlog(&self) -> u64 {
        self.counter(BACKLOG)
    }

    /// The files that an S3 sink has staged and not yet uploaded.
    pub fn staged_files(&self) -> u64 {
        self.counter(STAGED)
    }

    /// How full a channel is, from 0 to 1: in events or in bytes, whichever is nearer its limit.
    pub fn fill(&self) -> f64 {
        let share = |used, limit| self.counter(used) as f64 / self.counter(limit).max(1) as f64;
        share(BACKLOG, CAPACITY).max(share(BYTES_USED, BYTE_CAPACITY)).min(1.0)
    }
}

/// Shows the kind and the name, as in `source web`.
impl fmt::Display for ComponentStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name.escape_debug())
    }
}

/// Something that went wrong.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LastError {
    /// What was reported.
    pub message: String,
    /// When, in milliseconds since 1970.
    pub at: u64,
}

/// Whether events get through a component, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It works, or has nothing to do.
    Ok,
    /// It has not begun its first run.
    Starting,
    /// A source was told to pause.
    Paused,
    /// It ended by itself, or was stopped.
    Ended,
    /// A source has waited three seconds for room in a channel.
    Blocked,
    /// A channel has no room, and none of its sinks works.
    Full,
    /// A sink has been in one write or sync for three seconds.
    Stalled,
    /// It has a [fault](ComponentStatus::fault).
    Failing,
    /// It reached its restart limit.
    GaveUp,
}

impl Health {
    /// Whether events are held up by something that nobody asked for.
    pub(crate) fn is_trouble(self) -> bool {
        !matches!(self, Self::Ok | Self::Starting | Self::Paused | Self::Ended)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Starting => "starting",
            Self::Paused => "paused",
            Self::Ended => "ended",
            Self::Blocked => "blocked",
            Self::Full => "full",
            Self::Stalled => "stalled",
            Self::Failing => "failing",
            Self::GaveUp => "gave-up",
        })
    }
}

impl Serialize for Health {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
