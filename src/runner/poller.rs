//! The loop that pollable sources and sinks share: poll, then rest for as long as the result says.

use std::time::Duration;

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Finish;
use crate::lifecycle::{Change, Control, Failure, Monitor, Stop, Wakeup, sleep_until};
use crate::metrics::{
    BACKOFFS, CONSECUTIVE_BACKOFFS, Counter, DELIVERY_ERRORS, ERRORS, INTERRUPTIONS, POLLS,
};
use crate::policy::Backoff;
use crate::source::Status;

/// What a [`Poller`] drives. A task catches its component's panics and puts itself right again.
pub(super) trait Task: Unpin + 'static {
    async fn poll(&mut self) -> Result<Status, Failure>;

    /// Resolves when [`tend`](Self::tend) has something to do. It can be cancelled.
    async fn chore_due(&mut self);

    /// Does work that cannot wait for the next poll, such as a sync.
    async fn tend(&mut self) -> Result<(), Failure>;

    /// Ends the run cleanly, so that the next poll begins another.
    async fn restart(&mut self);

    /// Flushes or drains. It is cancelled at the deadline.
    async fn stop(&mut self);

    async fn finish(&mut self, deadline: Instant);
}

/// Sends itself [`Poll`], at once or after a rest.
pub(super) struct Poller<T> {
    /// Away while a future works with it, which is why no two polls overlap.
    task: Option<T>,
    monitor: Monitor,
    backoff: Backoff,
    /// Says that there may be events. It ends a backoff, but not the pause after a failure.
    wakeup: Wakeup,
    /// Ends any rest.
    interrupt: Wakeup,
    /// Cancelled at the stop's deadline, which drops whatever the task is doing.
    expired: CancellationToken,
    phase: Phase,
    paused: bool,
    consecutive: u32,
    counters: Counters,
}

enum Phase {
    Running,
    Restarting,
    /// The source has ended.
    Done,
    Stopping(oneshot::Sender<()>),
    /// Stopping, without the task's `stop`.
    Halting(oneshot::Sender<()>),
    Stopped,
}

struct Counters {
    polls: Counter,
    backoffs: Counter,
    consecutive: Counter,
    interruptions: Counter,
}

#[derive(Clone, Copy)]
enum Rest {
    /// Only lets the other actors of the thread have their turn.
    Yield,
    Backoff(Duration),
    AfterFailure(Duration),
    UntilInterrupted,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Poll;

impl<T: Task> Poller<T> {
    pub(super) fn new(task: T, monitor: Monitor, backoff: Backoff, wakeup: Wakeup) -> Self {
        let counters = Counters {
            polls: monitor.counter(POLLS),
            backoffs: monitor.counter(BACKOFFS),
            consecutive: monitor.counter(CONSECUTIVE_BACKOFFS),
            interruptions: monitor.counter(INTERRUPTIONS),
        };
        monitor.counter(DELIVERY_ERRORS);
        monitor.counter(ERRORS);
        Self {
            task: Some(task),
            monitor,
            backoff,
            wakeup,
            interrupt: Wakeup::default(),
            expired: CancellationToken::new(),
            phase: Phase::Running,
            paused: false,
            consecutive: 0,
            counters,
        }
    }

    /// Lends the task to `work`, and calls `then` once it is back: with `None` if the stop's
    /// deadline cut the work short.
    fn lend<R: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl AsyncFnOnce(&mut T) -> R + 'static,
        then: impl FnOnce(&mut Self, Option<R>, &mut Context<Self>) + 'static,
    ) {
        let Some(mut task) = self.task.take() else { return };
        let expired = self.expired.clone();
        let lent = async move { (expired.run_until_cancelled(work(&mut task)).await, task) };
        ctx.spawn(lent.into_actor(self).map(|(result, task), this, ctx| {
            this.task = Some(task);
            then(this, result, ctx);
        }));
    }

    fn after_poll(&mut self, outcome: Option<Result<Status, Failure>>, ctx: &mut Context<Self>) {
        let rest = match outcome {
            None | Some(Ok(Status::Ready)) => {
                self.set_consecutive(0);
                Rest::Yield
            }
            Some(Ok(Status::Backoff)) => Rest::Backoff(self.next_backoff()),
            Some(Ok(Status::Done)) => {
                if matches!(self.phase, Phase::Running) {
                    self.phase = Phase::Done;
                    self.monitor.announce(Change::Stopped);
                }
                Rest::Yield
            }
            Some(Err(failure)) => Rest::AfterFailure(self.after_failure(&failure)),
        };
        self.rest(rest, ctx);
    }

    fn after_failure(&mut self, failure: &Failure) -> Duration {
        self.monitor.fail(failure);
        match failure {
            Failure::Delivery(_) => self.next_backoff(),
            Failure::Error(_) => self.backoff.max,
            Failure::Panic(_) => {
                self.monitor.announce(Change::Restarting(self.backoff.max));
                self.backoff.max
            }
        }
    }

