//! The `exec` sink.
//!
//! A write ends when the command has read all of it, so what a command leaves in its pipe is still
//! in the channel.

mod run;

use std::time::Duration;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use self::run::Run;
use super::{BoxSink, Serializer, Sink, SinkContext};
use crate::config::{self, Build, TextOrList, Validator};
use crate::event::{Batch, BoxError};
use crate::lifecycle::{Exit, RunEnded};
use crate::metrics::EXEC_FAILURES;
use crate::policy::{Restart, RestartPolicy, RunOutcome};
use crate::process::{Command, CommandSettings, RestartSettings};

/// How often the sink looks whether its command has ended between writes.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long one call of `drain` waits for the command.
const DRAIN_WAIT: Duration = Duration::from_millis(200);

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
        let restart_policy = Some(self.restart.policy_or(Restart::Always, validator));
        let sink = ExecSink {
            command: Command { pipe_stdin: true, ..self.command.command(validator) },
            settings: self,
            context: None,
            run: None,
            has_events: false,
            last_look: Instant::now(),
            already_read: Batch::default(),
        };
        BoxSink { restart_policy, ..BoxSink::new(sink) }
    }
}

struct ExecSink {
    settings: Exec,
    command: Command,
    context: Option<SinkContext>,
    run: Option<Run>,
    /// Whether the command has read events, and may still work on them.
    has_events: bool,
    last_look: Instant,
    /// What the last run read of the batch that rolled back when it ended.
    already_read: Batch,
}

impl ExecSink {
    /// The error that leaves the next run to the supervisor.
    fn end_run(&mut self, exit: Exit) -> BoxError {
        self.note_exit(exit);
        let outcome = if exit.success() { RunOutcome::Succeeded } else { RunOutcome::Failed };
        RunEnded { outcome, reason: format!("the command ended with {exit}") }.into()
    }

    /// Counts a run that has failed with events in its hands.
    fn note_exit(&mut self, exit: Exit) {
        let has_failed = std::mem::take(&mut self.has_events) && !exit.success();
        if let Some(context) = self.context.as_ref().filter(|_| has_failed) {
            context.monitor.counter(EXEC_FAILURES).increment();
        }
        self.run = None;
    }

    /// Waits for the end of a run whose input a drain has ended. No other follows, unless more
    /// events come.
    async fn complete_drained_run(&mut self) {
        let Some(run) = self.run.as_mut().filter(|run| !run.has_input()) else { return };
        let exit = run.until_exit().await;
        if let Some(context) = self.context.as_ref().filter(|_| !exit.success()) {
            context.monitor.error(format_args!("the command ended with {exit}"));
        }
        self.note_exit(exit);
    }

    /// The run that takes events. Dead letters may yet come after a drain has ended its input.
    async fn listening_run(&mut self) -> Result<&mut Run, BoxError> {
        self.complete_drained_run().await;
        if let Some(context) = self.context.clone().filter(|_| self.run.is_none()) {
            self.open(&context).await?;
        }
        self.has_events = true;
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
        let run = Run::start(&self.command, &self.settings, context);
        let failed =
            |error: io::Error| RunEnded { outcome: RunOutcome::Failed, reason: error.to_string() };
        self.run = Some(run.map_err(failed)?);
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
        self.already_read = batch.clone().split_to(skipped + read);
        Err(self.end_run(exit))
    }

    fn roll_due(&self) -> Option<Instant> {
        Some(self.last_look + LOOK_INTERVAL)
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.last_look = Instant::now();
        let Some(run) = self.run.as_mut().filter(|run| run.has_input()) else { return Ok(()) };
        run.exit().await.map_or(Ok(()), |exit| Err(self.end_run(exit)))
    }

    async fn drain(&mut self, _: &SinkContext) -> Result<bool, BoxError> {
        let Some(run) = self.run.as_mut().filter(|_| self.has_events) else { return Ok(true) };
        run.end_input();
        let has_ended = run.ends_within(DRAIN_WAIT).await;
        if has_ended {
            self.complete_drained_run().await;
        }
        Ok(has_ended)
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        let Some(run) = self.run.take() else { return Ok(()) };
        let exit = run.finish().await;
        self.note_exit(exit);
        if exit.success() { Ok(()) } else { Err(format!("the command ended with {exit}").into()) }
    }
}
