//! The settings of a supervised command, for any component that runs one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Command, Signal};
use crate::config::{Millis, TextOrList, Validator};
use crate::policy::{Restart, RestartPolicy};

/// What to run, and how to stop it.
#[serde_inline_default]
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommandSettings {
    /// The command. Without `shell`, text is split at blanks and nothing else in it is special. An
    /// array, in TOML, is the exact argument list.
    pub(crate) command: TextOrList,
    /// Arguments that follow those of `command`, each taken whole: `args.1`, `args.2` and so on.
    #[serde(default)]
    args: BTreeMap<String, String>,
    /// A shell with its options, such as `/bin/sh -c`. It gets `command` as one argument.
    #[serde(default)]
    shell: Vec<String>,
    /// Environment variables for this command alone. Their values are never shown.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
    /// Whether the command also gets the agent's environment.
    #[serde_inline_default(true)]
    pub(crate) inherit_env: bool,
    /// The command's working folder. If unset, the agent's.
    pub(crate) working_directory: Option<PathBuf>,
    /// The signal that asks the command and its descendants to end.
    #[serde_inline_default(Signal::Term)]
    pub(crate) stop_signal: Signal,
    /// How long they then have before they are killed.
    #[serde_inline_default(Millis::new(5000))]
    pub(crate) stop_grace: Millis,
}

impl CommandSettings {
    pub(crate) fn command(&self, validator: &mut Validator<'_>) -> Command {
        let mut argv = self.shell.clone();
        match &self.command {
            TextOrList::List(arguments) => argv.extend_from_slice(arguments),
            TextOrList::Text(text) if self.shell.is_empty() => {
                warn_of_shell_syntax(text, validator);
                argv.extend(text.split_ascii_whitespace().map(str::to_owned));
            }
            TextOrList::Text(text) => argv.push(text.clone()),
        }
        if argv.first().is_none_or(String::is_empty) {
            validator.error("command", "the command is empty").help("name the program to run");
        }
        if let [shell] = self.shell.as_slice() {
            (validator
                .warning("shell", "without `-c`, a shell takes the command for a script's name"))
            .help(format!("write `{shell} -c`, unless the command is a script"));
        }
        argv.extend(numbered_args("args", &self.args, validator));
        let command = Command {
            argv,
            env: self.env.clone(),
            inherit_env: self.inherit_env,
            dir: self.working_directory.clone(),
            pty: false,
            pipe_stdin: false,
        };
        let tried = command.clone();
        validator.probe("command", move || tried.probe());
        command
    }
}

/// The values of `key.1`, `key.2` and so on, in that order.
pub(crate) fn numbered_args(
    key: &str,
    args: &BTreeMap<String, String>,
    validator: &mut Validator<'_>,
) -> Vec<String> {
    let mut numbered = BTreeMap::<u32, _>::new();
    for (number, argument) in args {
        match number.parse() {
            Ok(number) => {
                numbered.insert(number, argument.clone());
            }
            Err(_) => {
                let message = format!("arguments are numbered, as in `{key}.1`");
                validator.error(&format!("{key}.{number}"), message);
            }
        }
    }
    numbered.into_values().collect()
}

fn warn_of_shell_syntax(command: &str, validator: &mut Validator<'_>) {
    let effect = if command.contains('|') {
        "`|` makes no pipe: it and the words after it are arguments of the first program"
    } else if command.contains(['>', '<']) {
        "`>` and `<` redirect nothing: they are passed to the program as arguments"
    } else if command.contains(['"', '\'']) {
        "quotes group nothing: the command is split at every blank, and the program gets the quotes"
    } else if command.split_ascii_whitespace().any(|word| ["&&", ";", "&"].contains(&word)) {
        "`&&`, `;` and `&` separate nothing: they are passed to the program as arguments"
    } else {
        return;
    };
    (validator.warning("command", format!("there is no `shell`, so {effect}")))
        .help("to have a shell read the command, set `shell = /bin/sh -c`");
}

const FLUME_DEFAULTS: RestartPolicy = RestartPolicy::new(Restart::Never);

/// When a command is run again.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RestartSettings {
    /// Which exits are followed by a restart. `false` means `never`, and `true` means `always`.
    /// If unset, `never` for a source, but `always` for a sink and for `journald` if it follows.
    restart: Option<Restart>,
    /// The pause between an exit and the restart.
    #[serde_inline_default(Millis(FLUME_DEFAULTS.throttle))]
    restart_throttle: Millis,
    /// Multiplies the pause after each run that was not healthy.
    #[serde_inline_default(FLUME_DEFAULTS.multiplier)]
    restart_multiplier: f64,
    /// The longest pause that multiplying leads to.
    #[serde_inline_default(Millis(FLUME_DEFAULTS.max_throttle))]
    max_restart_throttle: Millis,
    /// Lengthens each pause by a random part of itself, up to this share (0 to 1).
    #[serde_inline_default(FLUME_DEFAULTS.jitter)]
    restart_jitter: f64,
    /// A run that lasts this long is healthy, and takes the pause back to `restartThrottle`.
    #[serde_inline_default(Millis(FLUME_DEFAULTS.healthy_after))]
    healthy_after: Millis,
    /// Gives up, with the health `gave-up`, rather than restart more often than this in `restartWindow`.
    restart_limit: Option<u32>,
    /// The time in which `restartLimit` counts restarts.
    #[serde_inline_default(Millis::new(600_000))]
    restart_window: Millis,
}

impl RestartSettings {
    pub(crate) fn policy(&self, validator: &mut Validator<'_>) -> RestartPolicy {
        self.policy_or(FLUME_DEFAULTS.when, validator)
    }

    /// These settings, with `restart` set if it was not.
    pub(crate) fn or(self, unset: Restart) -> Self {
        Self { restart: self.restart.or(Some(unset)), ..self }
    }

    /// Like [`policy`](Self::policy), with another meaning for an unset `restart`.
    pub(crate) fn policy_or(&self, unset: Restart, validator: &mut Validator<'_>) -> RestartPolicy {
        if !(1.0..=1000.0).contains(&self.restart_multiplier) {
            validator.error("restartMultiplier", "must be from 1 to 1000");
        }
        if !(0.0..=1.0).contains(&self.restart_jitter) {
            validator.error("restartJitter", "must be from 0 to 1");
        }
        RestartPolicy {
            when: self.restart.unwrap_or(unset),
            throttle: self.restart_throttle.0,
            multiplier: self.restart_multiplier,
            max_throttle: self.max_restart_throttle.0,
            jitter: self.restart_jitter,
            healthy_after: self.healthy_after.0,
            limit: self.restart_limit.map(|restarts| (restarts, self.restart_window.0)),
            interval: None,
        }
    }
}

impl From<RestartPolicy> for RestartSettings {
    fn from(policy: RestartPolicy) -> Self {
        Self {
            restart: Some(policy.when),
            restart_throttle: Millis(policy.throttle),
            restart_multiplier: policy.multiplier,
            max_restart_throttle: Millis(policy.max_throttle),
            restart_jitter: policy.jitter,
            healthy_after: Millis(policy.healthy_after),
            restart_limit: policy.limit.map(|(restarts, _)| restarts),
            restart_window: Millis(policy.limit.unwrap_or_default().1),
        }
    }
}
