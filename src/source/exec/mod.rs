//! The `exec` source: its settings, and the checks on them.
//!
//! `run` follows one run from the spawn to the last descendant, and `pump` moves one pipe's lines
//! into the channels. The source's runner starts the command again by its restart policy.

mod pump;
mod run;

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use self::run::Job;
use super::Source;
use crate::codec::{Charset, DecodeErrorPolicy, Framing, LineSettings, Multiline};
use crate::config::{self, Build, Millis, TextOrList, Validator};
use crate::policy::RestartPolicy;
use crate::process::{CommandSettings, RestartSettings};

/// Runs a command, and makes an event of each line that it prints.
#[serde_inline_default]
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(rename = "*command")]
    pub(crate) command: CommandSettings,
    #[serde(rename = "*restart")]
    restart: RestartSettings,
    #[serde(rename = "*lines")]
    lines: LineSettings,
    /// Converts each event from `charset` to this character set. If unset, the bytes pass unchanged.
    #[schemars(with = "Option<String>")]
    output_charset: Option<Charset>,
    /// What a conversion does with bytes that are not valid in `charset`.
    #[serde(default)]
    decode_error_policy: DecodeErrorPolicy,
    /// Joins lines into records, such as a stack trace.
    multiline: Option<Multiline>,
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
        self.lines.max_line_length.0 = bytes;
        self
    }

    /// Joins lines into records, such as a stack trace.
    #[must_use]
    pub fn multiline(self, multiline: Multiline) -> Self {
        Self { multiline: Some(multiline), ..self }
    }

    fn framing(&self) -> Framing {
        Framing {
            lines: self.lines.clone(),
            keeps_cr: false,
            output: self.output_charset.clone().map(|charset| (charset, self.decode_error_policy)),
            multiline: self.multiline.clone(),
        }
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
        self.framing().validate(validator);
        let positive = |duration: &Millis| !duration.0.is_zero();
        self.restart_after_silence = self.restart_after_silence.filter(positive);
        let mut policy = self.restart.policy(validator);
        policy.interval = self.interval.filter(positive).map(|interval| interval.0);
        let mut command = self.command.command(validator);
        command.pty = self.pty;
        let stop_grace = self.command.stop_grace.0;
        Source { stop_grace, ..Source::event_driven(Job { command, policy, settings: self }) }
    }
}
