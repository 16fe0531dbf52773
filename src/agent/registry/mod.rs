//! The types that a config can name.

mod builtin;
mod channels;
mod delivery;
mod files;
mod kafka;
mod missing;
mod network;
mod processing;
mod stores;

use std::fmt;

use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::config::{Build, Registry};
use crate::processor::Interceptor;
use crate::processor::selector::{BatchSelector, Configured, PerEvent, Selector};
use crate::sink::{BoxSink, SinkProcessor};
use crate::source::Source;

/// The types that a config can name: the built-in ones, and those that you add.
///
/// A type is a serde struct of [settings](crate::config) that implements [`Build`]. A
/// [`PollableSource`](crate::PollableSource), [`Sink`](crate::Sink), [`Interceptor`] or [`Selector`]
/// that derives `Deserialize` is one already. Its keys get the same diagnostics as ours.
///
/// ```
/// use flumix::{Batch, BoxError, Sink, Types};
///
/// #[derive(serde::Deserialize)]
/// struct Pager {
///     number: String,
/// }
///
/// impl Sink for Pager {
///     async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
///         println!("paging {} about {} events", self.number, batch.len());
///         Ok(())
///     }
/// }
///
/// let types = Types::default().sink::<Pager>("pager");
/// ```
#[derive(Clone)]
pub struct Types {
    pub(in crate::agent) sources: Registry<Source>,
    pub(in crate::agent) interceptors: Registry<Box<dyn Interceptor>>,
    pub(in crate::agent) selectors: Registry<Box<dyn BatchSelector>>,
    pub(in crate::agent) channels: Registry<Box<dyn Channel>>,
    pub(in crate::agent) sinks: Registry<BoxSink>,
    pub(in crate::agent) sink_processors: Registry<SinkProcessor>,
}

impl Types {
    /// Adds a source type. The name may be a Java class that it stands in for.
    #[must_use]
    pub fn source<S: DeserializeOwned + Build<Source> + 'static>(mut self, name: &str) -> Self {
        self.sources.add::<S>(name);
        self
    }

    /// Adds an interceptor type.
    #[must_use]
    pub fn interceptor<S>(mut self, name: &str) -> Self
    where
        S: DeserializeOwned + Build<Box<dyn Interceptor>> + 'static,
    {
        self.interceptors.add::<S>(name);
        self
    }

    /// Adds a selector type.
    #[must_use]
    pub fn selector<S>(mut self, name: &str) -> Self
    where
        S: DeserializeOwned + Build<Box<dyn Selector>> + 'static,
    {
        self.selectors.add::<Configured<S>>(name);
        self
    }

    /// Adds a selector type that has no settings, such as a closure. Each source gets a clone.
    #[must_use]
    pub fn selector_fn(mut self, name: &str, selector: impl Selector + Clone + Sync) -> Self {
        self.selectors.add_plain(name, move || PerEvent::boxed(Box::new(selector.clone())));
        self
    }

    /// Adds a channel type.
    #[must_use]
    pub fn channel<S>(mut self, name: &str) -> Self
    where
        S: DeserializeOwned + Build<Box<dyn Channel>> + 'static,
    {
        self.channels.add::<S>(name);
        self
    }

    /// Adds a sink type.
    #[must_use]
    pub fn sink<S: DeserializeOwned + Build<BoxSink> + 'static>(mut self, name: &str) -> Self {
        self.sinks.add::<S>(name);
        self
    }

    /// The settings of the built-in types, in Markdown.
    pub fn reference(&self) -> String {
        let kinds = [
            ("Sources", self.sources.reference()),
            ("Interceptors", self.interceptors.reference()),
            ("Selectors", self.selectors.reference()),
            ("Channels", self.channels.reference()),
            ("Sinks", self.sinks.reference()),
            ("Sink processors", self.sink_processors.reference()),
        ];
        let kinds = kinds.iter().filter(|(_, types)| !types.is_empty());
        kinds.map(|(kind, types)| format!("\n## {kind}\n\n{types}")).collect()
    }
}

/// The built-in types.
impl Default for Types {
    fn default() -> Self {
        let mut types = Self {
            sources: Registry::new("source"),
            interceptors: Registry::new("interceptor"),
            selectors: Registry::new("selector"),
            channels: Registry::new("channel"),
            sinks: Registry::new("sink"),
            sink_processors: Registry::new("sink processor"),
        };
        builtin::register(&mut types);
        types
    }
}

impl fmt::Debug for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Types").finish_non_exhaustive()
    }
}