    fn next_backoff(&mut self) -> Duration {
        self.counters.backoffs.increment();
        self.set_consecutive(self.consecutive.saturating_add(1));
        self.backoff.delay(self.consecutive)
    }

    fn set_consecutive(&mut self, consecutive: u32) {
        self.consecutive = consecutive;
        self.counters.consecutive.set(consecutive.into());
    }

    fn rest(&mut self, rest: Rest, ctx: &mut Context<Self>) {
        let (wakeup, interrupt) = (self.wakeup.clone(), self.interrupt.clone());
        let interruptions = self.counters.interruptions.clone();
        let rest = async move |task: &mut T| {
            // Without this, a task that is always ready would starve the mailbox and the thread.
            tokio::task::yield_now().await;
            let until = match rest {
                Rest::Yield => return Ok(()),
                Rest::Backoff(pause) | Rest::AfterFailure(pause) => {
                    Instant::now().checked_add(pause)
                }
                Rest::UntilInterrupted => None,
            };
            loop {
                tokio::select! {
                    biased;
                    () = interrupt.woken() => break,
                    () = wakeup.woken(), if matches!(rest, Rest::Backoff(_)) => break,
                    () = sleep_until(until) => return Ok(()),
                    () = task.chore_due() => task.tend().await?,
                }
            }
            interruptions.add(until.is_some().into());
            Ok(())
        };
        self.lend(ctx, rest, |this, rested, ctx| match rested {
            Some(Err(failure)) => this.after_poll(Some(Err(failure)), ctx),
            _ => ctx.notify(Poll),
        });
    }
}

impl<T: Task> Actor for Poller<T> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.notify(Poll);
    }
}

impl<T: Task> Handler<Poll> for Poller<T> {
    type Result = ();

    fn handle(&mut self, _: Poll, ctx: &mut Context<Self>) {
        match self.phase {
            Phase::Running if !self.paused => {
                self.counters.polls.increment();
                self.lend(ctx, T::poll, Self::after_poll);
            }
            Phase::Running | Phase::Done => self.rest(Rest::UntilInterrupted, ctx),
            Phase::Restarting => {
                self.phase = Phase::Running;
                self.lend(ctx, T::restart, |_, _, ctx| ctx.notify(Poll));
            }
            Phase::Stopping(_) => self.lend(ctx, T::stop, |this, _, _| this.halt()),
            Phase::Halting(_) => self.halt(),
            Phase::Stopped => {}
        }
    }
}

impl<T: Task> Handler<Control> for Poller<T> {
    type Result = ();

    fn handle(&mut self, control: Control, _: &mut Context<Self>) {
        match (control, &self.phase) {
            (Control::Pause, _) => return self.paused = true,
            (Control::Resume, _) => self.paused = false,
            (Control::Restart, Phase::Running | Phase::Done) => self.phase = Phase::Restarting,
            (Control::Restart | Control::Wake, _) => {}
        }
        self.interrupt.wake();
    }
}

impl<T: Task> Poller<T> {
    /// Ends the polls, with `phase` as the last step. It is cut short at the deadline.
    fn wind_down(
        &mut self,
        phase: fn(oneshot::Sender<()>) -> Phase,
        deadline: Instant,
    ) -> impl Future<Output = ()> + use<T> {
        let (stopped, mut is_stopped) = oneshot::channel();
        if !matches!(self.phase, Phase::Stopped) {
            self.phase = phase(stopped);
            self.interrupt.wake();
        }
        let expired = self.expired.clone();
        async move {
            if tokio::time::timeout_at(deadline, &mut is_stopped).await.is_err() {
                expired.cancel();
                let _ = is_stopped.await;
            }
        }
    }

    fn halt(&mut self) {
        if let Phase::Stopping(stopped) | Phase::Halting(stopped) =
            std::mem::replace(&mut self.phase, Phase::Stopped)
        {
            let _ = stopped.send(());
        }
    }
}

impl<T: Task> Handler<Stop> for Poller<T> {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Stop { deadline }: Stop, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.wind_down(Phase::Stopping, deadline))
    }
}

/// Without a [`Stop`] before it, this lets the current poll end and skips the draining.
impl<T: Task> Handler<Finish> for Poller<T> {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, Finish { deadline }: Finish, _: &mut Context<Self>) -> Self::Result {
        let halted = self.wind_down(Phase::Halting, deadline).into_actor(self);
        Box::pin(halted.then(move |(), this, _| {
            let (task, monitor) = (this.task.take(), this.monitor.clone());
            fut::wrap_future(async move {
                if let Some(mut task) = task {
                    task.finish(deadline).await;
                }
                monitor.announce(Change::Stopped);
            })
        }))
    }
}
