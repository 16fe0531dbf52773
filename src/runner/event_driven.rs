//! Starts an event-driven source, and starts it again when it crashes.

use actix::prelude::*;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Finish;
use crate::lifecycle::{Change, Control, Stop, guard};
use crate::policy::{RestartDecision, RestartHistory, RestartPolicy, RunEnd};
use crate::source::{EventDrivenSource, SourceContext};

pub(super) struct EventDrivenSourceRunner {
    /// Away while it runs.
    source: Option<Box<dyn EventDrivenSource>>,
    context: SourceContext,
    /// Stops the current run alone, for a restart.
    end_run: CancellationToken,
    /// Cancelled at the stop's deadline, which drops the run.
    expired: CancellationToken,
    running: TaskTracker,
}

impl EventDrivenSourceRunner {
    pub(super) fn new(source: Box<dyn EventDrivenSource>, context: SourceContext) -> Self {
        let (end_run, expired, running) = Default::default();
        Self { source: Some(source), context, end_run, expired, running }
    }

    fn launch(&mut self, ctx: &mut Context<Self>) {
        let Some(mut source) = self.source.take() else { return };
        self.end_run = self.context.stopping.child_token();
        let context = SourceContext { stopping: self.end_run.clone(), ..self.context.clone() };
        let (expired, running) = (self.expired.clone(), self.running.token());
        let supervised = async move {
            expired.run_until_cancelled(supervise(&mut *source, context)).await;
            source
        };
        ctx.spawn(supervised.into_actor(self).map(|source, this, ctx| {
            this.source = Some(source);
            if this.end_run.is_cancelled() && !this.context.is_stopping() {
                this.launch(ctx);
            } else {
                this.context.monitor.announce(Change::Stopped);
            }
            drop(running);
        }));
    }
}

/// Runs the source until it ends without a failure, or is told to stop.
async fn supervise(source: &mut dyn EventDrivenSource, context: SourceContext) {
    let (monitor, mut history) = (&context.monitor, RestartHistory::default());
    loop {
        if !source.announces_runs() {
            monitor.announce(Change::Started);
        }
        let started = Instant::now();
        let Err(failure) = guard(source.run(context.clone())).await else { return };
        monitor.fail(&failure);
        let run = RunEnd { started, ended: Instant::now(), failed: true, forced: false };
        let verdict = RestartPolicy::after_crash().decide(&mut history, run);
        let (RestartDecision::RunAfter(pause), false) = (verdict, context.is_stopping()) else {
            return;
        };
        monitor.announce(Change::Restarting(pause));
        if context.stopping.run_until_cancelled(context.wakeup.sleep(pause)).await.is_none() {
            return;
        }
    }
}

impl Actor for EventDrivenSourceRunner {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.launch(ctx);
    }
}

impl Handler<Control> for EventDrivenSourceRunner {
    type Result = ();

    fn handle(&mut self, control: Control, ctx: &mut Context<Self>) {
        match control {
            Control::Wake => self.context.wakeup.wake(),
            Control::Restart if !self.context.is_stopping() => {
                self.end_run.cancel();
                self.launch(ctx);
            }
            // The processor does the pausing.
            Control::Restart | Control::Pause | Control::Resume => {}
        }
    }
}

impl Handler<Stop> for EventDrivenSourceRunner {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Stop { deadline }: Stop, _: &mut Context<Self>) -> Self::Result {
        self.running.close();
        let (running, expired) = (self.running.clone(), self.expired.clone());
        let monitor = self.context.monitor.clone();
        Box::pin(async move {
            if tokio::time::timeout_at(deadline, running.wait()).await.is_err() {
                monitor.fault("did not stop in time, and was ended; what it still held is lost");
                expired.cancel();
                running.wait().await;
            }
        })
    }
}

impl Handler<Finish> for EventDrivenSourceRunner {
    type Result = ();

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
