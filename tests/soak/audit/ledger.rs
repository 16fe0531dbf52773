//! One stream's account: what was sent, what has arrived, and what the faults allow.

use std::ops::Range;

use super::Violation;
use crate::event;
use crate::layout::{Channel, Sink, Source, Stream, Tier};

/// One file, connection or run of a command. Its events arrive in order, so counts describe them.
#[derive(Default)]
struct Part {
    sent: u64,
    /// The events that must arrive: all that were sent or, if the source answers, acknowledged.
    required: u64,
    /// The events that must arrive before the next round begins.
    due: u64,
    arrived: u64,
    /// The events that had arrived at the last call of [`Ledger::age`].
    aging: u64,
    /// The events that had arrived at the call before that. No fault may repeat them.
    old: u64,
    /// The events whose output was deleted in this round, and that may each come once more.
    destroyed: Range<u64>,
    is_replayable: bool,
    /// Whether a clean stop has put all of the part's events on disk.
    is_stored: bool,
    /// Whether a kill may have lost the part's last events.
    may_lose_end: bool,
}

pub struct Ledger {
    pub stream: Stream,
    parts: Vec<Part>,
    /// Whether a fault of this round may repeat events.
    allows_duplicates: bool,
    repeats: u64,
}

/// What the sender records.
impl Ledger {
    pub fn new(stream: Stream) -> Self {
        Self { stream, parts: Vec::new(), allows_duplicates: false, repeats: 0 }
    }

    pub fn begin_part(&mut self) {
        self.parts
            .push(Part { is_replayable: self.stream.source.is_replayable(), ..Part::default() });
    }

    /// The part that is being sent.
    pub fn part(&self) -> usize {
        self.parts.len() - 1
    }

    fn current(&mut self) -> &mut Part {
        self.parts.last_mut().unwrap()
    }

    /// The body of the next event, which from now on counts as sent.
    pub fn send(&mut self) -> String {
        let number = self.current().sent;
        self.current().sent += 1;
        if !self.stream.source.answers() {
            self.require(number + 1);
        }
        event::body(&self.stream, self.part(), number)
    }

    /// Records that the agent has taken the first `count` events of the current part.
    pub fn require(&mut self, count: u64) {
        let part = self.current();
        (part.required, part.sent) = (count, part.sent.max(count));
    }

    /// Records that the agent has answered for `count` more events.
    pub fn answer(&mut self, count: u64) {
        self.current().required += count;
    }

    /// Records that the current part's file is gone, so that it cannot be read again.
    pub fn delete_file(&mut self) {
        self.current().is_replayable = false;
    }
}

/// The losses and duplicates that faults allow. This is the table in `docs/durability.md`.
impl Ledger {
    pub fn note_kill(&mut self, tier: Tier) {
        let Stream { source, route, .. } = self.stream;
        // A network sink has no cursor.
        self.allows_duplicates |= route.hop.is_some();
        if tier == Tier::Hub {
            return;
        }
        // Nor has a command.
        self.allows_duplicates |= route.sink == Sink::Exec;
        let is_volatile = route.channel == Channel::Memory;
        for part in self.parts.iter_mut().filter(|part| part.old < part.sent) {
            self.allows_duplicates |= is_volatile && (source.is_replayable() || part.is_stored);
            let is_safe = part.is_replayable || part.is_stored || source.answers() && !is_volatile;
            part.may_lose_end |= !is_safe;
        }
    }

    /// Records a stop of the edge that kept every event.
    pub fn note_stop(&mut self) {
        self.parts.iter_mut().for_each(|part| part.is_stored = !part.is_replayable);
    }

    /// How many events of each part have arrived.
    pub fn arrivals(&self) -> Vec<u64> {
        self.parts.iter().map(|part| part.arrived).collect()
    }

    /// Records that the events which arrived after `arrivals` were in files that were deleted.
    pub fn note_destroyed_since(&mut self, arrivals: &[u64]) {
        for (part, &before) in self.parts.iter_mut().zip(arrivals) {
            if before < part.arrived {
                part.destroyed = before..part.arrived;
            }
        }
    }

    pub fn allow_duplicates(&mut self) {
        self.allows_duplicates = true;
    }

    /// Forbids duplicates again, once the faults are over and every due event has arrived.
    pub fn end_round(&mut self) {
        self.allows_duplicates = false;
        self.parts.iter_mut().for_each(|part| part.destroyed = 0..0);
    }

    /// Puts the events that had arrived at the last call beyond the reach of any fault. Calls must
    /// be far enough apart for positions to be saved between them.
    pub fn age(&mut self) {
        for part in &mut self.parts {
            part.old = std::mem::replace(&mut part.aging, part.arrived);
        }
    }
}

/// What arrives.
impl Ledger {
    pub(super) fn was_sent(&self, part: usize, number: u64) -> bool {
        // The agent makes the events of `seq` itself.
        self.parts.get(part).is_some_and(|it| number < it.sent || self.stream.source == Source::Seq)
    }

    pub(super) fn arrive(&mut self, index: usize, number: u64) -> Result<(), Violation> {
        let part = &mut self.parts[index];
        if number > part.arrived {
            return Err(Violation::Skipped((self.stream.name, index, part.arrived)));
        } else if number == part.arrived {
            part.arrived += 1;
            part.sent = part.sent.max(part.arrived);
        } else if part.destroyed.contains(&number) {
            part.destroyed.start = number + 1;
            self.repeats += 1;
        } else if self.allows_duplicates && number >= part.old {
            self.repeats += 1;
        } else {
            return Err(Violation::Repeated((self.stream.name, index, number)));
        }
        Ok(())
    }

    /// How many events of a part have arrived, and how many were sent.
    pub fn progress(&self, part: usize) -> (u64, u64) {
        (self.parts[part].arrived, self.parts[part].sent)
    }

    pub(super) fn mark_due(&mut self) {
        self.parts.iter_mut().for_each(|part| part.due = part.required);
    }

    pub(super) fn check_due(&self) -> Result<(), Violation> {
        match self.parts.iter().position(|part| part.arrived < part.due && !part.may_lose_end) {
            Some(index) => {
                Err(Violation::Missing((self.stream.name, index, self.parts[index].arrived)))
            }
            None => Ok(()),
        }
    }

    /// The events that were sent, have arrived, came twice, were lost in a kill, and got no answer.
    pub(super) fn totals(&self) -> [u64; 5] {
        let sum = |count: fn(&Part) -> u64| self.parts.iter().map(count).sum();
        [
            sum(|part| part.sent),
            sum(|part| part.arrived),
            self.repeats,
            sum(
                |part| {
                    if part.may_lose_end { part.required.saturating_sub(part.arrived) } else { 0 }
                },
            ),
            sum(|part| part.sent.saturating_sub(part.required.max(part.arrived))),
        ]
    }
}
