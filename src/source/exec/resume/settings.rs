//! The `cursor` settings of an `exec` source, and the checks on them.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::position::{Finder, Rule};
use super::{PLACEHOLDER, Resumer};
use crate::codec::JsonFields;
use crate::config::Validator;
use crate::process::{CURSOR_VARIABLE, numbered_args};

const SHELLS: [&str; 8] = ["ash", "bash", "csh", "dash", "fish", "ksh", "sh", "zsh"];

/// How a command finds its place again, so that a restart or a crash loses and repeats no line.
///
/// Each run gets the last position in the variable `FLUMIX_CURSOR`, which is unset on the first.
///
/// ```
/// use flumix::source::{CommandCursor, Exec};
///
/// let cursor = CommandCursor::regex(r"^(\S+) ").resume_args(["--since={cursor}"]);
/// let web = Exec::new(["docker", "logs", "--follow", "--timestamps", "web"]).cursor(cursor);
/// ```
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandCursor {
    /// A Java regular expression, whose first group is a line's position.
    regex: Option<String>,
    /// In place of `regex`: the field of a JSON line that is its position, such as `id` or `meta.id`.
    json_field: Option<String>,
    /// In place of `regex`: the position is the number of lines or bytes that all runs have printed.
    count: Option<Count>,
    /// Arguments that are added when there is a position, for which `{cursor}` stands:
    /// `resumeArgs.1`, `resumeArgs.2` and so on.
    #[serde(default)]
    resume_args: BTreeMap<String, String>,
    /// Arguments that are added when there is no position yet.
    #[serde(default)]
    first_args: BTreeMap<String, String>,
    /// Gives the command the position before the last, and skips the lines that it prints again. Set
    /// it if lines share a position, and the command prints only those after the one that it is given.
    #[serde(default)]
    step_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Count {
    Lines,
    Bytes,
}

impl CommandCursor {
    const UNSET: Self = Self {
        regex: None,
        json_field: None,
        count: None,
        resume_args: BTreeMap::new(),
        first_args: BTreeMap::new(),
        step_back: false,
    };

    /// A line's position is the first group of this Java regular expression.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self { regex: Some(pattern.into()), ..Self::UNSET }
    }

    /// A line is JSON, and its position is the field at `path`, such as `id` or `meta.id`.
    pub fn json_field(path: impl Into<String>) -> Self {
        Self { json_field: Some(path.into()), ..Self::UNSET }
    }

    /// The position is the number of lines that all runs have printed.
    pub fn lines() -> Self {
        Self { count: Some(Count::Lines), ..Self::UNSET }
    }

    /// The position is the number of bytes in the lines that all runs have printed, with their ends.
    pub fn bytes() -> Self {
        Self { count: Some(Count::Bytes), ..Self::UNSET }
    }

    /// Sets the arguments that are added when there is a position, for which `{cursor}` stands.
    #[must_use]
    pub fn resume_args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { resume_args: number(args), ..self }
    }

    /// Sets the arguments that are added when there is no position yet.
    #[must_use]
    pub fn first_args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { first_args: number(args), ..self }
    }

    /// Gives the command the position before the last, and skips the lines that it prints again.
    /// Set it if lines share a position, and the command prints only those after the one it is given.
    #[must_use]
    pub fn step_back(self, step_back: bool) -> Self {
        Self { step_back, ..self }
    }

    /// `None` if the settings are refused. `argv` is the command without the arguments from here.
    pub(in crate::source::exec) fn resumer(
        &self,
        argv: &[String],
        joins_lines: bool,
        validator: &mut Validator<'_>,
    ) -> Option<Resumer> {
        let first_args = numbered_args("cursor.firstArgs", &self.first_args, validator);
        let resume_args = numbered_args("cursor.resumeArgs", &self.resume_args, validator);
        check_placeholders(argv, &first_args, &resume_args, validator);
        if self.count == Some(Count::Lines) && joins_lines {
            (validator.error("cursor.count", "lines are not counted within `multiline` records"))
                .help("count `bytes`");
        }
        if self.count.is_some() && self.step_back {
            validator.error("cursor.stepBack", "no two lines share a count");
        }
        // A position that is a whole argument must not pass for an option.
        let allows_dash = !resume_args.iter().any(|arg| arg.starts_with(PLACEHOLDER));
        let rule = match (&self.regex, &self.json_field, self.count) {
            (Some(regex), None, None) => match Finder::regex(regex) {
                Ok(finder) => Rule::Text { finder, allows_dash },
                Err(problem) => {
                    validator.error("cursor.regex", problem);
                    return None;
                }
            },
            (None, Some(path), None) => Rule::Text {
                finder: Finder::Json(JsonFields::new(vec![path.clone()])),
                allows_dash,
            },
            (None, None, Some(Count::Lines)) => Rule::Lines,
            (None, None, Some(Count::Bytes)) => Rule::Bytes,
            _ => {
                validator.error("cursor", "set one of `regex`, `jsonField` and `count`");
                return None;
            }
        };
        let step_back = self.step_back;
        Some(Resumer {
            rule,
            first_args,
            resume_args,
            step_back,
            checkpoint: None,
            between_runs: None,
        })
    }
}

fn number(args: impl IntoIterator<Item = impl Into<String>>) -> BTreeMap<String, String> {
    (1_u32..).zip(args).map(|(number, arg)| (number.to_string(), arg.into())).collect()
}

/// A position comes from the data, so it must never be read as code.
fn check_placeholders(
    argv: &[String],
    first_args: &[String],
    resume_args: &[String],
    validator: &mut Validator<'_>,
) {
    let help = format!("a shell has the position in \"${CURSOR_VARIABLE}\"");
    if argv.iter().chain(first_args).any(|arg| arg.contains(PLACEHOLDER)) {
        (validator.error("cursor", "`{cursor}` is filled in only in `cursor.resumeArgs`"))
            .help(&help);
    }
    let Some(first) = resume_args.iter().position(|arg| arg.contains(PLACEHOLDER)) else { return };
    let before = Vec::from_iter(argv.iter().chain(&resume_args[..first]));
    let is_program = |arg: &String, names: &[&str]| {
        Path::new(arg).file_name().is_some_and(|file| names.iter().any(|name| file == *name))
    };
    if before.iter().any(|arg| is_program(arg, &["ssh"])) {
        (validator.error("cursor.resumeArgs", "ssh would give the position to a shell as code"))
            .help(format!("{help}; send it to the other side on stdin"));
    } else if let Some(shell) = before.iter().rposition(|arg| is_program(arg, &SHELLS)) {
        let is_option = |arg: &String| arg.starts_with(['-', '+']);
        let is_dash_c =
            |arg: &String| is_option(arg) && !arg.starts_with("--") && arg.contains('c');
        let args = &before[shell + 1..];
        // The script follows `-c`. The next argument is its `$0`, and only later ones are in `$@`.
        let script = args.iter().position(|arg| is_dash_c(arg)).unwrap_or(0);
        match args[script..].iter().filter(|arg| !is_option(arg)).count() {
            0 => {
                let problem = "the shell would run the position as code";
                validator.error("cursor.resumeArgs", problem).help(help);
            }
            1 if is_dash_c(args[script]) && !is_option(args[args.len() - 1]) => {
                let problem = "these go to the shell as `$0`, and not to the command in its script";
                validator.warning("cursor.resumeArgs", problem).help(help);
            }
            _ => {}
        }
    }
}
