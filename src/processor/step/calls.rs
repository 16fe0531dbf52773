//! Takes batches through one step: in calls that begin in order, and are repeated in an outage.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::command::Worker;
use super::{Call, Callee, Step, StepHost};
use crate::event::Batch;
use crate::lifecycle::{Outage, guard};
use crate::metrics::STEP_RETRIES;
use crate::policy::Backoff;
use crate::processor::chain::{Intercepted, PARTS, Search};

/// The longest pause is short enough that a step which recovers during a stop is still tried.
const RETRY: Backoff =
    Backoff { increment: Duration::from_millis(100), max: Duration::from_secs(2) };
/// A step that has panicked on this many events in a row is broken, and the next is not to blame.
const MAX_PANICS: usize = 8;

/// What all the calls of one step share.
pub(in crate::processor) struct StepCalls {
    step: Step,
    /// The step's place among the source's interceptors, from 1.
    number: usize,
    host: StepHost,
    permits: Semaphore,
    /// Held by a batch until its last call has begun.
    turn: Mutex<()>,
    /// The events that were set aside for a panic since a call last returned.
    panics: AtomicUsize,
    /// The copies of a command that no call has.
    idle_workers: parking_lot::Mutex<Vec<Worker>>,
}

/// Some events of a batch, and the index of the first.
type Part = (Batch, usize);

/// What came of one call.
pub(super) struct Attempt {
    /// What the step made of the first `passed` events.
    pub(super) output: Batch,
    pub(super) passed: usize,
    /// What stopped it at the next event. Without one, any other events are given to it again.
    pub(super) setback: Option<Setback>,
}

pub(super) enum Setback {
    /// That event is to blame.
    Rejected(String),
    /// Call again, with parts of at most this many events.
    Narrow(usize),
    /// The step is out of order. Call again after a pause, with parts of this many events.
    Retry(String, usize),
}

impl From<Setback> for Attempt {
    fn from(setback: Setback) -> Self {
        Self { output: Batch::default(), passed: 0, setback: Some(setback) }
    }
}

/// What became of events, each with the index of the first: outputs, and the reasons for single rejects.
type Outcomes = Vec<(usize, Result<Batch, String>)>;

impl StepCalls {
    pub(in crate::processor) fn new(step: Step, number: usize, host: StepHost) -> Self {
        let permits = Semaphore::new(step.concurrency.min(Semaphore::MAX_PERMITS));
        let (turn, panics, idle_workers) = Default::default();
        Self { step, number, host, permits, turn, panics, idle_workers }
    }

    pub(super) fn concurrency(&self) -> usize {
        self.step.concurrency
    }

    /// The calls that `batch` takes if none fails.
    pub(super) fn count(&self, batch: &Batch) -> usize {
        batch.len().div_ceil(self.part_size(batch))
    }

    /// The copies of a command share each batch, so that a single one keeps them all busy.
    fn part_size(&self, batch: &Batch) -> usize {
        match self.step.callee {
            Callee::Function(_) => self.step.batch_size,
            Callee::Command(_) => batch.len().div_ceil(self.step.concurrency).max(1),
        }
    }

    /// Resolves when each event has passed or is rejected.
    pub(in crate::processor) async fn run(&self, work: &mut Intercepted) {
        if work.trail.has_passed(self.number) {
            return;
        }
        let mut turn = Some(self.turn.lock().await);
        let pass_turn = stream::poll_fn(move |_| {
            drop(turn.take());
            Poll::Ready(None)
        });
        let calls = stream::iter(split((work.batch.clone(), 0), self.part_size(&work.batch)))
            .then(|part| async move { (part, self.permits.acquire().await) })
            // The permit is kept through an outage, so no later event overtakes these.
            .map(|(part, permit)| async move {
                let _permit = permit;
                self.settle(part).await
            })
            .chain(pass_turn);
        let mut outcomes = std::pin::pin!(calls.buffered(usize::MAX).flat_map(stream::iter));
        let mut search = Search::default();
        while let Some((start, outcome)) = outcomes.next().await {
            match outcome {
                Ok(output) => search.pass(output),
                Err(reason) => search.blame(start, reason),
            }
        }
        work.conclude(search, self.number);
    }

