//! The backtracking engine: Java's semantics in full, within a budget.
//!
//! A search that runs long starts a memo of the choices that have failed at each position, and
//! never makes one twice. That keeps the time linear in the text, except in lookaround and atomic
//! groups and with backreferences. There the budget, which covers all the searches of one text at
//! all start positions, is what ends it.

use std::sync::Arc;

use super::program::{Column, Op, Program, Set};
use super::syntax::{Case, UNBOUNDED};
use super::{BudgetExceeded, utf8};

/// One text may take this many steps, and [`STEPS_PER_BYTE`] more for each of its bytes.
const BASE_STEPS: usize = 10_000_000;
const STEPS_PER_BYTE: usize = 64;
/// The limits on the stack and on the memo, which are 8 MiB each.
const MAX_FRAMES: usize = 1 << 18;
const MAX_MEMO_WORDS: usize = 1 << 20;
/// How many entries of the stack and the memo are kept for the next text.
const RETAINED_ENTRIES: usize = 4096;

/// What to do when the present path fails.
#[derive(Clone, Copy)]
enum Frame {
    Resume {
        pc: usize,
        at: usize,
    },
    /// Give back part of a run that ends at `at`, down to `floor`.
    Shorten {
        pc: usize,
        at: usize,
        floor: usize,
    },
    Restore {
        slot: usize,
        value: Option<usize>,
    },
}

#[derive(Clone)]
pub(super) struct Backtracker {
    program: Arc<Program>,
    state: State,
}

#[derive(Clone, Default)]
struct State {
    slots: Vec<Option<usize>>,
    stack: Vec<Frame>,
    /// A row of bits for each position; empty until the search has run long.
    memo: Vec<u64>,
    steps: usize,
    /// The step at which to start the memo, and after that to give up.
    checkpoint: usize,
    previous_end: usize,
}

impl Backtracker {
    pub(super) fn new(program: Program) -> Self {
        let state = State { slots: vec![None; program.slots], ..State::default() };
        Self { program: Arc::new(program), state }
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    /// Where each group of the last match begins and ends.
    pub(super) fn slots(&mut self) -> &mut [Option<usize>] {
        &mut self.state.slots[..2 * self.program.groups]
    }

    /// Resets the memo and the budget, for a new text.
    pub(super) fn begin(&mut self, text: &[u8]) {
        let state = &mut self.state;
        state.memo.clear();
        state.memo.shrink_to(RETAINED_ENTRIES);
        state.stack.clear();
        state.stack.shrink_to(RETAINED_ENTRIES);
        state.steps = 0;
        state.checkpoint = 256 + 8 * text.len();
        state.previous_end = 0;
    }

    /// Finds the first match from `from` on, which must not be before the end of the last.
    pub(super) fn find(&mut self, text: &[u8], from: usize) -> Result<bool, BudgetExceeded> {
        self.search(text, from, None)
    }

    pub(super) fn matches_whole(&mut self, text: &[u8]) -> Result<bool, BudgetExceeded> {
        self.search(text, 0, Some(text.len()))
    }

    fn search(
        &mut self,
        text: &[u8],
        from: usize,
        end: Option<usize>,
    ) -> Result<bool, BudgetExceeded> {
        let Self { program, state } = self;
        state.slots.fill(None);
        state.stack.clear();
        if !state.memo.is_empty() {
            // The last match may have ended here, and its choices did not fail.
            for bit in from * program.columns..(from + 1) * program.columns {
                state.memo[bit / 64] &= !(1 << (bit % 64));
            }
        }
        let mut search = Search { program, text, state };
        let mut next = Some(from);
        while let Some(start) = next {
            if let Some(end) = search.run(0, start, end)? {
                state.slots[0] = Some(start);
                state.slots[1] = Some(end);
                state.previous_end = end;
                return Ok(true);
            }
            next = utf8::step(text, start).filter(|_| !program.anchored && end.is_none());
        }
        Ok(false)
    }
}

struct Search<'a> {
    program: &'a Program,
    text: &'a [u8],
    state: &'a mut State,
}

