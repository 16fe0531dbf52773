//! Java regular expressions, and the choice of engine for each search.
//!
//! A regular expression is parsed once, to a tree that two engines share. An automaton searches
//! wherever it gives the same answer as Java. A backtracker with a memo and a step budget extracts
//! the groups of a match, and searches where an automaton cannot: for lookaround, atomic groups and
//! backreferences, and in the texts on which Java's `$`, `\b` or `.` differ from an automaton's.
//!
//! `fancy-regex` does not do this job. Its syntax and its `\w`, `$` and `(?i)` are not Java's, its
//! `.` stops at a byte that is not UTF-8, so a mask would miss such a line, and it has no memo, so
//! it gives up on patterns that finish here.

mod anchor;
mod automaton;
mod backtrack;
mod class;
mod parse;
mod program;
mod replacement;
mod syntax;
mod utf8;

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memrchr};

use self::automaton::{Automaton, Conditions, Guarantee};
use self::backtrack::Backtracker;
use self::program::Program;
pub(crate) use self::replacement::Replacement;
use self::syntax::Node;
use super::PatternError;

/// An automaton may read to the end of the text for every match. After it could have read this
/// many bytes, a replacement goes on with the backtracker, whose memo lasts between matches.
const MAX_RESCAN: usize = 1 << 28;

/// A search ran past its step budget, so whether the pattern matches is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the pattern needs too much backtracking on this text")]
pub(crate) struct BudgetExceeded;

/// A Java 17 regular expression over bytes, in which each invalid UTF-8 byte reads as U+FFFD.
///
/// It holds its own scratch space, so searches take `&mut self` and neither lock nor allocate.
/// Clones share the compiled form.
#[derive(Clone)]
pub(crate) struct Pattern {
    text: Arc<str>,
    names: Arc<[Option<String>]>,
    exact: Option<Automaton>,
    conditions: Conditions,
    has_nullable_loop: bool,
    longest_match: usize,
    /// A prefilter: an automaton that rules out texts which cannot match, before the backtracker
    /// runs.
    superset: Option<Automaton>,
    lines: Option<Automaton>,
    backtracker: Box<Backtracker>,
}

/// The groups of one match.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Captures<'a> {
    slots: &'a [Option<usize>],
}

impl Captures<'_> {
    /// Where a group matched, if it took part. Group 0 is the whole match.
    pub(crate) fn get(&self, group: usize) -> Option<Range<usize>> {
        let [start, end] = *self.slots.as_chunks().0.get(group)?;
        Some(start?..end?)
    }
}

