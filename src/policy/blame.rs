//! Tells an event that kills a command from a command that is broken.

use crate::event::{Batch, Event, EventRef};

/// An event is to blame once this many runs in a row have failed on it.
const STRIKES: u32 = 3;
/// After this many events in a row were blamed, the command is likely to be at fault itself.
const MAX_IN_A_ROW: u32 = 8;

/// Counts the runs of a command that have failed on the same event.
///
/// A broken command fails on every event. So after [`MAX_IN_A_ROW`] events each takes twice as many
/// runs as the one before: an outage makes few dead letters, and the command is never stuck for good.
#[derive(Debug, Default)]
pub(crate) struct Blame {
    suspect: Option<Event>,
    strikes: u32,
    /// The events that were blamed since the command last worked.
    in_a_row: u32,
}

impl Blame {
    /// Notes a failed run, against the first of the events that the command had not finished.
    pub(crate) fn strike(&mut self, unfinished: &Batch) {
        let event = unfinished.get(0).map(EventRef::to_event);
        if self.suspect != event {
            self.suspect = event;
            self.strikes = 0;
        }
        self.strikes = self.strikes.saturating_add(1);
    }

    /// Whether enough runs have failed on the suspect to set it aside.
    pub(crate) fn is_proven(&self) -> bool {
        self.strikes >= self.strikes_needed()
    }

    /// Whether the next strike against the suspect is the last.
    pub(crate) fn is_nearly_proven(&self) -> bool {
        self.strikes.saturating_add(1) >= self.strikes_needed()
    }

    /// Notes that the suspect has been set aside.
    pub(crate) fn set_aside(&mut self) {
        *self = Self { in_a_row: self.in_a_row.saturating_add(1), ..Self::default() };
    }

    /// Notes that the command has finished an event, and so is past the suspect.
    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Notes that the command works on an event other than the suspect.
    pub(crate) fn trust_command(&mut self) {
        self.in_a_row = 0;
    }

    fn strikes_needed(&self) -> u32 {
        let doublings = self.in_a_row.saturating_sub(MAX_IN_A_ROW - 1);
        STRIKES.saturating_mul(2_u32.saturating_pow(doublings))
    }
}
