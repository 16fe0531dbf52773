//! The actor that runs a source which sends events when it has them.

use std::sync::Arc;

use actix::prelude::*;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::finish::{announce_decision, announce_stop};
use crate::lifecycle::{
    Control, DeadlineExceeded, Failure, Phase, Restartable, Shutdown, ShutdownSignal, Supervision,
    guard, supervised,
};
use crate::policy::{RestartPolicy, RunOutcome};
use crate::process::Watcher;
use crate::processor::EventSender;
use crate::source::{ActorSource, EventDrivenSource, SourceContext};

/// Runs a command, a listener, a stream or an actor, and runs it again by its restart policy.
///
/// [`SourceRunner`](super::SourceRunner) starts one, and also shuts its processor down.
pub struct EventDrivenSourceRunner {
    /// Each run holds the lock, so a shutdown waits for the run by taking it.
    source: Arc<Mutex<Box<dyn EventDrivenSource>>>,
    context: SourceContext,
    /// Stops the current run alone, for a restart.
    stop_run: CancellationToken,
    shutdown: ShutdownSignal,
    supervision: Supervision,
}

supervised!(EventDrivenSourceRunner);

impl EventDrivenSourceRunner {
    /// A runner for an actor of yours, as [`Source::actor`](crate::Source::actor) describes. Its
    /// events go to the processor behind `sender`.
    pub fn for_actor<A: Actor<Context = Context<A>>>(
        create: impl FnMut(SourceContext, &mut Context<A>) -> A + Send + 'static,
        sender: EventSender,
    ) -> Self {
        Self::boxed(
            Box::new(ActorSource::new(create)),
            None,
            SourceContext::new(sender, Watcher::default()),
        )
    }

    pub(super) fn boxed(
        source: Box<dyn EventDrivenSource>,
        policy: Option<RestartPolicy>,
        context: SourceContext,
    ) -> Self {
        let policy = policy.unwrap_or_else(|| source.restart_policy());
        Self {
            supervision: Supervision::new(policy, Some(context.monitor.clone())),
            source: Arc::new(Mutex::new(source)),
            context,
            stop_run: CancellationToken::new(),
            shutdown: ShutdownSignal::default(),
        }
    }

    fn after_run(&mut self, result: Result<(), Failure>, ctx: &mut Context<Self>) {
        let monitor = self.context.monitor.clone();
        let outcome = result.map_or_else(
            |failure| {
                if !failure.is_reported() {
                    monitor.fail(&failure);
                }
                failure.run_outcome().unwrap_or(RunOutcome::Failed)
            },
            |()| RunOutcome::Succeeded,
        );
        if self.stop_run.is_cancelled() && self.may_run() {
            return self.restart_now(ctx);
        }
        let decision = self.end_run(outcome, ctx);
        announce_decision(&self.context.sender, decision);
    }
}

impl Restartable for EventDrivenSourceRunner {
    fn supervision(&mut self) -> &mut Supervision {
        &mut self.supervision
    }

    fn may_run(&self) -> bool {
        !self.context.is_stopping()
    }

    fn run(&mut self, ctx: &mut Context<Self>) {
        self.stop_run = self.context.stopping.child_token();
        let context = SourceContext { stopping: self.stop_run.clone(), ..self.context.clone() };
        let shutdown = self.shutdown.clone();
        // Locked now, so that a shutdown which comes before the first poll still waits for the run.
        let Ok(mut source) = self.source.clone().try_lock_owned() else { return };
        let run = async move {
            let run = guard(async { source.run(context).await });
            shutdown.until(Phase::Drain, run).await.unwrap_or(Ok(()))
        };
        ctx.spawn(run.into_actor(self).map(|result, this, ctx| this.after_run(result, ctx)));
    }
}

impl Handler<Control> for EventDrivenSourceRunner {
    type Result = ();

    fn handle(&mut self, control: Control, ctx: &mut Context<Self>) {
        match control {
            Control::Wake => {
                self.context.wakeup.wake();
                self.skip_pause(ctx);
            }
            Control::Restart if self.supervision.is_running() => self.stop_run.cancel(),
            Control::Restart => self.restart_now(ctx),
            // The processor does the pausing.
            Control::Pause | Control::Resume => {}
        }
    }
}

/// A drain tells the source to flush and end, and drops it at the deadline.
impl Handler<Shutdown> for EventDrivenSourceRunner {
    type Result = ResponseFuture<Result<(), DeadlineExceeded>>;

    fn handle(&mut self, shutdown: Shutdown, _: &mut Context<Self>) -> Self::Result {
        self.context.stopping.cancel();
        let source = self.source.clone();
        let drain = async move { drop(source.lock().await) };
        let (source, sender) = (self.source.clone(), self.context.sender.clone());
        let signal = self.shutdown.clone();
        let close = async move {
            let closed = source.lock().await.close(&signal).await;
            announce_stop(&sender);
            closed
        };
        self.shutdown.handle(shutdown, drain, close)
    }
}
