//! The actor that polls a channel for a sink.

use std::time::Duration;

use actix::prelude::*;
use tokio_util::sync::CancellationToken;

use super::delivery::{Delivery, Progress};
use super::group::{GroupMember, Turn};
use super::poll_loop::{Poll, PollLoop, Rest};
use crate::channel::{ChannelHandle, RunnerWakeup, SinkSubscription};
use crate::config::{self, Build, ConfigError};
use crate::env::Env;
use crate::lifecycle::{
    Control, DeadlineExceeded, Failure, Phase, Restartable, Shutdown, Supervision, supervised,
};
use crate::policy::{Backoff, RestartDecision, RestartPolicy};
use crate::process::Watcher;
use crate::sink::{BoxSink, SinkContext};

/// The pause between attempts while a shutdown waits for a failing sink.
const DRAIN_RETRY: Duration = Duration::from_millis(250);
/// The pause after a failed [`Sink::drain`](crate::Sink::drain).
const FAILED_DRAIN_PAUSE: Duration = Duration::from_secs(1);

/// Takes events from a channel and has a [`Sink`](crate::Sink) deliver them.
///
/// The channel wakes it when there are events. After an error it rolls back and backs off, and after
/// a panic the sink is restarted.
pub struct SinkRunner {
    polls: PollLoop<Delivery>,
    channel: ChannelHandle,
    _subscription: SinkSubscription,
    member: Option<GroupMember>,
    supervision: Supervision,
    /// Whether the restart policy is the sink's own, which a shutdown does not hurry.
    has_own_policy: bool,
    /// Cancelled when a drain is to end though the channel is not empty.
    end_drain: CancellationToken,
}

supervised!(SinkRunner);

impl Handler<Poll> for SinkRunner {
    type Result = ();

    fn handle(&mut self, _: Poll, ctx: &mut Context<Self>) {
        if !self.may_run() {
            return;
        }
        let is_draining = self.is_draining();
        let takes = match self.member.as_ref().map(|member| member.turn(is_draining)) {
            _ if self.polls.is_paused => return self.schedule(Rest::UntilInterrupted, ctx),
            Some(Turn::After(penalty)) => return self.schedule(Rest::AfterFailure(penalty), ctx),
            Some(Turn::Another) => false,
            Some(Turn::Mine) | None => true,
        };
        let poll =
            self.polls.poll(async move |it: &mut Delivery| it.poll(takes, is_draining).await);
        ctx.spawn(poll.into_actor(self).map(move |outcome, this, ctx| {
            let rest = match outcome {
                Some(Ok(Progress::Delivered)) => {
                    if let Some(member) = this.member.as_ref().filter(|_| takes) {
                        member.pass_turn();
                    }
                    this.polls.after_work()
                }
                Some(Ok(Progress::Idle)) => this.polls.after_idle(),
                Some(Ok(Progress::Narrowed)) => return this.restart_uncounted(ctx),
                Some(Err(failure)) => return this.after_failure(&failure, ctx),
                None => return,
            };
            this.schedule(rest, ctx);
        }));
    }
}

impl SinkRunner {
    /// Checks the settings of a sink, such as an actor's `Recipient<Batch>`, and makes its runner.
    pub fn new(settings: impl Build<BoxSink>, channel: ChannelHandle) -> Result<Self, ConfigError> {
        Self::with_env(settings, channel, Env::sink("sink"))
    }

    /// Like [`new`](Self::new), with a name and a state folder. A durable channel keeps each sink's
    /// cursor under its name, so the sinks of one channel need different ones.
    pub fn with_env(
        settings: impl Build<BoxSink>,
        channel: ChannelHandle,
        env: Env,
    ) -> Result<Self, ConfigError> {
        let sink = config::build("sink", |validator| settings.build(validator))?;
        Ok(Self::in_context(sink, SinkContext::new(env, channel, Watcher::default()), None))
    }

    pub(crate) fn in_context(
        sink: BoxSink,
        context: SinkContext,
        member: Option<GroupMember>,
    ) -> Self {
        let (monitor, channel, wakeup) =
            (context.monitor.clone(), context.channel.clone(), RunnerWakeup::default());
        let (policy, is_actor) = (sink.restart_policy.clone(), sink.options.is_actor);
        let timeout = member.as_ref().and_then(|member| member.join(&monitor, &wakeup.now));
        let delivery = Delivery::new(sink, context, timeout, member.is_some());
        let polls = PollLoop::new(delivery, monitor.clone(), Backoff::default(), wakeup.clone());
        let default = if is_actor { RestartPolicy::after_crash() } else { polls.default_policy() };
        Self {
            has_own_policy: policy.is_some(),
            supervision: Supervision::new(policy.unwrap_or(default), Some(monitor)),
            _subscription: channel.subscribe(wakeup),
            polls,
            channel,
            member,
            end_drain: CancellationToken::new(),
        }
    }

