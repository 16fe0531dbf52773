//! Takes a batch through a source's interceptors, and picks out the events that they fail on.
//!
//! Only an interceptor that has failed sees an event twice. So one that keeps state, say to drop
//! repeats, is not misled by the faults of another.

use std::sync::Arc;
use std::time::Duration;

use super::interceptor::{Cost, Interceptor, without};
use super::selector::{BatchSelector, Selection, Share};
use super::step::{Step, StepCalls, StepHost};
use super::trail::Trail;
use crate::event::{Batch, EventRef};
use crate::lifecycle::{Failure, call, catch_panic};

/// Into how many parts a batch that failed is cut. A bad event is tried about four times.
pub(super) const PARTS: usize = 16;
/// The most reasons for one interceptor and batch, since each costs a sync.
const MAX_REASONS: usize = 8;

/// The interceptors of one source, in order.
#[derive(Default)]
pub(crate) struct Chain {
    interceptors: Vec<Box<dyn Interceptor>>,
    /// For a part of a chain, how many interceptors come before it.
    skipped: usize,
    /// For a whole chain from a config, what a [`Trail`] calls each interceptor.
    pub(super) ids: Option<Arc<[String]>>,
}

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
    pub(super) trail: Trail,
}

/// Events that cannot go on, as they were when they reached the step that failed.
pub(crate) struct Reject {
    pub(crate) batch: Batch,
    pub(crate) reason: String,
    /// The indexes that they had at the start, if those are known.
    pub(super) origins: Vec<usize>,
    /// The ids of the interceptors that have acted on them.
    pub(super) passed: Vec<String>,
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
        selector: &mut dyn BatchSelector,
        replayable: bool,
    ) -> (Vec<Share>, usize) {
        let Selection { shares, unmapped, faults } = selector.select(&self.batch, replayable);
        if !unmapped.is_empty() {
            self.filtered += unmapped.len();
            for (reason, indexes) in faults.0 {
                self.filtered -= indexes.len();
                self.reject(&indexes, reason);
            }
            self.remove(&unmapped);
        }
        (shares, unmapped.len())
    }

    /// Rejects the events at fault in a step, and goes on with what it made of the rest.
    pub(super) fn conclude(&mut self, search: Search, number: usize) {
        let pace = self.total_pace();
        let output = search.conclude(number, self);
        self.advance(output.batch);
        self.trail.pass(number);
        self.spread_pace(pace);
    }

    pub(super) fn reject_all(&mut self, reason: &str) {
        self.reject(&Vec::from_iter(0..self.batch.len()), reason.to_owned());
        self.batch = Batch::default();
    }

    /// The time that a rate limit asks for the whole batch.
    fn total_pace(&self) -> Duration {
        self.pace.saturating_mul(u32::try_from(self.batch.len()).unwrap_or(u32::MAX))
    }

    fn spread_pace(&mut self, total: Duration) {
        if !total.is_zero() {
            self.pace = total.div_f64(self.batch.len().max(1) as f64).max(Duration::from_nanos(1));
        }
    }

    fn reject(&mut self, indexes: &[usize], reason: String) {
        let origins = self.origins.iter().flat_map(|all| indexes.iter().map(|&at| all[at]));
        self.rejects.push(Reject {
            batch: self.batch.select(indexes),
            reason,
            origins: origins.collect(),
            passed: self.trail.passed(),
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
    pub(crate) fn new(interceptors: Vec<Box<dyn Interceptor>>) -> Self {
        Self { interceptors, ..Self::default() }
    }

    pub(crate) fn with_ids(self, ids: Vec<String>) -> Self {
        Self { ids: (!ids.is_empty()).then(|| ids.into()), ..self }
    }

    pub(super) fn has_steps(&self) -> bool {
        self.interceptors.iter().any(|interceptor| Step::within(&**interceptor).is_some())
    }

    /// Each asynchronous step with the interceptors before it, and then those after the last step.
    pub(super) fn split_at_steps(self, host: &StepHost) -> (Vec<(Self, StepCalls)>, Self) {
        let (mut steps, mut part) = (Vec::new(), Self::default());
        for (number, mut interceptor) in (1..).zip(self.interceptors) {
            if let Some(monitor) = &host.monitor {
                interceptor.attach(monitor);
            }
            match Step::within(&*interceptor) {
                Some(step) => {
                    steps.push((part, StepCalls::new(step.clone(), number, host.clone())));
                    part = Self { skipped: number, ..Self::default() };
                }
                None => part.interceptors.push(interceptor),
            }
        }
        (steps, part)
    }

    /// Runs a chain that has no steps.
    pub(super) fn run(&mut self, work: &mut Intercepted) {
        let mut pace = work.total_pace();
        for (number, interceptor) in (self.skipped + 1..).zip(&mut self.interceptors) {
            if work.batch.is_empty() {
                return;
            }
            if work.trail.has_passed(number) {
                continue;
            }
            let output = attempt(&mut **interceptor, &work.batch).unwrap_or_else(|failure| {
                let mut search = Search::default();
                search.narrow(&mut **interceptor, work.batch.clone(), 0, &failure);
                search.conclude(number, work)
            });
            work.advance(output.batch);
            work.trail.pass(number);
            pace = pace.max(output.pace);
        }
        work.spread_pace(pace);
    }

    /// That of the costliest interceptor.
    pub(super) fn cost(&self) -> Cost {
        let costs =
            catch_panic(|| self.interceptors.iter().map(|interceptor| interceptor.cost()).max());
        costs.map_or(Cost::Unbounded, |cost| cost.unwrap_or(Cost::Constant))
    }

    /// A copy for another worker, if every interceptor has one.
    pub(super) fn fork(&self) -> Option<Self> {
        let copies = catch_panic(|| {
            self.interceptors.iter().map(|interceptor| interceptor.fork()).collect::<Option<_>>()
        });
        copies.ok()?.map(|interceptors| Self { interceptors, skipped: self.skipped, ids: None })
    }
}

/// A whole chain for a dry run, which has one batch in it at a time.
pub(crate) struct SerialChain(Vec<(Chain, StepCalls)>, Chain);

impl SerialChain {
    pub(crate) fn new(chain: Chain) -> Self {
        let (steps, last) = chain.split_at_steps(&StepHost::default());
        Self(steps, last)
    }

    pub(crate) async fn run(&mut self, work: &mut Intercepted) {
        for (before, step) in &mut self.0 {
            before.run(work);
            step.run(work).await;
        }
        self.1.run(work);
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

/// The reasons to set events aside, each with the indexes of its events.
#[derive(Default)]
pub(crate) struct Faults(pub(super) Vec<(String, Vec<usize>)>);

impl Faults {
    pub(super) fn blame(&mut self, index: usize, failure: String) {
        match self.0.iter_mut().find(|(known, _)| *known == failure) {
            Some((_, indexes)) => indexes.push(index),
            None => match self.0.get_mut(MAX_REASONS - 1) {
                Some((last, indexes)) => {
                    *last = "various errors, too many to list".to_owned();
                    indexes.push(index);
                }
                None => self.0.push((failure, vec![index])),
            },
        }
    }
}

/// The search for the events on which an interceptor fails.
#[derive(Default)]
pub(super) struct Search {
    /// What it made of the others, in order.
    passed: Vec<Batch>,
    pace: Duration,
    faults: Faults,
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

    pub(super) fn pass(&mut self, output: Batch) {
        self.passed.push(output);
    }

    pub(super) fn blame(&mut self, index: usize, failure: String) {
        self.faults.blame(index, failure);
    }

    /// Rejects the events at fault, and gives what the interceptor made of the rest.
    fn conclude(self, number: usize, work: &mut Intercepted) -> Output {
        let mut all = Vec::new();
        for (failure, indexes) in self.faults.0 {
            work.reject(&indexes, format!("interceptor {number} failed: {failure}"));
            all.extend(indexes);
        }
        if !all.is_empty() {
            all.sort_unstable();
            work.remove(&all);
        }
        let batch = match &self.passed[..] {
            [only] => only.clone(),
            parts => Batch::concat(parts),
        };
        Output { batch, pace: self.pace }
    }
}
