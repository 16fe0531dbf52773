//! Finds the event for which a sink rejects a whole batch, by halving the batches that it is given.

#[derive(Default)]
pub(super) struct RejectionSearch {
    /// The events of the last rejected batch which have not been written since.
    suspects: usize,
    /// Rejected events often come together. So after a find, batches start at one event and double.
    ramp: Option<usize>,
}

impl RejectionSearch {
    /// The most events for the next write.
    pub(super) fn limit(&self) -> usize {
        match self.suspects {
            0 => self.ramp.unwrap_or(usize::MAX),
            suspects => suspects.div_ceil(2),
        }
    }

    pub(super) fn written(&mut self, events: usize) {
        self.suspects = self.suspects.saturating_sub(events);
        self.ramp = self.ramp.and_then(|limit| limit.checked_mul(2));
    }

    pub(super) fn rejected(&mut self, events: usize) {
        self.suspects = events;
    }

    pub(super) fn found(&mut self) {
        *self = Self { suspects: 0, ramp: Some(1) };
    }
}
