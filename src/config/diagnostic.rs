//! Problems in a config, and how they are shown.

use std::collections::BTreeMap;
use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::setting::Setting;
use super::{Section, nearest, secret};

const MAX_SHOWN_CHARS: usize = 500;
const MAX_SUGGESTIONS: usize = 20;

/// Whether a problem stops the agent from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The agent can run, but perhaps not as was meant.
    Warning,
    /// The agent cannot run.
    Error,
}

/// One problem in a config. `Display` shows it with its line, secrets masked.
#[derive(Clone)]
pub struct Diagnostic {
    severity: Severity,
    key: String,
    message: String,
    remedy: Option<String>,
    file: Option<String>,
    line: Option<usize>,
    /// The line as it may be shown.
    shown: String,
    hidden: Vec<String>,
}

impl Diagnostic {
    /// A problem with `key`, shown at the line of `place`.
    pub(super) fn new(
        severity: Severity,
        key: &str,
        place: Option<&Setting>,
        message: String,
    ) -> Diagnostic {
        let hidden = place.map(Setting::hidden).unwrap_or_default();
        let shown = place.map(|Setting { key, origin, .. }| {
            printable(&format!("{}{}", origin.head, secret::mask_written(key, &origin.tail)))
        });
        Diagnostic {
            severity,
            key: printable(key),
            message: printable(&secret::scrub(message, &hidden)),
            remedy: None,
            file: place.and_then(|place| place.origin.document.name.as_deref()).map(printable),
            line: place.and_then(|place| place.origin.line),
            shown: shown.unwrap_or_default(),
            hidden,
        }
    }

    /// An error of the config as a whole.
    pub(super) fn general(message: String) -> Diagnostic {
        Diagnostic::new(Severity::Error, "", None, message)
    }

    /// Says what to do about the problem.
    pub fn help(&mut self, text: impl Into<String>) -> &mut Self {
        self.remedy = Some(printable(&secret::scrub(text.into(), &self.hidden)));
        self
    }

    /// Whether this is an error or a warning.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The full dotted key, or nothing for a problem of the whole config.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    /// The line, counted from 1, if the config was text.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The file, if the config came from one.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The place, the problem and the remedy on one line, for a log.
    pub fn summary(&self) -> String {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: "),
            (None, Some(line)) => format!("line {line}: "),
            (_, None) => String::new(),
        };
        let remedy = self.remedy().map(|remedy| format!(" ({remedy})")).unwrap_or_default();
        format!("{place}{}{remedy}", self.title())
    }

    fn title(&self) -> String {
        match self.key() {
            "" => self.message.clone(),
            key => format!("{key}: {}", self.message),
        }
    }
}

/// Truncates text, and replaces any character that could control a terminal or forge a log line.
fn printable(text: &str) -> String {
    let mut chars = text.chars().map(|c| match c {
        '\t' | '\n' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    });
    let mut shown: String = chars.by_ref().take(MAX_SHOWN_CHARS).collect();
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.severity {
            Severity::Warning => Level::WARNING,
            Severity::Error => Level::ERROR,
        };
        let snippet = self.line.map(|line| {
            let whole = AnnotationKind::Primary.span(0..self.shown.len());
            Snippet::source(&self.shown).line_start(line).path(self.file()).annotation(whole)
        });
        let group = Group::with_title(level.primary_title(self.title()))
            .elements(snippet)
            .elements(self.remedy().map(|remedy| Level::HELP.message(remedy)));
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.severity, self.summary())
    }
}

/// Every problem of a config that cannot run. `Debug` shows the same text as `Display`.
#[derive(Clone)]
pub struct ConfigError {
    diagnostics: Vec<Diagnostic>,
}

impl ConfigError {
    /// The errors and the warnings, in file order.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

impl From<Diagnostic> for ConfigError {
    fn from(diagnostic: Diagnostic) -> ConfigError {
        ConfigError { diagnostics: vec![diagnostic] }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.diagnostics.iter().map(Diagnostic::to_string).collect();
        f.write_str(&shown.join("\n\n"))
    }
}

impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}

