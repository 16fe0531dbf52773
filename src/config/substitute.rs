//! Substitutes `${…}` variables in values.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::filter::{FilterResult, Filters};
use super::setting::{Setting, Value, split_component};
use super::tree::Tree;
use super::{Mode, Report, Section, Severity, properties};

const MAX_DEPTH: usize = 32;
/// How much text all of an agent's variables may expand to.
const MAX_EXPANSION: usize = 32 << 20;
/// The bytes that each variable counts towards [`MAX_EXPANSION`], even if it expands to nothing.
const VARIABLE_COST: usize = 64;
/// The most missing variables that are reported for one value.
const MAX_MISSING: usize = 8;

pub(super) struct Variables<'a> {
    settings: &'a HashMap<&'a str, &'a Setting>,
    system: &'a BTreeMap<String, String>,
    env: &'a dyn Fn(&str) -> Option<String>,
    filters: Filters,
    now: std::cell::LazyCell<jiff::Zoned>,
    expanded_bytes: usize,
    /// Each variable that needs a value and has none: where, and why.
    missing: Vec<(&'a Setting, String)>,
    /// The keys outside any component that served as variables.
    pub(super) used: HashSet<&'a str>,
}

/// What expanding one value came across.
#[derive(Default)]
struct ExpansionNotes {
    substituted: Vec<String>,
    /// Why each variable that needs a value has none.
    missing: Vec<String>,
    pending: bool,
}

