//! Types by name: from a `type` key to a built component.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{ConfigError, Diagnostic, Probe, Report, Section, reference, suggest};
use crate::event::BoxError;

/// Turns settings into a component, with no side effects.
pub trait Build<C> {
    /// Builds the component. After [`Validator::error`] the result is thrown away.
    fn build(self, validator: &mut Validator<'_>) -> C;
}

/// Collects the errors and warnings that a component finds in its own settings.
pub struct Validator<'a> {
    section: &'a Section,
    report: &'a mut Report,
}

/// Builds one component that belongs to no config. `kind` begins the keys in its problems, and
/// warnings go to the log.
pub(crate) fn build<C>(
    kind: &str,
    build: impl FnOnce(&mut Validator<'_>) -> C,
) -> Result<C, ConfigError> {
    let mut report = Report::default();
    let component = build(&mut Validator::new(&Section::detached(kind), &mut report));
    report.finish_and_warn().map(|()| component)
}

impl<'a> Validator<'a> {
    pub(crate) fn new(section: &'a Section, report: &'a mut Report) -> Validator<'a> {
        Validator { section, report }
    }

    /// Refuses the config. `key` is relative to the component, and empty for the whole of it.
    pub fn error(&mut self, key: &str, message: impl Into<String>) -> &mut Diagnostic {
        self.report.error(&self.at(key), message)
    }

    /// Warns about `key`, which is relative to the component, and empty for the whole of it.
    pub fn warning(&mut self, key: &str, message: impl Into<String>) -> &mut Diagnostic {
        self.report.warning(&self.at(key), message)
    }

    /// Reports a protection at `key` that is off. That is an error, unless the config says so in
    /// one of the keys that would switch it on.
    pub(crate) fn switched_off(
        &mut self,
        key: &str,
        switches: &[&str],
        message: &str,
    ) -> &mut Diagnostic {
        if switches.iter().any(|switch| self.is_set(switch)) {
            self.warning(key, message)
        } else {
            self.error(key, message)
        }
    }

    /// Has `check` warn of what is legal but rarely meant.
    pub(crate) fn advise(&mut self, key: &str, message: &str, help: &str) {
        self.report.advise(&self.at(key), message, help);
    }

    /// Whether the config gives `key`, or a key below it, rather than leave it to its default.
    pub(crate) fn is_set(&self, key: &str) -> bool {
        !self.at(key).is_empty()
    }

    /// The name and settings of each child that `key` lists, for what serde cannot read: a key with
    /// both a value and children.
    #[cfg(feature = "java-regex")]
    pub(crate) fn members<T: DeserializeOwned>(&mut self, key: &str) -> Vec<(String, Option<T>)> {
        let members = self.section.child(key).members(self.report);
        members.iter().map(|at| (at.name().to_owned(), at.settings(self.report))).collect()
    }

    /// Adds a test of something that the component needs, such as a port or a folder. Only
    /// `check --live` runs it. It may block, must send no event and leave nothing behind, and
    /// returns what it found.
    pub fn probe(
        &mut self,
        key: &str,
        test: impl FnOnce() -> Result<String, BoxError> + Send + 'static,
    ) {
        let probe = Probe::new(self.at(key).key(), test).hiding(self.section.redactor());
        self.report.probes.push(probe);
    }

    /// What `-Dkey=value` or [`Config::property`](super::Config::property) set.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.report.properties.get(key).map(String::as_str)
    }

    fn at(&self, key: &str) -> Section {
        if key.is_empty() { self.section.clone() } else { self.section.below(key) }
    }
}

type Builder<C> = Arc<dyn Fn(&Section, &mut Report) -> Option<C> + Send + Sync>;

/// One type of a [`Registry`].
pub(crate) struct Entry<C> {
    name: String,
    classes: Vec<String>,
    /// The type's constructor, or why this build of flumix lacks the type.
    builder: Result<Builder<C>, String>,
    describe: Option<fn(&[String]) -> String>,
}

impl<C> Entry<C> {
    /// Lets configs name the type by a Java class too.
    pub(crate) fn class(&mut self, java_class: &str) -> &mut Self {
        self.classes.push(java_class.to_owned());
        self
    }

    fn has_name(&self, written: &str) -> bool {
        self.name.eq_ignore_ascii_case(written)
            || self.classes.iter().any(|class| same_class(class, written))
    }
}

/// Whether two Java class names mean the same type. `$Builder` is optional, and Flume's own classes
/// match in any of its packages.
pub(super) fn same_class(a: &str, b: &str) -> bool {
    fn identity(class: &str) -> (bool, &str) {
        let class = class.strip_suffix("$Builder").unwrap_or(class);
        match class.rsplit_once('.') {
            Some((_, simple)) if class.starts_with("org.apache.flume.") => (true, simple),
            _ => (false, class),
        }
    }
    identity(a) == identity(b)
}

/// The types of one kind of component.
pub(crate) struct Registry<C> {
    kind: &'static str,
    entries: Vec<Entry<C>>,
    class_hint: Option<String>,
}