/// Collects the problems of a config, so that all are reported at once.
#[derive(Default)]
pub(crate) struct Report {
    diagnostics: Vec<Diagnostic>,
    errors: usize,
    /// The `-D` properties of the config that is being read.
    pub(super) properties: BTreeMap<String, String>,
    pub(crate) probes: Vec<super::Probe>,
    /// The first case of each piece of advice, and how many more there are.
    advice: Vec<(Diagnostic, usize)>,
    /// Receives, and so discards, diagnostics about a value that is not known yet.
    discarded: Option<Diagnostic>,
}

impl Report {
    pub(crate) fn error(&mut self, at: &Section, message: impl Into<String>) -> &mut Diagnostic {
        self.add_unless_pending(at, at.problem(Severity::Error, message))
    }

    pub(crate) fn warning(&mut self, at: &Section, message: impl Into<String>) -> &mut Diagnostic {
        self.add_unless_pending(at, at.problem(Severity::Warning, message))
    }

    /// Notes what is legal but rarely meant. Only a check shows it, and each `message` only once.
    pub(crate) fn advise(&mut self, at: &Section, message: &str, help: &str) {
        match self.advice.iter_mut().find(|(first, _)| first.message == message) {
            Some((_, more)) => *more += 1,
            None => {
                let mut first = at.problem(Severity::Warning, "");
                first.message = message.to_owned();
                first.remedy = Some(help.to_owned());
                self.advice.push((first, 0));
            }
        }
    }

    /// Turns the advice into warnings, unless there are errors to mend first.
    pub(crate) fn show_advice(&mut self) {
        for (mut warning, more) in self.advice.drain(..).filter(|_| self.errors == 0) {
            if more > 0 {
                warning.message += &format!(" (and {more} more like it)");
            }
            self.diagnostics.push(warning);
        }
    }

    fn add_unless_pending(&mut self, at: &Section, diagnostic: Diagnostic) -> &mut Diagnostic {
        if at.setting().is_some_and(|setting| setting.pending) {
            self.discarded.insert(diagnostic)
        } else {
            self.add(diagnostic)
        }
    }

    pub(super) fn add(&mut self, diagnostic: Diagnostic) -> &mut Diagnostic {
        self.errors += usize::from(diagnostic.severity == Severity::Error);
        self.diagnostics.push_mut(diagnostic)
    }

    /// The candidate that `word` may be a misspelling of. Each search reads all candidates, so only
    /// the first errors get one.
    pub(crate) fn suggest<'a>(
        &self,
        word: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        (self.errors < MAX_SUGGESTIONS).then(|| nearest(word, candidates))?
    }

    pub(crate) fn error_count(&self) -> usize {
        self.errors
    }

    /// Like [`finish`](Self::finish), with the warnings sent to the log.
    pub(crate) fn finish_and_warn(self) -> Result<(), ConfigError> {
        for warning in self.finish()? {
            tracing::warn!("{}", warning.summary());
        }
        Ok(())
    }

    /// The warnings or, if there is an error, every problem; in file order.
    pub(crate) fn finish(self) -> Result<Vec<Diagnostic>, ConfigError> {
        let Report { mut diagnostics, errors, .. } = self;
        diagnostics.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        if errors == 0 { Ok(diagnostics) } else { Err(ConfigError { diagnostics }) }
    }
}

/// Serializes the fields that the getters give.
impl serde::Serialize for Diagnostic {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let fields = serde_json::json!({
            "severity": if self.severity == Severity::Error { "error" } else { "warning" },
            "file": self.file(),
            "line": self.line(),
            "key": self.key(),
            "message": self.message(),
            "help": self.remedy(),
        });
        fields.serialize(to)
    }
}
