//! The Hadoop configuration, read from `core-site.xml` and `hdfs-site.xml` as Hadoop reads it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use roxmltree::{Document, Node, ParsingOptions};

use crate::event::BoxError;
use crate::sink::hdfs::Hdfs;
#[cfg(feature = "hdfs")]
use crate::sink::hdfs::location::{Location, StoreKind};
use crate::storage::PathContext;

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
/// The most `${name}` that are replaced in one value, and the deepest nesting of included files.
const MAX_DEPTH: usize = 20;

/// The properties that have a value, with their variables replaced and no blanks at their ends.
#[derive(Clone, Default)]
pub(super) struct HadoopConfig(BTreeMap<String, String>);

impl HadoopConfig {
    pub(super) fn load(settings: &Hdfs) -> Result<Self, BoxError> {
        let Some(folder) = folder(settings)? else { return Ok(Self::default()) };
        let mut properties = Properties::default();
        for file in FILES.map(|name| folder.join(name)).iter().filter(|file| file.exists()) {
            properties.read(file, 0)?;
        }
        let mut config = Self::default();
        for (name, value) in &properties.values {
            let value = properties.expand(value);
            let value = value.ok_or_else(|| format!("Hadoop's `{name}` refers to itself"))?;
            if !value.trim().is_empty() {
                config.set(name, value.trim());
            }
        }
        Ok(config)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// The properties whose names start with `prefix`, by the rest of their names.
    #[cfg(feature = "hdfs")]
    pub(super) fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, &**value)))
    }
}

/// The folder of the configuration. One that was named and holds none is an error, since the sink
/// would go on with the keys and the servers of its environment.
fn folder(settings: &Hdfs) -> Result<Option<PathBuf>, BoxError> {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let (origin, folder) = match (&settings.conf_dir, variable("HADOOP_CONF_DIR")) {
        (Some(folder), _) => ("hdfs.confDir", folder.clone()),
        (None, Some(folder)) => ("HADOOP_CONF_DIR", folder),
        (None, None) => return Ok(variable("HADOOP_HOME").map(|home| home.join("etc/hadoop"))),
    };
    if !FILES.iter().any(|name| folder.join(name).exists()) {
        return Err(format!("`{origin}` is {folder:?}, which has no {}", FILES.join(" or ")).into());
    }
    Ok(Some(folder))
}

/// The properties as the files give them.
#[derive(Default)]
struct Properties {
    values: BTreeMap<String, String>,
    /// The names that a later property cannot change.
    finals: BTreeSet<String>,
}

impl Properties {
    fn read(&mut self, file: &Path, depth: usize) -> Result<(), BoxError> {
        if depth > MAX_DEPTH {
            return Err(format!("{file:?} includes itself").into());
        }
        let text = fs::read_to_string(file).cannot("read", file)?;
        // The parser borrows the text of external entities, so each is read between two attempts.
        let mut entities = BTreeMap::<String, String>::new();
        loop {
            let missing = RefCell::new(None);
            let resolver = |_: Option<&str>, uri: &str| {
                missing.replace((!entities.contains_key(uri)).then(|| uri.to_owned()));
                entities.get(uri).map(|text| Some(text.as_str())).ok_or_else(String::new)
            };
            let options = ParsingOptions {
                allow_dtd: true,
                entity_resolver: Some(&resolver),
                ..Default::default()
            };
            let uri = match Document::parse_with_options(&text, options) {
                Ok(document) => return self.add(document.root(), file, depth),
                Err(error) => missing.take().ok_or(format!("cannot read {file:?}: {error}"))?,
            };
            let entity = beside(file, &uri);
            entities.insert(uri, fs::read_to_string(&entity).cannot("read", &entity)?);
        }
    }

    fn add(&mut self, parent: Node<'_, '_>, file: &Path, depth: usize) -> Result<(), BoxError> {
        for element in parent.children() {
            match element.tag_name().name() {
                "configuration" => self.add(element, file, depth)?,
                "property" => self.add_property(element),
                "include" => {
                    let included = beside(file, element.attribute("href").unwrap_or_default());
                    match child(element, "fallback").filter(|_| !included.exists()) {
                        Some(fallback) => self.add(fallback, file, depth)?,
                        None => self.read(&included, depth + 1)?,
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_property(&mut self, property: Node<'_, '_>) {
        let field = |name| {
            let text = |field: Node<'_, '_>| {
                field.children().filter(Node::is_text).filter_map(|it| it.text()).collect()
            };
            child(property, name).map(text).or_else(|| property.attribute(name).map(String::from))
        };
        let Some(name) = field("name").map(|name| name.trim().to_owned()) else { return };
        if let Some(value) = field("value").filter(|it| !it.is_empty())
            && !self.finals.contains(&name)
        {
            self.values.insert(name.clone(), value);
        }
        if field("final").as_deref() == Some("true") {
            self.finals.insert(name);
        }
    }

    /// Replaces each `${name}`, the innermost first, until one is unknown. Gives `None` for a cycle.
    fn expand(&self, value: &str) -> Option<String> {
        let mut value = value.to_owned();
        for _ in 0..=MAX_DEPTH {
            let first = value.match_indices("${").find_map(|(start, _)| {
                let (name, _) = value[start + 2..].split_once('}')?;
                (!name.contains('$')).then_some((start..start + name.len() + 3, name))
            });
            match first.and_then(|(range, name)| Some((range, self.variable(name)?))) {
                Some((range, text)) => value.replace_range(range, &text),
                None => return Some(value),
            }
        }
        None
    }

    fn variable(&self, name: &str) -> Option<String> {
        let Some(variable) = name.strip_prefix("env.") else {
            // These two are properties of every JVM.
            return match name {
                "user.name" => env::var("USER").ok(),
                "user.home" => env::var("HOME").ok(),
                _ => self.values.get(name).cloned(),
            };
        };
        let Some((variable, default)) = variable.split_once('-') else {
            return env::var(variable).ok();
        };
        let value = match variable.strip_suffix(':') {
            Some(variable) => env::var(variable).ok().filter(|value| !value.is_empty()),
            None => env::var(variable).ok(),
        };
        Some(value.unwrap_or_else(|| default.into()))
    }
}

fn child<'a, 'input>(parent: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    parent.children().find(|child| child.tag_name().name() == name)
}

/// The file that `file` refers to by `uri`.
fn beside(file: &Path, uri: &str) -> PathBuf {
    file.with_file_name(uri.strip_prefix("file:").unwrap_or(uri))
}

/// `location` itself or, if it names no store, the default one.
#[cfg(feature = "hdfs")]
pub(super) fn resolve(location: &Location, settings: &Hdfs) -> Result<Location, BoxError> {
    if location.store()? != StoreKind::Default {
        return Ok(location.clone());
    }
    let config = HadoopConfig::load(settings)?;
    let url = config.get("fs.defaultFS").or(config.get("fs.default.name")).ok_or(
        "the path names no file system, and no Hadoop configuration sets `fs.defaultFS`; \
         set `HADOOP_CONF_DIR`, or start the path with `hdfs://HOST:PORT` or `file://`",
    )?;
    let mut default = Location::new(url);
    if default.scheme == "viewfs" && default.authority.is_empty() {
        default.authority = "default".into();
    }
    Ok(default)
}
