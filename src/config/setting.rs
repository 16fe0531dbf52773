//! One key and its value, with where it was written: what every format is read into.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::value_kind::LostBackslash;
use super::{Diagnostic, Report, Severity, secret};

pub(super) const MAX_KEY_DEPTH: usize = 32;
const MAX_KEY_BYTES: usize = 1024;

/// The agent of a config that has `sources`, `channels` or `sinks` at its top.
pub(super) const UNNAMED_AGENT: &str = "agent";

/// The second segments of the keys that make an agent.
pub(super) const COMPONENT_KINDS: [&str; 3] = ["sources", "channels", "sinks"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Properties,
    Toml,
    Serde,
}

pub(super) struct Document {
    pub(super) name: Option<String>,
    pub(super) format: Format,
}

pub(super) struct Origin {
    pub(super) document: Arc<Document>,
    pub(super) line: Option<usize>,
    /// The line up to the value.
    pub(super) head: String,
    /// The value as written, up to the end of its first line.
    pub(super) tail: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Value {
    Text(String),
    List(Vec<String>),
    Table,
}

impl Value {
    pub(super) fn parts(&self) -> &[String] {
        match self {
            Value::Text(text) => std::slice::from_ref(text),
            Value::List(items) => items,
            Value::Table => &[],
        }
    }
}

#[derive(Clone)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: Value,
    pub(super) origin: Arc<Origin>,
    pub(super) lost_backslashes: BTreeSet<LostBackslash>,
    /// What variables and filters put into the value.
    pub(super) substituted: Vec<String>,
    /// Those of them that came from outside the config, each with its variable.
    pub(super) secrets: Vec<(String, String)>,
    /// Whether the value is unknown, because it needs a filter that was not run or a variable that
    /// has no value.
    pub(super) pending: bool,
}

impl Setting {
    pub(super) fn new(key: String, value: Value, origin: Origin) -> Setting {
        Setting {
            key,
            value,
            origin: Arc::new(origin),
            lost_backslashes: BTreeSet::new(),
            substituted: Vec::new(),
            secrets: Vec::new(),
            pending: false,
        }
    }

    pub(super) fn agent(&self) -> &str {
        self.key.split('.').next().unwrap_or_default()
    }

    pub(super) fn kind(&self) -> Option<&str> {
        self.key.split('.').nth(1)
    }

    pub(super) fn is_of_component(&self) -> bool {
        self.kind().is_some_and(|kind| COMPONENT_KINDS.contains(&kind))
    }

    pub(super) fn declares_agent(&self) -> bool {
        !self.is_from_properties() || self.key.split('.').count() == 2
    }

    pub(super) fn is_from_properties(&self) -> bool {
        self.origin.document.format == Format::Properties
    }

    /// The keys that `${name}` in this value can stand for. A TOML file that leaves the agent's
    /// name out also leaves it out of its variables.
    pub(super) fn keys_for_variable(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let unnamed = (!self.is_from_properties()).then(|| join(UNNAMED_AGENT, name));
        [name.to_owned()].into_iter().chain(unnamed)
    }

    pub(super) fn is_garbled(&self) -> bool {
        let mut texts = self.value.parts().iter().chain([&self.key]);
        texts.any(|text| text.contains(char::REPLACEMENT_CHARACTER))
    }

    /// The texts that no message about this key may hold.
    pub(super) fn hidden(&self) -> Vec<String> {
        let parts = self.value.parts();
        let hide_all = !self.substituted.is_empty() || secret::is_secret_key(&self.key);
        let whole = parts.iter().filter(|part| hide_all || secret::mask(part) != **part);
        let whole = whole.filter(|part| !secret::is_variable(part));
        whole.chain(&self.substituted).cloned().collect()
    }

    /// The value for use in a message.
    pub(super) fn quoted(&self) -> String {
        match &self.value {
            Value::Text(text) if self.hidden().is_empty() => format!("`{text}`"),
            _ => "the value".to_owned(),
        }
    }

    pub(super) fn problem(&self, severity: Severity, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(severity, &self.key, Some(self), message.into())
    }

    pub(super) fn check_key(&self, report: &mut Report) {
        if self.key.len() > MAX_KEY_BYTES || self.key.split('.').count() > MAX_KEY_DEPTH {
            let message =
                format!("a key has at most {MAX_KEY_DEPTH} parts and {MAX_KEY_BYTES} bytes");
            report.add(Diagnostic::new(Severity::Error, "", Some(self), message));
        }
    }
}

/// The keys that the values of `settings` may use as variables.
pub(super) fn variables_in(settings: &[Setting]) -> HashSet<String> {
    let mut keys = HashSet::new();
    for setting in settings {
        let starts = setting.value.parts().iter().flat_map(|value| value.split("${").skip(1));
        for name in starts.filter_map(|start| start.split(['}', ':']).next()) {
            keys.extend(setting.keys_for_variable(name));
        }
    }
    keys
}

/// Splits `agent.kind.name.rest` into the component's key and the rest.
pub(super) fn split_component(key: &str) -> Option<(&str, &str)> {
    let (dot, _) = key.match_indices('.').nth(2)?;
    Some((&key[..dot], &key[dot + 1..]))
}

pub(super) fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}.{name}") }
}
