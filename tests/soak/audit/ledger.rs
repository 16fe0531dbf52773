//! One stream's account: what was sent, what has arrived, and what the faults excuse.

use super::Breach;
use crate::event;
use crate::layout::{Channel, Source, Stream, Tier};

/// Events arrive in order, so a few counts say all about a part.
#[derive(Default)]
struct Part {
    sent: u64,
    /// Those that must arrive: all that were sent, or answered if the source answers.
    owed: u64,
    /// Those that must have arrived before the next faults.
    due: u64,
    arrived: u64,
    /// What had arrived at the last [`Ledger::age`], and at the one before. No fault repeats the
    /// latter.
    aging: u64,
    old: u64,
    is_replayable: bool,
    /// A clean stop has put all of it on disk.
    is_stored: bool,
    /// A kill may have cost its end.
    is_cut: bool,
}

pub struct Ledger {
    pub stream: Stream,
    parts: Vec<Part>,
    /// Whether a fault of this round may repeat events.
    may_repeat: bool,
    repeats: u64,
}

/// What the sender records.
impl Ledger {
    pub fn new(stream: Stream) -> Self {
        Self { stream, parts: Vec::new(), may_repeat: false, repeats: 0 }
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
            self.owe(number + 1);
        }
        event::body(&self.stream, self.part(), number)
    }

    /// Records that the agent has taken the first `count` events of the current part.
    pub fn owe(&mut self, count: u64) {
        let part = self.current();
        (part.owed, part.sent) = (count, part.sent.max(count));
    }

    /// Records that the agent has answered for `count` more events.
    pub fn answer(&mut self, count: u64) {
        self.current().owed += count;
    }

    /// Records that the current part's file is gone, so that it cannot be read again.
    pub fn delete_file(&mut self) {
        self.current().is_replayable = false;
    }
}

/// What the faults excuse. This is the table in `docs/durability.md`.
impl Ledger {
    pub fn note_kill(&mut self, tier: Tier) {
        let Stream { source, route, .. } = self.stream;
        // A network sink has no cursor.
        self.may_repeat |= route.hop.is_some();
        if tier == Tier::Hub {
            return;
        }
        let is_volatile = route.channel == Channel::Memory;
        for part in self.parts.iter_mut().filter(|part| part.old < part.sent) {
            self.may_repeat |= is_volatile && (source.is_replayable() || part.is_stored);
            let is_safe = part.is_replayable || part.is_stored || source.answers() && !is_volatile;
            part.is_cut |= !is_safe;
        }
    }

    /// Records a stop of the edge that kept every event.
    pub fn note_stop(&mut self) {
        self.parts.iter_mut().for_each(|part| part.is_stored = !part.is_replayable);
    }

    pub fn excuse_repeats(&mut self) {
        self.may_repeat = true;
    }

    /// Ends the excuses for repeats, once the faults are over and the audit is in balance.
    pub fn end_round(&mut self) {
        self.may_repeat = false;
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

    pub(super) fn arrive(&mut self, index: usize, number: u64) -> Result<(), Breach> {
        let part = &mut self.parts[index];
        if number > part.arrived {
            return Err(Breach::Skipped((self.stream.name, index, part.arrived)));
        } else if number == part.arrived {
            part.arrived += 1;
            part.sent = part.sent.max(part.arrived);
        } else if self.may_repeat && number >= part.old {
            self.repeats += 1;
        } else {
            return Err(Breach::Repeated((self.stream.name, index, number)));
        }
        Ok(())
    }

    /// How many events of a part have arrived, and how many were sent.
    pub fn progress(&self, part: usize) -> (u64, u64) {
        (self.parts[part].arrived, self.parts[part].sent)
    }

    pub(super) fn call_in(&mut self) {
        self.parts.iter_mut().for_each(|part| part.due = part.owed);
    }

    pub(super) fn balance(&self) -> Result<(), Breach> {
        match self.parts.iter().position(|part| part.arrived < part.due && !part.is_cut) {
            Some(index) => {
                Err(Breach::Missing((self.stream.name, index, self.parts[index].arrived)))
            }
            None => Ok(()),
        }
    }

    /// The events that were sent, have arrived, came again, went with a kill, and got no answer.
    pub(super) fn totals(&self) -> [u64; 5] {
        let sum = |count: fn(&Part) -> u64| self.parts.iter().map(count).sum();
        [
            sum(|part| part.sent),
            sum(|part| part.arrived),
            self.repeats,
            sum(|part| if part.is_cut { part.owed.saturating_sub(part.arrived) } else { 0 }),
            sum(|part| part.sent.saturating_sub(part.owed.max(part.arrived))),
        ]
    }
}
