//! The settings of sink groups.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use crate::config::{Build, Millis, Validator};

const HALF_A_MINUTE: Millis = Millis::new(30_000);

/// Gives all events to the working sink with the highest priority.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Failover {
    /// Each sink's priority. Those with none come last, and of equals the one listed first wins.
    #[serde(default)]
    priority: BTreeMap<String, i64>,
    /// The longest that a failed sink is left out. It is two seconds at first, and doubles.
    #[serde_inline_default(HALF_A_MINUTE)]
    maxpenalty: Millis,
    /// A sink has failed when a write or a sync takes this long. If 0, it may take any time.
    #[serde_inline_default(HALF_A_MINUTE)]
    timeout: Millis,
}

impl Failover {
    /// Prefers the sinks in the order in which they are listed.
    pub fn new() -> Self {
        Self { priority: BTreeMap::new(), maxpenalty: HALF_A_MINUTE, timeout: HALF_A_MINUTE }
    }

    /// Sets the longest that a failed sink is left out.
    #[must_use]
    pub fn max_penalty(self, penalty: Duration) -> Self {
        Self { maxpenalty: Millis(penalty), ..self }
    }

    /// Sets how long a write or a sync may take before the sink has failed.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Millis(timeout), ..self }
    }
}

/// Gives each batch to another of the working sinks.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct LoadBalance {
    /// Which sink is next.
    #[serde(default)]
    selector: Order,
    /// Leaves a failed sink out for two seconds, and twice as long each time. Otherwise, for one.
    #[serde(default)]
    backoff: bool,
    /// The longest that `backoff` leaves a sink out.
    #[serde(rename = "selector.maxTimeOut")]
    #[serde_inline_default(HALF_A_MINUTE)]
    max_time_out: Millis,
    /// A sink has failed when a write or a sync takes this long. If 0, it may take any time.
    #[serde_inline_default(HALF_A_MINUTE)]
    timeout: Millis,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// Each in turn.
    #[default]
    RoundRobin,
    /// Any.
    Random,
}

impl LoadBalance {
    /// Takes the sinks in turn.
    pub fn new() -> Self {
        Self {
            selector: Order::RoundRobin,
            backoff: false,
            max_time_out: HALF_A_MINUTE,
            timeout: HALF_A_MINUTE,
        }
    }

    /// Picks a sink at random.
    #[must_use]
    pub fn random(self) -> Self {
        Self { selector: Order::Random, ..self }
    }

    /// Leaves a failed sink out for twice as long each time, up to `max`.
    #[must_use]
    pub fn backoff(self, max: Duration) -> Self {
        Self { backoff: true, max_time_out: Millis(max), ..self }
    }

    /// Sets how long a write or a sync may take before the sink has failed.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Millis(timeout), ..self }
    }
}

impl Default for Failover {
    fn default() -> Self {
        Self::new()
    }
}

impl Default for LoadBalance {
    fn default() -> Self {
        Self::new()
    }
}

/// One sink, which runs as it would outside a group.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Alone {}

/// How the sinks of a group share its events. [`Failover`] and [`LoadBalance`] build one.
#[derive(Clone, Debug)]
pub struct SinkProcessor {
    pub(crate) rule: Rule,
    pub(crate) priority: BTreeMap<String, i64>,
    pub(crate) max_penalty: Duration,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Alone,
    Failover,
    RoundRobin,
    Random,
}

impl SinkProcessor {
    fn new(rule: Rule, Millis(max_penalty): Millis, Millis(timeout): Millis) -> Self {
        let timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
        Self { rule, priority: BTreeMap::new(), max_penalty, timeout }
    }
}

impl Build<SinkProcessor> for Failover {
    fn build(self, _: &mut Validator<'_>) -> SinkProcessor {
        let processor = SinkProcessor::new(Rule::Failover, self.maxpenalty, self.timeout);
        SinkProcessor { priority: self.priority, ..processor }
    }
}

impl Build<SinkProcessor> for LoadBalance {
    fn build(self, _: &mut Validator<'_>) -> SinkProcessor {
        let rule = match self.selector {
            Order::RoundRobin => Rule::RoundRobin,
            Order::Random => Rule::Random,
        };
        let max_penalty = if self.backoff { self.max_time_out } else { Millis::new(1000) };
        SinkProcessor::new(rule, max_penalty, self.timeout)
    }
}

impl Build<SinkProcessor> for Alone {
    fn build(self, _: &mut Validator<'_>) -> SinkProcessor {
        SinkProcessor::new(Rule::Alone, Millis::new(0), Millis::new(0))
    }
}