/// Which engine searches one text.
#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    Automaton,
    Backtracker,
    NoMatch,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Result<Self, PatternError> {
        let (node, names) = parse::parse(text)?;
        let program = Program::new(&node, names.len() + 1)?;
        let exact = Automaton::new(&node, Guarantee::Exact);
        let conditions = Conditions::of(&node);
        let build = |guarantee, wanted: bool| wanted.then(|| Automaton::new(&node, guarantee))?;
        Ok(Self {
            text: text.into(),
            names: names.into(),
            superset: build(Guarantee::Superset, exact.is_none() || !conditions.always_hold()),
            lines: build(Guarantee::Lines, !program.anchored).filter(Automaton::is_accelerated),
            exact,
            conditions,
            has_nullable_loop: node.any(&Node::is_nullable_loop),
            longest_match: node.width().1,
            backtracker: Backtracker::new(program).into(),
        })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether an automaton can run it, in time that grows only with the text's length.
    pub(crate) fn has_automaton(&self) -> bool {
        self.exact.is_some()
    }

    /// The number of groups, without group 0.
    pub(crate) fn group_count(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<usize> {
        Some(1 + self.names.iter().position(|known| known.as_deref() == Some(name))?)
    }

    /// Whether the pattern matches anywhere: Java's `find()`.
    #[inline]
    pub(crate) fn is_match(&mut self, text: &[u8]) -> Result<bool, BudgetExceeded> {
        let Some(exact) = &mut self.exact else { return Ok(self.captures(text)?.is_some()) };
        let text = self.backtracker.program().without_leading_run(text);
        // The conditions take a pass over the whole text, which most matches do not need.
        let found = exact.detect(text, 0).is_some();
        if found && self.conditions.trust_matches() || self.conditions.hold(text) {
            return Ok(found);
        }
        Ok(self.captures(text)?.is_some())
    }

    /// Whether the pattern matches all of `text`: Java's `matches()`.
    pub(crate) fn matches_whole(&mut self, text: &[u8]) -> Result<bool, BudgetExceeded> {
        Ok(self.begin(text) != Strategy::NoMatch && self.backtracker.matches_whole(text)?)
    }

    /// The groups of the first match.
    pub(crate) fn captures(&mut self, text: &[u8]) -> Result<Option<Captures<'_>>, BudgetExceeded> {
        let strategy = self.begin(text);
        self.find(text, 0, strategy)
    }

    /// Appends `text` to `out` with every match replaced, and tells whether there was any.
    /// After an error `out` is as it was.
    pub(crate) fn replace_all(
        &mut self,
        text: &[u8],
        replacement: &Replacement,
        out: &mut Vec<u8>,
    ) -> Result<bool, BudgetExceeded> {
        let mut strategy = self.begin(text);
        let original = out.len();
        let mut copied = 0;
        let mut matches = 0_usize;
        let mut next = Some(0);
        while let Some(from) = next
            && let Some(groups) =
                self.find(text, from, strategy).inspect_err(|_| out.truncate(original))?
            && let Some(span) = groups.get(0)
        {
            out.extend_from_slice(&text[copied..span.start]);
            replacement.expand(text, groups, out);
            copied = span.end;
            next = if span.is_empty() { utf8::step(text, copied) } else { Some(copied) };
            matches += 1;
            if matches.saturating_mul(text.len().min(self.longest_match)) > MAX_RESCAN {
                strategy = Strategy::Backtracker;
            }
        }
        out.extend_from_slice(&text[copied..]);
        Ok(matches > 0)
    }

    /// The lines of `buffer` (without their LF) for which [`Self::is_match`] is not `Ok(false)`,
    /// each with `Ok` if it matches and `Err` if that is unknown.
    pub(crate) fn matching_lines(
        &mut self,
        buffer: &[u8],
    ) -> impl Iterator<Item = (Range<usize>, Result<(), BudgetExceeded>)> {
        let mut from = 0;
        std::iter::from_fn(move || {
            while from < buffer.len() {
                let inside = match &mut self.lines {
                    Some(lines) => lines.detect(buffer, from)?,
                    None => from,
                };
                let start = memrchr(b'\n', &buffer[from..inside]).map_or(from, |at| from + at + 1);
                let end = memchr(b'\n', &buffer[inside..]).map_or(buffer.len(), |at| inside + at);
                from = end + 1;
                let verdict = self.is_match(&buffer[start..end]);
                if verdict != Ok(false) && start < buffer.len() {
                    return Some((start..end, verdict.map(drop)));
                }
            }
            None
        })
    }

    fn begin(&mut self, text: &[u8]) -> Strategy {
        self.backtracker.begin(text);
        if self.exact.is_some() && self.conditions.hold(text) {
            Strategy::Automaton
        } else if self.superset.as_mut().is_some_and(|all| all.detect(text, 0).is_none()) {
            Strategy::NoMatch
        } else {
            Strategy::Backtracker
        }
    }

    fn find(
        &mut self,
        text: &[u8],
        mut from: usize,
        strategy: Strategy,
    ) -> Result<Option<Captures<'_>>, BudgetExceeded> {
        let backtracker = &mut self.backtracker;
        let found = match (strategy, &mut self.exact) {
            (Strategy::NoMatch, _) => false,
            // The automaton is quicker to find a match, and the backtracker to extract its groups.
            (Strategy::Automaton, Some(exact)) => {
                if !backtracker.program().anchored {
                    let Some(span) = exact.find(text, from) else { return Ok(None) };
                    from = span.start();
                    if self.names.is_empty() && !self.has_nullable_loop {
                        let slots = backtracker.slots();
                        slots.copy_from_slice(&[Some(from), Some(span.end())]);
                        return Ok(Some(Captures { slots }));
                    }
                }
                (backtracker.find(text, from))
                    .unwrap_or_else(|BudgetExceeded| exact.groups(text, from, backtracker.slots()))
            }
            _ => backtracker.find(text, from)?,
        };
        Ok(found.then(|| Captures { slots: backtracker.slots() }))
    }
}

setting_from_text!(Pattern, "A Java regular expression.");
