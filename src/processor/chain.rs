//! Takes a batch through interceptors and selector, and picks out the events that they fail on.
//!
//! Only an interceptor that has failed sees an event twice. So one that keeps state, say to drop
//! repeats, is not misled by the faults of another.

use std::time::Duration;

use super::interceptor::{Interceptor, without};
use super::selector::{Selector, Share};
use crate::event::{Batch, EventRef};
use crate::lifecycle::{Failure, call};

/// Into how many parts a batch that failed is cut. A bad event is tried about four times.
const PARTS: usize = 16;
/// The most reasons for one interceptor and batch, since each costs a sync.
const MAX_REASONS: usize = 8;

/// What is done to one source's events.
pub(crate) struct Chain {
    pub(crate) interceptors: Vec<Box<dyn Interceptor>>,
    pub(crate) selector: Box<dyn Selector>,
}

/// A batch on its way through a [`Chain`].
#[derive(Default)]
pub(crate) struct Passage {
    /// The events that go on.
    pub(crate) batch: Batch,
    pub(crate) rejects: Vec<Reject>,
    pub(super) filtered: usize,
    pub(super) unmapped: usize,
    /// The time that a rate limit asks for.
    pub(super) pace: Duration,
    /// The index that each event had at the start, while that is wanted and known.
    origins: Option<Vec<usize>>,
}

/// Events that cannot go on, as they were when they reached the step that failed.
pub(crate) struct Reject {
    pub(crate) batch: Batch,
    pub(crate) reason: String,
    /// The indexes that they had at the start, if those are known.
    pub(super) origins: Vec<usize>,
}

impl Passage {
    /// A `traced` passage follows each event, so that its sender can be told of a failure.
    pub(crate) fn new(batch: Batch, traced: bool) -> Self {
        Self { origins: traced.then(|| (0..batch.len()).collect()), batch, ..Self::default() }
    }

    fn reject(&mut self, indexes: &[usize], reason: String) {
        let origins = self.origins.iter().flat_map(|all| indexes.iter().map(|&at| all[at]));
        self.rejects.push(Reject {
            batch: self.batch.select(indexes),
            reason,
            origins: origins.collect(),
        });
    }

    /// Takes out the events at `indexes`, which ascend.
    fn remove(&mut self, indexes: &[usize]) {
        self.batch = without(&self.batch, indexes);
        if let Some(origins) = &mut self.origins {
            let mut places = 0..;
            origins.retain(|_| places.next().is_some_and(|at| indexes.binary_search(&at).is_err()));
        }
    }

    /// Goes on with what an interceptor made of the batch.
    fn advance(&mut self, output: Batch) {
        self.filtered += self.batch.len().saturating_sub(output.len());
        if output.len() != self.batch.len() {
            // A filter leaves events as they are. Past any other change the trail is lost.
            self.origins = self.origins.take().and_then(|origins| {
                let mut before = self.batch.iter().zip(origins);
                let origin = |kept| before.find(|(event, _)| are_alike(*event, kept));
                output.iter().map(origin).map(|found| Some(found?.1)).collect()
            });
        }
        self.batch = output;
    }
}

fn are_alike(a: EventRef<'_>, b: EventRef<'_>) -> bool {
    a.body() == b.body() && a.headers().eq(b.headers())
}

impl Chain {
    pub(crate) fn intercept(&mut self, passage: &mut Passage) {
        for (number, interceptor) in (1..).zip(&mut self.interceptors) {
            if passage.batch.is_empty() {
                return;
            }
            let output = attempt(&mut **interceptor, &passage.batch).unwrap_or_else(|failure| {
                let mut search = Search::default();
                search.narrow(&mut **interceptor, passage.batch.clone(), 0, &failure);
                search.conclude(number, passage)
            });
            passage.advance(output);
            passage.pace = passage.pace.max(interceptor.pace(&passage.batch));
        }
    }

    pub(crate) fn select(&mut self, passage: &mut Passage, replayable: bool) -> Vec<Share> {
        let selection = self.selector.select(&passage.batch, replayable);
        passage.unmapped = selection.unmapped.len();
        if passage.unmapped > 0 {
            match self.selector.unmapped_reason() {
                Some(reason) => passage.reject(&selection.unmapped, reason),
                None => passage.filtered += passage.unmapped,
            }
        }
        selection.shares
    }
}

fn attempt(interceptor: &mut dyn Interceptor, batch: &Batch) -> Result<Batch, Failure> {
    let mut output = batch.clone();
    call(|| interceptor.intercept(&mut output)).map(|()| output)
}

/// The search for the events on which an interceptor fails.
#[derive(Default)]
struct Search {
    /// What it made of the others, in order.
    passed: Vec<Batch>,
    /// Each failure, with the indexes of its events.
    faults: Vec<(String, Vec<usize>)>,
}

impl Search {
    /// Looks into a batch that has failed, and whose first event has the index `start`.
    fn narrow(
        &mut self,
        interceptor: &mut dyn Interceptor,
        batch: Batch,
        start: usize,
        failure: &Failure,
    ) {
        if batch.len() == 1 {
            return self.blame(start, failure.to_string());
        }
        let size = batch.len().div_ceil(PARTS);
        for (part, start) in batch.chunks(size).zip((start..).step_by(size)) {
            match attempt(interceptor, &part) {
                Ok(output) => self.passed.push(output),
                Err(failure) => self.narrow(interceptor, part, start, &failure),
            }
        }
    }

    fn blame(&mut self, index: usize, failure: String) {
        match self.faults.iter_mut().find(|(known, _)| *known == failure) {
            Some((_, indexes)) => indexes.push(index),
            None => match self.faults.get_mut(MAX_REASONS - 1) {
                Some((last, indexes)) => {
                    *last = "various errors, too many to list".to_owned();
                    indexes.push(index);
                }
                None => self.faults.push((failure, vec![index])),
            },
        }
    }

    /// Rejects the events at fault, and gives what the interceptor made of the rest.
    fn conclude(self, number: usize, passage: &mut Passage) -> Batch {
        let mut all = Vec::new();
        for (failure, indexes) in self.faults {
            passage.reject(&indexes, format!("interceptor {number} failed: {failure}"));
            all.extend(indexes);
        }
        all.sort_unstable();
        passage.remove(&all);
        Batch::concat(&self.passed)
    }
}
