//! The `header_filter` interceptor.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::regex::Regex;
use super::{Cost, Interceptor, filter, positions, stateless};
use crate::config::{Build, Validator};

/// Keeps or drops events by a header. With neither `values` nor `regex`, any value matches. An
/// event without the header never does.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderFilter {
    /// The header's name.
    header: String,
    /// The values that match.
    #[serde(default)]
    values: BTreeSet<String>,
    /// A Java regular expression for more values that match, each as a whole.
    regex: Option<String>,
    /// Whether to drop the events that match, and keep the others.
    #[serde(default)]
    exclude_events: bool,
}

impl HeaderFilter {
    /// Keeps only the events that have the header.
    pub fn keep(header: impl Into<String>) -> Self {
        Self { header: header.into(), values: BTreeSet::new(), regex: None, exclude_events: false }
    }

    /// Drops the events that have the header.
    pub fn exclude(header: impl Into<String>) -> Self {
        Self { exclude_events: true, ..Self::keep(header) }
    }

    /// Matches only the events in which the header has one of these values.
    #[must_use]
    pub fn values(self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { values: values.into_iter().map(Into::into).collect(), ..self }
    }

    /// Matches only the events in which the header's whole value matches a Java regular expression.
    #[cfg(feature = "java-regex")]
    #[must_use]
    pub fn matching(self, regex: impl Into<String>) -> Self {
        Self { regex: Some(regex.into()), ..self }
    }
}

impl Build<Box<dyn Interceptor>> for HeaderFilter {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if self.values.iter().any(|value| value.contains(',')) {
            (validator.warning("values", "a comma is read as part of a value"))
                .help("separate values with blanks");
        }
        let mut regex = self.regex.and_then(|text| Regex::compile(&text, "regex", validator));
        stateless(regex.as_ref().map_or(Cost::Linear, Regex::cost), move |batch| {
            let matching =
                positions(batch, |event| match (event.header(&self.header), &mut regex) {
                    (None, _) => Ok(false),
                    (Some(value), _) if self.values.contains(value) => Ok(true),
                    (Some(value), Some(regex)) => regex.matches_whole(value),
                    (Some(_), None) => Ok(self.values.is_empty()),
                })?;
            filter(batch, &matching, self.exclude_events);
            Ok(())
        })
    }
}
