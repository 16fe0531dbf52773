//! One run of a command, from the spawn until its last descendant is gone.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Exec;
use super::pump::{Activity, Pump, Stream};
use crate::event::Token;
use crate::lifecycle::{Change, Exit, RunEnded};
use crate::metrics::{EXEC_FAILURES, EXEC_LEFTOVERS, EXEC_SILENCES, READ_FAILURES};
use crate::policy::{RestartPolicy, RunOutcome};
use crate::process::{Child, Command, Spawned, StderrTail};
use crate::source::{Call, EventDrivenSource, SourceContext};

/// A command that has run this long is taken to work, even if the run before it failed.
const SETTLED: Duration = Duration::from_secs(1);

/// A command, with all that says how to run it.
pub(super) struct Job {
    pub(super) command: Command,
    pub(super) policy: RestartPolicy,
    pub(super) settings: Exec,
}

struct Outcome {
    exit: Exit,
    /// The command was stopped because it had been silent for too long.
    silenced: bool,
}

impl EventDrivenSource for Job {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let Outcome { exit, silenced } = self.run_once(&context).await;
            let outcome = match exit.success() {
                _ if silenced => RunOutcome::Crashed,
                true => return Ok(()),
                false => RunOutcome::Failed,
            };
            Err(RunEnded { outcome, reason: format!("the command ended with {exit}") }.into())
        })
    }

    fn restart_policy(&self) -> RestartPolicy {
        self.policy.clone()
    }
}

impl Job {
    async fn run_once(&self, context: &SourceContext) -> Outcome {
        let monitor = &context.monitor;
        let run = monitor.run();
        // All batches of the run share one token, which tells when the run is drained.
        let (token, safety) = Token::new(false);
        let outcome = match self.command.spawn(&context.watcher) {
            Ok(spawned) => self.follow(spawned, run, &token, context).await,
            Err(error) => {
                monitor.counter(READ_FAILURES).increment();
                monitor.fault(&error);
                // As a shell reports it.
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                Outcome { exit: Exit::from_code(code), silenced: false }
            }
        };
        token.release();
        monitor.announce(Change::Exited(outcome.exit));
        let (monitor, exit) = (monitor.clone(), outcome.exit);
        context.sender.env().announcements.spawn(async move {
            if safety.await.is_ok() {
                monitor.announce_for(run, Change::Drained(exit));
            }
        });
        outcome
    }

    async fn follow(
        &self,
        spawned: Spawned,
        run: u64,
        token: &Token,
        context: &SourceContext,
    ) -> Outcome {
        let Spawned { child, stdout, stderr, .. } = spawned;
        let (activity, gone) = (Activity::new(), CancellationToken::new());
        let stderr_tail = RefCell::default();
        let pump = Pump {
            settings: &self.settings,
            context,
            run,
            token,
            activity: &activity,
            stderr: &stderr_tail,
            gone: &gone,
        };
        let supervised = async {
            let outcome = self.supervise(child, &activity, context).await;
            gone.cancel();
            outcome
        };
        let (outcome, (), ()) = tokio::join!(
            supervised,
            pump.run(stdout, Stream::Stdout),
            pump.run(stderr, Stream::Stderr),
        );
        self.report(&outcome, &stderr_tail.into_inner(), context);
        outcome
    }

    /// Waits for the run's end, and leaves no process of it behind. It never waits for a channel.
    async fn supervise(
        &self,
        mut child: Child,
        activity: &Activity,
        context: &SourceContext,
    ) -> Outcome {
        let Exec { command, restart_after_silence, linger, .. } = &self.settings;
        let ended = async {
            if tokio::time::timeout(SETTLED, child.wait()).await.is_err() {
                context.monitor.recover();
                child.wait().await;
            }
            if !activity.ends_within(linger.0).await {
                let message = "the command exited and left background jobs, which are now stopped; \
                               to keep them, end the command with `wait`";
                context.monitor.report(EXEC_LEFTOVERS, 1, message);
            }
        };
        let silenced = tokio::select! {
            () = ended => false,
            () = context.stopping() => false,
            () = activity.silence(restart_after_silence.map(|silence| silence.0)) => true,
        };
        Outcome { exit: child.terminate(command.stop_signal, command.stop_grace.0).await, silenced }
    }

    fn report(
        &self,
        Outcome { exit, silenced }: &Outcome,
        stderr: &StderrTail,
        context: &SourceContext,
    ) {
        let monitor = &context.monitor;
        if *silenced {
            monitor.report(
                EXEC_SILENCES,
                1,
                "the command was silent for too long, and was stopped",
            );
        } else if !exit.success() && !context.is_stopping() {
            monitor.counter(EXEC_FAILURES).increment();
            monitor.fault(stderr.explain(format_args!("the command ended with {exit}")));
        } else {
            monitor.recover();
            if self.policy.interval.is_none() {
                monitor.inform("exit", format_args!("the command ended with {exit}"));
            }
        }
    }
}
