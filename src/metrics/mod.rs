//! What components count: a [`Metric`] for each built-in counter and gauge.
//!
//! A component gets a metric's [`Counter`] from its [`Monitor`](crate::Monitor), and a
//! [`ComponentStatus`](crate::lifecycle::ComponentStatus) shows the value. Names that begin with a capital are
//! Flume's. Declare a metric of your own as a constant:
//!
//! ```
//! use flumix::{Monitor, metrics::Metric};
//!
//! const SESSIONS: Metric = Metric::gauge("sessions.open", "Sessions that are open.");
//!
//! fn record(monitor: &Monitor, sessions: u64) {
//!     monitor.counter(SESSIONS).set(sessions);
//!     // A name alone stands for a counter without help text.
//!     monitor.counter("sessions.checks").increment();
//! }
//! ```

mod builtin;
mod counter;

use std::fmt;

pub use self::builtin::*;
pub use self::counter::Counter;
pub(crate) use self::counter::CounterGroup;

/// The declaration of a metric: its name, its kind and its help text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    name: &'static str,
    kind: MetricKind,
    help: &'static str,
}

/// How a metric's value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricKind {
    /// The value only rises.
    Counter,
    /// The value is a level, which rises and falls.
    Gauge,
}

impl Metric {
    /// A metric that only rises.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: MetricKind::Counter, help }
    }

    /// A metric that shows a level.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: MetricKind::Gauge, help }
    }

    /// The name in a status. Prometheus gets it in snake case, and gets seconds if it ends in `.ms`.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// Counter or gauge.
    pub const fn kind(self) -> MetricKind {
        self.kind
    }

    /// What the metric measures. It may be empty.
    pub const fn help(self) -> &'static str {
        self.help
    }
}

/// The built-in metric of that name, or else a counter without help text.
impl From<&'static str> for Metric {
    fn from(name: &'static str) -> Self {
        let builtin = builtin::ALL.iter().find(|metric| metric.name == name);
        builtin.copied().unwrap_or(Self::counter(name, ""))
    }
}

/// Gives the name, so that a look-up takes a metric or a name.
impl AsRef<str> for Metric {
    fn as_ref(&self) -> &str {
        self.name
    }
}

/// Shows the name.
impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// Shows Prometheus's word for the kind.
impl fmt::Display for MetricKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
        })
    }
}
