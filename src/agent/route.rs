//! A source's channels and interceptors, for the typed builder.

use std::fmt;

use crate::config::{Build, Review};
use crate::processor::Interceptor;

pub(super) type BuildInterceptor = Box<dyn FnOnce(&mut Review<'_>) -> Box<dyn Interceptor> + Send>;

/// Where a source's events go. A channel's name, or an array of names, converts into one.
#[derive(Default)]
pub struct Route {
    pub(super) required: Vec<String>,
    pub(super) optional: Vec<String>,
    pub(super) interceptors: Vec<BuildInterceptor>,
}

impl Route {
    /// Every event goes to each of these channels, and the source waits while one is full.
    pub fn to(channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { required: channels.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds a channel that misses events, rather than slow the source, when it is full.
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
        self.interceptors.push(Box::new(|review| interceptor.build(review)));
        self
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
