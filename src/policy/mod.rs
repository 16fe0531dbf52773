//! Whether to try again, and how long to wait first. Policies are plain values that read no clock.

mod blame;
mod restart;

use std::time::Duration;

pub(crate) use self::blame::Blame;
pub use self::restart::{Restart, RestartPolicy};
pub(crate) use self::restart::{RestartDecision, RestartHistory, RunOutcome};

/// The pause of a runner that has nothing to do: one `increment` longer each time, up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub(crate) increment: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// Flume's `backoffSleepIncrement` and `maxBackoffSleep`.
    pub fn new(increment: Duration, max: Duration) -> Self {
        Self { increment, max }
    }

    pub(crate) fn delay(self, consecutive: u32) -> Duration {
        self.increment.saturating_mul(consecutive).min(self.max)
    }
}

/// One second more each time, up to five.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(5))
    }
}