impl Search<'_> {
    /// Runs to an `Accept` (at `end`, if given), and gives the position there.
    fn run(
        &mut self,
        mut pc: usize,
        mut at: usize,
        end: Option<usize>,
    ) -> Result<Option<usize>, BudgetExceeded> {
        let program = self.program;
        let text = self.text;
        let base = self.state.stack.len();
        loop {
            self.count_step()?;
            pc += 1;
            let reached = match program.ops[pc - 1] {
                Op::Literal(ref bytes) => {
                    let same = text[at..].iter().zip(bytes).take_while(|(a, b)| a == b).count();
                    self.state.steps += same;
                    (same == bytes.len()).then_some(at + same)
                }
                Op::Run { ref set, min, extra, column } => {
                    self.take_run(set, (min, extra), column, at).map(|(floor, at)| {
                        if at > floor {
                            self.state.stack.push(Frame::Shorten { pc, at, floor });
                        }
                        at
                    })
                }
                Op::Lazy { ref set, column } => self
                    .seek(set, pc, at)
                    .filter(|&at| self.first_visit(column, at))
                    .inspect(|&at| {
                        if let Some(at) = set.step(text, at) {
                            self.state.stack.push(Frame::Resume { pc: pc - 1, at });
                        }
                    }),
                Op::Anchor(anchor) => anchor.holds(text, at, self.state.previous_end).then_some(at),
                Op::Fork { first, second, column } => self.first_visit(column, at).then(|| {
                    self.state.stack.push(Frame::Resume { pc: second, at });
                    pc = first;
                    at
                }),
                Op::Jump(target) => {
                    pc = target;
                    continue;
                }
                Op::Mark(slot) => {
                    self.store(slot, Some(at));
                    continue;
                }
                Op::Close { group, mark } => {
                    self.store(2 * group, self.state.slots[mark]);
                    self.store(2 * group + 1, Some(at));
                    continue;
                }
                Op::ExitIfEmpty { mark, exit } => {
                    if self.state.slots[mark] == Some(at) {
                        pc = exit;
                    }
                    continue;
                }
                Op::Backreference(group, case) => self.match_backreference(group, case, at),
                Op::Atomic { next } => {
                    self.run_atomic(std::mem::replace(&mut pc, next), at, None)?
                }
                Op::Ahead { negated, next } => {
                    let found =
                        self.run_atomic(std::mem::replace(&mut pc, next), at, None)?.is_some();
                    (found != negated).then_some(at)
                }
                Op::Behind { negated, width, next } => {
                    let found = self.look_behind(std::mem::replace(&mut pc, next), at, width)?;
                    (found != negated).then_some(at)
                }
                Op::Accept if end.is_none_or(|end| end == at) => return Ok(Some(at)),
                Op::Accept => None,
            };
            match reached.map(|at| (pc, at)).or_else(|| self.backtrack(base)) {
                Some(place) => (pc, at) = place,
                None => return Ok(None),
            }
        }
    }

    #[inline]
    fn count_step(&mut self) -> Result<(), BudgetExceeded> {
        self.state.steps += 1;
        if self.state.steps > self.state.checkpoint || self.state.stack.len() > MAX_FRAMES {
            return self.check_budget();
        }
        Ok(())
    }

    /// Called when the step checkpoint is passed. The first time it starts the memo, and after that
    /// it fails.
    #[cold]
    fn check_budget(&mut self) -> Result<(), BudgetExceeded> {
        let budget = BASE_STEPS + STEPS_PER_BYTE * self.text.len();
        if self.state.checkpoint == budget || self.state.stack.len() > MAX_FRAMES {
            // The memo now marks choices that were not explored to the end, so later searches of
            // this text must fail too.
            self.state.steps = budget;
            self.state.checkpoint = budget;
            return Err(BudgetExceeded);
        }
        self.state.checkpoint = budget;
        let words = (self.text.len() + 1).saturating_mul(self.program.columns).div_ceil(64);
        if words <= MAX_MEMO_WORDS {
            self.state.memo.resize(words, 0);
        }
        Ok(())
    }

    /// Notes a choice in the memo, and tells whether it is new.
    #[inline]
    fn first_visit(&mut self, column: Column, at: usize) -> bool {
        let State { memo, slots, .. } = &mut *self.state;
        let Some(column) = column.filter(|_| !memo.is_empty()) else { return true };
        // The memo does not apply while a loop's iteration is still empty, since that iteration
        // would end the loop.
        if self.program.loop_marks.iter().any(|&mark| slots[mark] == Some(at)) {
            return true;
        }
        let bit = at * self.program.columns + column;
        let word = &mut memo[bit / 64];
        let mask = 1 << (bit % 64);
        std::mem::replace(word, *word | mask) & mask == 0
    }

    #[inline]
    fn store(&mut self, slot: usize, value: Option<usize>) {
        let value = std::mem::replace(&mut self.state.slots[slot], value);
        self.state.stack.push(Frame::Restore { slot, value });
    }

    /// Unwinds to the latest choice above `base`, and gives its instruction and position.
    #[inline]
    fn backtrack(&mut self, base: usize) -> Option<(usize, usize)> {
        while self.state.stack.len() > base {
            match self.state.stack.pop()? {
                Frame::Restore { slot, value } => self.state.slots[slot] = value,
                Frame::Resume { pc, at } => return Some((pc, at)),
                Frame::Shorten { pc, at, floor } => {
                    let shorter = match self.program.leading_byte(pc) {
                        Some(byte) => {
                            memchr::memrchr(byte, &self.text[floor..at]).map(|i| floor + i)
                        }
                        None => utf8::step_back(self.text, at),
                    };
                    let Some(at) = shorter else { continue };
                    if at > floor {
                        self.state.stack.push(Frame::Shorten { pc, at, floor });
                    }
                    return Some((pc, at));
                }
            }
        }
        None
    }

    /// Gives the shortest and the longest end of a run.
    #[inline]
    fn take_run(
        &mut self,
        set: &Set,
        (min, extra): (usize, usize),
        column: Column,
        start: usize,
    ) -> Option<(usize, usize)> {
        let text = self.text;
        let mut at = start;
        for _ in 0..min {
            at = set.step(text, at)?;
            self.state.steps += 1;
        }
        let floor = at;
        if !self.first_visit(column, at) {
            return None;
        }
        if extra != UNBOUNDED {
            for _ in 0..extra {
                let Some(next) = set.step(text, at) else { break };
                at = next;
            }
        } else if column.is_some() && !self.state.memo.is_empty() {
            while let Some(next) = set.step(text, at).filter(|&to| self.first_visit(column, to)) {
                at = next;
            }
        } else {
            at = set.skip(text, at);
        }
        self.state.steps += at - floor;
        Some((floor, at))
    }

    /// Skips the members of `set` at which the instructions from `pc` cannot match. It skips
    /// nothing once the memo has started, since the memo must see every position.
    #[inline]
    fn seek(&mut self, set: &Set, pc: usize, mut at: usize) -> Option<usize> {
        if let Some(byte) = self.program.leading_byte(pc).filter(|_| self.state.memo.is_empty()) {
            while *self.text.get(at)? != byte {
                at = set.step(self.text, at)?;
                self.state.steps += 1;
            }
        }
        Some(at)
    }

    /// Matches the text that `group` captured, at `at`.
    fn match_backreference(&mut self, group: usize, case: Case, mut at: usize) -> Option<usize> {
        let slots = self.state.slots[..2 * self.program.groups].get(2 * group..2 * group + 2)?;
        let mut earlier = &self.text[slots[0]?..slots[1]?];
        while let Some((a, a_len)) = utf8::first(earlier) {
            self.state.steps += 1;
            let (b, b_len) = utf8::first(&self.text[at..])?;
            let fold = |c: char| c.to_uppercase().flat_map(char::to_lowercase);
            let same = match case {
                Case::Exact => a == b,
                Case::Ascii => a.eq_ignore_ascii_case(&b),
                Case::Unicode => fold(a).eq(fold(b)),
            };
            if !same {
                return None;
            }
            earlier = &earlier[a_len..];
            at += b_len;
        }
        Some(at)
    }

    /// Runs a subpattern atomically: its backtracking choices are dropped, and its groups are kept.
    fn run_atomic(
        &mut self,
        pc: usize,
        at: usize,
        end: Option<usize>,
    ) -> Result<Option<usize>, BudgetExceeded> {
        let base = self.state.stack.len();
        let reached = self.run(pc, at, end)?;
        let stack = &mut self.state.stack;
        stack.extract_if(base.., |frame| !matches!(frame, Frame::Restore { .. })).for_each(drop);
        Ok(reached)
    }

    /// Whether a body matches up to `end`, trying the nearest start first as Java does.
    fn look_behind(
        &mut self,
        pc: usize,
        end: usize,
        width: (usize, usize),
    ) -> Result<bool, BudgetExceeded> {
        let text = self.text;
        let starts = std::iter::successors(Some(end), |&at| utf8::step_back(text, at));
        for (length, start) in (0..=width.1).zip(starts) {
            self.count_step()?;
            if length >= width.0 && self.run_atomic(pc, start, Some(end))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
