//! The `exec` source: its settings, and the checks on them.
//!
//! `run` follows one run from the spawn to the last descendant, and `pump` moves one pipe's lines
//! into the channels. The source's runner starts the command again by its restart policy, and
//! `resume` carries a position from each run to the next.

mod journald;
mod pump;
mod resume;
mod run;

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

pub use self::journald::Journald;
pub use self::resume::CommandCursor;
use self::run::Job;
use super::Source;
use crate::codec::{LineEnd, Multiline, StreamSettings};
use crate::config::{self, Build, Millis, TextOrList, Validator};
use crate::event::Batch;
use crate::policy::RestartPolicy;
use crate::process::{CommandHandle, CommandSettings, RestartSettings};

/// Runs a command, and makes an event of each line that it prints.
#[serde_inline_default]
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(rename = "*command")]
    pub(crate) command: CommandSettings,
    #[serde(rename = "*restart")]
    restart: RestartSettings,
    #[serde(rename = "*stream")]
    stream: StreamSettings,
    /// Gives each line a position, from which the command resumes after an exit or a crash.
    cursor: Option<CommandCursor>,
    /// No effect: a put is whatever one read brought.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// No effect: a line is sent as soon as it is read, so this deadline is always met.
    #[serde(rename = "batchTimeout")]
    _batch_timeout: Option<Millis>,
    /// Copies the command's stderr into the agent's log. Otherwise it is read and discarded.
    #[serde(default)]
    pub(crate) log_std_err: bool,
    /// Makes events of the lines on stderr too, with the header `stream=stderr`.
    #[serde(default)]
    stderr_events: bool,
    /// Gives the command a pseudo-terminal as stdout, for programs that buffer output on a pipe.
    #[serde(default)]
    pty: bool,
    /// The name of a header that holds the number of the run.
    run_header: Option<String>,
    /// Stops and restarts the command when it has printed nothing for this long, whatever `restart`
    /// says. Time spent waiting for a full channel does not count.
    restart_after_silence: Option<Millis>,
    /// Starts the command again this long after its last start, or at its exit if that is later.
    interval: Option<Millis>,
    /// After the command has exited, how long in all to wait for output from its background jobs
    /// before they are stopped.
    #[serde_inline_default(Millis::new(1000))]
    linger: Millis,
    #[serde(skip)]
    pipe_stdin: bool,
    #[serde(skip)]
    handle: CommandHandle,
    /// How a preset makes its events of the command's lines.
    #[serde(skip)]
    decode: Option<fn(&Batch) -> Batch>,
}

impl Exec {
    /// Runs a program with its arguments, each passed as it is.
    ///
    /// ```
    /// use flumix::source::Exec;
    /// use flumix::{Restart, RestartPolicy};
    ///
    /// let journal = Exec::new(["journalctl", "--follow", "--output=json"])
    ///     .restart(RestartPolicy::new(Restart::Always));
    /// ```
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut exec: Self = config::defaults(&[("command", "true")]);
        exec.command.command = TextOrList::List(argv.into_iter().map(Into::into).collect());
        exec
    }

    /// Sets when the command is run again. By default it is not.
    #[must_use]
    pub fn restart(self, policy: RestartPolicy) -> Self {
        Self { interval: policy.interval.map(Millis), restart: policy.into(), ..self }
    }

    /// Stops and restarts the command when it has printed nothing for this long.
    #[must_use]
    pub fn restart_after_silence(self, silence: Duration) -> Self {
        Self { restart_after_silence: Some(Millis(silence)), ..self }
    }

    /// Sets whether the command also gets the application's environment. By default it does.
    #[must_use]
    pub fn inherit_env(mut self, inherit: bool) -> Self {
        self.command.inherit_env = inherit;
        self
    }

    /// Sets whether lines on stderr are events too, with the header `stream=stderr`.
    #[must_use]
    pub fn stderr_events(self, stderr_events: bool) -> Self {
        Self { stderr_events, ..self }
    }

    /// Sets whether stdout is a pseudo-terminal.
    #[must_use]
    pub fn pty(self, pty: bool) -> Self {
        Self { pty, ..self }
    }

    /// Puts the number of the run, as [`LifecycleEvent`](crate::LifecycleEvent)s give it, into a
    /// header of each event.
    #[must_use]
    pub fn run_header(self, name: impl Into<String>) -> Self {
        Self { run_header: Some(name.into()), ..self }
    }

    /// Sets the longest line, in bytes, that is one event.
    #[must_use]
    pub fn max_line_length(mut self, bytes: u64) -> Self {
        self.stream.lines.max_line_length.0 = bytes;
        self
    }

    /// Joins lines into records, such as a stack trace.
    #[must_use]
    pub fn multiline(mut self, multiline: Multiline) -> Self {
        self.stream.multiline = Some(multiline);
        self
    }

    /// Sets what ends a line.
    #[must_use]
    pub fn line_end(mut self, line_end: LineEnd) -> Self {
        self.stream.lines.line_end = line_end;
        self
    }

    /// Gives each line a position, from which the command resumes after an exit or a crash.
    #[must_use]
    pub fn cursor(self, cursor: CommandCursor) -> Self {
        Self { cursor: Some(cursor), ..self }
    }

    /// Sets whether stdin is a pipe that the [handle](Self::handle) writes to, or `/dev/null`.
    #[must_use]
    pub fn pipe_stdin(self, pipe_stdin: bool) -> Self {
        Self { pipe_stdin, ..self }
    }

    /// The way to write to the command, signal it and read its id, once it runs.
    ///
    /// ```
    /// use flumix::{Agent, channel::Memory, source::Exec, testkit::CollectingSink};
    ///
    /// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
    /// let sort = Exec::new(["sort"]).pipe_stdin(true);
    /// let (command, sorted) = (sort.handle(), CollectingSink::new());
    /// let agent = Agent::builder()
    ///     .source("sort", sort, "queue")
    ///     .channel("queue", Memory::new())
    ///     .sink("out", sorted.clone(), "queue")
    ///     .start()
    ///     .await?;
    ///
    /// command.started().await;
    /// command.write("pear\napple\n").await?;
    /// command.close_stdin().await?;
    /// sorted.wait_for(2).await;
    /// assert_eq!(sorted.bodies(), ["apple", "pear"]);
    /// # agent.shutdown().await; Ok(()) }
    /// ```
    pub fn handle(&self) -> CommandHandle {
        self.handle.clone()
    }
}

/// Leaves out the arguments and the environment, which may hold secrets.
impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").finish_non_exhaustive()
    }
}

impl Build<Source> for Exec {
    fn build(mut self, validator: &mut Validator<'_>) -> Source {
        let framing = self.stream.framing();
        framing.validate(validator);
        let positive = |duration: &Millis| !duration.0.is_zero();
        self.restart_after_silence = self.restart_after_silence.filter(positive);
        let mut policy = self.restart.policy(validator);
        policy.interval = self.interval.filter(positive).map(|interval| interval.0);
        let mut command = self.command.command(validator);
        command.pty = self.pty;
        command.pipe_stdin = self.pipe_stdin;
        let joins_lines = self.stream.multiline.is_some();
        let resumer = (self.cursor.as_ref())
            .and_then(|cursor| cursor.resumer(&command.argv, joins_lines, validator));
        let (stop_grace, has_positions) = (self.command.stop_grace.0, resumer.is_some());
        let job = Job { command, policy, settings: self, resumer };
        Source { stop_grace, has_positions, ..Source::event_driven(job) }.framed_by(framing)
    }
}
