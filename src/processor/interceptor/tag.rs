//! The `tag` interceptor.

use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::regex::Regex;
use super::{Cost, Interceptor, positions, refused, stateless};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError};

/// Sets a header on the events whose bodies hold a text, or a match of a pattern.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tag {
    /// The header's name.
    key: String,
    /// Its value.
    value: String,
    /// The text to look for.
    contains: Option<String>,
    /// A Java regular expression to look for instead.
    regex: Option<String>,
    /// The value for the other events, unless they have the header.
    otherwise: Option<String>,
}

impl Tag {
    /// Sets the header `key` to `value` where the body holds `text`.
    pub fn containing(
        text: impl Into<String>,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        let key = key.into();
        let value = value.into();
        Self { key, value, contains: Some(text.into()), regex: None, otherwise: None }
    }

    /// Sets the header `key` to `value` where the body holds a match of a Java regular expression.
    #[cfg(feature = "java-regex")]
    pub fn matching(
        regex: impl Into<String>,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { contains: None, regex: Some(regex.into()), ..Self::containing("", key, value) }
    }

    /// Sets the value for the other events, unless they have the header.
    #[must_use]
    pub fn otherwise(self, value: impl Into<String>) -> Self {
        Self { otherwise: Some(value.into()), ..self }
    }

    fn on(
        self,
        cost: Cost,
        mut search: impl FnMut(&Batch) -> Result<Vec<usize>, BoxError> + Clone + Send + 'static,
    ) -> Box<dyn Interceptor> {
        stateless(cost, move |batch| {
            let mut matching = search(batch)?.into_iter().peekable();
            let mut index = 0;
            if matching.peek().is_some() {
                batch.annotate(|_, headers| {
                    if matching.next_if_eq(&index).is_some() {
                        headers.set(&self.key, &self.value);
                    }
                    index += 1;
                });
            }
            if let Some(value) = &self.otherwise {
                batch.set_missing_header(&self.key, value);
            }
            Ok(())
        })
    }
}

impl Build<Box<dyn Interceptor>> for Tag {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        match (&self.contains, &self.regex) {
            (Some(text), None) => {
                let finder = Finder::new(text).into_owned();
                self.on(Cost::Linear, move |batch| {
                    positions(batch, |event| Ok(finder.find(event.body()).is_some()))
                })
            }
            (None, Some(text)) => match Regex::compile(text, "regex", validator) {
                Some(mut regex) => self.on(regex.cost(), move |batch| regex.matching(batch)),
                None => refused(),
            },
            _ => {
                validator.error("", "set either `contains` or `regex`");
                refused()
            }
        }
    }
}
