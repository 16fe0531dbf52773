//! Finds the position in a run's output, and the lines that an earlier run has put already.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::codec::{Frames, JsonFields, is_continued};
use crate::event::{Batch, EventRef};
#[cfg(feature = "java-regex")]
use crate::pattern::Pattern;

/// A cursor goes into an argument and into every mark, so a longer text is not taken for one.
const MAX_CURSOR_BYTES: usize = 4096;

/// How far a command's output has been read. A multi-line record counts as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(in crate::source::exec) struct Position {
    /// The cursor of the last whole line that had one.
    cursor: Option<String>,
    /// The cursor before that one.
    previous: Option<String>,
    /// How many lines have had `cursor`.
    lines: u64,
    /// How many lines without a cursor have followed the last of those.
    trailing: u64,
    /// How many pieces of the next line have been read, if it is a long one.
    pieces: u64,
}

impl Position {
    /// The cursor to give the command.
    pub(super) fn resume_from(&self, step_back: bool) -> Option<&str> {
        if step_back { &self.previous } else { &self.cursor }.as_deref()
    }

    fn add_line(&mut self, cursor: Option<String>) {
        self.pieces = 0;
        if cursor.is_none() {
            self.trailing += 1;
            return;
        }
        if cursor != self.cursor {
            self.previous = std::mem::replace(&mut self.cursor, cursor);
            self.lines = 0;
        }
        self.lines += 1;
        self.trailing = 0;
    }
}

/// What a cursor is. One of another kind means nothing to the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Text,
    Lines,
    Bytes,
}

/// Where a line's cursor comes from.
#[derive(Clone)]
pub(super) enum Rule {
    Text { finder: Finder, allows_dash: bool },
    Lines,
    Bytes,
}

#[derive(Clone)]
pub(super) enum Finder {
    #[cfg(feature = "java-regex")]
    Regex(Box<Pattern>),
    Json(JsonFields),
}

impl Finder {
    #[cfg(feature = "java-regex")]
    pub(super) fn regex(text: &str) -> Result<Self, String> {
        match Pattern::new(text).map_err(|error| error.to_string())? {
            pattern if pattern.group_count() > 0 => Ok(Self::Regex(pattern.into())),
            _ => Err("it needs a group, in parentheses, around the position".into()),
        }
    }

    #[cfg(not(feature = "java-regex"))]
    pub(super) fn regex(_: &str) -> Result<Self, String> {
        Err("this build lacks the `java-regex` feature".into())
    }

    fn find(&mut self, line: &[u8]) -> Option<String> {
        match self {
            #[cfg(feature = "java-regex")]
            Self::Regex(pattern) => {
                let group = pattern.captures(line).ok()??.get(1)?;
                str::from_utf8(&line[group]).ok().map(str::to_owned)
            }
            Self::Json(fields) => {
                let mut found = None;
                fields.read(line, |_, value| found = Some(value.to_owned()));
                found
            }
        }
    }
}

impl Rule {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Text { .. } => Kind::Text,
            Self::Lines => Kind::Lines,
            Self::Bytes => Kind::Bytes,
        }
    }

    /// The cursor in a line, if it has one that a command can be given.
    fn cursor_in(&mut self, line: EventRef<'_>) -> Option<String> {
        let Self::Text { finder, allows_dash } = self else { return None };
        finder.find(line.body()).filter(|cursor| {
            (1..=MAX_CURSOR_BYTES).contains(&cursor.len())
                && !cursor.contains('\0')
                && (*allows_dash || !cursor.starts_with('-'))
        })
    }
}

/// Follows the position through the output of one run.
pub(in crate::source::exec) struct Tracker {
    rule: Rule,
    position: Position,
    /// The count at which this run began, if the cursor is one.
    first_count: u64,
    /// The whole lines that have been added in this run.
    new_lines: u64,
    /// The cursor in the first piece of the long line that is being read.
    long_line_cursor: Option<String>,
    /// Set until the run has printed something new.
    replay: Option<Replay>,
}

/// What a run may still print that an earlier one has put.
struct Replay {
    expected: Position,
    step_back: bool,
    /// Whether a line with a cursor has been repeated.
    has_begun: bool,
    /// The verdict on the long line whose pieces are coming.
    long_line: Option<Verdict>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// It comes before the run's first cursor, so there is no telling whether it was put before.
    Unplaced,
    Repeated,
    New,
}

/// How a batch begins.
#[derive(Default)]
pub(in crate::source::exec) struct Opening {
    /// The lines that have no position, and come before the run's first that has.
    pub(in crate::source::exec) unplaced: Batch,
    /// How many events an earlier run has put.
    pub(in crate::source::exec) repeated: usize,
    /// Whether lines shared the last position, and the command has gone on after all of them.
    pub(in crate::source::exec) may_have_gap: bool,
}

