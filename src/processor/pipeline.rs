//! A source's interceptors as a row of stages, through which batches move in order.
//!
//! Each asynchronous step is a stage, and so are the ordinary interceptors between two steps. A step
//! can be out of order for long, so a batch can be taken back out, with its events as they came.
//! After a reload it then starts over, and at a stop it can be set aside.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, Sleep, sleep_until};

use super::chain::Chain;
use super::pending::PendingBatch;
use super::pool::InterceptorPool;
use super::step::{StepHost, StepQueue};
use super::trail::Trail;

/// The most time that a stop keeps for setting aside what the steps have not done.
const SET_ASIDE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Pipeline {
    /// Each step, with the interceptors before it.
    steps: Vec<(InterceptorPool, StepQueue)>,
    /// The interceptors after the last step, which in most routes are all of them.
    last: InterceptorPool,
    /// What a [`Trail`] calls each interceptor.
    ids: Option<Arc<[String]>>,
    batches_in_steps: usize,
    /// Batches that were taken back out of the stages, and go in before any new one.
    recalled: VecDeque<PendingBatch>,
    /// During a stop: when to give up on the steps, and the stop's deadline.
    cutoff: Option<(Pin<Box<Sleep>>, Instant)>,
    has_given_up: bool,
    host: StepHost,
}

impl Pipeline {
    pub(super) fn new(chain: Chain, host: StepHost) -> Self {
        let mut pipeline = Self {
            steps: Vec::new(),
            last: InterceptorPool::new(Chain::default()),
            ids: None,
            batches_in_steps: 0,
            recalled: VecDeque::new(),
            cutoff: None,
            has_given_up: false,
            host,
        };
        pipeline.replace_chain(chain, None);
        pipeline
    }

    /// Every batch starts over with the new chain, after the `oldest`, which had left the old one.
    pub(super) fn replace_chain(&mut self, chain: Chain, oldest: Option<PendingBatch>) {
        self.recall_from_steps();
        restart(oldest.into_iter().chain(self.last.abandon()), &mut self.recalled);
        self.ids.clone_from(&chain.ids);
        let (steps, last) = chain.split_at_steps(&self.host);
        let stage = |(before, step)| (InterceptorPool::new(before), StepQueue::new(step));
        self.steps = steps.into_iter().map(stage).collect();
        self.last = InterceptorPool::new(last);
    }

    /// Has the steps end shortly before the stop's `deadline`.
    pub(super) fn finish_by(&mut self, deadline: Instant) {
        let margin = (deadline.saturating_duration_since(Instant::now()) / 4).min(SET_ASIDE_TIME);
        self.cutoff = (self.has_steps() && !margin.is_zero())
            .then(|| (Box::pin(sleep_until(deadline - margin)), deadline));
    }

    /// Gives up on the steps and on any batch in them, which ends the input of their commands.
    pub(super) fn close_steps(&mut self) {
        self.recall_from_steps();
        self.has_given_up |= self.has_steps();
        self.steps.clear();
        self.cutoff = None;
    }

    /// Resolves when no command of a step runs, be it of an earlier chain.
    pub(super) fn commands_ended(&self) -> impl Future<Output = ()> + use<> {
        let commands = self.host.commands.clone();
        commands.close();
        async move { commands.wait().await }
    }

    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.last.is_empty() && self.batches_in_steps == 0 && self.recalled.is_empty()
    }

    /// Moves batches from stage to stage, and says whether to [push](Self::push) another.
    pub(super) fn make_room(&mut self, router_is_idle: bool, task: &mut Context<'_>) -> bool {
        while let Some((timer, deadline)) = &mut self.cutoff
            && timer.poll_unpin(task).is_ready()
        {
            if self.batches_in_steps == 0 {
                // Nothing is stuck, so a source's last events get the time that is left.
                let deadline = *deadline;
                self.finish_by(deadline);
                if deadline <= Instant::now() + Duration::from_millis(10) {
                    self.cutoff = None;
                }
            } else {
                self.close_steps();
            }
        }
        loop {
            while self.shift(router_is_idle, task) {}
            let has_room = match self.steps.first() {
                Some((first, _)) => first.has_room(true),
                None => self.last.has_room(router_is_idle),
            };
            match self.recalled.pop_front_if(|_| has_room) {
                Some(batch) => self.push(batch),
                None => return has_room,
            }
        }
    }

    pub(super) fn push(&mut self, mut batch: PendingBatch) {
        batch.work.trail = Trail::new(self.ids.clone(), batch.ticket.passed.clone());
        if self.has_given_up {
            batch.give_up("the source stopped before its steps were done with the event");
            return self.last.push(batch);
        }
        match self.steps.first_mut() {
            Some((first, _)) => {
                self.batches_in_steps += 1;
                first.push(batch);
            }
            None => self.last.push(batch),
        }
    }

    /// The oldest batch, once it is through every stage.
    pub(super) fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<PendingBatch> {
        self.last.poll_next(task)
    }

    /// Gives up all batches, for a processor that is closed.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = PendingBatch> {
        self.recall_from_steps();
        self.last.abandon().chain(self.recalled.drain(..))
    }

    /// Moves a batch out of each stage that has one ready, if the next has room. Says whether any moved.
    fn shift(&mut self, router_is_idle: bool, task: &mut Context<'_>) -> bool {
        let (mut next, mut is_last, mut has_moved) = (&mut self.last, true, false);
        for (before, step) in self.steps.iter_mut().rev() {
            if next.has_room(router_is_idle || !is_last)
                && let Poll::Ready(batch) = step.poll_next(task)
            {
                if is_last {
                    self.batches_in_steps -= 1;
                }
                next.push(batch);
                has_moved = true;
            }
            if step.has_room()
                && let Poll::Ready(batch) = before.poll_next(task)
            {
                step.push(batch);
                has_moved = true;
            }
            next = before;
            is_last = false;
        }
        has_moved
    }

    fn recall_from_steps(&mut self) {
        let stages = self.steps.iter_mut().rev();
        let batches = stages.flat_map(|(before, step)| step.abandon().chain(before.abandon()));
        restart(batches, &mut self.recalled);
        self.batches_in_steps = 0;
    }
}

/// Puts `batches` at the head of `queue`, with their events as they came.
fn restart(batches: impl Iterator<Item = PendingBatch>, queue: &mut VecDeque<PendingBatch>) {
    for mut batch in Vec::from_iter(batches).into_iter().rev() {
        batch.start_over();
        queue.push_front(batch);
    }
}
