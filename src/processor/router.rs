//! Takes an intercepted batch into its channels: selector, rate limit, permits, dead letters, puts.
//!
//! Routing goes in steps, and holds no permit between two of them. A step that cannot go on gives a
//! future to wait for. Dropping that future is all it takes to pause, reroute or hurry a batch.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::{BoxFuture, poll_fn};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, sleep_until, timeout};

use super::inbox::{BUDGET_BYTES, Shared};
use super::pending::PendingBatch;
use super::selector::{BatchSelector, Share};
use super::throttle::Throttle;
use super::{Outcome, Targets};
use crate::channel::{Capacity, Permit, Put, Usage, reserve_all};
use crate::dead_letter::DeadLetters;
use crate::event::{Batch, BoxError, DeliveryError, Mark, Token};
use crate::metrics::OPTIONAL_DROPPED;

/// The pause before the router tries again to set events aside.
const DEAD_LETTER_RETRY: Duration = Duration::from_secs(1);
/// A put of this size shows that its source has more to read.
const LARGE_PUT: usize = 64 << 10;
/// How long such a put gives the sinks of a half-full memory channel to catch up.
const CATCH_UP_TIME: Duration = Duration::from_millis(4);
/// How far a stopping source may go over its channels' limits: enough for all that it can hold.
const OVERDRAFT_BYTES: u64 = 2 * BUDGET_BYTES as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Open,
    /// The source is stopping, so its last events must not wait.
    Draining,
    /// The shutdown's deadline has passed, and what would have to wait is refused.
    Expired,
}

pub(super) struct Router {
    shared: Arc<Shared>,
    selector: Box<dyn BatchSelector>,
    targets: Arc<Targets>,
    throttle: Throttle,
    mode: Mode,
    /// What is left of [`OVERDRAFT_BYTES`].
    overdraft: u64,
    /// The selection for the batch that is being routed, required shares first.
    shares: Option<Vec<Share>>,
    /// What the batch waits for. A wait for space in the channels gives the permits.
    wait: Option<BoxFuture<'static, Option<Vec<Permit>>>>,
    /// Sets the batch's first reject aside. Unlike `wait`, an interrupt does not cancel it.
    dead_letter_write: Option<BoxFuture<'static, Result<(), BoxError>>>,
    /// The last [epoch](crate::event::Replay::epoch) in which a batch failed.
    failed_epoch: Option<u64>,
    /// Whether the source's fault was raised here, and is to be cleared by the next put.
    is_failing: bool,
    /// The commits under way. Each gives its batch, except the commit of an optional channel.
    commits: FuturesUnordered<BoxFuture<'static, Option<(PendingBatch, Outcome)>>>,
}

impl Router {
    pub(super) fn new(selector: Box<dyn BatchSelector>, shared: Arc<Shared>) -> Self {
        let targets = shared.targets.read().clone();
        Self {
            shared,
            selector,
            targets,
            throttle: Throttle::default(),
            mode: Mode::Open,
            overdraft: OVERDRAFT_BYTES,
            shares: None,
            wait: None,
            dead_letter_write: None,
            failed_epoch: None,
            is_failing: false,
            commits: FuturesUnordered::new(),
        }
    }

    pub(super) fn mode(&self) -> Mode {
        self.mode
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.interrupt();
    }

    pub(super) fn reroute(&mut self, selector: Box<dyn BatchSelector>, targets: Targets) {
        self.selector = selector;
        self.targets = Arc::new(targets);
        *self.shared.targets.write() = self.targets.clone();
        self.throttle = Throttle::default();
        self.shares = None;
        self.interrupt();
    }

    /// Puts what is left of a batch, whatever the limits. A batch that is partly put or set aside
    /// cannot start over at a reload, and only the present selector fits what was made of it.
    pub(super) fn put_rest(&mut self, batch: &mut PendingBatch) {
        if let Some(later) = batch.later.take() {
            batch.work.batch = Batch::concat(&[batch.events().clone(), later]);
        }
        batch.work.pace = Duration::ZERO;
        self.shares = Some(self.select(batch));
        let permits = self.wanted().map(|(capacity, usage)| capacity.overdraw(usage)).collect();
        self.put(batch, permits);
        batch.work.batch = Batch::default();
    }

