//! The operations on a Java regular expression that interceptors use. `no_regex.rs` has the same
//! methods.

use std::ops::Range;

use super::{Cost, checked, positions};
use crate::config::Validator;
use crate::event::{Batch, BoxError};
use crate::pattern::{Pattern, Replacement};

#[derive(Clone)]
pub(super) struct Regex(pub(super) Pattern);

impl Regex {
    pub(super) fn compile(text: &str, key: &str, validator: &mut Validator<'_>) -> Option<Self> {
        checked(Pattern::new(text), key, validator).map(Self)
    }

    pub(super) fn cost(&self) -> Cost {
        cost_of(&self.0)
    }

    pub(super) fn matches_whole(&mut self, text: &str) -> Result<bool, BoxError> {
        Ok(self.0.matches_whole(text.as_bytes())?)
    }

    /// The first group of the first match, or the whole match if the pattern has no group.
    pub(super) fn find(&mut self, text: &[u8]) -> Result<Option<Range<usize>>, BoxError> {
        let group = self.0.group_count().min(1);
        Ok(self.0.captures(text)?.and_then(|groups| groups.get(group)))
    }

    /// The texts between the matches.
    pub(super) fn split(&mut self, text: &str) -> Result<Vec<String>, BoxError> {
        let mut lines = Vec::new();
        self.0.replace_all(text.as_bytes(), &Replacement::new("\n", &self.0)?, &mut lines)?;
        Ok(String::from_utf8(lines)?.lines().map(str::to_owned).collect())
    }

    /// The indexes of the events whose bodies hold a match.
    pub(super) fn matching(&mut self, batch: &Batch) -> Result<Vec<usize>, BoxError> {
        let one_each = |lines: &&[u8]| memchr::memchr_iter(b'\n', lines).count() == batch.len();
        let Some(lines) = batch.as_lines().filter(one_each) else {
            return Ok(positions(batch, |event| self.0.is_match(event.body()))?);
        };
        // One search over all bodies skips the lines between matches at the speed of memory.
        let mut events = batch.iter();
        let mut index = 0;
        let mut start = 0;
        let mut matching = Vec::new();
        for (line, verdict) in self.0.matching_lines(lines) {
            verdict?;
            while start < line.start
                && let Some(event) = events.next()
            {
                index += 1;
                start += event.body().len() + 1;
            }
            matching.push(index);
        }
        Ok(matching)
    }
}

/// A pattern that only the backtracker can run may take long on even a short text.
pub(super) fn cost_of(pattern: &Pattern) -> Cost {
    if pattern.has_automaton() { Cost::Linear } else { Cost::Unbounded }
}
