//! Substitutes `${…}` variables in values, and finds the values that cannot be what was meant.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::filter::Filters;
use super::lookup::{Answer, Lookups};
use super::section::COMMENT;
use super::setting::{Setting, Value, split_component};
use super::tree::Tree;
use super::value_kind::{LostBackslash, ValueKind};
use super::{Mode, Report, Section, Severity, properties, secret};

const MAX_DEPTH: usize = 32;
/// How much text all of an agent's variables may expand to.
const MAX_EXPANSION: usize = 32 << 20;
/// The bytes that each variable counts towards [`MAX_EXPANSION`], even if it expands to nothing.
const VARIABLE_COST: usize = 64;
/// The most flaws that are reported for one value.
const MAX_FLAWS: usize = 8;

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];
const VARIABLE_HELP: &str =
    "write `${env:NAME}` or `${file:PATH}` for a value from outside, or `$${` for the text `${`";

pub(super) struct Variables<'a> {
    settings: &'a HashMap<&'a str, &'a Setting>,
    lookups: Lookups<'a>,
    filters: Filters,
    expanded_bytes: usize,
    flaws: Vec<(&'a Setting, Flaw)>,
    /// The keys outside any component that served as variables.
    pub(super) used: HashSet<&'a str>,
}

/// What is wrong with a value.
#[derive(PartialEq)]
enum Flaw {
    /// A variable has no value here, though it may have one where the agent runs.
    Unset(String),
    /// A mistake, and its remedy.
    Mistake(String, &'static str),
}

/// One value that is being expanded, and what that has come across.
struct Expansion<'a> {
    written: &'a Setting,
    kind: ValueKind,
    is_for_shell: bool,
    substituted: Vec<String>,
    secrets: Vec<(String, String)>,
    /// Those of the value, and of the keys that it takes in.
    lost_backslashes: BTreeSet<LostBackslash>,
    flaws: Vec<Flaw>,
    pending: bool,
}

impl Expansion<'_> {
    /// Notes a flaw that leaves the value unknown.
    fn fail(&mut self, flaw: Flaw) {
        self.pending = true;
        if self.flaws.len() < MAX_FLAWS && !self.flaws.contains(&flaw) {
            self.flaws.push(flaw);
        }
    }

    /// Whether `${name}` means something to what reads the value.
    fn is_for_reader(&self, name: &str) -> bool {
        if self.kind == ValueKind::Replacement {
            return name.chars().all(|c| c.is_ascii_alphanumeric());
        }
        // `${vault:path}` and `${f['key']}` are left out, though bash would make something of them.
        let is_lookup = name.split_once(':').is_some_and(|(prefix, rest)| {
            prefix.chars().all(char::is_alphanumeric)
                && rest.starts_with(|c: char| c.is_alphabetic() || c == '/')
        });
        self.is_for_shell && !is_lookup && !name.contains("['") && !name.contains("[\"")
    }

    /// The variable for use in a message. In a password, `${` may be a part of the secret.
    fn quote(&self, name: &str) -> String {
        let Setting { key, value, .. } = self.written;
        let is_safe = !secret::is_secret_key(key)
            || value.parts().iter().all(|part| secret::is_variable(part))
            || ["env:", "sys:", "file:"].iter().any(|prefix| name.starts_with(prefix));
        if is_safe { format!("`${{{name}}}`") } else { "a `${…}` in the value".to_owned() }
    }
}

