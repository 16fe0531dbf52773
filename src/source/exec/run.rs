//! One run of a command, from the spawn until its last descendant is gone.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use super::Exec;
use super::pump::{Activity, Pump, Stream};
use super::resume::{Resumer, Resumption};
use crate::event::{BoxError, Token};
use crate::lifecycle::{Change, DeadlineExceeded, Exit, RunEnded, ShutdownSignal};
use crate::metrics::{EXEC_FAILURES, EXEC_LEFTOVERS, EXEC_SILENCES, READ_FAILURES};
use crate::policy::{Restart, RestartPolicy, RunOutcome};
use crate::process::{Child, Command, Spawned, StderrTail};
use crate::source::{Call, EventDrivenSource, SourceContext};

/// A command that has run this long is taken to work, even if the run before it failed.
const SETTLED: Duration = Duration::from_secs(1);

/// A command, with all that says how to run it.
pub(super) struct Job {
    pub(super) command: Command,
    pub(super) policy: RestartPolicy,
    pub(super) settings: Exec,
    pub(super) resumer: Option<Resumer>,
}

struct Outcome {
    exit: Exit,
    interruption: Option<Interruption>,
}

/// Why a command was stopped, to be run again whatever its `restart` says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interruption {
    Silence,
    /// Some of its lines did not become safe.
    Rewind,
}

impl EventDrivenSource for Job {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let mut command = self.command.clone();
            let mut resumption = None;
            if let Some(resumer) = &mut self.resumer {
                let begun = resumer.begin_run(&mut command, &context);
                match context.stopping.run_until_cancelled(begun).await {
                    Some(begun) => resumption = Some(begun.map_err(|it| try_again(it, &context))?),
                    None => return Ok(()),
                }
            }
            let Outcome { exit, interruption } =
                self.run_once(&command, resumption.as_mut(), &context).await;
            if let Some((resumer, resumption)) = self.resumer.as_mut().zip(resumption) {
                resumer.end_run(resumption);
            }
            let outcome = match exit.success() {
                _ if interruption.is_some() => RunOutcome::Crashed,
                true => return Ok(()),
                false => RunOutcome::Failed,
            };
            Err(RunEnded { outcome, reason: format!("the command ended with {exit}") }.into())
        })
    }

    fn close<'a>(
        &'a mut self,
        shutdown: &'a ShutdownSignal,
    ) -> LocalBoxFuture<'a, Result<(), DeadlineExceeded>> {
        Box::pin(async move {
            let Some(resumer) = &mut self.resumer else { return Ok(()) };
            resumer.close(shutdown).await
        })
    }

    fn restart_policy(&self) -> RestartPolicy {
        self.policy.clone()
    }
}

/// Reports a fault that is not the command's, and so is followed by another run.
fn try_again(fault: BoxError, context: &SourceContext) -> RunEnded {
    context.monitor.fault(&fault);
    RunEnded { outcome: RunOutcome::Crashed, reason: fault.to_string() }
}

impl Job {
    async fn run_once(
        &self,
        command: &Command,
        resumption: Option<&mut Resumption>,
        context: &SourceContext,
    ) -> Outcome {
        let monitor = &context.monitor;
        let run = monitor.run();
        // All batches of the run share one token, which tells when the run is drained.
        let (token, safety) = Token::new(false);
        let outcome = match command.spawn(&context.watcher) {
            Ok(spawned) => self.follow(spawned, resumption, run, &token, context).await,
            Err(error) => {
                monitor.counter(READ_FAILURES).increment();
                monitor.fault(&error);
                // As a shell reports it.
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                Outcome { exit: Exit::from_code(code), interruption: None }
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
        resumption: Option<&mut Resumption>,
        run: u64,
        token: &Token,
        context: &SourceContext,
    ) -> Outcome {
        let Spawned { child, stdin, stdout, stderr } = spawned;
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
            let outcome = self.supervise(child, stdin, &activity, context).await;
            gone.cancel();
            outcome
        };
        let read = async {
            let Some(resumption) = resumption else {
                return pump.run(stdout, Stream::Stdout).await;
            };
            if pump.run_resuming(stdout, resumption).await.is_err() {
                activity.must_rewind.cancel();
            }
        };
        let (mut outcome, (), ()) =
            tokio::join!(supervised, read, pump.run(stderr, Stream::Stderr));
        // The last lines may fail after the command has ended.
        if activity.must_rewind.is_cancelled() && !context.is_stopping() {
            outcome.interruption = Some(Interruption::Rewind);
        }
        self.report(&outcome, &stderr_tail.into_inner(), context);
        outcome
    }

    /// Waits for the run's end, and leaves no process of it behind. It never waits for a channel.
    async fn supervise(
        &self,
        mut child: Child,
        stdin: Option<pipe::Sender>,
        activity: &Activity,
        context: &SourceContext,
    ) -> Outcome {
        let Exec { command, restart_after_silence, linger, handle, .. } = &self.settings;
        let attached = handle.attach(&child, stdin);
        let ended = async {
            if tokio::time::timeout(SETTLED, child.wait()).await.is_err() {
                context.monitor.recover();
            }
            let exit = child.wait().await;
            drop(attached);
            if activity.ends_within(linger.0).await {
                // A run that is sure to follow may find the rest of an unfinished last line.
                let is_last = self.policy.when != Restart::Always && self.policy.interval.is_none();
                activity.has_completed.set(exit.success() && is_last);
            } else {
                let message = "the command exited and left background jobs, which are now stopped; \
                               to keep them, end the command with `wait`";
                context.monitor.report(EXEC_LEFTOVERS, 1, message);
            }
        };
        let silence = activity.silence(restart_after_silence.map(|silence| silence.0));
        let interruption = tokio::select! {
            () = ended => None,
            () = context.stopping() => None,
            () = activity.must_rewind.cancelled() => None,
            () = silence => Some(Interruption::Silence),
        };
        let exit = child.terminate(command.stop_signal, command.stop_grace.0).await;
        Outcome { exit, interruption }
    }

    fn report(&self, outcome: &Outcome, stderr: &StderrTail, context: &SourceContext) {
        let (Outcome { exit, interruption }, monitor) = (outcome, &context.monitor);
        if *interruption == Some(Interruption::Rewind) {
            monitor.fault("some lines were not stored, so the command will print them again");
        } else if *interruption == Some(Interruption::Silence) {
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