impl Opening {
    /// The index of the first event that advances the position.
    pub(in crate::source::exec) fn first_new(&self) -> usize {
        self.unplaced.len() + self.repeated
    }
}

impl Replay {
    fn judge(&mut self, cursor: Option<String>) -> Verdict {
        let expected = &mut self.expected;
        match cursor {
            Some(_) if cursor == expected.cursor && expected.lines > 0 => {
                expected.lines -= 1;
                expected.previous = None;
            }
            Some(_) if cursor == expected.previous && self.step_back => {}
            None if !self.has_begun => return Verdict::Unplaced,
            None if expected.lines > 0 => {}
            None if expected.trailing > 0 => expected.trailing -= 1,
            _ => return Verdict::New,
        }
        self.has_begun = true;
        Verdict::Repeated
    }
}

impl Tracker {
    pub(super) fn new(rule: Rule, position: Position, step_back: bool) -> Self {
        let first_count = position.cursor.as_ref().and_then(|count| count.parse().ok());
        let replay =
            Replay { expected: position.clone(), step_back, has_begun: false, long_line: None };
        Self {
            rule,
            // The pieces are counted again as they are repeated.
            position: Position { pieces: 0, ..position },
            first_count: first_count.unwrap_or(0),
            new_lines: 0,
            long_line_cursor: None,
            replay: Some(replay),
        }
    }

    pub(in crate::source::exec) fn counts_bytes(&self) -> bool {
        self.rule.kind() == Kind::Bytes
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    /// Passes over the events at the start of `batch` that do not advance the position.
    pub(in crate::source::exec) fn open(&mut self, batch: &Batch) -> Opening {
        let Some(mut replay) = self.replay.take() else { return Opening::default() };
        let (mut unplaced, mut opening) = (0, Opening::default());
        let mut is_over = false;
        for event in batch.iter() {
            let verdict = match (replay.long_line, &self.rule) {
                (Some(verdict), _) => verdict,
                (None, Rule::Text { .. }) => replay.judge(self.rule.cursor_in(event)),
                (None, _) => Verdict::New,
            };
            replay.long_line = is_continued(event).then_some(verdict);
            match verdict {
                Verdict::Unplaced => unplaced += 1,
                Verdict::Repeated => opening.repeated += 1,
                Verdict::New
                    if is_continued(event) && self.position.pieces < replay.expected.pieces =>
                {
                    self.add(event);
                    opening.repeated += 1;
                }
                Verdict::New => {
                    is_over = true;
                    break;
                }
            }
        }
        opening.unplaced = batch.clone().split_to(unplaced);
        opening.may_have_gap = is_over
            && !replay.has_begun
            && !replay.step_back
            && (replay.expected.lines > 1 || replay.expected.trailing > 0);
        self.replay = (!is_over).then_some(replay);
        opening
    }

    /// Moves the position past the events in `range`, which must not be empty.
    pub(super) fn advance(&mut self, frames: &Frames, range: Range<usize>) {
        let events = |range: Range<usize>| range.filter_map(|index| frames.batch.get(index));
        // Only pieces have headers of their own. Without any, the last few lines are all that matter.
        let are_whole = frames.batch.shares_headers();
        if let Rule::Text { .. } = self.rule {
            let start = if are_whole { self.last_change(&frames.batch, &range) } else { None };
            for event in events(start.unwrap_or(range.start)..range.end) {
                self.add(event);
            }
            return;
        }
        let open_pieces = events(range.clone()).rev().take_while(|it| is_continued(*it)).count();
        let end = range.end - open_pieces;
        if end > range.start {
            self.new_lines += match are_whole {
                true => range.len(),
                false => events(range).filter(|event| !is_continued(*event)).count(),
            } as u64;
            let count = match self.rule {
                Rule::Bytes => frames.starts.get(end).copied().unwrap_or(frames.end),
                _ => self.new_lines,
            };
            let cursor = Some(self.first_count.saturating_add(count).to_string());
            self.position = Position { cursor, ..Position::default() };
        }
        self.position.pieces += open_pieces as u64;
    }

    /// The last line in `range` whose cursor is not the last one there.
    fn last_change(&mut self, batch: &Batch, range: &Range<usize>) -> Option<usize> {
        let mut cursors = (range.clone().rev())
            .filter_map(|index| Some((index, self.rule.cursor_in(batch.get(index)?)?)));
        let (_, last) = cursors.next()?;
        cursors.find(|(_, cursor)| *cursor != last).map(|(index, _)| index)
    }

    /// A long line has the cursor of its first piece, which counts once the line is whole.
    fn add(&mut self, event: EventRef<'_>) {
        let cursor = match self.position.pieces {
            0 => self.rule.cursor_in(event),
            _ => self.long_line_cursor.take(),
        };
        if is_continued(event) {
            self.long_line_cursor = cursor;
            self.position.pieces += 1;
        } else {
            self.position.add_line(cursor);
        }
    }
}
