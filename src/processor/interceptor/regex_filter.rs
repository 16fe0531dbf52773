//! The `regex_filter` interceptor.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::regex::Regex;
use super::{Interceptor, filter, refused, stateless};
use crate::config::{Build, Validator};

/// Keeps or drops the events whose bodies hold a match of a pattern.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegexFilter {
    /// A Java regular expression, which may match anywhere in the body.
    #[serde_inline_default(".*".to_owned())]
    regex: String,
    /// Whether to drop the events that match, and keep the others.
    #[serde(default)]
    exclude_events: bool,
}

impl RegexFilter {
    /// Keeps only the events that match.
    pub fn keep(regex: impl Into<String>) -> Self {
        Self { regex: regex.into(), exclude_events: false }
    }

    /// Drops the events that match.
    pub fn exclude(regex: impl Into<String>) -> Self {
        Self { regex: regex.into(), exclude_events: true }
    }
}

impl Build<Box<dyn Interceptor>> for RegexFilter {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let Some(mut regex) = Regex::compile(&self.regex, "regex", validator) else {
            return refused();
        };
        stateless(regex.cost(), move |batch| {
            filter(batch, &regex.matching(batch)?, self.exclude_events);
            Ok(())
        })
    }
}
