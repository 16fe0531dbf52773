//! Keeps a source to its rate limit.

use std::time::Duration;

use tokio::time::Instant;

/// The time that one put may stand for, and the most that an idle source saves up.
const STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Throttle {
    /// When the events so far are paid for.
    paid: Option<Instant>,
}

impl Throttle {
    /// How many events flow evenly in one put, if each takes `pace`.
    pub(super) fn events_in_a_put(pace: Duration) -> usize {
        let events = STEP.as_nanos().checked_div(pace.as_nanos()).unwrap_or(u128::MAX);
        usize::try_from(events).unwrap_or(usize::MAX).max(1)
    }

    /// When more events may pass, unless that is now.
    pub(super) fn closed_until(&self) -> Option<Instant> {
        self.paid.filter(|paid| *paid > Instant::now())
    }

    pub(super) fn charge(&mut self, pace: Duration, events: usize) {
        if !pace.is_zero() {
            let now = Instant::now();
            let earliest = now.checked_sub(STEP).unwrap_or(now);
            self.paid = Some(
                self.paid.map_or(now, |paid| paid.max(earliest)) + pace.mul_f64(events as f64),
            );
        }
    }
}
