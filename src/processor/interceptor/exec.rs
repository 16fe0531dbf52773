//! The `exec` interceptor.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Interceptor, Step};
use crate::config::{self, Build, Millis, TextOrList, Validator};
use crate::process::CommandSettings;
use crate::processor::step::CommandSpec;

const MAX_CONCURRENCY: usize = 256;

/// Has a long-running command, in any language, change the events.
///
/// Each event goes to its stdin as one line in the form of the `json` serializer. It answers each with
/// one line on stdout, a JSON array of no, one or several events, and must flush that. After a crash,
/// a hang or a malformed answer it is restarted, and gets the unanswered events again. An event that
/// does this three times in a row becomes a dead letter.
#[serde_inline_default]
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(rename = "*command")]
    pub(crate) command: CommandSettings,
    /// The most copies of the command that run, up to 256. Events stay in order.
    #[serde_inline_default(1)]
    concurrency: usize,
    /// A command that has events and answers none for this long is restarted. Its start counts too.
    #[serde_inline_default(Millis::new(10_000))]
    timeout: Millis,
    /// Copies the command's stderr into the agent's log. Its last lines are part of a fault anyway.
    #[serde(default)]
    pub(crate) log_std_err: bool,
}

impl Exec {
    /// Runs a program with its arguments, each passed as it is.
    ///
    /// ```
    /// use flumix::{Route, interceptor::Exec};
    ///
    /// let route = Route::to(["queue"]).intercept(Exec::new(["python3", "step.py"]).concurrency(4));
    /// ```
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut exec: Self = config::defaults(&[("command", "true")]);
        exec.command.command = TextOrList::List(argv.into_iter().map(Into::into).collect());
        exec
    }

    /// Sets the most copies of the command that run. The default is 1.
    #[must_use]
    pub fn concurrency(self, copies: usize) -> Self {
        Self { concurrency: copies, ..self }
    }

    /// Sets how long the command may take for an answer. The default is 10 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Millis(timeout), ..self }
    }
}

/// Leaves out the arguments and the environment, which may hold secrets.
impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").finish_non_exhaustive()
    }
}

impl Build<Box<dyn Interceptor>> for Exec {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            validator.error("concurrency", format!("must be from 1 to {MAX_CONCURRENCY}"));
        }
        if self.timeout.0.is_zero() {
            validator.error("timeout", "cannot be 0");
        }
        let step = Step::command(CommandSpec {
            command: self.command.command(validator),
            timeout: self.timeout.0,
            stop_signal: self.command.stop_signal,
            stop_grace: self.command.stop_grace.0,
            logs_stderr: self.log_std_err,
        });
        step.concurrency(self.concurrency.max(1)).build(validator)
    }
}
