//! The actor that polls a source.

use actix::prelude::*;
use tokio_util::sync::CancellationToken;

use super::finish::{announce_decision, announce_stop};
use super::poll_loop::{Poll, PollLoop, Rest};
use super::polled_source::PolledSource;
use crate::channel::RunnerWakeup;
use crate::lifecycle::{
    Control, DeadlineExceeded, Failure, Phase, Restartable, Shutdown, Supervision, supervised,
};
use crate::policy::{Backoff, RestartPolicy, RunOutcome};
use crate::process::Watcher;
use crate::processor::EventSender;
use crate::source::{DynPollable, PollContext, PollableSource, SourceContext, Status};

/// Asks a [`PollableSource`] for events again and again, and backs off while there are none.
///
/// [`SourceRunner`](super::SourceRunner) starts one, and also shuts its processor down.
pub struct PollableSourceRunner {
    polls: PollLoop<PolledSource>,
    sender: EventSender,
    stopping: CancellationToken,
    supervision: Supervision,
    /// Whether the restart policy is the source's own, under which an error ends a run.
    has_own_policy: bool,
}

supervised!(PollableSourceRunner);

impl Handler<Poll> for PollableSourceRunner {
    type Result = ();

    fn handle(&mut self, _: Poll, ctx: &mut Context<Self>) {
        if self.stopping.is_cancelled() {
            return;
        }
        if self.polls.is_paused || !self.supervision.is_running() {
            return self.schedule(Rest::UntilInterrupted, ctx);
        }
        let poll = self.polls.poll(PolledSource::poll).into_actor(self);
        ctx.spawn(poll.map(|outcome, this, ctx| {
            let rest = match outcome {
                Some(Ok(Status::Ready)) => this.polls.after_work(),
                Some(Ok(Status::Backoff)) => this.polls.after_idle(),
                Some(Ok(Status::Done)) => return this.after_run(RunOutcome::Succeeded, ctx),
                Some(Err(failure)) => return this.after_failure(&failure, ctx),
                None => return,
            };
            this.schedule(rest, ctx);
        }));
    }
}

impl PollableSourceRunner {
    /// A runner for `source`, whose events go to the processor behind `sender`.
    pub fn new(source: impl PollableSource, sender: EventSender) -> Self {
        let backoff = source.backoff();
        Self::boxed(Box::new(source), backoff, None, SourceContext::new(sender, Watcher::default()))
    }

    pub(super) fn boxed(
        source: Box<dyn DynPollable>,
        backoff: Backoff,
        policy: Option<RestartPolicy>,
        context: SourceContext,
    ) -> Self {
        let monitor = context.monitor.clone();
        let (sender, stopping) = (context.sender.clone(), context.stopping.clone());
        let wakeup = RunnerWakeup { now: context.wakeup.clone(), ..RunnerWakeup::default() };
        let source = PolledSource::new(source, PollContext::new(context));
        let polls = PollLoop::new(source, monitor.clone(), backoff, wakeup);
        Self {
            has_own_policy: policy.is_some(),
            supervision: Supervision::new(policy.unwrap_or(polls.default_policy()), Some(monitor)),
            polls,
            sender,
            stopping,
        }
    }

    /// Sends the next [`Poll`] after a rest.
    fn schedule(&mut self, rest: Rest, ctx: &mut Context<Self>) {
        if !self.stopping.is_cancelled() {
            let rested = self.polls.rest(rest).into_actor(self);
            ctx.spawn(rested.map(|outcome, this, ctx| match outcome {
                Ok(()) => ctx.notify(Poll),
                Err(failure) => this.after_failure(&failure, ctx),
            }));
        }
    }

    fn after_failure(&mut self, failure: &Failure, ctx: &mut Context<Self>) {
        self.polls.monitor.fail(failure);
        let ends_run = self.has_own_policy && matches!(failure, Failure::Error(_));
        match failure.run_outcome().or(ends_run.then_some(RunOutcome::Failed)) {
            Some(outcome) => self.after_run(outcome, ctx),
            None => {
                let rest = self.polls.after_failure(failure);
                self.schedule(rest, ctx);
            }
        }
    }

    /// After the last run, the source's positions go on advancing as its events become safe.
    fn after_run(&mut self, outcome: RunOutcome, ctx: &mut Context<Self>) {
        let decision = self.end_run(outcome, ctx);
        if self.may_run() && self.supervision.has_ended() {
            announce_decision(&self.sender, decision);
            self.schedule(Rest::UntilInterrupted, ctx);
        }
    }
}

impl Restartable for PollableSourceRunner {
    fn supervision(&mut self) -> &mut Supervision {
        &mut self.supervision
    }

    fn may_run(&self) -> bool {
        !self.stopping.is_cancelled()
    }

    fn run(&mut self, ctx: &mut Context<Self>) {
        ctx.notify(Poll);
    }
}

impl Handler<Control> for PollableSourceRunner {
    type Result = ();

    fn handle(&mut self, control: Control, ctx: &mut Context<Self>) {
        match control {
            Control::Pause => self.polls.is_paused = true,
            Control::Resume => {
                self.polls.is_paused = false;
                self.polls.interrupt();
            }
            Control::Wake if self.supervision.is_running() => self.polls.interrupt(),
            Control::Wake => self.skip_pause(ctx),
            Control::Restart => {
                let ended = self.polls.until_drained(self.polls.call_next(PolledSource::end_run));
                ctx.spawn(ended.into_actor(self).map(|_, this, ctx| this.restart_now(ctx)));
            }
        }
    }
}

/// A drain ends the polls and flushes. A close waits for the events to be safe, and saves positions.
impl Handler<Shutdown> for PollableSourceRunner {
    type Result = ResponseFuture<Result<(), DeadlineExceeded>>;

    fn handle(&mut self, shutdown: Shutdown, _: &mut Context<Self>) -> Self::Result {
        self.stopping.cancel();
        let (signal, sender) = (self.polls.shutdown.clone(), self.sender.clone());
        let close = self.polls.call_next(async move |source: &mut PolledSource| {
            let settled = signal.until(Phase::Close, source.settle()).await;
            source.finish();
            announce_stop(&sender);
            settled
        });
        self.polls.shutdown.handle(shutdown, self.polls.call_next(PolledSource::flush), close)
    }
}
