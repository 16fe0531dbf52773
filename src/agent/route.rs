//! A source's channels, interceptors and selector, for the typed builder.

use std::fmt;

use crate::config::{Build, Validator};
use crate::processor::selector::{LoadBalancing, Multiplexing, Policy, Replicating, Selector};
use crate::processor::{Chain, Interceptor};

type BuildInterceptor = Box<dyn FnOnce(&mut Validator<'_>) -> Box<dyn Interceptor> + Send>;

/// Where a source's events go. A channel's name, or an array of names, converts into one.
#[derive(Default)]
pub struct Route {
    required: Vec<String>,
    optional: Vec<String>,
    interceptors: Vec<BuildInterceptor>,
    /// Without one, events are replicated.
    selector: Option<Box<dyn Selector>>,
}

impl Route {
    /// Every event goes to each of these channels, and the source waits while one is full.
    pub fn to(channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { required: channels.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A header chooses each event's channels.
    ///
    /// ```
    /// use flumix::{Multiplexing, Route};
    ///
    /// let by_level = Multiplexing::on("level").map("ERROR", ["alerts", "all"]).otherwise(["all"]);
    /// let route = Route::multiplexing(by_level);
    /// ```
    pub fn multiplexing(selector: Multiplexing) -> Self {
        Self {
            required: selector.channels(),
            selector: Some(selector.into_selector()),
            ..Self::default()
        }
    }

    /// Each event goes to one of these channels, in turn.
    pub fn round_robin(channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            selector: Some(Box::new(LoadBalancing::new(Policy::RoundRobin))),
            ..Self::to(channels)
        }
    }

    /// Each event goes to one of these channels, at random.
    pub fn random(channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { selector: Some(Box::new(LoadBalancing::new(Policy::Random))), ..Self::to(channels) }
    }

    /// Adds a channel to a route made by [`to`](Self::to). When it is full it misses events, rather
    /// than slow the source.
    #[must_use]
    pub fn optional(mut self, channel: impl Into<String>) -> Self {
        self.optional.push(channel.into());
        self
    }

    /// Adds an [`Interceptor`], after those added before.
    #[must_use]
    pub fn intercept(
        mut self,
        interceptor: impl Build<Box<dyn Interceptor>> + Send + 'static,
    ) -> Self {
        self.interceptors.push(Box::new(|validator| interceptor.build(validator)));
        self
    }

    pub(super) fn channels(&self) -> Vec<String> {
        [&*self.required, &self.optional].concat()
    }

    /// `channels` are its own, in the order that the source has them.
    pub(super) fn into_chain(self, channels: &[String], validator: &mut Validator<'_>) -> Chain {
        if self.selector.is_some() && !self.optional.is_empty() {
            validator.error("selector", "`Route::optional` goes only with `Route::to`");
        }
        let interceptors = self.interceptors.into_iter().map(|build| build(validator)).collect();
        let mut selector =
            self.selector.unwrap_or_else(|| Box::new(Replicating::new(self.optional)));
        selector.bind(channels, validator);
        Chain { interceptors, selector }
    }
}

impl From<&str> for Route {
    fn from(channel: &str) -> Self {
        Self::to([channel])
    }
}

impl<const N: usize> From<[&str; N]> for Route {
    fn from(channels: [&str; N]) -> Self {
        Self::to(channels)
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Route")
            .field("required", &self.required)
            .field("optional", &self.optional))
        .finish_non_exhaustive()
    }
}
