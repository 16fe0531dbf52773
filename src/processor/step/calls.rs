//! Takes batches through one step: in calls that begin in order, and are repeated in an outage.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::Step;
use crate::event::Batch;
use crate::lifecycle::{Monitor, Outage, guard};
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
    /// The source's. A dry run has none, and reports an outage as the event's outcome.
    monitor: Option<Monitor>,
    permits: Semaphore,
    /// Held by a batch until its last call has begun.
    turn: Mutex<()>,
    /// The events that were set aside for a panic since a call last returned.
    panics: AtomicUsize,
}

/// Some events of a batch, and the index of the first.
type Part = (Batch, usize);

/// What follows one call.
enum Verdict {
    Passed(Batch),
    Rejected(String),
    /// Call again, with parts of at most this many events.
    Narrow(usize),
    /// The step is out of order. Call again after a pause, with parts of this many events.
    Retry(String, usize),
}

impl StepCalls {
    pub(in crate::processor) fn new(step: Step, number: usize, monitor: Option<Monitor>) -> Self {
        let permits = Semaphore::new(step.concurrency.min(Semaphore::MAX_PERMITS));
        Self { step, number, monitor, permits, turn: Mutex::default(), panics: 0.into() }
    }

    pub(super) fn concurrency(&self) -> usize {
        self.step.concurrency
    }

    /// The calls that `batch` takes if none fails.
    pub(super) fn count(&self, batch: &Batch) -> usize {
        batch.len().div_ceil(self.step.batch_size)
    }

    /// Resolves when each event has passed or is rejected.
    pub(in crate::processor) async fn run(&self, work: &mut Intercepted) {
        let mut turn = Some(self.turn.lock().await);
        let pass_turn = stream::poll_fn(move |_| {
            drop(turn.take());
            Poll::Ready(None)
        });
        let calls = stream::iter(split((work.batch.clone(), 0), self.step.batch_size))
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

    /// What became of a part's events, in order: outputs, and the reasons for single rejects.
    async fn settle(&self, part: Part) -> Vec<(usize, Result<Batch, String>)> {
        let (mut left, mut outcomes) = (vec![part], Vec::new());
        let (mut outage, mut retries) = (None::<Outage>, 0_u32);
        while let Some((batch, start)) = left.pop() {
            let verdict = self.call(&batch).await;
            if !matches!(verdict, Verdict::Retry(..))
                && let Some(outage) = outage.take()
            {
                outage.end();
                retries = 0;
            }
            let size = match (verdict, &self.monitor) {
                (Verdict::Passed(output), _) => {
                    outcomes.push((start, Ok(output)));
                    continue;
                }
                (Verdict::Rejected(reason), _) => {
                    outcomes.push((start, Err(reason)));
                    continue;
                }
                (Verdict::Narrow(size), _) => size,
                (Verdict::Retry(cause, _), None) => {
                    let reason = format!("{cause} (an agent would wait, and try again)");
                    outcomes
                        .extend((start..start + batch.len()).map(|at| (at, Err(reason.clone()))));
                    continue;
                }
                (Verdict::Retry(cause, size), Some(monitor)) => {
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

    async fn call(&self, batch: &Batch) -> Verdict {
        let (events, limit) = (batch.len(), self.step.timeout);
        let reason = match timeout(
            limit,
            guard(async { Ok((self.step.call)(batch.clone()).await) }),
        )
        .await
        {
            // The batch may be too much for one call.
            Err(_) => return Verdict::Retry(format!("no answer in {limit:?}"), events.div_ceil(2)),
            Ok(Ok(Err(error))) if !error.is_rejection => {
                return Verdict::Retry(error.to_string(), events);
            }
            Ok(Ok(answer)) => {
                self.panics.store(0, Ordering::Relaxed);
                match answer {
                    Ok(output) => return Verdict::Passed(output),
                    Err(rejection) => rejection.to_string(),
                }
            }
            Ok(Err(panic)) if self.panics.load(Ordering::Relaxed) >= MAX_PANICS => {
                return Verdict::Retry(panic.to_string(), events.div_ceil(2));
            }
            Ok(Err(panic)) => {
                self.panics.fetch_add(usize::from(events == 1), Ordering::Relaxed);
                panic.to_string()
            }
        };
        if events == 1 {
            Verdict::Rejected(reason)
        } else {
            Verdict::Narrow(events.div_ceil(PARTS))
        }
    }
}

fn split((batch, start): Part, size: usize) -> impl Iterator<Item = Part> {
    batch.chunks(size).enumerate().map(move |(index, part)| (part, start + index * size))
}