impl<'a> Variables<'a> {
    pub(super) fn new(settings: &'a HashMap<&'a str, &'a Setting>, lookups: Lookups<'a>) -> Self {
        Self {
            settings,
            lookups,
            filters: Filters::default(),
            expanded_bytes: 0,
            flaws: Vec::new(),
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
        let kind = ValueKind::of(&written.key);
        let mut found = Expansion {
            written,
            kind,
            is_for_shell: kind == ValueKind::Command && self.runs_shell(written),
            substituted: Vec::new(),
            secrets: Vec::new(),
            lost_backslashes: written.lost_backslashes.clone(),
            flaws: Vec::new(),
            pending: false,
        };
        let value = match self.expand_value(&mut found) {
            Ok(value) => value,
            Err(message) => {
                report.add(written.problem(Severity::Error, message));
                return Setting { pending: true, ..written.clone() };
            }
        };
        let Expansion { substituted, secrets, lost_backslashes, mut flaws, pending, .. } = found;
        let text = value.parts().join(" ");
        if let Some((message, help)) = kind.slip(&text, &lost_backslashes) {
            flaws.push(Flaw::Mistake(message, help));
        } else if !lost_backslashes.is_empty() {
            let message = format!("a single backslash is dropped, leaving {}", written.quoted());
            report
                .add(written.problem(Severity::Warning, message))
                .help("write `\\\\` for a backslash");
        }
        if written.is_from_properties() && kind.swallows_comment(&written.value.parts().concat()) {
            let help = "move the comment to a line of its own, or write `[#]` for the character";
            flaws.push(Flaw::Mistake(COMMENT.to_owned(), help));
        }
        // An empty value leaves a key unset, which would switch this protection off.
        if text.is_empty() && !secrets.is_empty() && secret::is_security_key(&written.key) {
            flaws.push(Flaw::Unset("the variable of this security setting is empty".to_owned()));
        }
        self.flaws.extend(flaws.into_iter().map(|flaw| (written, flaw)));
        Setting { value, substituted, secrets, pending, ..written.clone() }
    }

    /// Whether the component of `setting` has its command read by a shell.
    fn runs_shell(&self, setting: &Setting) -> bool {
        let Some((component, _)) = split_component(&setting.key) else { return false };
        let words = |key: &str| {
            let setting = self.settings.get(format!("{component}.{key}").as_str());
            let parts = setting.into_iter().flat_map(|setting| setting.value.parts());
            Vec::from_iter(parts.flat_map(|part| part.split_whitespace()))
        };
        let is_shell = |word: &str| word.rsplit('/').next().is_some_and(|it| SHELLS.contains(&it));
        let command = [words("command"), words("args.1")].concat();
        let mut options = command.into_iter().skip_while(|word| !is_shell(word));
        !words("shell").is_empty() || options.any(|it| it.starts_with('-') && it.ends_with('c'))
    }

    /// Reports the flaws of values, except in components that `agent` does not list. A key that
    /// serves as a variable is judged where it is used.
    pub(super) fn report_flaws(&self, agent: &Section, mode: Mode, report: &mut Report) {
        let mut lists = HashMap::new();
        for (setting, flaw) in &self.flaws {
            let name = split_component(&setting.key).and_then(|(key, _)| key.rsplit('.').next());
            let is_unlisted = setting.kind().zip(name).is_some_and(|(kind, name)| {
                let words = || HashSet::<String>::from_iter(agent.below(kind).words());
                let listed = lists.entry(kind).or_insert_with(words);
                !listed.is_empty() && !listed.contains(name)
            });
            if is_unlisted || name.is_none() && self.used.contains(setting.key.as_str()) {
                continue;
            }
            let (severity, message, help) = match (flaw, mode) {
                (Flaw::Mistake(message, help), _) => (Severity::Error, message, *help),
                (Flaw::Unset(message), Mode::Run) => {
                    (Severity::Error, message, "provide it, or add a fallback as in `${…:-text}`")
                }
                // A check often runs outside the agent's environment.
                (Flaw::Unset(message), Mode::Check) => {
                    (Severity::Warning, message, "the agent does not start without it")
                }
            };
            report.add(setting.problem(severity, message)).help(help);
        }
    }

    fn expand_value(&mut self, found: &mut Expansion<'a>) -> Result<Value, String> {
        let written = found.written;
        let mut expand = |text: &str| self.expand(text, 0, found);
        Ok(match &written.value {
            // Blanks that variables put at the ends are trimmed. Those written as escapes stay.
            Value::Text(text) if written.is_from_properties() => {
                let inner = properties::trim(text);
                let (start, end) = text.split_once(inner).unwrap_or_default();
                Value::Text([start, properties::trim(&expand(inner)?), end].concat())
            }
            Value::Text(text) => Value::Text(expand(text)?),
            Value::List(items) => {
                Value::List(items.iter().map(|item| expand(item)).collect::<Result<_, _>>()?)
            }
            Value::Table => Value::Table,
        })
    }

    fn expand(
        &mut self,
        text: &str,
        depth: usize,
        found: &mut Expansion<'a>,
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
            let Some(end) = closing_brace(after) else {
                if !found.is_for_shell {
                    found.fail(Flaw::Mistake("a `${` is not closed".to_owned(), VARIABLE_HELP));
                }
                break;
            };
            let value = self.variable(&after[..end], depth + 1, found)?;
            self.expanded_bytes += VARIABLE_COST + value.len();
            if self.expanded_bytes > MAX_EXPANSION {
                return Err(format!("variables expand to more than {} MiB", MAX_EXPANSION >> 20));
            }
            expanded.extend([before, &value]);
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    /// The text that takes the place of `${inside}`.
    fn variable(
        &mut self,
        inside: &str,
        depth: usize,
        found: &mut Expansion<'a>,
    ) -> Result<String, String> {
        let (written, fallback) = split_fallback(inside);
        let name = self.expand(written, depth, found)?;
        let answer = match self.answer(&name, depth, found)? {
            Some(answer) => answer,
            None if found.is_for_reader(&name) => {
                let fallback = fallback.map(|text| self.expand(text, depth, found)).transpose()?;
                let fallback = fallback.map(|text| format!(":-{text}")).unwrap_or_default();
                return Ok(format!("${{{name}{fallback}}}"));
            }
            None => self.explain_unknown(&name, fallback.is_some()),
        };
        let value = match (answer, fallback) {
            (Answer::Plain(value), _) => value,
            (Answer::Secret(value), Some(_)) if value.is_empty() => value,
            (Answer::Secret(value), _) => {
                // A number, such as a port or a capacity, would be found in every count.
                if value.parse::<u32>().is_err() || secret::is_secret_key(&found.written.key) {
                    found.secrets.push((value.clone(), format!("${{{written}}}")));
                }
                value
            }
            (Answer::Unset(_), Some(fallback)) => self.expand(fallback, depth, found)?,
            (unanswered, _) => {
                let message = |why| format!("{} has no value: {why}", found.quote(written));
                match unanswered {
                    Answer::Unset(why) | Answer::Unreadable(why) => {
                        found.fail(Flaw::Unset(message(why)));
                    }
                    Answer::Invalid(why) => found.fail(Flaw::Mistake(message(why), VARIABLE_HELP)),
                    _ => found.pending = true,
                }
                return Ok(format!("${{{inside}}}"));
            }
        };
        found.substituted.push(value.clone());
        Ok(value)
    }

    /// Asks a lookup, a filter or another key, whichever `name` is for.
    fn answer(
        &mut self,
        name: &str,
        depth: usize,
        found: &mut Expansion<'a>,
    ) -> Result<Option<Answer>, String> {
        let looked_up = name.split_once(':').and_then(|(it, rest)| self.lookups.answer(it, rest));
        if let answer @ Some(_) = looked_up.or_else(|| self.filters.answer(name, self.lookups.env))
        {
            return Ok(answer);
        }
        let other = found.written.keys_for_variable(name).find_map(|key| self.settings.get(&*key));
        if let Some(other) = other.copied().filter(|other| other.value != Value::Table) {
            if !other.is_of_component() {
                self.used.insert(&other.key);
            }
            found.lost_backslashes.extend(&other.lost_backslashes);
            let text = self.expand(&other.value.parts().join(" "), depth, found)?;
            return Ok(Some(Answer::Plain(text)));
        }
        let from_env = self.lookups.bare_names_read_env().then(|| (self.lookups.env)(name));
        Ok(from_env.flatten().map(Answer::Secret))
    }

    /// Why nothing answers to `name`.
    fn explain_unknown(&self, name: &str, has_fallback: bool) -> Answer {
        let invalid = |why: &str| Answer::Invalid(why.to_owned());
        if name.ends_with(']') {
            invalid("`configfilters` lists no filter of that name")
        } else if name.contains(':') {
            invalid("the known prefixes are `env:`, `file:`, `sys:` and `date:`")
        } else if has_fallback || self.lookups.bare_names_read_env() {
            Answer::Unset("the environment variable is not set".to_owned())
        } else {
            invalid("no key has that name, and no shell reads this value")
        }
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