    fn is_draining(&self) -> bool {
        self.polls.shutdown.is_requested(Phase::Drain)
    }

    /// Sends the next [`Poll`] after a rest.
    fn schedule(&mut self, rest: Rest, ctx: &mut Context<Self>) {
        if self.may_run() {
            let rested = self.polls.rest(rest).into_actor(self);
            ctx.spawn(rested.map(|outcome, this, ctx| match outcome {
                Ok(()) => ctx.notify(Poll),
                Err(failure) => this.after_failure(&failure, ctx),
            }));
        }
    }

    fn after_failure(&mut self, failure: &Failure, ctx: &mut Context<Self>) {
        self.polls.monitor.fail(failure);
        let outcome = failure.run_outcome();
        if let Some(member) = &self.member {
            member.fail(outcome.is_some());
        }
        if self.is_draining() && self.can_leave_backlog() {
            self.end_drain.cancel();
        }
        let Some(outcome) = outcome.filter(|_| self.may_run()) else {
            let rest = match self.member {
                _ if self.is_draining() => Rest::AfterFailure(DRAIN_RETRY),
                // The group's penalty takes the place of the backoff.
                Some(_) => Rest::Yield,
                None => self.polls.after_failure(failure),
            };
            return self.schedule(rest, ctx);
        };
        if !matches!(self.end_run(outcome, ctx), RestartDecision::RunAfter(_)) {
            let reason =
                format!("{failure}, and `restart` or `restartLimit` allows no further run");
            self.polls.monitor.give_up(&reason);
            if self.is_draining() {
                self.end_drain.cancel();
            }
        }
    }

    /// Whether a failing sink is no reason to delay a shutdown. A group's member stays, since the
    /// one that takes over from it may fail too.
    fn can_leave_backlog(&self) -> bool {
        self.member.is_none() && self.channel.survives_stop()
    }
}

impl Restartable for SinkRunner {
    fn supervision(&mut self) -> &mut Supervision {
        &mut self.supervision
    }

    fn may_run(&self) -> bool {
        !self.end_drain.is_cancelled() && !self.polls.shutdown.is_complete(Phase::Drain)
    }

    fn run(&mut self, ctx: &mut Context<Self>) {
        if let Some(member) = &self.member {
            member.return_to_work();
        }
        ctx.notify(Poll);
    }
}

/// A paused sink takes no events, not even for a shutdown. `Restart` closes it and opens it again.
impl Handler<Control> for SinkRunner {
    type Result = ();

    fn handle(&mut self, control: Control, ctx: &mut Context<Self>) {
        match control {
            Control::Pause | Control::Resume => self.polls.is_paused = control == Control::Pause,
            Control::Wake => self.skip_pause(ctx),
            Control::Restart => {
                let closed =
                    self.polls.until_drained(self.polls.call_next(Delivery::close_or_report));
                ctx.spawn(closed.into_actor(self).map(|_, this, ctx| this.restart_now(ctx)));
            }
        }
        self.polls.interrupt();
    }
}

/// A drain goes on delivering until the channel is empty. A close syncs, commits and closes.
impl Handler<Shutdown> for SinkRunner {
    type Result = ResponseFuture<Result<(), DeadlineExceeded>>;

    fn handle(&mut self, shutdown: Shutdown, ctx: &mut Context<Self>) -> Self::Result {
        let is_between_runs = !self.supervision.is_running();
        if self.polls.is_paused
            || self.supervision.has_ended()
            || is_between_runs && self.has_own_policy && self.can_leave_backlog()
        {
            self.end_drain.cancel();
        } else if !self.has_own_policy && self.channel.backlog() > 0 {
            self.supervision.policy = self.polls.default_policy().throttle(DRAIN_RETRY);
            self.skip_pause(ctx);
        }
        self.polls.interrupt();
        let (channel, end_drain) = (self.channel.clone(), self.end_drain.clone());
        let drain = async move { _ = end_drain.run_until_cancelled(channel.emptied()).await };
        let signal = self.polls.shutdown.clone();
        let close = self.polls.call_next(async move |it: &mut Delivery| it.finish(&signal).await);
        self.polls.shutdown.handle(shutdown, drain, close)
    }
}

/// Calls [`Sink::drain`](crate::Sink::drain) once. The reply says whether the sink is done.
#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct DrainSink;

impl Handler<DrainSink> for SinkRunner {
    type Result = ResponseFuture<bool>;

    fn handle(&mut self, _: DrainSink, _: &mut Context<Self>) -> Self::Result {
        let drained = self.polls.until_drained(self.polls.call_next(Delivery::drain_sink));
        let monitor = self.polls.monitor.clone();
        Box::pin(async move {
            match drained.await {
                Some(Err(failure)) => {
                    monitor.fail(&failure);
                    tokio::time::sleep(FAILED_DRAIN_PAUSE).await;
                    false
                }
                outcome => matches!(outcome, Some(Ok(true))),
            }
        })
    }
}
