//! Compiles a pattern to instructions for the backtracking engine.

use regex_syntax::hir::ClassUnicode;

use super::anchor::Anchor;
use super::syntax::{Case, Node, UNBOUNDED};
use super::{PatternError, class, utf8};

/// How large a pattern may be once its counted groups are written out.
const MAX_NODES: usize = 50_000;

/// An instruction's column in the memo. It is `None` where a failure at one position may not recur,
/// as with backreferences.
pub(super) type Column = Option<usize>;

pub(super) enum Op {
    Literal(Vec<u8>),
    /// `min` characters of the set, then greedily up to `extra` more.
    Run {
        set: Box<Set>,
        min: usize,
        extra: usize,
        column: Column,
    },
    /// As few characters of the set as will do.
    Lazy {
        set: Box<Set>,
        column: Column,
    },
    Anchor(Anchor),
    /// Goes on at `first`, and at `second` if that fails.
    Fork {
        first: usize,
        second: usize,
        column: Column,
    },
    Jump(usize),
    /// Stores the position in a slot.
    Mark(usize),
    /// Sets a group, from its mark to here.
    Close {
        group: usize,
        mark: usize,
    },
    /// Leaves a loop if its current iteration has matched nothing.
    ExitIfEmpty {
        mark: usize,
        exit: usize,
    },
    Backreference(usize, Case),
    /// The subpattern of `Atomic`, `Ahead` and `Behind` follows the instruction, and ends with an
    /// `Accept` before `next`.
    Atomic {
        next: usize,
    },
    Ahead {
        negated: bool,
        next: usize,
    },
    Behind {
        negated: bool,
        width: (usize, usize),
        next: usize,
    },
    Accept,
}

pub(super) struct Set {
    /// True for the ASCII members only.
    ascii: [bool; 256],
    all: ClassUnicode,
}

impl Set {
    fn new(all: &ClassUnicode) -> Box<Self> {
        let ascii = std::array::from_fn(|b| b < 0x80 && class::contains(all, char::from(b as u8)));
        Box::new(Self { ascii, all: all.clone() })
    }

    /// Where the character at `at` ends, if it is a member.
    #[inline]
    pub(super) fn step(&self, text: &[u8], at: usize) -> Option<usize> {
        match *text.get(at)? {
            byte @ ..0x80 => self.ascii[usize::from(byte)].then_some(at + 1),
            _ => utf8::first(&text[at..])
                .and_then(|(c, len)| class::contains(&self.all, c).then_some(at + len)),
        }
    }

