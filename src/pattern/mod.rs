//! Patterns as Flume's users wrote them: Java regular expressions and Joda-Time dates.

/// Lets a type with `new` and `as_str` be a setting, which is read, shown and compared as its text.
macro_rules! setting_from_text {
    ($type:ident, $description:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Self::new(&String::deserialize(from)?).map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.as_str())
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.as_str()).finish()
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.as_str() == other.as_str()
            }
        }
    };
}

mod date;
mod escapes;
pub(crate) mod local_time;
#[cfg(feature = "java-regex")]
mod regex;
#[cfg(test)]
mod tests;

pub(crate) use date::DatePattern;
pub(crate) use escapes::{Calendar, RoundUnit, Template, Zone, timestamp};
#[cfg(all(test, feature = "java-regex"))]
pub(crate) use regex::BudgetExceeded;
#[cfg(feature = "java-regex")]
pub(crate) use regex::{Pattern, Replacement};

/// What cannot be honoured in a pattern or a replacement, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} (at character {column})")]
pub(crate) struct PatternError {
    problem: String,
    /// Counted from 1.
    column: usize,
}

impl PatternError {
    fn new(problem: impl Into<String>, column: usize) -> Self {
        Self { problem: problem.into(), column }
    }
}
