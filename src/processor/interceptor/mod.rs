//! Interceptors change or drop events on their way from a source to its channels.
//!
//! Add them to a [`Route`](crate::Route). Their settings, patterns included, are checked with the
//! rest of the agent.
//!
//! ```
//! use flumix::Route;
//! use flumix::interceptor::{EventTime, JsonExtractor, JsonFilter, Static};
//!
//! let route = Route::to(["queue"])
//!     .intercept(JsonFilter::valid())
//!     .intercept(JsonExtractor::new("user", "user.id"))
//!     .intercept(EventTime::from_field("time"))
//!     .intercept(Static::new("service", "billing"));
//! ```

mod constant;
mod event_time;
mod exec;
mod header_filter;
mod json;
mod rate_limit;
#[cfg_attr(not(feature = "java-regex"), path = "no_regex.rs")]
mod regex;
#[cfg(feature = "java-regex")]
mod regex_extractor;
#[cfg(feature = "java-regex")]
mod regex_filter;
mod remove_header;
mod sample;
#[cfg(feature = "java-regex")]
mod search_replace;
mod tag;
mod uuid;

use std::any::Any;
use std::time::Duration;

pub use self::constant::{Host, Static, Timestamp};
pub use self::event_time::{EventTime, MissingTime, TimeUnit};
pub use self::exec::Exec;
pub use self::header_filter::HeaderFilter;
pub use self::json::{JsonExtractor, JsonFilter};
pub use self::rate_limit::RateLimit;
#[cfg(feature = "java-regex")]
pub use self::regex_extractor::RegexExtractor;
#[cfg(feature = "java-regex")]
pub use self::regex_filter::RegexFilter;
pub use self::remove_header::RemoveHeader;
pub use self::sample::Sample;
#[cfg(feature = "java-regex")]
pub use self::search_replace::SearchReplace;
pub use self::tag::Tag;
pub use self::uuid::Uuid;
pub use super::step::{Intercept, Step, StepError};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, EventRef, HeaderWriter};
use crate::lifecycle::Monitor;

/// Changes each batch of a source before its channels are chosen.
///
/// It runs on a worker thread, where it may block, unless its [`cost`](Self::cost) says that it is
/// cheap. It gets one batch at a time, in order, unless it can [`fork`](Self::fork).
///
/// A closure over `&mut Batch` is an interceptor. For one that awaits something, see [`Step`].
///
/// ```
/// use flumix::{Batch, Route};
///
/// let route = Route::to(["queue"]).intercept(|batch: &mut Batch| {
///     batch.retain(|event| !event.body().starts_with(b"DEBUG"));
///     batch.set_header("service", "billing");
/// });
/// ```
pub trait Interceptor: Any + Send {
    /// Changes the batch. Events that it removes count as filtered.
    ///
    /// After an error or a panic its changes are undone, and it is given the same events again in
    /// ever smaller batches. One on which it fails alone is set aside, and the rest go on.
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError>;

    /// Receives its source's monitor before the first batch, to count and report with. A dry run
    /// has none.
    fn attach(&mut self, _monitor: &Monitor) {}

    /// The time that the source must spend on a batch that has passed, for a rate limit.
    fn pace(&self, _batch: &Batch) -> Duration {
        Duration::ZERO
    }

    /// How long a batch can take, which decides where the interceptor runs.
    fn cost(&self) -> Cost {
        Cost::Unbounded
    }

    /// A copy that can work on other batches at the same time. Only an interceptor that remembers
    /// nothing from one batch to the next should give one.
    fn fork(&self) -> Option<Box<dyn Interceptor>> {
        None
    }
}

/// How the time that an [`Interceptor`] takes grows with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cost {
    /// It hardly does. The interceptor runs on its source's thread.
    Constant,
    /// With the batch's size. Small batches are done on the source's thread, and large ones on workers.
    Linear,
    /// It has no known limit, or the interceptor may block. It always runs on a worker.
    Unbounded,
}

impl<F: FnMut(&mut Batch) + Send + 'static> Interceptor for F {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
        self(batch);
        Ok(())
    }
}

impl<I: Interceptor> Build<Box<dyn Interceptor>> for I {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        Box::new(self)
    }
}

/// An interceptor from a closure that remembers nothing from one batch to the next.
fn stateless(
    cost: Cost,
    change: impl FnMut(&mut Batch) -> Result<(), BoxError> + Clone + Send + 'static,
) -> Box<dyn Interceptor> {
    #[derive(Clone)]
    struct Stateless<F>(Cost, F);

    impl<F> Interceptor for Stateless<F>
    where
        F: FnMut(&mut Batch) -> Result<(), BoxError> + Clone + Send + 'static,
    {
        fn intercept(&mut self, batch: &mut Batch) -> Result<(), BoxError> {
            self.1(batch)
        }

        fn cost(&self) -> Cost {
            self.0
        }

        fn fork(&self) -> Option<Box<dyn Interceptor>> {
            Some(Box::new(self.clone()))
        }
    }

    Box::new(Stateless(cost, change))
}

/// Stands in for an interceptor whose settings were refused, and so never runs.
fn refused() -> Box<dyn Interceptor> {
    stateless(Cost::Constant, |_| Err("its settings were refused".into()))
}

/// The value of a setting that has to be parsed, or else an error at its key.
fn checked<T>(
    parsed: Result<T, impl ToString>,
    key: &str,
    validator: &mut Validator<'_>,
) -> Option<T> {
    parsed.map_err(|problem| validator.error(key, problem.to_string())).ok()
}

/// [`Batch::annotate`], up to the first error.
fn try_annotate(
    batch: &mut Batch,
    mut annotate: impl FnMut(EventRef<'_>, &mut HeaderWriter<'_>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let mut outcome = Ok(());
    batch.annotate(|event, headers| {
        if outcome.is_ok() {
            outcome = annotate(event, headers);
        }
    });
    outcome
}

/// Keeps the events at `matching` or, to `exclude` those, all the others.
fn filter(batch: &mut Batch, matching: &[usize], exclude: bool) {
    *batch = if exclude { without(batch, matching) } else { batch.select(matching) };
}

/// The events that are not at `indexes`, which ascend.
pub(super) fn without(batch: &Batch, indexes: &[usize]) -> Batch {
    let mut unwanted = indexes.iter().peekable();
    batch.select(&Vec::from_iter((0..batch.len()).filter(|at| unwanted.next_if_eq(&at).is_none())))
}

/// The indexes of the events that pass `test`.
fn positions<E>(
    batch: &Batch,
    mut test: impl FnMut(EventRef<'_>) -> Result<bool, E>,
) -> Result<Vec<usize>, E> {
    let found = |(index, event)| test(event).map(|passed| passed.then_some(index)).transpose();
    batch.iter().enumerate().filter_map(found).collect()
}
