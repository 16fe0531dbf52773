//! The `json_extractor` and `json_filter` interceptors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cost, Interceptor, stateless};
use crate::codec::{JsonFields, MAX_PATHS, is_json};
use crate::config::{Build, Validator};

/// Copies up to 64 fields of a JSON body into headers.
///
/// A field is named by a path such as `level`, `user.id` or `tags.0`. A string loses its quotes and
/// escapes, and any other value is copied as written. A field that is missing or null sets no
/// header, and a body that is not JSON passes unchanged.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JsonExtractor {
    /// Paths, each of which is also the name of its header.
    #[serde(default)]
    fields: Vec<String>,
    /// For each header, the path of its field.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Whether an event that has the header keeps its own value.
    #[serde(default)]
    preserve_existing: bool,
}

impl JsonExtractor {
    /// Copies the field at `path` into `header`.
    pub fn new(header: impl Into<String>, path: impl Into<String>) -> Self {
        Self { fields: Vec::new(), headers: BTreeMap::new(), preserve_existing: false }
            .and(header, path)
    }

    /// Copies another field.
    #[must_use]
    pub fn and(mut self, header: impl Into<String>, path: impl Into<String>) -> Self {
        self.headers.insert(header.into(), path.into());
        self
    }

    /// Sets whether an event that has the header keeps its own value.
    #[must_use]
    pub fn preserve_existing(self, preserve_existing: bool) -> Self {
        Self { preserve_existing, ..self }
    }
}

impl Build<Box<dyn Interceptor>> for JsonExtractor {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if self.fields.iter().any(|path| path.contains(',')) {
            (validator.warning("fields", "a comma is read as part of a path"))
                .help("separate paths with blanks");
        }
        let same_name = self.fields.into_iter().map(|path| (path.clone(), path));
        let (names, paths): (Vec<_>, Vec<_>) = same_name.chain(self.headers).unzip();
        if !(1..=MAX_PATHS).contains(&paths.len()) {
            validator
                .error("", format!("name 1 to {MAX_PATHS} fields in `fields` or `headers.NAME`"));
        }
        let mut fields = JsonFields::new(paths);
        stateless(Cost::Linear, move |batch| {
            batch.annotate(|event, headers| {
                fields.read(event.body(), |index, value| {
                    if !self.preserve_existing || event.header(&names[index]).is_none() {
                        headers.set(&names[index], value);
                    }
                });
            });
            Ok(())
        })
    }
}

/// Keeps the events whose bodies are one JSON value in UTF-8.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JsonFilter {
    /// Whether to drop the events that are JSON, and keep the others.
    #[serde(default)]
    exclude_events: bool,
}

impl JsonFilter {
    /// Keeps only the events that are JSON.
    pub fn valid() -> Self {
        Self { exclude_events: false }
    }

    /// Keeps only the events that are not JSON.
    pub fn invalid() -> Self {
        Self { exclude_events: true }
    }
}

impl Build<Box<dyn Interceptor>> for JsonFilter {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        stateless(Cost::Linear, move |batch| {
            batch.retain(|event| is_json(event.body()) != self.exclude_events);
            Ok(())
        })
    }
}