// These are written out, since deriving `Clone` would require `C: Clone`.
impl<C> Clone for Entry<C> {
    fn clone(&self) -> Self {
        let Entry { name, classes, builder, describe } = self;
        let name = name.clone();
        let classes = classes.clone();
        let builder = builder.clone();
        Entry { name, classes, builder, describe: *describe }
    }
}

impl<C> Clone for Registry<C> {
    fn clone(&self) -> Self {
        Registry { entries: self.entries.clone(), class_hint: self.class_hint.clone(), ..*self }
    }
}

impl<C> Registry<C> {
    /// `kind` is how messages call these components, such as "source".
    pub(crate) fn new(kind: &'static str) -> Registry<C> {
        Registry { kind, entries: Vec::new(), class_hint: None }
    }

    /// Adds a type, in place of any of the same name.
    pub(crate) fn add<S>(&mut self, name: &str) -> &mut Entry<C>
    where
        S: DeserializeOwned + Build<C> + 'static,
    {
        let builder: Builder<C> = Arc::new(|section, report| {
            let errors = report.error_count();
            let component =
                section.settings::<S>(report)?.build(&mut Validator::new(section, report));
            (report.error_count() == errors).then_some(component)
        });
        self.insert(name, Ok(builder))
    }

    /// Adds a type that has no settings.
    pub(crate) fn add_plain(&mut self, name: &str, create: impl Fn() -> C + Send + Sync + 'static) {
        self.insert(name, Ok(Arc::new(move |_, _| Some(create()))));
    }

    /// Adds a type that also appears in the [`reference`](Self::reference).
    pub(crate) fn add_documented<S>(&mut self, name: &str) -> &mut Entry<C>
    where
        S: DeserializeOwned + Build<C> + JsonSchema + 'static,
    {
        let entry = self.add::<S>(name);
        entry.describe = Some(reference::describe::<S>);
        entry
    }

    /// Adds a Flume type that this build cannot run.
    pub(crate) fn unavailable(&mut self, name: &str, classes: &[&str], reason: &str) {
        let entry = self.insert(name, Err(reason.to_owned()));
        entry.classes = classes.iter().map(|&class| class.to_owned()).collect();
    }

    fn insert(&mut self, name: &str, builder: Result<Builder<C>, String>) -> &mut Entry<C> {
        self.entries.retain(|entry| !entry.name.eq_ignore_ascii_case(name));
        self.entries.push_mut(Entry { name: name.into(), classes: vec![], builder, describe: None })
    }

    /// Sets the help for a Java class that is not known.
    pub(crate) fn hint_for_classes(&mut self, help: &str) {
        self.class_hint = Some(help.to_owned());
    }

    /// Builds the component that a section describes, and gives its type's canonical name.
    pub(crate) fn build(
        &self,
        section: &Section,
        default_type: Option<&str>,
        report: &mut Report,
    ) -> Option<(String, C)> {
        let Some((name, builder)) = self.find(&section.child("type"), default_type, report) else {
            section.ignore();
            return None;
        };
        Some((name.to_owned(), builder(section, report)?))
    }

    /// The canonical name of the type that a section has, if it is known.
    pub(crate) fn type_of(&self, section: &Section) -> Option<&str> {
        let at = section.below("type");
        let written = at.text()?;
        Some(&self.entries.iter().rfind(|entry| entry.has_name(written))?.name)
    }

    fn find(
        &self,
        at: &Section,
        default_type: Option<&str>,
        report: &mut Report,
    ) -> Option<(&str, Builder<C>)> {
        let kind = self.kind;
        let usable = self.entries.iter().filter(|entry| entry.builder.is_ok());
        let names = usable.map(|entry| entry.name.as_str());
        let Some(written) = at.text().or(default_type.filter(|_| at.setting().is_none())) else {
            let help = format!("the choices are {}", suggest::list(names));
            report.error(at, format!("this {kind} needs a `type`")).help(help);
            return None;
        };
        match self.entries.iter().rfind(|entry| entry.has_name(written)) {
            Some(Entry { name, builder: Ok(builder), .. }) => return Some((name, builder.clone())),
            Some(Entry { name, builder: Err(reason), .. }) => {
                report.error(at, format!("the `{name}` {kind} is not available: {reason}"));
            }
            None if at.has_comment() => at.report_comment(report),
            None if written.contains('.') => {
                let classes = self.entries.iter().flat_map(|entry| &entry.classes);
                let meant = suggest::nearest(written, classes.map(String::as_str));
                let message = format!("{} is a Java class, which cannot be loaded", at.quoted());
                let diagnostic = report.error(at, message);
                if let Some(help) = meant.map(suggest::did_you_mean).or(self.class_hint.clone()) {
                    diagnostic.help(help);
                }
            }
            None => {
                let message = format!("{} is not a known {kind} type", at.quoted());
                report.error(at, message).help(suggest::choice(written, names));
            }
        }
        None
    }

    /// The settings of every documented type, in Markdown.
    pub(crate) fn reference(&self) -> String {
        let section = |entry: &Entry<C>| {
            let text = entry.describe?(&entry.classes);
            Some(format!("### `{}` {}\n\n{text}", entry.name, self.kind))
        };
        self.entries.iter().filter_map(section).collect::<Vec<_>>().join("\n")
    }
}
