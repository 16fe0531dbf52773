//! Adds up the pipelines of several files.

use std::collections::HashMap;
use std::sync::Arc;

use super::setting::{Document, Setting, Value, variables_in};
use super::{Report, Severity};

/// The keys of an agent that list its parts.
const LISTS: [&str; 5] = ["sources", "channels", "sinks", "sinkgroups", "configfilters"];

/// What one file says under one of an agent's lists.
#[derive(Default)]
struct Part<'a> {
    /// The list itself, which a format with tables does not need.
    list: Option<&'a Setting>,
    tables: Vec<&'a str>,
    /// The key that defines each component, by its name.
    definitions: Vec<(&'a str, &'a Setting)>,
}

impl<'a> Part<'a> {
    /// `settings` are those of one file.
    fn new(settings: &'a [Setting], list: &str) -> Self {
        let mut part = Self::default();
        let defining_key = if list.ends_with(".sinkgroups") { "sinks" } else { "type" };
        let prefix = format!("{list}.");
        for setting in settings {
            if setting.key == list && setting.value != Value::Table {
                part.list = Some(setting);
            }
            let Some(below) = setting.key.strip_prefix(&prefix) else { continue };
            match below.split_once('.') {
                Some((name, key)) if key == defining_key => part.definitions.push((name, setting)),
                None if setting.value == Value::Table => part.tables.push(below),
                _ => {}
            }
        }
        part
    }

    fn names(&self) -> Vec<&'a str> {
        match self.list {
            Some(list) => list.value.parts().iter().flat_map(|it| it.split_whitespace()).collect(),
            None => self.tables.clone(),
        }
    }
}

/// Each list of `agent` to which several files add, with the names from all of them.
pub(super) fn lists(settings: &[Setting], agent: &str, report: &mut Report) -> Vec<Setting> {
    let files = settings.chunk_by(|a, b| Arc::ptr_eq(&a.origin.document, &b.origin.document));
    let files = Vec::from_iter(files);
    if files.len() < 2 {
        return Vec::new();
    }
    refuse_shared_variables(&files, report);
    let combine = |kind| {
        let key = format!("{agent}.{kind}");
        let parts = Vec::from_iter(files.iter().map(|file| Part::new(file, &key)));
        if kind != "configfilters" {
            refuse_shared_names(&parts, report);
        }
        let last = parts.iter().rev().find_map(|part| part.list)?;
        let names = Vec::from_iter(parts.iter().flat_map(Part::names));
        Some(Setting { value: Value::Text(names.join(" ")), ..last.clone() })
    };
    LISTS.into_iter().filter_map(combine).collect()
}

/// Two files that each define a channel `c1` would mix their events, and of two sources `r1` only
/// one would run.
fn refuse_shared_names(parts: &[Part<'_>], report: &mut Report) {
    let mut owners = HashMap::<&str, &Arc<Document>>::new();
    for part in parts {
        let definitions = HashMap::<_, _>::from_iter(part.definitions.iter().copied());
        for name in part.names() {
            let Some(definition) = definitions.get(name) else { continue };
            let owner = *owners.entry(name).or_insert(&definition.origin.document);
            if !Arc::ptr_eq(owner, &definition.origin.document) {
                let file = owner.name.as_deref().unwrap_or("an earlier config");
                let message = format!("`{name}` is defined in {file} too");
                report.add(definition.problem(Severity::Error, message)).help(
                    "rename one of the two; to change the other, write only the keys that differ",
                );
            }
        }
    }
}

/// Of two files that each set and use a variable `dir`, the first would get the other's value.
fn refuse_shared_variables(files: &[&[Setting]], report: &mut Report) {
    let mut owners = HashMap::<&str, &Setting>::new();
    for file in files {
        let used = variables_in(file);
        let own = HashMap::<_, _>::from_iter(file.iter().map(|it| (it.key.as_str(), it)));
        for (key, setting) in own.into_iter().filter(|(key, _)| used.contains(*key)) {
            let owner = *owners.entry(key).or_insert(setting);
            if owner.value != setting.value {
                let file = owner.origin.document.name.as_deref().unwrap_or("an earlier config");
                let message = format!("{file} uses this variable too, with another value");
                report.add(setting.problem(Severity::Error, message)).help("rename one of the two");
            }
        }
    }
}
