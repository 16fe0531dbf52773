//! The actor that polls a source.

use actix::prelude::*;
use tokio_util::sync::CancellationToken;

use super::poll_loop::{Poll, PollLoop, Rest};
use super::polled_source::PolledSource;
use crate::channel::RunnerWakeup;
use crate::lifecycle::{
    Change, Control, DeadlineExceeded, Failure, Phase, Restartable, Shutdown, Supervision,
    supervised,
};
use crate::policy::Backoff;
use crate::process::Watcher;
use crate::processor::EventSender;
use crate::source::{DynPollable, PollContext, PollableSource, SourceContext, Status};

/// Asks a [`PollableSource`] for events again and again, and backs off while there are none.
///
/// [`SourceRunner`](super::SourceRunner) starts one, and also shuts its processor down.
pub struct PollableSourceRunner {
    polls: PollLoop<PolledSource>,
    stopping: CancellationToken,
    supervision: Supervision,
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
                Some(Ok(Status::Done)) => this.after_last_poll(),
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
        Self::boxed(Box::new(source), backoff, SourceContext::new(sender, Watcher::default()))
    }

    pub(super) fn boxed(
        source: Box<dyn DynPollable>,
        backoff: Backoff,
        context: SourceContext,
    ) -> Self {
        let monitor = context.monitor.clone();
        let stopping = context.stopping.clone();
        let wakeup = RunnerWakeup { now: context.wakeup.clone(), ..RunnerWakeup::default() };
        let source = PolledSource::new(source, PollContext::new(context));
        let polls = PollLoop::new(source, monitor.clone(), backoff, wakeup);
        Self {
            supervision: Supervision::new(polls.default_policy(), Some(monitor)),
            polls,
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
        match failure.run_outcome() {
            Some(outcome) => _ = self.end_run(outcome, ctx),
            None => {
                let rest = self.polls.after_failure(failure);
                self.schedule(rest, ctx);
            }
        }
    }

    /// The source has ended, but its positions go on advancing as its events become safe.
    fn after_last_poll(&mut self) -> Rest {
        self.supervision.end();
        self.polls.monitor.announce(Change::Stopped);
        Rest::UntilInterrupted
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
        let signal = self.polls.shutdown.clone();
        let close = self.polls.call_next(async move |source: &mut PolledSource| {
            let settled = signal.until(Phase::Close, source.settle()).await;
            source.finish();
            source.monitor().announce(Change::Stopped);
            settled
        });
        self.polls.shutdown.handle(shutdown, self.polls.call_next(PolledSource::flush), close)
    }
}
