//! A serde deserializer over a [`Section`] that finds every problem.
//!
//! serde stops at the first error. So each failure is reported, a [`FieldPlan`] is noted for its key,
//! and the struct is read again in another pass: without that key or, if it is required, with a
//! placeholder value.

mod entries;
mod placeholder;
mod reader;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::de::{self, DeserializeOwned, Expected, Unexpected};

use super::{Report, Section};
use reader::Reader;

/// Bounds the work on a section with thousands of bad keys.
const MAX_PASSES: usize = 1000;

impl Section {
    /// Deserializes this section, or reports all that is wrong with it.
    pub(crate) fn settings<T: DeserializeOwned>(&self, report: &mut Report) -> Option<T> {
        let errors = report.error_count();
        let state = RefCell::new(ReadState {
            report,
            plans: HashMap::new(),
            maps_by_child: HashSet::new(),
            failed: Vec::new(),
            warned: HashSet::new(),
        });
        let error = 'passes: {
            for _ in 0..MAX_PASSES {
                match T::deserialize(Reader::new(self.clone(), &state)) {
                    Ok(settings) => {
                        let is_clean = state.borrow().report.error_count() == errors;
                        return is_clean.then_some(settings);
                    }
                    Err(Error::Retry) => {}
                    Err(error) => break 'passes error,
                }
            }
            Error::Retry
        };
        state.borrow_mut().fail(self, error);
        None
    }
}

/// What the next pass does with a field that could not be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldPlan {
    /// Leave it out: it lacks the value that it needs, or is a second name of a field.
    Absent,
    /// Read it though it is not set: it is required, and may be a struct of defaults.
    Required,
    /// Leave it out: its problem is reported.
    Failed,
    /// Give it the placeholder with this index.
    Placeholder(usize),
    /// Its type accepts none of the placeholders.
    NoPlaceholder,
}

/// What the passes over one section have learnt.
struct ReadState<'r> {
    report: &'r mut Report,
    plans: HashMap<String, FieldPlan>,
    /// The maps whose values are sections.
    maps_by_child: HashSet<String>,
    failed: Vec<Section>,
    warned: HashSet<String>,
}

impl ReadState<'_> {
    fn fail(&mut self, at: &Section, error: Error) {
        let prefix = format!("{}.", at.key());
        let has_placeholders = self.failed.iter().any(|failed| failed.key().starts_with(&prefix));
        match error {
            Error::Reported => {}
            Error::Retry => {
                self.report.error(at, "too many problems to list");
            }
            Error::NoValue => {
                self.report.error(at, "this key is required");
            }
            // The error may come from a check of the whole struct that rejected a placeholder.
            _ if has_placeholders => {}
            _ if at.has_comment() && !reader::allows_hash(at) => at.report_comment(self.report),
            Error::Expected { what, help } => {
                let diagnostic = self.report.error(at, format!("{} is not {what}", at.quoted()));
                if let Some(help) = help {
                    diagnostic.help(help);
                }
            }
            other => {
                self.report.error(at, other.to_string());
            }
        }
        self.failed.push(at.clone());
    }

    fn warn_once(&mut self, at: &Section, message: &str, help: &str) {
        if self.warned.insert(at.key().to_owned()) {
            self.report.warning(at, message).help(help);
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("another pass is needed")]
    Retry,
    #[error("already reported")]
    Reported,
    #[error("no value")]
    NoValue,
    #[error("`{0}` is required")]
    Missing(&'static str),
    #[error("`{0}` is set under two names")]
    Duplicate(&'static str),
    #[error("expected {what}")]
    Expected { what: String, help: Option<String> },
    #[error("{0}")]
    Other(String),
}

impl Error {
    fn expected(what: impl fmt::Display) -> Error {
        Error::Expected { what: what.to_string(), help: None }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Error {
        Error::Other(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Error {
        Error::expected(expected)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Error {
        match expected.to_string() {
            what if what.starts_with("a nonzero ") => Error::expected("allowed: it cannot be 0"),
            what => Error::expected(what),
        }
    }

    fn missing_field(field: &'static str) -> Error {
        Error::Missing(field)
    }

    fn duplicate_field(field: &'static str) -> Error {
        Error::Duplicate(field)
    }
}
