//! Turns a count of acknowledged lines into one of events, which may have several lines each.

use std::collections::VecDeque;

/// The lines that a run has been given. In a format that is not text, each event counts as one.
#[derive(Default)]
pub(super) struct Lines {
    pub(super) sent: u64,
    pub(super) acknowledged: u64,
    /// For each event of several lines that is not finished: the lines before it, and those up to its end.
    long_events: VecDeque<(u64, u64)>,
    /// The lines of finished events, beyond the first of each.
    continuations: u64,
}

impl Lines {
    /// Notes `events` that have one line each.
    pub(super) fn add_short(&mut self, events: usize) {
        self.sent += events as u64;
    }

    /// Notes one event.
    pub(super) fn add(&mut self, lines: usize) {
        let before = self.sent;
        self.sent += lines.max(1) as u64;
        if lines > 1 {
            self.long_events.push_back((before, self.sent));
        }
    }

    /// The number of events whose last line is acknowledged.
    pub(super) fn finished_events(&mut self) -> u64 {
        while let Some((start, end)) = self.long_events.pop_front_if(|it| it.1 <= self.acknowledged)
        {
            self.continuations += end - start - 1;
        }
        let unfinished = self.long_events.front().map_or(u64::MAX, |(start, _)| *start);
        self.acknowledged.min(unfinished) - self.continuations
    }
}
