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
    /// In how many puts `events` that take `pace` flow evenly.
    pub(super) fn steps(pace: Duration, events: usize) -> u32 {
        let steps = pace.as_nanos().div_ceil(STEP.as_nanos()).min(events as u128);
        u32::try_from(steps).unwrap_or(u32::MAX).max(1)
    }

    /// When more events may pass, unless that is now.
    pub(super) fn closed_until(&self) -> Option<Instant> {
        self.paid.filter(|paid| *paid > Instant::now())
    }

    pub(super) fn charge(&mut self, pace: Duration) {
        if !pace.is_zero() {
            let now = Instant::now();
            let earliest = now.checked_sub(STEP).unwrap_or(now);
            self.paid = Some(self.paid.map_or(now, |paid| paid.max(earliest)) + pace);
        }
    }
}