    /// Has the batch in hand leave the queue that it waits in, and look again.
    pub(super) fn interrupt(&mut self) {
        self.wait = None;
    }

    /// Clears the source's fault at the next put.
    pub(super) fn await_recovery(&mut self) {
        self.is_failing = true;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.commits.is_empty()
    }

    /// Resolves when all of the batch is put, or it is refused.
    pub(super) fn poll_route(
        &mut self,
        batch: &mut PendingBatch,
        task: &mut Context<'_>,
    ) -> Poll<Outcome> {
        loop {
            // A channel may wake its sinks only when the commit of an earlier part is polled.
            let _ = batch.poll_commits(task);
            if let Some(write) = &mut self.dead_letter_write {
                let written = ready!(write.poll_unpin(task));
                self.dead_letter_write = None;
                self.after_dead_letter_write(batch, written)?;
            }
            let permits = match &mut self.wait {
                Some(wait) => ready!(wait.poll_unpin(task)),
                None => None,
            };
            self.wait = None;
            if self.step(batch, permits)? {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Answers a routed batch's senders, now or when its puts are committed.
    pub(super) fn finish(
        &mut self,
        mut batch: PendingBatch,
        outcome: Outcome,
        task: &mut Context<'_>,
    ) {
        if let Err(cause) = outcome {
            return self.refuse(batch, cause);
        }
        batch.hand_over();
        match batch.poll_commits(task) {
            Poll::Ready(outcome) => self.settle(batch, outcome),
            Poll::Pending => self.commits.push(Box::pin(async move {
                let outcome = poll_fn(|task| batch.poll_commits(task)).await;
                Some((batch, outcome))
            })),
        }
    }

    pub(super) fn refuse(&mut self, batch: PendingBatch, cause: DeliveryError) {
        self.shares = None;
        self.wait = None;
        self.dead_letter_write = None;
        self.settle(batch, Err(cause));
    }

    pub(super) fn poll_commits(&mut self, task: &mut Context<'_>) {
        while !self.commits.is_empty()
            && let Poll::Ready(Some(committed)) = self.commits.poll_next_unpin(task)
        {
            if let Some((batch, outcome)) = committed {
                self.settle(batch, outcome);
            }
        }
    }

    fn settle(&mut self, batch: PendingBatch, outcome: Outcome) {
        if let Some(replay) = batch.ticket.replay.as_ref().filter(|_| outcome.is_err()) {
            self.failed_epoch = self.failed_epoch.max(Some(replay.epoch));
        }
        batch.settle(outcome, &self.shared);
    }

    /// Does the next thing for the batch, and says whether all of it is put.
    fn step(
        &mut self,
        batch: &mut PendingBatch,
        permits: Option<Vec<Permit>>,
    ) -> Result<bool, DeliveryError> {
        if batch.ticket.replay.as_ref().is_some_and(|it| Some(it.epoch) <= self.failed_epoch) {
            return Err(DeliveryError::failed("an earlier batch was not stored"));
        }
        if batch.is_given_up {
            return Err(DeliveryError::Closed);
        }
        if self.shares.is_none() {
            let shares = self.select(batch);
            self.wait = self.let_sinks_catch_up(&shares).filter(|_| !batch.ticket.is_atomic);
            self.shares = Some(shares);
            if self.wait.is_some() {
                return Ok(false);
            }
        }
        // Rejects are set aside before the put, which may store a mark that is past them. A sender
        // that may still give up is admitted first, or its next attempt would set them aside again.
        let may_give_up = batch.ticket.may_give_up && batch.ticket.admitted.is_some();
        if let Some(reject) = batch.work.rejects.first().filter(|_| !may_give_up) {
            let letters = DeadLetters::new(
                self.shared.env.monitor.clone(),
                self.shared.env.state_dir.clone(),
            )
            .after(reject.passed.clone());
            let (events, reason) = (reject.batch.clone(), reject.reason.clone());
            batch.original = None;
            self.dead_letter_write =
                Some(Box::pin(async move { letters.set_aside(events, &reason).await }));
            return Ok(false);
        }
        let is_limited = self.mode == Mode::Open && !batch.work.pace.is_zero();
        if let Some(time) = self.throttle.closed_until().filter(|_| is_limited) {
            self.wait = Some(sleep_until(time).map(|()| None).boxed());
            return Ok(false);
        }
        let Some(permits) = permits.map_or_else(|| self.reserve(), |it| Ok(Some(it)))? else {
            return Ok(false);
        };
        batch.admit()?;
        if !batch.work.rejects.is_empty() {
            return Ok(false);
        }
        self.put(batch, permits);
        let later = batch.later.take();
        let is_done = later.is_none();
        batch.work.batch = later.unwrap_or_default();
        Ok(is_done)
    }

    /// Shares out the events that are next. A rate limit spreads a batch over several puts, unless
    /// someone waits for it as a whole.
    fn select(&mut self, batch: &mut PendingBatch) -> Vec<Share> {
        let events = Throttle::events_in_a_put(batch.work.pace);
        if batch.later.is_none()
            && batch.events().len() > events
            && self.mode == Mode::Open
            && !batch.can_be_resent()
        {
            let next = batch.work.batch.split_to(events);
            batch.later = Some(std::mem::replace(&mut batch.work.batch, next));
        }
        batch.work.batch.compact();
        if let Some(replay) = batch.ticket.replay.as_mut().filter(|_| !self.targets.stores_marks) {
            replay.mark = None;
        }
        let mark = batch.ticket.replay.as_ref().and_then(|replay| replay.mark.as_ref());
        let is_replayable = mark.is_some() && self.targets.checkpoints().next().is_some();
        let (mut shares, unmapped) = batch.work.select(&mut *self.selector, is_replayable);
        if unmapped > 0 {
            self.shared.counters.unmapped.add(unmapped);
        }
        shares.retain(|share| !share.batch.is_empty());
        if let Some(mark) = mark {
            self.apply_mark(mark, &mut shares);
        }
        shares.sort_by_key(|share| (!share.required, share.channel));
        shares
    }

    /// Holds a fast reader to the pace of sinks that work, so that the second half of a memory
    /// channel is used only when they stall. That halves the memory that it takes up.
    fn let_sinks_catch_up(
        &self,
        shares: &[Share],
    ) -> Option<BoxFuture<'static, Option<Vec<Permit>>>> {
        let large = shares.iter().filter(|it| it.required && it.batch.weight() >= LARGE_PUT);
        let mut channels = large.map(|share| &self.targets.channels[share.channel].0);
        let behind =
            channels.find(|it| !it.capacity().is_half_free() && it.checkpoints().is_none())?;
        let capacity = behind.capacity().clone();
        (self.mode == Mode::Open).then(|| {
            async move { timeout(CATCH_UP_TIME, capacity.half_freed()).await }.map(|_| None).boxed()
        })
    }

    /// Skips the durable channels that have the batch already. The others need its mark, even if
    /// they get none of its events.
    fn apply_mark(&self, mark: &Mark, shares: &mut Vec<Share>) {
        for (index, (channel, required)) in self.targets.channels.iter().enumerate() {
            let Some(checkpoints) = channel.checkpoints() else { continue };
            let stored = checkpoints.offset(self.shared.env.monitor.stored_name(), &mark.stream);
            if stored.is_some_and(|stored| stored >= mark.offset) {
                shares.retain(|share| share.channel != index);
            } else if *required && !shares.iter().any(|it| it.channel == index && it.required) {
                shares.push(Share { channel: index, batch: Batch::default(), required: true });
            }
        }
    }

    /// The space that each required share needs.
    fn wanted(&self) -> impl Iterator<Item = (&Capacity, Usage)> {
        (self.shares.iter().flatten().filter(|share| share.required)).map(|share| {
            (self.targets.channels[share.channel].0.capacity(), Usage::of(&share.batch))
        })
    }

    /// A permit for each required share, or `None` after arranging to wait for them.
    fn reserve(&mut self) -> Result<Option<Vec<Permit>>, DeliveryError> {
        if let permits @ Some(_) = self.wanted().map(|(it, usage)| it.try_reserve(usage)).collect()
        {
            return Ok(permits);
        }
        if self.mode != Mode::Open && self.overdraft > 0 {
            // Channels share one copy of a batch.
            let cost = self.wanted().map(|(_, usage)| usage.bytes).max().unwrap_or(0);
            let permits = self.wanted().map(|(capacity, usage)| capacity.overdraw(usage)).collect();
            self.overdraft = self.overdraft.saturating_sub(cost);
            return Ok(Some(permits));
        }
        if self.mode == Mode::Expired {
            return Err(DeliveryError::Closed);
        }
        let wanted = self.wanted().map(|(capacity, usage)| (capacity.clone(), usage)).collect();
        let waiting = self.shared.env.monitor.waiting();
        self.wait = Some(Box::pin(async move {
            let _waiting = waiting;
            Some(reserve_all(wanted).await)
        }));
        Ok(None)
    }

    fn put(&mut self, pending: &mut PendingBatch, permits: Vec<Permit>) {
        let monitor = &self.shared.env.monitor;
        if std::mem::take(&mut self.is_failing) {
            monitor.recover();
        }
        pending.original = None;
        self.throttle.charge(pending.work.pace, pending.events().len());
        let mut permits = permits.into_iter();
        for Share { channel, batch, required } in self.shares.take().into_iter().flatten() {
            let channel = &self.targets.channels[channel].0;
            let permit =
                permits.next().or_else(|| channel.capacity().try_reserve(Usage::of(&batch)));
            let Some(permit) = permit else {
                let message =
                    format_args!("the optional {} is full and misses events", channel.monitor());
                monitor.report(OPTIONAL_DROPPED, batch.len(), message);
                continue;
            };
            let events = batch.len();
            let put = Put {
                batch,
                token: if required { pending.ticket.token.share() } else { Token::default() },
                source: monitor.stored_name().clone(),
                mark: pending.ticket.replay.as_ref().and_then(|replay| replay.mark.clone()),
                permit,
            };
            let commit = channel.put_from(monitor.name(), put, pending.is_trickle());
            if required {
                pending.commits.push(commit);
            } else {
                let (monitor, channel) = (monitor.clone(), channel.monitor().clone());
                self.commits.push(Box::pin(async move {
                    let failure = commit.await.err()?;
                    let message = format_args!("the optional {channel} misses events: {failure}");
                    monitor.report(OPTIONAL_DROPPED, events, message);
                    None
                }));
            }
        }
    }

    /// A state folder that cannot be written holds the source up, as a full channel does.
    fn after_dead_letter_write(
        &mut self,
        batch: &mut PendingBatch,
        written: Result<(), BoxError>,
    ) -> Outcome {
        let env = &self.shared.env;
        if let Err(error) = &written
            && env.state_dir.is_some()
        {
            env.monitor.fault(error);
            self.is_failing = true;
            if self.mode == Mode::Open {
                self.wait = Some(sleep(DEAD_LETTER_RETRY).map(|()| None).boxed());
                return Ok(());
            }
        }
        let reject = batch.work.rejects.remove(0);
        match written {
            Ok(()) => batch.count_set_aside(&reject),
            Err(error) => batch.turn_away(&reject, DeliveryError::failed(error), &self.shared)?,
        }
        Ok(())
    }
}
