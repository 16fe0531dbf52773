//! Configs in Flume's `.properties` format, in TOML, or as any serde value.
//!
//! Every format becomes the same list of dotted keys. One agent's keys then have their variables
//! substituted and become a tree, from which each component's settings struct is deserialized.
//!
//! # Settings structs
//!
//! A settings struct derives `Deserialize` and implements [`Build`].
//!
//! - A field's name may hold dots: `#[serde(rename = "sink.directory")]`.
//! - A field whose name starts with `*` is a struct that is read from the same keys as its
//!   parent. Use it in place of `#[serde(flatten)]`, which sees only text.
//! - A `Vec` is blank-separated text, an array, or the names in a TOML table.
//! - A map of plain values holds every key below it, dots kept. A map of structs or enums has an
//!   entry for each child.
//! - An enum's variant is the key's value, or its `type` child, in any letter case. The variant's
//!   fields are the key's children.

mod combine;
mod de;
mod diagnostic;
mod filter;
mod lookup;
mod probe;
mod properties;
mod reference;
mod registry;
mod secret;
mod section;
mod setting;
mod structured;
mod substitute;
mod suggest;
#[cfg(test)]
mod tests;
#[cfg(feature = "toml")]
mod toml;
mod tree;
mod units;
mod unread;
mod value_kind;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

pub(crate) use diagnostic::Report;
pub use diagnostic::{ConfigError, Diagnostic, Severity};
use filter::Filters;
use lookup::Lookups;
pub(crate) use probe::Probe;
pub use probe::ProbeResult;
pub(crate) use registry::Registry;
pub(crate) use registry::build;
pub use registry::{Build, Validator};
pub(crate) use section::Section;
use serde::de::DeserializeOwned;
use setting::{Document, Format, Setting, Value};
use substitute::Variables;
pub(crate) use suggest::nearest;
pub use units::{ByteSize, Millis, Seconds, TextOrList};

const MAX_FILE_BYTES: usize = 16 << 20;

/// Why a config is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    /// For `flumix check`: no filter command is run, and a value that depends on one is not
    /// validated.
    Check,
}

/// The settings of one or more agents, as they were written.
///
/// It can be a field of an application's own config, in any self-describing format. The shape is
/// that of the TOML: a table for each agent, or `sources`, `channels` and `sinks` at the top for a
/// single agent that is then called `agent`.
#[derive(Clone)]
pub struct Config {
    settings: Vec<Setting>,
    system_properties: BTreeMap<String, String>,
}

