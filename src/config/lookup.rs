//! The variables that come from outside the config: `${env:…}`, `${sys:…}`, `${file:…}` and
//! `${date:…}`.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What a variable stands for.
#[derive(Clone)]
pub(super) enum Answer {
    /// A value that may be shown.
    Plain(String),
    /// A value that no message may hold.
    Secret(String),
    /// It needs a filter that was not run.
    Pending,
    /// Why it has no value here, so that its fallback applies. On another host it may have one.
    Unset(String),
    /// Why its value cannot be read here. A fallback would hide that fault, so none applies.
    Unreadable(String),
    /// Why it has no value anywhere.
    Invalid(String),
}

pub(super) struct Lookups<'a> {
    system: &'a BTreeMap<String, String>,
    pub(super) env: &'a dyn Fn(&str) -> Option<String>,
    now: LazyCell<jiff::Zoned>,
}

impl<'a> Lookups<'a> {
    pub(super) fn new(
        system: &'a BTreeMap<String, String>,
        env: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        Self { system, env, now: LazyCell::new(jiff::Zoned::now) }
    }

    /// The answer for `${prefix:name}`, or `None` if the prefix is unknown.
    pub(super) fn answer(&self, prefix: &str, name: &str) -> Option<Answer> {
        let secret_or = |value: Option<String>, why: &str| {
            value.map_or_else(|| Answer::Unset(why.to_owned()), Answer::Secret)
        };
        Some(match prefix {
            "env" => secret_or((self.env)(name), "the environment variable is not set"),
            "sys" => secret_or(self.system.get(name).cloned(), "no `-D` sets the property"),
            "file" => match read_secret(name) {
                Ok(text) => Answer::Secret(text),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Answer::Unset("there is no such file".to_owned())
                }
                Err(error) => Answer::Unreadable(format!("the file cannot be read: {error}")),
            },
            "date" => date(name, &self.now).map_or_else(
                || Answer::Invalid("the date pattern has a letter that is not known".to_owned()),
                Answer::Plain,
            ),
            _ => return None,
        })
    }

    /// Whether `${NAME}` is an environment variable, as under Flume's `EnvVarResolverProperties`.
    pub(super) fn bare_names_read_env(&self) -> bool {
        let resolver = self.system.get("propertiesImplementation");
        resolver.is_some_and(|class| class.ends_with(".EnvVarResolverProperties"))
    }
}

/// The text of a file, without its byte order mark and its last line ends.
fn read_secret(path: &str) -> io::Result<String> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim_end_matches(['\r', '\n']) {
        _ if malformed => Err(io::Error::other("it is not UTF-8")),
        "" => Err(io::Error::other("it is empty")),
        text => Ok(text.to_owned()),
    }
}

/// Formats a time by a Java date pattern, unless that has a letter which is not known here.
fn date(pattern: &str, now: &jiff::Zoned) -> Option<String> {
    let chars: Vec<char> = pattern.chars().collect();
    let mut text = String::new();
    let mut quoted = false;
    for run in chars.chunk_by(|a, b| a == b) {
        let format = match (run[0], run.len()) {
            ('\'', count) => {
                text.extend(&run[..count / 2]);
                quoted ^= count % 2 == 1;
                continue;
            }
            (c, _) if quoted || !c.is_ascii_alphabetic() => {
                text.extend(run);
                continue;
            }
            ('y', 2) => "%y",
            ('y', _) => "%Y",
            ('M', 1) => "%-m",
            ('M', 2) => "%m",
            ('M', 3) => "%b",
            ('M', _) => "%B",
            ('d', 1) => "%-d",
            ('d', 2) => "%d",
            ('H', 1) => "%-H",
            ('H', 2) => "%H",
            ('h', 1) => "%-I",
            ('h', 2) => "%I",
            ('m', 1) => "%-M",
            ('m', 2) => "%M",
            ('s', 1) => "%-S",
            ('s', 2) => "%S",
            ('S', 3) => "%3f",
            ('E', 1..=3) => "%a",
            ('E', _) => "%A",
            ('a', _) => "%p",
            ('Z', _) => "%z",
            _ => return None,
        };
        text += &jiff::fmt::strtime::format(format, now).ok()?;
    }
    Some(text)
}
