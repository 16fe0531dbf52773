//! Finds the one event on which a sink panics, by halving the batches that it is given.

#[derive(Default)]
pub(super) struct PoisonSearch {
    /// The events of the last batch that panicked which have not been written since.
    suspects: usize,
    /// Whether that batch was a single event.
    alone: bool,
    has_found: bool,
    /// Whether a write has worked since the last find, so that the sink is not simply broken.
    has_worked: bool,
}

pub(super) enum Finding {
    /// Nothing points to an event yet, so this counts as a crash.
    Crash,
    /// Go on at once, with a smaller batch.
    Closer,
    /// The event has panicked twice by itself.
    Poison,
}

impl PoisonSearch {
    /// The most events for the next write.
    pub(super) fn limit(&self) -> usize {
        if self.suspects == 0 { usize::MAX } else { self.suspects.div_ceil(2) }
    }

    pub(super) fn written(&mut self, events: usize) {
        self.suspects = self.suspects.saturating_sub(events);
        self.alone = false;
        self.has_worked = true;
    }

    pub(super) fn panicked(&mut self, events: usize) -> Finding {
        if self.alone && events == 1 {
            return Finding::Poison;
        }
        let expected = self.suspects > 0 || self.has_found && self.has_worked;
        self.suspects = events;
        self.alone = events == 1;
        if expected { Finding::Closer } else { Finding::Crash }
    }

    pub(super) fn set_aside(&mut self) {
        *self = Self { has_found: true, ..Self::default() };
    }
}