impl Config {
    /// Reads a file of at most 16 MiB: TOML if its name ends in `.toml`, else `.properties`.
    ///
    /// The file is UTF-8, or UTF-16 with a byte order mark. Comments may be in any encoding.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::general(format!("cannot read {name}: {error}")))?;
        let is_toml = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        Config::parse(&bytes, Some(name), if is_toml { Format::Toml } else { Format::Properties })
    }

    /// Reads text in Flume's `.properties` format.
    pub fn from_properties(text: &str) -> Result<Config, ConfigError> {
        Config::parse(text.as_bytes(), None, Format::Properties)
    }

    /// Reads TOML text.
    #[cfg(feature = "toml")]
    pub fn from_toml(text: &str) -> Result<Config, ConfigError> {
        Config::parse(text.as_bytes(), None, Format::Toml)
    }

    fn parse(bytes: &[u8], name: Option<String>, format: Format) -> Result<Config, ConfigError> {
        let called = name.clone().unwrap_or_else(|| "the config".into());
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Diagnostic::general(format!("{called} is larger than 16 MiB")).into());
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let document = Arc::new(Document { name, format });
        let mut report = Report::default();
        let settings = match format {
            Format::Properties => properties::parse(&text, &document, &mut report),
            #[cfg(feature = "toml")]
            Format::Toml => toml::parse(&text, &document, &mut report),
            _ => {
                let message = format!("{called} is TOML, and this build lacks the `toml` feature");
                return Err(Diagnostic::general(message).into());
            }
        };
        if malformed {
            for setting in settings.iter().filter(|setting| setting.is_garbled()) {
                report
                    .add(setting.problem(Severity::Error, "this line has bytes that are not UTF-8"))
                    .help("save the file as UTF-8, or write the characters as \\uXXXX");
            }
        }
        Config::new(settings, report)
    }

    fn new(settings: Vec<Setting>, mut report: Report) -> Result<Config, ConfigError> {
        for setting in &settings {
            setting.check_key(&mut report);
        }
        report.finish()?;
        Ok(Config { settings, system_properties: BTreeMap::new() })
    }

    /// Adds another config. The sources, channels, sinks and sink groups of the two add up, and it
    /// is an error if both define one of the same name. Where both set another key, `later` wins.
    #[must_use]
    pub fn merge(mut self, later: Config) -> Config {
        self.settings.extend(later.settings);
        self.system_properties.extend(later.system_properties);
        self
    }

    /// Sets what `-Dkey=value` does: a property for `${sys:key}`, or a global TLS setting.
    #[must_use]
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Config {
        self.system_properties.insert(key.into(), value.into());
        self
    }

    /// The names of the agents that have sources, channels or sinks, in written order.
    pub fn agents(&self) -> Vec<String> {
        // A mistyped agent name on one line does not make a second agent.
        let declared = self.first_of_each_agent(Setting::declares_agent);
        let found = if declared.is_empty() { self.first_of_each_agent(|_| true) } else { declared };
        found.into_iter().map(|setting| setting.agent().to_owned()).collect()
    }

    fn first_of_each_agent(&self, wanted: impl Fn(&Setting) -> bool) -> Vec<&Setting> {
        let mut seen = HashSet::new();
        let settings = self.settings.iter().filter(|setting| setting.is_of_component());
        settings.filter(|setting| wanted(setting) && seen.insert(setting.agent())).collect()
    }

    /// The keys of the named agent, or of the only one, with variables and filters substituted.
    pub(crate) fn agent(
        &self,
        name: Option<&str>,
        mode: Mode,
        report: &mut Report,
    ) -> Option<Section> {
        self.agent_with_env(name, mode, &|name| std::env::var(name).ok(), report)
    }

    fn agent_with_env(
        &self,
        name: Option<&str>,
        mode: Mode,
        env: &dyn Fn(&str) -> Option<String>,
        report: &mut Report,
    ) -> Option<Section> {
        let name = self.choose_agent(name, report)?;
        report.properties.clone_from(&self.system_properties);
        let lists = combine::lists(&self.settings, &name, report);
        let mut latest = self.latest(&name, report);
        latest.extend(lists.iter().map(|list| (list.key.as_str(), list)));
        let (of_filters, others): (Vec<_>, Vec<_>) = self
            .settings
            .iter()
            .chain(&lists)
            .filter(|setting| setting.agent() == name)
            .filter(|setting| std::ptr::eq(latest[setting.key.as_str()], *setting))
            .partition(|setting| setting.kind() == Some("configfilters"));

        let mut variables = Variables::new(&latest, Lookups::new(&self.system_properties, env));
        let filters =
            Section::new(variables.resolve_all(of_filters, report), &name).child("configfilters");
        variables.use_filters(Filters::new(&filters, mode, report));
        let agent = Section::new(variables.resolve_all(others, report), &name);
        variables.report_flaws(&agent, mode, report);
        self.report_strays(&agent, report);
        for key in variables.used.iter().filter_map(|key| key.strip_prefix(&format!("{name}."))) {
            agent.below(key).mark_read();
        }
        // Looking the key up makes it a candidate for "did you mean".
        agent.child("configfilters");
        Some(agent)
    }

    fn choose_agent(&self, name: Option<&str>, report: &mut Report) -> Option<String> {
        let agents = self.agents();
        let names = || agents.iter().map(String::as_str);
        let (message, help) = match (name, agents.as_slice()) {
            (Some(name), _) if names().any(|known| known == name) => return Some(name.to_owned()),
            (None, [only]) => return Some(only.clone()),
            (_, []) => (
                "the config defines no agent".to_owned(),
                "an agent lists its parts, as in `a1.sources = r1`".to_owned(),
            ),
            (None, _) => (
                format!("the config has several agents: {}", suggest::list(names())),
                "name the one to use (`-n NAME`)".to_owned(),
            ),
            (Some(name), _) => {
                (format!("the config has no agent `{name}`"), suggest::choice(name, names()))
            }
        };
        report.add(Diagnostic::general(message)).help(help);
        None
    }

    /// Reports the keys that belong to no agent. In a `.properties` file they are an error only if
    /// they look like the interceptors or selector of a source of `agent`.
    fn report_strays(&self, agent: &Section, report: &mut Report) {
        let agents = HashSet::<String>::from_iter(self.agents());
        let is_stray = |setting: &Setting| !agents.contains(setting.agent());
        let is_astray_route = |setting: &Setting| {
            let source = setting.key.split('.').nth(2).unwrap_or_default();
            is_stray(setting)
                && setting.is_of_route()
                && !agent.below("sources").below(source).is_empty()
        };
        let routes = self.first_of_each_agent(is_astray_route);
        for stray in self.first_of_each_agent(is_stray) {
            let message = format!("no agent is called `{}`, so its keys do nothing", stray.agent());
            match routes.iter().find(|route| route.agent() == stray.agent()) {
                Some(route) => {
                    let help = suggest::did_you_mean(agent.key());
                    report.add(route.problem(Severity::Error, message)).help(help);
                }
                None => _ = report.add(stray.problem(Severity::Warning, message)),
            }
        }

        let variables = setting::variables_in(&self.settings);
        for stray in self.settings.iter().filter(|it| is_stray(it) && !it.is_from_properties()) {
            if stray.value != Value::Table && !variables.contains(stray.key.as_str()) {
                report.add(stray.problem(Severity::Error, "unknown key, which is in no agent"));
            }
        }
    }

    /// The last setting of each key. Warns where one file gives a key of `agent` two values.
    fn latest(&self, agent: &str, report: &mut Report) -> HashMap<&str, &Setting> {
        let mut latest = HashMap::new();
        for setting in &self.settings {
            // A table only holds other keys, so it leaves an earlier file's value as it is.
            if setting.value == Value::Table && latest.contains_key(setting.key.as_str()) {
                continue;
            }
            if let Some(earlier) = latest.insert(setting.key.as_str(), setting)
                && setting.agent() == agent
                && earlier.value != setting.value
                && earlier.value != Value::Table
                && Arc::ptr_eq(&earlier.origin.document, &setting.origin.document)
            {
                let line = earlier.origin.line;
                let place = line.map(|line| format!(" on line {line}")).unwrap_or_default();
                let message = format!("this replaces a different value{place}");
                report.add(setting.problem(Severity::Warning, message)).help("keep one of the two");
            }
        }
        latest
    }
}

/// The settings of a built-in type, from a config with only the `required` keys. The typed builders
/// start from this, so that they have the same defaults as configs.
pub(crate) fn defaults<T: DeserializeOwned>(required: &[(&str, &str)]) -> T {
    let lines = required.iter().map(|(key, value)| format!("a.sources.it.{key}={value}\n"));
    let report = &mut Report::default();
    (Config::from_properties(&lines.collect::<String>()).ok())
        .and_then(|config| config.agent(None, Mode::Check, report))
        .and_then(|agent| agent.child("sources.it").settings(report))
        .expect("every required key is given")
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("agents", &self.agents()).finish_non_exhaustive()
    }
}
