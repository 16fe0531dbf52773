//! Checks each event that arrives against what was sent, and against the faults so far.

mod ledger;
mod tests;

use std::fmt;

pub use self::ledger::Ledger;
use crate::event::{self, STRESS_BODY};
use crate::layout::{Route, Stream};

/// A way in which the output differs from what the manual promises.
#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// A line that is not one whole event.
    Torn(String),
    /// An event that was not sent, or not to this route.
    Invented(String),
    Repeated(EventId),
    /// This event is missing, and a later one of its part has come.
    Skipped(EventId),
    /// This event and the rest of its part are missing.
    Missing(EventId),
}

/// An event's stream, part and number.
pub type EventId = (&'static str, usize, u64);

pub struct Audit {
    pub ledgers: Vec<Ledger>,
    stress_events: u64,
}

impl Audit {
    pub fn new(streams: &[Stream]) -> Self {
        Self { ledgers: streams.iter().copied().map(Ledger::new).collect(), stress_events: 0 }
    }

    /// Takes in a finished file of a route's output.
    pub fn read(&mut self, route: &Route, file: &[u8]) -> Result<(), Violation> {
        for line in String::from_utf8_lossy(file).split_inclusive('\n') {
            let torn = || Violation::Torn(line.to_owned());
            let body = line.strip_suffix('\n').ok_or_else(torn)?;
            if body.as_bytes() == STRESS_BODY {
                self.stress_events += 1;
                continue;
            }
            let (name, part, number) = event::fields(body).ok_or_else(torn)?;
            let ledger = self.ledgers.iter_mut().find(|ledger| ledger.stream.name == name);
            let ledger = ledger.filter(|it| event::body(&it.stream, part, number) == body);
            let ledger = ledger.ok_or_else(torn)?;
            if ledger.stream.route != *route || !ledger.was_sent(part, number) {
                return Err(Violation::Invented(body.to_owned()));
            }
            ledger.arrive(part, number)?;
        }
        Ok(())
    }

    /// Makes every event that is required by now due, for [`check_due`](Self::check_due).
    pub fn mark_due(&mut self) {
        self.ledgers.iter_mut().for_each(Ledger::mark_due);
    }

    /// Fails unless every event that is due has arrived.
    pub fn check_due(&self) -> Result<(), Violation> {
        self.ledgers.iter().try_for_each(Ledger::check_due)
    }

    /// The sums of [`Ledger::totals`].
    pub fn totals(&self) -> [u64; 5] {
        std::array::from_fn(|column| self.ledgers.iter().map(|it| it.totals()[column]).sum())
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |stream: &str, route: &str, cells: [String; 5]| {
            writeln!(out, "{stream:12}{route:14}{}", cells.map(|it| format!("{it:>13}")).concat())
        };
        let heads = ["sent", "arrived", "repeats", "allowed loss", "unanswered"];
        row("stream", "route", heads.map(String::from))?;
        for ledger in &self.ledgers {
            let Stream { name, route, .. } = ledger.stream;
            row(name, route.name, ledger.totals().map(|count| count.to_string()))?;
        }
        row("all", "", self.totals().map(|count| count.to_string()))?;
        writeln!(out, "and {} whole events of the stress source", self.stress_events)
    }
}
