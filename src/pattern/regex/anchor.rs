//! Assertions about a position, as Java 17 defines them.

use std::sync::LazyLock;

use regex_syntax::hir::ClassUnicode;

use super::{class, utf8};

/// How far back `\b` looks for the letter under a pile of combining marks.
const MAX_MARKS: usize = 32;

/// A zero-width assertion. With `unix`, only LF ends a line.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    /// `\A`, and `^` by default.
    Start,
    /// `\z`.
    End,
    /// `\Z`, and `$` by default: the end, or before a final line terminator.
    LastLineEnd { unix: bool },
    /// `(?m)^`.
    LineStart { unix: bool },
    /// `(?m)$`.
    LineEnd { unix: bool },
    /// `\b` and `\B`.
    Boundary { negated: bool, unicode: bool },
    /// `\G`.
    PreviousEnd,
}

impl Anchor {
    pub(super) fn holds(self, text: &[u8], at: usize, previous_end: usize) -> bool {
        let (before, after) = text.split_at(at);
        let breaks = |side: Option<(char, usize)>, unix: bool| match side {
            Some((c, _)) if unix => c == '\n',
            Some((c, _)) => ends_line(c) && !(before.ends_with(b"\r") && after.starts_with(b"\n")),
            None => true,
        };
        match self {
            Self::Start => before.is_empty(),
            Self::End => after.is_empty(),
            Self::PreviousEnd => at == previous_end,
            Self::LineStart { unix } => !after.is_empty() && breaks(utf8::last(before), unix),
            Self::LineEnd { unix } => breaks(utf8::first(after), unix),
            Self::LastLineEnd { unix } => {
                let next = utf8::first(after);
                breaks(next, unix)
                    && (after == b"\r\n" || next.is_none_or(|(_, len)| len == after.len()))
            }
            Self::Boundary { negated, unicode } => {
                let right =
                    utf8::step(text, at).is_some_and(|to| ends_in_word(&text[..to], unicode));
                (ends_in_word(before, unicode) != right) != negated
            }
        }
    }
}

pub(super) fn ends_line(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Whether `text` ends in a word character, for `\b`. Unlike `\w`, Java 17's `\b` knows every
/// script, and treats a combining mark like the character that it follows.
fn ends_in_word(mut text: &[u8], unicode: bool) -> bool {
    static SETS: LazyLock<[ClassUnicode; 3]> =
        LazyLock::new(|| [r"\w", r"\pL\p{Nd}", r"\p{Mn}"].map(class::of));
    match utf8::last(text) {
        None => return false,
        Some((c, _)) if c.is_ascii() => return c == '_' || c.is_ascii_alphanumeric(),
        Some((c, _)) if unicode => return class::contains(&SETS[0], c),
        Some(_) => {}
    }
    let [_, letters, marks] = &*SETS;
    for _ in 0..MAX_MARKS {
        match utf8::last(text) {
            Some((c, len)) if class::contains(marks, c) => text = &text[..text.len() - len],
            base => return base.is_some_and(|(c, _)| class::contains(letters, c)),
        }
    }
    false
}
