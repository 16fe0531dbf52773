//! The one restart loop: `actix::Supervisor`, throttled by a [`RestartPolicy`].
//!
//! One life of a supervised actor is one run of its component. When a run is to be followed by
//! another, the actor stops, which drops all its futures. `actix::Supervisor` starts it again at
//! once, so the policy's pause is the first thing in the next life. After the last run the actor
//! stays alive and idle, since it would otherwise be restarted for as long as it has an address.

use std::time::Duration;

use actix::prelude::*;
use tokio::time::Instant;

use super::{Change, Monitor};
use crate::policy::{RestartDecision, RestartHistory, RestartPolicy, RunOutcome};

/// The restart policy of one actor, and where the actor stands in it.
pub(crate) struct Supervision {
    pub(crate) policy: RestartPolicy,
    history: RestartHistory,
    /// Where runs are announced. A processor has no runs of its own.
    monitor: Option<Monitor>,
    state: State,
}

enum State {
    /// The next life begins a run, after this pause.
    Due(Option<Duration>),
    Pausing(SpawnHandle),
    Running(Instant),
    Ended,
}

impl Supervision {
    pub(crate) fn new(policy: RestartPolicy, monitor: Option<Monitor>) -> Self {
        Self { policy, history: RestartHistory::default(), monitor, state: State::Due(None) }
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    /// Whether the policy allows no further run.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    fn announce(&self, change: Change) {
        if let Some(monitor) = &self.monitor {
            monitor.announce(change);
        }
    }
}

/// An actor whose runs are supervised. [`supervised!`] implements `Actor` for it.
pub(crate) trait Restartable: Actor<Context = Context<Self>> {
    fn supervision(&mut self) -> &mut Supervision;

    /// Whether a run may still begin. After a shutdown none may.
    fn may_run(&self) -> bool {
        true
    }

    /// Starts the futures of one run. They report its end to [`end_run`](Self::end_run).
    fn run(&mut self, ctx: &mut Context<Self>);

    /// Asks the policy what follows a run, and schedules the next run if there is one.
    fn end_run(&mut self, outcome: RunOutcome, ctx: &mut Context<Self>) -> RestartDecision {
        let (may_run, supervision) = (self.may_run(), self.supervision());
        let (State::Running(started), true) = (&supervision.state, may_run) else {
            return RestartDecision::Finish;
        };
        let history = &mut supervision.history;
        let decision = supervision.policy.decide(history, *started..Instant::now(), outcome);
        supervision.state = State::Ended;
        if let RestartDecision::RunAfter(pause) = decision {
            supervision.announce(Change::Restarting(pause));
            next_life(self, Some(pause), ctx);
        }
        decision
    }

    /// Begins another run at once, whatever the policy says, and forgets the earlier runs.
    fn restart_now(&mut self, ctx: &mut Context<Self>) {
        if self.may_run() {
            self.supervision().history = RestartHistory::default();
            next_life(self, None, ctx);
        }
    }

    /// Begins another run at once, which the policy neither delays nor counts.
    fn restart_uncounted(&mut self, ctx: &mut Context<Self>) {
        if self.may_run() {
            next_life(self, None, ctx);
        }
    }

    /// Cuts the pause before a run short.
    fn skip_pause(&mut self, ctx: &mut Context<Self>) {
        if let State::Pausing(timer) = self.supervision().state {
            ctx.cancel_future(timer);
            begin_run(self, ctx);
        }
    }

    /// What `Actor::started` does, in each life.
    fn begin_life(&mut self, ctx: &mut Context<Self>) {
        match self.supervision().state {
            State::Due(None) => begin_run(self, ctx),
            State::Due(Some(pause)) => {
                self.supervision().state = State::Pausing(ctx.run_later(pause, begin_run));
            }
            State::Pausing(_) | State::Running(_) | State::Ended => {}
        }
    }
}

fn begin_run<A: Restartable>(actor: &mut A, ctx: &mut Context<A>) {
    if !actor.may_run() {
        actor.supervision().state = State::Ended;
        return;
    }
    let supervision = actor.supervision();
    supervision.state = State::Running(Instant::now());
    supervision.announce(Change::Started);
    actor.run(ctx);
}

fn next_life<A: Restartable>(actor: &mut A, pause: Option<Duration>, ctx: &mut Context<A>) {
    actor.supervision().state = State::Due(pause);
    // `actix::Supervisor` restarts only an actor that has an address, and its owner need not keep
    // one. This future holds one until the restart drops it.
    ctx.spawn(fut::ready(ctx.address()).map(|_, _, _| ()));
    ctx.stop();
}

/// Implements `Actor` for a [`Restartable`] type, so that `start` puts it under a supervisor.
macro_rules! supervised {
    ($actor:ty) => {
        impl actix::Actor for $actor {
            type Context = actix::Context<Self>;

            fn started(&mut self, ctx: &mut Self::Context) {
                // Replies slow the senders down. A full mailbox would only cost each a wake-up more.
                ctx.set_mailbox_capacity(0);
                $crate::lifecycle::Restartable::begin_life(self, ctx);
            }

            fn start(self) -> actix::Addr<Self> {
                actix::Supervisor::start(|_| self)
            }

            fn start_in_arbiter<F>(arbiter: &actix::ArbiterHandle, create: F) -> actix::Addr<Self>
            where
                F: FnOnce(&mut Self::Context) -> Self + Send + 'static,
            {
                actix::Supervisor::start_in_arbiter(arbiter, create)
            }
        }

        impl actix::Supervised for $actor {}
    };
}

pub(crate) use supervised;