    async fn settle(&self, part: Part) -> Outcomes {
        match &self.step.callee {
            Callee::Function(call) => {
                self.repeat(part, async |batch| self.call(&**call, batch).await).await
            }
            Callee::Command(spec) => {
                let idle = self.idle_workers.lock().pop();
                let mut worker = idle
                    .unwrap_or_else(|| Worker::new(spec.clone(), self.host.clone(), self.number));
                let outcomes = self.repeat(part, async |batch| worker.call(batch).await).await;
                self.idle_workers.lock().push(worker);
                outcomes
            }
        }
    }

    /// Makes calls until each of the part's events has passed or is rejected.
    async fn repeat(&self, part: Part, mut call: impl AsyncFnMut(&Batch) -> Attempt) -> Outcomes {
        let (mut left, mut outcomes) = (vec![part], Vec::new());
        let (mut outage, mut retries) = (None::<Outage>, 0_u32);
        while let Some((mut batch, mut start)) = left.pop() {
            let Attempt { output, passed, setback } = call(&batch).await;
            if (passed > 0 || !matches!(setback, Some(Setback::Retry(..))))
                && let Some(outage) = outage.take()
            {
                outage.end();
                retries = 0;
            }
            if passed > 0 {
                outcomes.push((start, Ok(output)));
                start += batch.split_to(passed).len();
            }
            let size = match (setback, &self.host.monitor) {
                (None, _) => batch.len(),
                (Some(Setback::Rejected(reason)), _) => {
                    outcomes.push((start, Err(reason)));
                    start += batch.split_to(1).len();
                    batch.len()
                }
                (Some(Setback::Narrow(size)), _) => size,
                (Some(Setback::Retry(cause, _)), None) => {
                    let reason = format!("{cause} (an agent would wait, and try again)");
                    outcomes
                        .extend((start..start + batch.len()).map(|at| (at, Err(reason.clone()))));
                    continue;
                }
                (Some(Setback::Retry(cause, size)), Some(monitor)) => {
                    let fault = format!("waits for interceptor {}: {cause}", self.number);
                    outage = Some(monitor.outage(fault));
                    monitor.counter(STEP_RETRIES).increment();
                    retries = retries.saturating_add(1);
                    sleep(RETRY.delay(retries)).await;
                    size
                }
            };
            left.extend(Vec::from_iter(split((batch, start), size)).into_iter().rev());
        }
        outcomes
    }

    async fn call(&self, call: &Call, batch: &Batch) -> Attempt {
        let (events, limit) = (batch.len(), self.step.timeout);
        let reason = match timeout(limit, guard(async { Ok(call(batch.clone()).await) })).await {
            // The batch may be too much for one call.
            Err(_) => {
                return Setback::Retry(format!("no answer in {limit:?}"), events.div_ceil(2))
                    .into();
            }
            Ok(Ok(Err(error))) if !error.is_rejection => {
                return Setback::Retry(error.to_string(), events).into();
            }
            Ok(Ok(answer)) => {
                self.panics.store(0, Ordering::Relaxed);
                match answer {
                    Ok(output) => return Attempt { output, passed: events, setback: None },
                    Err(rejection) => rejection.to_string(),
                }
            }
            Ok(Err(panic)) if self.panics.load(Ordering::Relaxed) >= MAX_PANICS => {
                return Setback::Retry(panic.to_string(), events.div_ceil(2)).into();
            }
            Ok(Err(panic)) => {
                self.panics.fetch_add(usize::from(events == 1), Ordering::Relaxed);
                panic.to_string()
            }
        };
        if events == 1 {
            Setback::Rejected(reason).into()
        } else {
            Setback::Narrow(events.div_ceil(PARTS)).into()
        }
    }
}

fn split((batch, start): Part, size: usize) -> impl Iterator<Item = Part> {
    batch.chunks(size).enumerate().map(move |(index, part)| (part, start + index * size))
}
