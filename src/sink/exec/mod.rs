//! The `exec` sink.
//!
//! A write queues a batch for the `task` of the current `run`, whose `feeder` writes it to the
//! command. A sync waits until the command has *handled* the batch: it has acknowledged the events
//! (`acks`), or else has gone on to read later ones. The `window` counts how far that has come. When a
//! run ends, what was handled is committed, and the rest rolls back.

mod acks;
mod feeder;
mod lines;
mod run;
mod task;
mod window;

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio::time::{Instant, timeout};

use self::run::Run;
use self::task::History;
use super::{BoxSink, Serializer, Sink, SinkContext, SinkOptions, Syncing};
use crate::config::{self, Build, Millis, TextOrList, Validator};
use crate::event::{Batch, BoxError};
use crate::lifecycle::RunEnded;
use crate::policy::{Restart, RestartPolicy, RunOutcome};
use crate::process::{Command, CommandSettings, RestartSettings};

/// How often the sink looks whether its command has ended between writes.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long one call of `drain` waits for the command.
const DRAIN_WAIT: Duration = Duration::from_millis(200);

/// Writes events to the standard input of a command. An event is delivered once the command has
/// gone on to read later ones or, with `acknowledge`, has said so.
#[serde_inline_default]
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
    /// Whether the command reports its progress on stdout, and only that delivers events. Each line
    /// is `ok`, for one more line of its input, or the number of lines that this run has finished.
    #[serde(default)]
    acknowledge: bool,
    /// With `acknowledge`, a command that has events and finishes none for this long is restarted.
    #[serde_inline_default(Millis::new(30_000))]
    acknowledge_timeout: Millis,
    /// Copies the command's stderr into the agent's log. Its last lines are part of a fault anyway.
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

    /// Delivers only the events that the command acknowledges on stdout: with `ok` for each line,
    /// or with the number of lines that it has finished. It is restarted if it has events and
    /// finishes none within `timeout`.
    #[must_use]
    pub fn acknowledge(self, timeout: Duration) -> Self {
        Self { acknowledge: true, acknowledge_timeout: Millis(timeout), ..self }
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
        if self.acknowledge_timeout.0.is_zero() {
            validator.error("acknowledgeTimeout", "cannot be 0");
        }
        let restart_policy = Some(self.restart.policy_or(Restart::Always, validator));
        let sink = ExecSink {
            command: self.command.command(validator),
            settings: self,
            context: None,
            run: None,
            history: History::default(),
            last_look: Instant::now(),
        };
        BoxSink { restart_policy, ..BoxSink::new(sink) }
    }
}

struct ExecSink {
    settings: Exec,
    command: Command,
    context: Option<SinkContext>,
    run: Option<Run>,
    /// The run has this while it lasts.
    history: History,
    last_look: Instant,
}

impl ExecSink {
    /// Waits for the run's end. It logs a failure that no write or sync has passed on. Cancel-safe.
    async fn complete_run(&mut self) {
        let Some(run) = &mut self.run else { return };
        run.join(&mut self.history).await;
        if let Some((context, failure)) = self.context.as_ref().zip(run.unreported_failure()) {
            context.monitor.error(failure);
        }
        self.run = None;
    }

    async fn end_run(&mut self) {
        if let Some(run) = &self.run {
            run.stop(None);
        }
        self.complete_run().await;
    }

    fn start_run(&mut self) -> Result<&mut Run, BoxError> {
        let context = self.context.as_ref().ok_or("the sink is not open")?;
        let run = Run::start(&self.command, &self.settings, context, &mut self.history)
            .map_err(|error| RunEnded { outcome: RunOutcome::Failed, reason: error.to_string() })?;
        Ok(self.run.insert(run))
    }
}

impl Sink for ExecSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.end_run().await;
        self.context = Some(context.clone());
        self.start_run().map(drop)
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        if let Some(run) = self.run.as_mut().filter(|run| run.has_input()) {
            return run.write(batch).await;
        }
        // Dead letters may yet come after a drain has ended the command's input.
        self.complete_run().await;
        self.start_run()?.write(batch).await
    }

    fn sync(&mut self) -> Syncing {
        match &mut self.run {
            Some(run) => Box::pin(run.sync()),
            None => Box::pin(async { Err("the sink is not open".into()) }),
        }
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().acknowledged()
    }

    fn next_batch_size(&self) -> usize {
        self.run.as_ref().map_or(1, Run::batch_size)
    }

    /// A roll waits for all syncs, so it is due only when none is pending. A pending sync notices the
    /// command's end itself.
    fn roll_due(&self) -> Option<Instant> {
        self.run.as_ref().is_none_or(Run::is_idle).then(|| self.last_look + LOOK_INTERVAL)
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.last_look = Instant::now();
        self.run.as_ref().filter(|run| run.has_input()).map_or(Ok(()), Run::check)
    }

    async fn drain(&mut self, _: &SinkContext) -> Result<bool, BoxError> {
        let Some(run) = self.run.as_mut().filter(|run| run.has_events()) else { return Ok(true) };
        run.end_input();
        Ok(timeout(DRAIN_WAIT, self.complete_run()).await.is_ok())
    }

    async fn stop(&mut self, deadline: Instant) -> Result<(), BoxError> {
        if let Some(run) = &mut self.run {
            run.stop(Some(deadline));
            // The run stays, to answer the syncs that are still to come.
            run.join(&mut self.history).await;
        }
        match self.context.as_ref().zip(self.history.unfinished.take()) {
            Some((context, event)) => context.requeue(event).await,
            None => Ok(()),
        }
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.end_run().await;
        Ok(())
    }
}
