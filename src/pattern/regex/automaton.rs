//! The linear-time engine: patterns handed to `regex-automata`.

use regex_automata::meta::{Cache, Regex};
use regex_automata::{Input, Match};
use regex_syntax::hir::{Class, Dot, Hir, Look, Repetition};
use regex_syntax::hir::{ClassBytes, ClassBytesRange};

use super::anchor::{Anchor, ends_line};
use super::syntax::{Node, UNBOUNDED};
use super::{class, utf8};

/// How an automaton's matches relate to Java's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guarantee {
    /// Java's answer, for text that meets the pattern's [`Conditions`].
    Exact,
    /// A match wherever Java has one, and perhaps elsewhere.
    Superset,
    /// A superset for each line of a buffer; no match crosses an LF.
    Lines,
}

#[derive(Clone)]
pub(super) struct Automaton {
    regex: Regex,
    cache: Box<Cache>,
}

impl Automaton {
    /// Gives `None` if no automaton can give that guarantee, or if it would take too much memory.
    pub(super) fn new(node: &Node, guarantee: Guarantee) -> Option<Self> {
        let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(2 << 20));
        let regex =
            Regex::builder().configure(config).build_from_hir(&lower(node, guarantee)?).ok()?;
        Some(Self { cache: regex.create_cache().into(), regex })
    }

    /// Whether it can skip ahead to a literal instead of stepping through every byte.
    pub(super) fn is_accelerated(&self) -> bool {
        self.regex.is_accelerated()
    }

    /// The first position from `from` on at which a match is certain.
    #[inline]
    pub(super) fn detect(&mut self, text: &[u8], from: usize) -> Option<usize> {
        let input = Input::new(text).range(from..).earliest(true);
        self.regex.search_half_with(&mut self.cache, &input).map(|end| end.offset())
    }

    pub(super) fn find(&mut self, text: &[u8], from: usize) -> Option<Match> {
        self.regex.search_with(&mut self.cache, &Input::new(text).range(from..))
    }

    /// Finds a match, and writes where each group begins and ends. This is usually slower than
    /// backtracking, but always takes linear time.
    pub(super) fn groups(&mut self, text: &[u8], from: usize, slots: &mut [Option<usize>]) -> bool {
        let mut found = vec![None; slots.len()];
        let input = Input::new(text).range(from..);
        let matched = self.regex.search_slots_with(&mut self.cache, &input, &mut found).is_some();
        for (slot, at) in slots.iter_mut().zip(found) {
            *slot = at.map(|at| at.get());
        }
        matched
    }
}

fn lower(node: &Node, guarantee: Guarantee) -> Option<Hir> {
    let exact = guarantee == Guarantee::Exact;
    let lines = guarantee == Guarantee::Lines;
    let all = |nodes: &[Node]| nodes.iter().map(|n| lower(n, guarantee)).collect::<Option<_>>();
    let repeat = |sub: Hir, min, max, greedy| {
        Hir::repetition(Repetition { min, max, greedy, sub: sub.into() })
    };
    Some(match node {
        Node::Set(set) => {
            let mut set = set.clone();
            if lines {
                set.difference(&class::range(0x0A, 0x0A));
            }
            let invalid = (!exact && class::contains(&set, char::REPLACEMENT_CHARACTER))
                .then(|| Class::Bytes(ClassBytes::new([ClassBytesRange::new(0x80, 0xFF)])));
            Hir::alternation(
                invalid.into_iter().chain([Class::Unicode(set)]).map(Hir::class).collect(),
            )
        }
        Node::Sequence(nodes) => Hir::concat(all(nodes)?),
        Node::Alternation(nodes) => Hir::alternation(all(nodes)?),
        Node::Repeat { body, min, max, greedy } => {
            let max = (*max != UNBOUNDED).then_some(*max as u32);
            repeat(lower(body, guarantee)?, *min as u32, max, *greedy)
        }
        Node::Group(index, body) if exact => Hir::capture(regex_syntax::hir::Capture {
            index: *index as u32,
            name: None,
            sub: lower(body, guarantee)?.into(),
        }),
        Node::Anchor(anchor) => Hir::look(match anchor {
            Anchor::Start if lines => Look::StartLF,
            Anchor::End if lines => Look::EndLF,
            Anchor::Start => Look::Start,
            Anchor::End => Look::End,
            _ if !exact => return Some(Hir::empty()),
            Anchor::LastLineEnd { .. } => Look::End,
            Anchor::LineStart { unix: true } => Look::StartLF,
            Anchor::LineStart { unix: false } => Look::StartCRLF,
            Anchor::LineEnd { unix: true } => Look::EndLF,
            Anchor::LineEnd { unix: false } => Look::EndCRLF,
            Anchor::Boundary { negated: false, .. } => Look::WordAscii,
            Anchor::Boundary { negated: true, .. } => Look::WordAsciiNegate,
            Anchor::PreviousEnd => return None,
        }),
        _ if exact => return None,
        Node::Group(_, body) | Node::Atomic(body) => lower(body, guarantee)?,
        Node::Look { .. } => Hir::empty(),
        Node::Backreference(..) => {
            repeat(Hir::dot(if lines { Dot::AnyByteExceptLF } else { Dot::AnyByte }), 0, None, true)
        }
    })
}

/// What a text must be like for an automaton's classes and anchors to mean what Java's do.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    ascii: bool,
    utf8: bool,
    ends_inside_a_line: bool,
    ascii_line_ends: bool,
}

impl Conditions {
    pub(super) fn of(node: &Node) -> Self {
        let has =
            |test: fn(&Anchor) -> bool| node.any(&|n| matches!(n, Node::Anchor(a) if test(a)));
        let multiline = has(|a| matches!(a, Anchor::LineStart { .. } | Anchor::LineEnd { .. }));
        Self {
            ascii: has(|a| matches!(a, Anchor::Boundary { .. })),
            utf8: node.any(
                &|n| matches!(n, Node::Set(set) if class::contains(set, char::REPLACEMENT_CHARACTER)),
            ),
            ends_inside_a_line: multiline || has(|a| matches!(a, Anchor::LastLineEnd { .. })),
            ascii_line_ends: multiline,
        }
    }

    pub(super) fn always_hold(self) -> bool {
        !(self.ascii || self.utf8 || self.ends_inside_a_line)
    }

    /// Whether the automaton's matches are also Java's in a text that fails the conditions. Invalid
    /// bytes can only hide a match, never cause one.
    pub(super) fn trust_matches(self) -> bool {
        !(self.ascii || self.ends_inside_a_line)
    }

    #[inline]
    pub(super) fn hold(self, text: &[u8]) -> bool {
        if self.ends_inside_a_line && utf8::last(text).is_none_or(|(c, _)| ends_line(c)) {
            return false;
        }
        if !(self.ascii || self.utf8 || self.ascii_line_ends) || text.is_ascii() {
            return true;
        }
        !self.ascii
            && simdutf8::basic::from_utf8(text).is_ok_and(|text| {
                !(self.ascii_line_ends && text.chars().any(|c| !c.is_ascii() && ends_line(c)))
            })
    }
}
