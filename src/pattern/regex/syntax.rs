//! The tree that a Java regular expression parses to.

use regex_syntax::hir::ClassUnicode;

use super::anchor::Anchor;

/// The upper bound of `*` and `+`.
pub(super) const UNBOUNDED: usize = usize::MAX;

/// A pattern with its flags already applied.
pub(super) enum Node {
    /// One character; a literal is a set of one.
    Set(ClassUnicode),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Alternation(Vec<Node>),
    Group(usize, Box<Node>),
    Repeat {
        body: Box<Node>,
        min: usize,
        max: usize,
        greedy: bool,
    },
    Atomic(Box<Node>),
    Look {
        body: Box<Node>,
        behind: bool,
        negated: bool,
    },
    Backreference(usize, Case),
}

/// Which letters equal their other case.
#[derive(Clone, Copy)]
pub(super) enum Case {
    Exact,
    Ascii,
    Unicode,
}

impl Node {
    /// Whether `test` holds for this node or for one inside it.
    pub(super) fn any(&self, test: &impl Fn(&Node) -> bool) -> bool {
        test(self)
            || match self {
                Self::Set(_) | Self::Anchor(_) | Self::Backreference(..) => false,
                Self::Sequence(nodes) | Self::Alternation(nodes) => {
                    nodes.iter().any(|n| n.any(test))
                }
                Self::Group(_, body)
                | Self::Atomic(body)
                | Self::Repeat { body, .. }
                | Self::Look { body, .. } => body.any(test),
            }
    }

    /// The fewest and the most characters that a match takes.
    pub(super) fn width(&self) -> (usize, usize) {
        match self {
            Self::Set(_) => (1, 1),
            Self::Anchor(_) | Self::Look { .. } => (0, 0),
            Self::Backreference(..) => (0, UNBOUNDED),
            Self::Group(_, body) | Self::Atomic(body) => body.width(),
            Self::Sequence(nodes) => (nodes.iter().map(Self::width))
                .fold((0, 0), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1))),
            Self::Alternation(nodes) => (nodes.iter().map(Self::width))
                .fold((UNBOUNDED, 0), |a, b| (a.0.min(b.0), a.1.max(b.1))),
            Self::Repeat { body, min, max, .. } => {
                let (fewest, most) = body.width();
                (fewest.saturating_mul(*min), most.saturating_mul(*max))
            }
        }
    }

    /// Whether this is a loop whose body can match nothing. Java ends such a loop at its first
    /// empty iteration and automata do not, so they agree that there is a match but not on its
    /// extent.
    pub(super) fn is_nullable_loop(&self) -> bool {
        matches!(self, Self::Repeat { body, max: 2.., .. } if body.width().0 == 0)
    }

    /// Whether a match can begin only at the start of the text.
    pub(super) fn is_anchored(&self) -> bool {
        match self {
            Self::Anchor(Anchor::Start) => true,
            Self::Sequence(nodes) => nodes.first().is_some_and(Self::is_anchored),
            Self::Alternation(nodes) => nodes.iter().all(Self::is_anchored),
            Self::Group(_, body) | Self::Atomic(body) => body.is_anchored(),
            _ => false,
        }
    }
}
