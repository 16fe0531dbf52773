//! The `journald` source: `journalctl` as a command that resumes.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{CommandCursor, Exec};
use crate::config::{self, Build, Validator};
use crate::event::{Batch, BatchBuilder};
use crate::policy::{Restart, RestartPolicy};
use crate::process::RestartSettings;
use crate::source::Source;

const PRIORITIES: [&str; 8] =
    ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
/// The longest entry, as JSON, that is one event.
const MAX_ENTRY_BYTES: u64 = 64 << 20;

/// Reads systemd's journal through `journalctl`, and resumes where it stopped.
///
/// Each event has the headers `timestamp`, `host`, `unit`, `identifier`, `pid`, `Severity` and
/// `Facility`, as far as its entry has those fields.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Journald {
    /// Only the entries of these units, or of those that match these patterns. If unset, all.
    #[serde(default)]
    units: Vec<String>,
    /// Only the entries of this priority and the more urgent ones: `emerg`, `alert`, `crit`, `err`,
    /// `warning`, `notice`, `info`, `debug`, or 0 to 7. If unset, all.
    priority: Option<String>,
    /// While there is no position, begins with the next entry rather than the oldest.
    #[serde(default)]
    skip_to_end: bool,
    /// Waits for new entries. Otherwise the source ends after the last one.
    #[serde_inline_default(true)]
    follow: bool,
    /// Makes the body the whole entry as JSON, rather than its message.
    #[serde(default)]
    json: bool,
    /// The program, with any arguments of your own, such as `--directory=/mnt/journal` or a match.
    #[serde_inline_default(vec!["journalctl".to_owned()])]
    command: Vec<String>,
    #[serde(rename = "*restart")]
    restart: RestartSettings,
}

impl Journald {
    /// Follows the whole journal, from its oldest entry on.
    ///
    /// ```
    /// let billing = flumix::source::Journald::new().unit("billing.service").priority("warning");
    /// ```
    pub fn new() -> Self {
        config::defaults(&[("follow", "true")])
    }

    /// Adds a unit, or a pattern for units, to those whose entries are read. By default all are.
    #[must_use]
    pub fn unit(mut self, unit: impl Into<String>) -> Self {
        self.units.push(unit.into());
        self
    }

    /// Reads only the entries of this priority, such as `warning`, and the more urgent ones.
    #[must_use]
    pub fn priority(self, priority: impl Into<String>) -> Self {
        Self { priority: Some(priority.into()), ..self }
    }

    /// Sets whether, while there is no position, it begins with the next entry.
    #[must_use]
    pub fn skip_to_end(self, skip_to_end: bool) -> Self {
        Self { skip_to_end, ..self }
    }

    /// Sets whether it waits for new entries. By default it does.
    #[must_use]
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Sets whether the body is the whole entry as JSON, rather than its message.
    #[must_use]
    pub fn json(self, json: bool) -> Self {
        Self { json, ..self }
    }

    /// Sets the program, with any arguments of your own. By default it is `journalctl`.
    #[must_use]
    pub fn command(self, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: argv.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets when `journalctl` is run again. By default one that follows always is.
    #[must_use]
    pub fn restart(self, policy: RestartPolicy) -> Self {
        Self { restart: policy.into(), ..self }
    }
}

impl Default for Journald {
    fn default() -> Self {
        Self::new()
    }
}

impl Build<Source> for Journald {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        if self.command.is_empty() {
            validator
                .error("command", "the command is empty")
                .help("leave it out for `journalctl`");
        }
        if self.units.iter().any(|unit| unit.contains(',')) {
            validator
                .error("units", "no unit has a comma in its name")
                .help("separate with blanks");
        }
        let mut argv = self.command;
        // Without `--all`, a field of over 4 KiB is printed as null.
        argv.extend(["--output=json", "--all", "--no-pager"].map(String::from));
        argv.extend(self.follow.then(|| "--follow".to_owned()));
        argv.extend(self.units.iter().map(|unit| format!("--unit={unit}")));
        if let Some(priority) = self.priority.map(|priority| priority.to_ascii_lowercase()) {
            let is_number = priority.parse().is_ok_and(|number: usize| number < PRIORITIES.len());
            if !is_number && !PRIORITIES.contains(&priority.as_str()) {
                let known = PRIORITIES.join(", ");
                validator.error("priority", format!("must be from 0 to 7, or one of {known}"));
            }
            argv.push(format!("--priority={priority}"));
        }
        // `--after-cursor` would skip an entry if the cursor's own is gone or no longer matches.
        let cursor = CommandCursor::json_field("__CURSOR")
            .resume_args(["--no-tail", "--cursor={cursor}"])
            .first_args([if self.skip_to_end { "--lines=0" } else { "--no-tail" }]);
        let exec = Exec::new(argv).cursor(cursor).max_line_length(MAX_ENTRY_BYTES).log_stderr(true);
        let restart = self.restart.or(if self.follow { Restart::Always } else { Restart::Never });
        let decode: fn(&Batch) -> Batch = match self.json {
            true => |lines| decode(lines, true),
            false => |lines| decode(lines, false),
        };
        Exec { restart, decode: Some(decode), ..exec }.build(validator)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Entry<'a> {
    #[serde(borrow)]
    message: Option<Value<'a>>,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: &'a str,
    #[serde(rename = "_HOSTNAME")]
    host: Option<Value<'a>>,
    #[serde(rename = "_SYSTEMD_UNIT")]
    unit: Option<Value<'a>>,
    #[serde(rename = "_PID")]
    pid: Option<Value<'a>>,
    syslog_identifier: Option<Value<'a>>,
    priority: Option<Value<'a>>,
    syslog_facility: Option<Value<'a>>,
}

/// A field, as `journalctl` prints it.
#[derive(Deserialize)]
#[serde(untagged)]
enum Value<'a> {
    #[serde(borrow)]
    Text(Cow<'a, str>),
    /// It is not UTF-8, or has control characters.
    Bytes(Vec<u8>),
    /// The entry has the field more than once.
    Several(Vec<Value<'a>>),
}

impl Value<'_> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(text) => text.as_bytes().into(),
            Self::Bytes(bytes) => bytes.into(),
            Self::Several(values) => {
                Vec::from_iter(values.iter().map(Self::bytes)).join(&b'\n').into()
            }
        }
    }
}

/// Makes events of `journalctl`'s lines. A line that is no entry passes as it is, and an entry
/// without a message stays JSON.
fn decode(lines: &Batch, keeps_json: bool) -> Batch {
    let mut events = BatchBuilder::default();
    for line in lines.iter() {
        let Ok(entry) = line.parse_json::<Entry<'_>>() else {
            events.push(line.body()).append_all(line.headers());
            continue;
        };
        let message = entry.message.as_ref().filter(|_| !keeps_json);
        let mut headers = events.push(&message.map_or(line.body().into(), Value::bytes));
        if let Ok(microseconds) = entry.microseconds.parse::<u64>() {
            headers.append("timestamp", itoa::Buffer::new().format(microseconds / 1000));
        }
        let fields = [
            ("host", &entry.host),
            ("unit", &entry.unit),
            ("identifier", &entry.syslog_identifier),
            ("pid", &entry.pid),
            ("Severity", &entry.priority),
            ("Facility", &entry.syslog_facility),
        ];
        for (name, value) in fields {
            if let Some(value) = value {
                headers.append(name, &String::from_utf8_lossy(&value.bytes()));
            }
        }
    }
    events.finish()
}