    /// Where the members from `at` on end.
    #[inline]
    pub(super) fn skip(&self, text: &[u8], mut at: usize) -> usize {
        loop {
            // Testing a block with one branch is what makes `.*` fast.
            while let Some(block) = text[at..].first_chunk::<8>()
                && block.iter().fold(true, |all, &byte| all & self.ascii[usize::from(byte)])
            {
                at += block.len();
            }
            for _ in 0..8 {
                let Some(next) = self.step(text, at) else { return at };
                at = next;
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Program {
    pub(super) ops: Vec<Op>,
    /// Counts group 0. Group n has slots 2n and 2n + 1; marks follow those of the last group.
    pub(super) groups: usize,
    pub(super) slots: usize,
    /// The slots that hold the iteration start of each loop whose body can match nothing.
    pub(super) loop_marks: Vec<usize>,
    pub(super) columns: usize,
    pub(super) anchored: bool,
    nodes: usize,
}

impl Program {
    pub(super) fn new(node: &Node, groups: usize) -> Result<Self, PatternError> {
        let anchored = node.is_anchored();
        let mut program = Self { groups, slots: 2 * groups, anchored, ..Self::default() };
        let has_history =
            node.any(&|n| matches!(n, Node::Backreference(..) | Node::Anchor(Anchor::PreviousEnd)));
        program.emit(node, !has_history).ok_or_else(|| {
            PatternError::new(format!("over {MAX_NODES} items with its counts written out"), 1)
        })?;
        program.ops.push(Op::Accept);
        Ok(program)
    }

    /// The byte that must come next for the instructions from `pc` to match, if that is plain.
    pub(super) fn leading_byte(&self, pc: usize) -> Option<u8> {
        match self.ops[pc..].iter().find(|op| !matches!(op, Op::Mark(_) | Op::Close { .. }))? {
            Op::Literal(bytes) => bytes.first().copied(),
            _ => None,
        }
    }

    /// For a pattern that begins like `^\S+ `, skips all but the last character of that leading
    /// run, since a table lookup is several times faster than the automaton. Without lookbehind and
    /// backreferences, the rest matches exactly if the whole text does.
    #[inline]
    pub(super) fn without_leading_run<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        match &self.ops[..] {
            [
                Op::Anchor(Anchor::Start),
                Op::Run { set, min: ..=1, extra: UNBOUNDED, .. },
                Op::Literal(next),
                ..,
            ] if set.step(next, 0).is_none() => {
                &text[utf8::step_back(text, set.skip(text, 0)).unwrap_or(0)..]
            }
            _ => text,
        }
    }

    /// Keeps a place for an instruction whose target is not yet known.
    fn reserve(&mut self) -> usize {
        self.ops.push(Op::Accept);
        self.ops.len() - 1
    }

    fn column(&mut self, memo: bool) -> Column {
        self.columns += usize::from(memo);
        memo.then(|| self.columns - 1)
    }

    fn slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    /// Fills a reserved place with a choice between what follows it and what comes next.
    fn fork(&mut self, at: usize, greedy: bool, memo: bool) {
        let inside = at + 1;
        let past = self.ops.len();
        let (first, second) = if greedy { (inside, past) } else { (past, inside) };
        self.ops[at] = Op::Fork { first, second, column: self.column(memo) };
    }

    fn run(&mut self, set: &ClassUnicode, min: usize, max: usize, memo: bool) {
        let extra = if max == UNBOUNDED { max } else { max - min };
        let column = self.column(memo && extra > 0);
        self.ops.push(Op::Run { set: Set::new(set), min, extra, column });
    }

    fn emit(&mut self, node: &Node, memo: bool) -> Option<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return None;
        }
        match node {
            Node::Set(set) => match literal(node) {
                Some(bytes) => self.ops.push(Op::Literal(bytes)),
                None => self.run(set, 1, 1, memo),
            },
            Node::Anchor(anchor) => self.ops.push(Op::Anchor(*anchor)),
            Node::Backreference(group, case) => self.ops.push(Op::Backreference(*group, *case)),
            Node::Sequence(nodes) => {
                for part in nodes.chunk_by(|a, b| literal(a).and(literal(b)).is_some()) {
                    match part {
                        [node] => self.emit(node, memo)?,
                        _ => self
                            .ops
                            .push(Op::Literal(part.iter().flat_map(literal).flatten().collect())),
                    }
                }
            }
            Node::Alternation(nodes) => {
                let (last, others) = nodes.split_last()?;
                let mut jumps = Vec::new();
                for node in others {
                    let fork = self.reserve();
                    self.emit(node, memo)?;
                    jumps.push(self.reserve());
                    self.fork(fork, true, memo && jumps.len() == 1);
                }
                self.emit(last, memo)?;
                for at in jumps {
                    self.ops[at] = Op::Jump(self.ops.len());
                }
            }
            Node::Group(group, body) => {
                let mark = self.slot();
                self.ops.push(Op::Mark(mark));
                self.emit(body, memo)?;
                self.ops.push(Op::Close { group: *group, mark });
            }
            Node::Repeat { body, min, max, greedy } => match &**body {
                Node::Set(set) if *greedy => self.run(set, *min, *max, memo),
                Node::Set(set) if *max == UNBOUNDED => {
                    self.run(set, *min, *min, memo);
                    let column = self.column(memo);
                    self.ops.push(Op::Lazy { set: Set::new(set), column });
                }
                _ => self.repeat(body, (*min, *max), *greedy, node.is_nullable_loop(), memo)?,
            },
            Node::Atomic(body) | Node::Look { body, .. } => {
                let at = self.reserve();
                self.emit(body, false)?;
                self.ops.push(Op::Accept);
                let next = self.ops.len();
                self.ops[at] = match *node {
                    Node::Look { behind: false, negated, .. } => Op::Ahead { negated, next },
                    Node::Look { negated, .. } => Op::Behind { negated, width: body.width(), next },
                    _ => Op::Atomic { next },
                };
            }
        }
        Some(())
    }

    fn repeat(
        &mut self,
        body: &Node,
        (min, max): (usize, usize),
        greedy: bool,
        nullable: bool,
        memo: bool,
    ) -> Option<()> {
        let mark = nullable.then(|| self.slot());
        self.loop_marks.extend(mark);
        let mut forks = Vec::new();
        let mut exits = Vec::new();
        for iteration in 0..if max == UNBOUNDED { min + 1 } else { max } {
            if iteration >= min {
                forks.push(self.reserve());
            }
            if let Some(mark) = mark {
                self.ops.push(Op::Mark(mark));
            }
            self.emit(body, memo)?;
            if let Some(mark) = mark {
                exits.push((self.reserve(), mark));
            }
        }
        if max == UNBOUNDED {
            self.ops.push(Op::Jump(forks[0]));
        }
        for at in forks {
            self.fork(at, greedy, memo);
        }
        let exit = self.ops.len();
        for (at, mark) in exits {
            self.ops[at] = Op::ExitIfEmpty { mark, exit };
        }
        Some(())
    }
}

/// The UTF-8 bytes of a node that matches a single character. U+FFFD gives `None`, since it also
/// matches invalid bytes.
fn literal(node: &Node) -> Option<Vec<u8>> {
    match node {
        Node::Set(set) if !class::contains(set, char::REPLACEMENT_CHARACTER) => set.literal(),
        _ => None,
    }
}
