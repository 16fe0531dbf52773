//! The batches that are in one step, each in a task of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::StepCalls;
use crate::processor::chain::Intercepted;
use crate::processor::pending::PendingBatch;

pub(in crate::processor) struct StepQueue {
    calls: Arc<StepCalls>,
    /// In the order in which they came.
    jobs: VecDeque<Job>,
    /// The calls of all jobs but the oldest, which may be nearly done.
    calls_ahead: usize,
}

struct Job {
    batch: PendingBatch,
    calls: usize,
    task: AbortOnDropHandle<Intercepted>,
}

impl StepQueue {
    pub(in crate::processor) fn new(calls: StepCalls) -> Self {
        Self { calls: Arc::new(calls), jobs: VecDeque::new(), calls_ahead: 0 }
    }

    /// Whether another batch is needed to keep the step busy.
    pub(in crate::processor) fn has_room(&self) -> bool {
        self.calls_ahead < self.calls.concurrency()
    }

    pub(in crate::processor) fn push(&mut self, mut batch: PendingBatch) {
        if !batch.ticket.may_give_up {
            // The sender reads its next batch meanwhile. The concurrency bounds its lead.
            let _ = batch.admit();
        }
        let calls = self.calls.count(batch.events()).max(1);
        if !self.jobs.is_empty() {
            self.calls_ahead += calls;
        }
        let (step, mut work) = (self.calls.clone(), std::mem::take(&mut batch.work));
        let task = AbortOnDropHandle::new(actix_rt::spawn(async move {
            step.run(&mut work).await;
            work
        }));
        self.jobs.push_back(Job { batch, calls, task });
    }

    /// The oldest batch, once it is through. Without a batch it wakes nobody.
    pub(in crate::processor) fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<PendingBatch> {
        let Some(job) = self.jobs.front_mut() else { return Poll::Pending };
        let work = ready!(job.task.poll_unpin(task));
        let Some(Job { mut batch, .. }) = self.jobs.pop_front() else { return Poll::Pending };
        self.calls_ahead -= self.jobs.front().map_or(0, |next| next.calls);
        match work {
            Ok(work) => batch.work = work,
            // A call's panics are caught, so its task fails only as the runtime ends.
            Err(_) => batch.is_given_up = true,
        }
        Poll::Ready(batch)
    }

    /// Drops the calls that are under way, and gives their batches without their events.
    pub(in crate::processor) fn abandon(&mut self) -> impl Iterator<Item = PendingBatch> {
        self.calls_ahead = 0;
        self.jobs.drain(..).map(|job| job.batch)
    }
}
