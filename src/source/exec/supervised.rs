//! The actor that runs a command under `actix::Supervisor`.
//!
//! One life of the actor is one run of the command. When the run ends the actor stops, and the
//! supervisor starts it again at once; so the throttle is the first thing in the next life. The
//! supervisor would do that for ever, so after the last run the actor parks instead.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::run::{Job, Outcome};
use crate::lifecycle::{Change, Failure, guard};
use crate::policy::{RestartDecision, RestartHistory, RunEnd};
use crate::source::{Call, EventDrivenSource, SourceContext};

impl EventDrivenSource for Arc<Job> {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        let (parked, is_parked) = oneshot::channel();
        let (job, history) = (self.clone(), RestartHistory::default());
        let actor = ExecActor { job, context, history, throttle: None, parked: Some(parked) };
        Box::pin(async {
            let actor = Supervisor::start(|_| actor);
            let _abandon = AbandonOnDrop(actor);
            is_parked.await.map_err(|_| "the command's supervisor ended".into())
        })
    }

    fn announces_runs(&self) -> bool {
        true
    }
}

struct ExecActor {
    job: Arc<Job>,
    context: SourceContext,
    history: RestartHistory,
    /// The pause before this life's run.
    throttle: Option<Duration>,
    /// Gone once there is to be no further run.
    parked: Option<oneshot::Sender<()>>,
}

impl ExecActor {
    fn after_run(
        &mut self,
        started: Instant,
        outcome: Result<Outcome, Failure>,
        ctx: &mut Context<Self>,
    ) {
        let monitor = &self.context.monitor;
        let (failed, forced) = match outcome {
            Ok(Outcome { exit, silenced }) => (silenced || !exit.success(), silenced),
            Err(crash) => {
                monitor.fail(&crash);
                (true, true)
            }
        };
        if self.context.is_stopping() {
            return self.park();
        }
        let run = RunEnd { started, ended: Instant::now(), failed, forced };
        match self.job.policy.decide(&mut self.history, run) {
            RestartDecision::RunAfter(pause) => {
                monitor.announce(Change::Restarting(pause));
                self.throttle = Some(pause);
                ctx.stop();
            }
            RestartDecision::Finish => self.park(),
            RestartDecision::GiveUp => {
                monitor.give_up("the command was restarted as often as `restartLimit` allows");
                self.park();
            }
        }
    }

    fn park(&mut self) {
        if let Some(parked) = self.parked.take() {
            let _ = parked.send(());
        }
    }
}

impl Actor for ExecActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.parked.is_none() {
            return;
        }
        let (job, context, throttle) =
            (self.job.clone(), self.context.clone(), self.throttle.take());
        let life = async move {
            if let Some(pause) = throttle {
                let throttled = context.wakeup.sleep(pause);
                context.stopping.run_until_cancelled(throttled).await?;
            }
            // A stop is never followed by a restart, even if the two fall together.
            if throttle.is_some() && context.is_stopping() {
                return None;
            }
            Some((Instant::now(), guard(async { Ok(job.run_once(&context).await) }).await))
        };
        ctx.spawn(life.into_actor(self).map(|run, this, ctx| match run {
            Some((started, outcome)) => this.after_run(started, outcome, ctx),
            None => this.park(),
        }));
    }
}

impl Supervised for ExecActor {}

/// Ends the run where it is, which kills the command. It comes when a stop's deadline has passed.
#[derive(Message)]
#[rtype(result = "()")]
struct Abandon;

impl Handler<Abandon> for ExecActor {
    type Result = ();

    fn handle(&mut self, _: Abandon, ctx: &mut Context<Self>) {
        self.park();
        ctx.stop();
    }
}

struct AbandonOnDrop(Addr<ExecActor>);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.do_send(Abandon);
    }
}
