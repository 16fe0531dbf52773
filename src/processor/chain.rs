//! Takes a batch through a source's interceptors, and picks out the events that they fail on.
//!
//! Only an interceptor that has failed sees an event twice. So one that keeps state, say to drop
//! repeats, is not misled by the faults of another.

use std::time::Duration;

use super::interceptor::{Cost, Interceptor, without};
use super::selector::{Selection, Selector, Share};
use crate::event::{Batch, EventRef};
use crate::lifecycle::{Failure, call, catch_panic};

/// Into how many parts a batch that failed is cut. A bad event is tried about four times.
const PARTS: usize = 16;
/// The most reasons for one interceptor and batch, since each costs a sync.
const MAX_REASONS: usize = 8;

/// The interceptors of one source, in order.
#[derive(Default)]
pub(crate) struct Chain(pub(crate) Vec<Box<dyn Interceptor>>);

/// A batch, and what a [`Chain`] and a selector have found in it.
#[derive(Default)]
pub(crate) struct Intercepted {
    /// The events that go on.
    pub(crate) batch: Batch,
    pub(crate) rejects: Vec<Reject>,
    pub(super) filtered: usize,
    /// The time that a rate limit asks for each event.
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

impl Intercepted {
    /// With `traced` it follows each event, so that its sender can be told of a failure.
    pub(crate) fn new(batch: Batch, traced: bool) -> Self {
        Self { origins: traced.then(|| (0..batch.len()).collect()), batch, ..Self::default() }
    }

    /// Shares the events out. Those that get no channel are rejected or filtered out, and their
    /// number comes second.
    pub(crate) fn select(
        &mut self,
        selector: &mut dyn Selector,
        replayable: bool,
    ) -> (Vec<Share>, usize) {
        let Selection { shares, unmapped } = selector.select(&self.batch, replayable);
        if !unmapped.is_empty() {
            match selector.unmapped_reason() {
                Some(reason) => self.reject(&unmapped, reason),
                None => self.filtered += unmapped.len(),
            }
            self.remove(&unmapped);
        }
        (shares, unmapped.len())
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
    pub(crate) fn run(&mut self, work: &mut Intercepted) {
        let mut pace = Duration::ZERO;
        for (number, interceptor) in (1..).zip(&mut self.0) {
            if work.batch.is_empty() {
                return;
            }
            let output = attempt(&mut **interceptor, &work.batch).unwrap_or_else(|failure| {
                let mut search = Search::default();
                search.narrow(&mut **interceptor, work.batch.clone(), 0, &failure);
                search.conclude(number, work)
            });
            work.advance(output.batch);
            pace = pace.max(output.pace);
        }
        if !pace.is_zero() {
            work.pace = pace.div_f64(work.batch.len().max(1) as f64).max(Duration::from_nanos(1));
        }
    }

    /// That of the costliest interceptor.
    pub(super) fn cost(&self) -> Cost {
        let costs = catch_panic(|| self.0.iter().map(|interceptor| interceptor.cost()).max());
        costs.map_or(Cost::Unbounded, |cost| cost.unwrap_or(Cost::Constant))
    }

    /// A copy for another worker, if every interceptor has one.
    pub(super) fn fork(&self) -> Option<Self> {
        let copies = catch_panic(|| {
            self.0.iter().map(|interceptor| interceptor.fork()).collect::<Option<_>>()
        });
        copies.ok()?.map(Self)
    }
}

/// What one interceptor made of a batch, and the time that it asks the source to spend on it.
struct Output {
    batch: Batch,
    pace: Duration,
}

fn attempt(interceptor: &mut dyn Interceptor, batch: &Batch) -> Result<Output, Failure> {
    let mut batch = batch.clone();
    call(|| {
        interceptor.intercept(&mut batch)?;
        Ok(Output { pace: interceptor.pace(&batch), batch })
    })
}

/// The search for the events on which an interceptor fails.
#[derive(Default)]
struct Search {
    /// What it made of the others, in order.
    passed: Vec<Batch>,
    pace: Duration,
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
                Ok(output) => {
                    self.passed.push(output.batch);
                    self.pace = self.pace.saturating_add(output.pace);
                }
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
    fn conclude(self, number: usize, work: &mut Intercepted) -> Output {
        let mut all = Vec::new();
        for (failure, indexes) in self.faults {
            work.reject(&indexes, format!("interceptor {number} failed: {failure}"));
            all.extend(indexes);
        }
        all.sort_unstable();
        work.remove(&all);
        Output { batch: Batch::concat(&self.passed), pace: self.pace }
    }
}
