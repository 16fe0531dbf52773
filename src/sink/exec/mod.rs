//! The `exec` sink.
//!
//! A write ends when the command has read all of it, so what a command leaves in its pipe is still
//! in the channel.

mod run;

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use self::run::Run;
use super::{BoxSink, Serializer, Sink, SinkContext};
use crate::config::{self, Build, TextOrList, Validator};
use crate::event::{Batch, BoxError};
use crate::lifecycle::{Change, Exit};
use crate::metrics::EXEC_FAILURES;
use crate::policy::{Restart, RestartDecision, RestartHistory, RestartPolicy, RunEnd};
use crate::process::{Command, CommandSettings, RestartSettings};

/// How often the sink looks whether its command has ended between writes.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The same while a drain waits for that.
const DRAIN_LOOK_INTERVAL: Duration = Duration::from_millis(5);

/// Writes events to the standard input of a command. An event is delivered once the command has
/// read its last byte.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(rename = "*command")]
    pub(crate) command: CommandSettings,
    #[serde(rename = "*restart")]
    restart: RestartSettings,
    /// The form of the events.
    #[serde(default)]
    serializer: Serializer,
    /// Copies the command's stderr into the agent's log. Otherwise it is discarded, as stdout is.
    #[serde(default)]
    pub(crate) log_std_err: bool,
}

impl Exec {
    /// Runs a program with its arguments, each passed as it is.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut exec: Self = config::defaults(&[("command", "true")]);
        exec.command.command = TextOrList::List(argv.into_iter().map(Into::into).collect());
        exec
    }

    /// Sets when the command is run again. By default that is ten seconds after any exit.
    #[must_use]
    pub fn restart(self, policy: RestartPolicy) -> Self {
        Self { restart: policy.into(), ..self }
    }

    /// Sets the form of the events.
    #[must_use]
    pub fn serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }
}

/// Leaves out the arguments and the environment, which may hold secrets.
impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").finish_non_exhaustive()
    }
}

impl Build<BoxSink> for Exec {
    fn build(self, validator: &mut Validator<'_>) -> BoxSink {
        BoxSink::new(ExecSink {
            command: Command { pipe_stdin: true, ..self.command.command(validator) },
            policy: self.restart.policy_or(Restart::Always, validator),
            settings: self,
            history: RestartHistory::default(),
            context: None,
            run: None,
            last_look: Instant::now(),
            barred: None,
            already_read: Batch::default(),
        })
    }
}

struct ExecSink {
    settings: Exec,
    command: Command,
    policy: RestartPolicy,
    history: RestartHistory,
    context: Option<SinkContext>,
    run: Option<Run>,
    last_look: Instant,
    /// Why the last run ended, and when the next may begin, if ever.
    barred: Option<(String, Option<Instant>)>,
    /// What the last run read of the batch that rolled back when it ended.
    already_read: Batch,
}

impl ExecSink {
    /// Asks the policy about a run that has ended, and gives the error for it.
    fn bar(&mut self, started: Instant, failed: bool, mut why: String) -> BoxError {
        let ended = Instant::now();
        let run = RunEnd { started, ended, failed, forced: false };
        let until = match self.policy.decide(&mut self.history, run) {
            RestartDecision::RunAfter(pause) => ended.checked_add(pause),
            RestartDecision::Finish | RestartDecision::GiveUp => {
                why += ", and `restart` or `restartLimit` allows no further run";
                self.context.iter().for_each(|context| context.monitor.give_up(&why));
                None
            }
        };
        self.barred = Some((why.clone(), until));
        why.into()
    }

    fn end_run(&mut self, started: Instant, exit: Exit) -> BoxError {
        self.note_exit(exit);
        self.bar(started, !exit.success(), format!("the command ended with {exit}"))
    }

    /// Counts a run that has failed with events in its hands.
    fn note_exit(&mut self, exit: Exit) {
        let fed = self.context.as_ref().filter(|it| it.completion.is_outstanding());
        if let Some(context) = fed.filter(|_| !exit.success()) {
            context.monitor.counter(EXEC_FAILURES).increment();
        }
        self.run = None;
        self.set_outstanding(false);
    }

    /// Says whether the command has read events, and may still work on them.
    fn set_outstanding(&self, is_outstanding: bool) {
        self.context.iter().for_each(|context| context.completion.set_outstanding(is_outstanding));
    }

    fn is_draining(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.completion.is_due())
    }

    /// Ends the run that a drain has waited for. No other follows, unless more events come.
    fn complete(&mut self, exit: Exit) {
        if let Some(context) = self.context.as_ref().filter(|_| !exit.success()) {
            context.monitor.error(format_args!("the command ended with {exit}"));
        }
        self.note_exit(exit);
    }

    /// The run that takes events. Dead letters may yet come after a drain has ended its input.
    async fn listening_run(&mut self) -> Result<&mut Run, BoxError> {
        if let Some(run) = self.run.as_mut().filter(|run| !run.has_input()) {
            let exit = run.until_exit().await;
            self.complete(exit);
        }
        if let Some(context) = self.context.clone().filter(|_| self.run.is_none()) {
            self.open(&context).await?;
        }
        self.set_outstanding(true);
        Ok(self.run.as_mut().ok_or("the sink is not open")?)
    }

    /// Leaves out the events that the last run has read, so that each run gets further.
    fn unread(&mut self, batch: &Batch) -> Batch {
        let read = (batch.iter().zip(self.already_read.iter()))
            .take_while(|(new, old)| new.to_event() == old.to_event())
            .count();
        let mut unread = batch.clone();
        drop(unread.split_to(read));
        unread
    }
}

impl Sink for ExecSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        // A close that was cut short has left it set.
        self.set_outstanding(false);
        if let Some((why, until)) = &self.barred {
            if until.is_none_or(|until| Instant::now() < until) {
                return Err(why.as_str().into());
            }
            context.monitor.announce(Change::Started);
        }
        self.barred = None;
        let run = Run::start(&self.command, &self.settings, context);
        self.run = Some(run.map_err(|error| self.bar(Instant::now(), true, error.to_string()))?);
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let unread = self.unread(batch);
        let skipped = batch.len() - unread.len();
        if unread.is_empty() {
            drop(self.already_read.split_to(skipped));
            return Ok(());
        }
        let run = self.listening_run().await?;
        let Some((exit, read)) = run.feed(&unread).await? else {
            self.already_read = Batch::default();
            return Ok(());
        };
        let started = run.started;
        self.already_read = batch.clone().split_to(skipped + read);
        Err(self.end_run(started, exit))
    }

    fn roll_due(&self) -> Option<Instant> {
        Some(self.last_look + if self.is_draining() { DRAIN_LOOK_INTERVAL } else { LOOK_INTERVAL })
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.last_look = Instant::now();
        let is_draining = self.is_draining();
        let Some(run) = &mut self.run else { return Ok(()) };
        if is_draining {
            run.end_input();
        }
        match (run.started, run.exit().await) {
            (_, Some(exit)) if is_draining => self.complete(exit),
            (started, Some(exit)) => return Err(self.end_run(started, exit)),
            (_, None) => {}
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        let Some(run) = self.run.take() else { return Ok(()) };
        let exit = run.finish().await;
        self.note_exit(exit);
        if exit.success() { Ok(()) } else { Err(format!("the command ended with {exit}").into()) }
    }
}