impl<'a> Variables<'a> {
    pub(super) fn new(
        settings: &'a HashMap<&'a str, &'a Setting>,
        system: &'a BTreeMap<String, String>,
        env: &'a dyn Fn(&str) -> Option<String>,
    ) -> Variables<'a> {
        let now = std::cell::LazyCell::new(jiff::Zoned::now as fn() -> _);
        Variables {
            settings,
            system,
            env,
            filters: Filters::default(),
            now,
            expanded_bytes: 0,
            missing: Vec::new(),
            used: HashSet::new(),
        }
    }

    pub(super) fn use_filters(&mut self, filters: Filters) {
        self.filters = filters;
    }

    /// The settings with their variables substituted.
    pub(super) fn resolve_all(&mut self, written: Vec<&'a Setting>, report: &mut Report) -> Tree {
        Tree::new(written.into_iter().map(|setting| self.resolve(setting, report)))
    }

    fn resolve(&mut self, written: &'a Setting, report: &mut Report) -> Setting {
        if written.lost_backslash {
            let message = format!("a single backslash is dropped, leaving {}", written.quoted());
            report
                .add(written.problem(Severity::Warning, message))
                .help("write `\\\\` for a backslash");
        }
        let mut found = ExpansionNotes::default();
        let mut expand = |text: &String| self.expand(text, 0, &mut found);
        let value = match &written.value {
            Value::Text(text) if written.is_from_properties() => {
                expand(text).map(|text| Value::Text(properties::trim(&text).to_owned()))
            }
            Value::Text(text) => expand(text).map(Value::Text),
            Value::List(items) => {
                items.iter().map(expand).collect::<Result<_, _>>().map(Value::List)
            }
            Value::Table => Ok(Value::Table),
        };
        match value {
            Ok(value) => {
                let ExpansionNotes { substituted, mut missing, pending } = found;
                let pending = pending || !missing.is_empty();
                missing.dedup();
                let missing = missing.into_iter().take(MAX_MISSING);
                self.missing.extend(missing.map(|message| (written, message)));
                Setting { value, substituted, pending, ..written.clone() }
            }
            Err(message) => {
                report.add(written.problem(Severity::Error, message));
                Setting { pending: true, ..written.clone() }
            }
        }
    }

    /// Reports the variables that have no value, except in components that `agent` does not list.
    pub(super) fn report_missing(&self, agent: &Section, mode: Mode, report: &mut Report) {
        // A check often runs outside the agent's environment.
        let (severity, help) = match mode {
            Mode::Run => (Severity::Error, "set it, or add a fallback as in `${…:-text}`"),
            Mode::Check => (Severity::Warning, "the agent does not start without it"),
        };
        let mut lists = HashMap::new();
        for (setting, message) in &self.missing {
            let name = split_component(&setting.key).and_then(|(key, _)| key.rsplit('.').next());
            let is_unlisted = setting.kind().zip(name).is_some_and(|(kind, name)| {
                let words = || HashSet::<String>::from_iter(agent.below(kind).words());
                let listed = lists.entry(kind).or_insert_with(words);
                !listed.is_empty() && !listed.contains(name)
            });
            if !is_unlisted {
                report.add(setting.problem(severity, message)).help(help);
            }
        }
    }

    fn expand(
        &mut self,
        text: &str,
        depth: usize,
        found: &mut ExpansionNotes,
    ) -> Result<String, String> {
        if depth > MAX_DEPTH {
            return Err(format!("variables form a cycle, or nest more than {MAX_DEPTH} deep"));
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let Some(end) = closing_brace(after) else { break };
            let inside = &after[..end];
            let value = self.variable(inside, depth + 1, found)?;
            self.expanded_bytes += VARIABLE_COST + value.as_ref().map_or(inside.len(), String::len);
            if self.expanded_bytes > MAX_EXPANSION {
                return Err(format!("variables expand to more than {} MiB", MAX_EXPANSION >> 20));
            }
            expanded.push_str(before);
            match value {
                Some(value) => {
                    expanded.push_str(&value);
                    found.substituted.push(value);
                }
                None => expanded.extend(["${", inside, "}"]),
            }
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    /// The value of `${inside}`, or `None` if it stays as written.
    fn variable(
        &mut self,
        inside: &str,
        depth: usize,
        found: &mut ExpansionNotes,
    ) -> Result<Option<String>, String> {
        let (written, fallback) = split_fallback(inside);
        let name = self.expand(written, depth, found)?;
        let mut why_missing = None;
        let value = match name.split_once(':') {
            Some(("env", variable)) => {
                why_missing = Some("the environment variable is not set".to_owned());
                (self.env)(variable)
            }
            Some(("sys", property)) => self.system.get(property).cloned(),
            Some(("date", pattern)) => date(pattern, &self.now),
            _ => match self.filters.answer(&name, self.env) {
                Some(FilterResult::Value(value)) => Some(value),
                Some(FilterResult::Missing(reason)) => {
                    why_missing = Some(reason);
                    None
                }
                Some(FilterResult::Pending) => {
                    found.pending = true;
                    return Ok(None);
                }
                None => self.bare(&name, depth, found)?,
            },
        };
        match (value, fallback) {
            (Some(value), _) => Ok(Some(value)),
            (None, Some(fallback)) => self.expand(fallback, depth, found).map(Some),
            (None, None) => {
                if let Some(why) = why_missing {
                    found.missing.push(format!("`${{{written}}}` has no value: {why}"));
                }
                Ok(None)
            }
        }
    }

    /// Resolves a name with no prefix: another key or, under Flume's `EnvVarResolverProperties`, an
    /// environment variable.
    fn bare(
        &mut self,
        name: &str,
        depth: usize,
        found: &mut ExpansionNotes,
    ) -> Result<Option<String>, String> {
        if let Some(other) = self.settings.get(name).filter(|other| other.value != Value::Table) {
            if !other.is_of_component() {
                self.used.insert(&other.key);
            }
            let text = other.value.parts().join(" ");
            return self.expand(properties::trim(&text), depth, found).map(Some);
        }
        let resolver = self.system.get("propertiesImplementation");
        let reads_env = resolver.is_some_and(|class| class.ends_with(".EnvVarResolverProperties"));
        Ok(reads_env.then(|| (self.env)(name)).flatten())
    }
}

/// The characters of `text` that are outside any nested variable, with their offsets.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut open = 0;
    text.char_indices().filter(move |&(at, c)| {
        let is_outside = open == 0;
        match c {
            '{' if text[..at].ends_with('$') => open += 1,
            '}' if open > 0 => open -= 1,
            _ => {}
        }
        is_outside
    })
}

fn closing_brace(text: &str) -> Option<usize> {
    outermost(text).find(|&(_, c)| c == '}').map(|(at, _)| at)
}

fn split_fallback(inside: &str) -> (&str, Option<&str>) {
    match outermost(inside).find(|&(at, _)| inside[at..].starts_with(":-")) {
        Some((at, _)) => (&inside[..at], Some(&inside[at + 2..])),
        None => (inside, None),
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
