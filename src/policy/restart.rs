//! Whether, and when, a command or component that has ended runs again.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Which exits are followed by a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Restart {
    /// None.
    #[default]
    #[serde(alias = "false")]
    Never,
    /// Those with a status other than 0, or by a signal.
    OnFailure,
    /// All.
    #[serde(alias = "true")]
    Always,
}

/// Maps a history of exits to "restart after this long" or "give up".
///
/// ```
/// use std::time::Duration;
/// use flumix::{Restart, RestartPolicy};
///
/// let second = Duration::from_secs(1);
/// let policy = RestartPolicy::new(Restart::OnFailure)
///     .throttle(second)
///     .exponential(2.0, 60 * second)
///     .limit(10, 600 * second);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct RestartPolicy {
    pub(crate) when: Restart,
    pub(crate) throttle: Duration,
    pub(crate) multiplier: f64,
    pub(crate) max_throttle: Duration,
    pub(crate) jitter: f64,
    pub(crate) healthy_after: Duration,
    pub(crate) limit: Option<(u32, Duration)>,
    pub(crate) interval: Option<Duration>,
}

/// How one run went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunOutcome {
    Succeeded,
    Failed,
    /// The run panicked, or was ended in order to restart it, so [`Restart`] has no say.
    Crashed,
}

/// What a policy needs to remember of earlier runs.
#[derive(Debug, Default)]
pub(crate) struct RestartHistory {
    /// Restarts since the last healthy run.
    consecutive_restarts: i32,
    /// The restarts inside the limit's window.
    recent: VecDeque<Instant>,
}

/// What follows a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RestartDecision {
    RunAfter(Duration),
    /// No further run is wanted.
    Finish,
    /// The restart limit is reached.
    GiveUp,
}

impl RestartPolicy {
    /// Restarts after the exits that `when` names, with Flume's fixed throttle of ten seconds.
    pub const fn new(when: Restart) -> Self {
        Self {
            when,
            throttle: Duration::from_secs(10),
            multiplier: 1.0,
            max_throttle: Duration::from_secs(300),
            jitter: 0.0,
            healthy_after: Duration::from_secs(60),
            limit: None,
            interval: None,
        }
    }

    /// The policy for a component that has crashed: a pause of 1 s, doubling up to 30 s.
    pub(crate) const fn after_crash() -> Self {
        Self::new(Restart::OnFailure)
            .throttle(Duration::from_secs(1))
            .exponential(2.0, Duration::from_secs(30))
    }

    /// The pause between an exit and the restart.
    #[must_use]
    pub const fn throttle(self, throttle: Duration) -> Self {
        Self { throttle, ..self }
    }

    /// Multiplies the pause after each run that was not healthy, up to `max_throttle`.
    #[must_use]
    pub const fn exponential(self, multiplier: f64, max_throttle: Duration) -> Self {
        Self { multiplier, max_throttle, ..self }
    }

    /// Lengthens each pause by a random part of itself, up to `jitter` (0 to 1).
    #[must_use]
    pub const fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// A run that lasts this long is healthy, and takes the pause back to the first throttle.
    #[must_use]
    pub const fn healthy_after(self, healthy_after: Duration) -> Self {
        Self { healthy_after, ..self }
    }

    /// Gives up rather than restart more than `restarts` times within `window`.
    #[must_use]
    pub const fn limit(self, restarts: u32, window: Duration) -> Self {
        Self { limit: Some((restarts, window)), ..self }
    }

    /// Also starts a run this long after the last one started, or when it ends if that is later.
    #[must_use]
    pub const fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    pub(crate) fn decide(
        &self,
        history: &mut RestartHistory,
        run: Range<Instant>,
        outcome: RunOutcome,
    ) -> RestartDecision {
        let (lasted, failed) = (run.end - run.start, outcome != RunOutcome::Succeeded);
        let scheduled = self.interval.map(|interval| interval.saturating_sub(lasted));
        if lasted >= self.healthy_after || scheduled.is_some() && !failed {
            history.consecutive_restarts = 0;
        }
        let restart = match self.when {
            _ if outcome == RunOutcome::Crashed => true,
            Restart::Never => false,
            Restart::OnFailure => failed,
            Restart::Always => failed || scheduled.is_none(),
        };
        if !restart {
            return scheduled.map_or(RestartDecision::Finish, RestartDecision::RunAfter);
        }
        if let Some((restarts, window)) = self.limit {
            while history.recent.pop_front_if(|at| run.end - *at >= window).is_some() {}
            if history.recent.len() >= restarts as usize {
                return RestartDecision::GiveUp;
            }
            history.recent.push_back(run.end);
        }
        let pause = self.pause(history.consecutive_restarts);
        history.consecutive_restarts = history.consecutive_restarts.saturating_add(1);
        RestartDecision::RunAfter(scheduled.map_or(pause, |scheduled| scheduled.min(pause)))
    }

    fn pause(&self, consecutive_restarts: i32) -> Duration {
        let scale = |pause: Duration, factor: f64| {
            Duration::try_from_secs_f64(pause.as_secs_f64() * factor).unwrap_or(Duration::MAX)
        };
        let cap = self.max_throttle.max(self.throttle);
        let grown =
            scale(self.throttle, self.multiplier.powi(consecutive_restarts).min(f64::MAX)).min(cap);
        // Jitter only lengthens, so that attempts are never closer than the throttle.
        scale(grown, 1.0 + self.jitter * fastrand::f64())
    }
}
