//! A source's channels, interceptors and selector, as they are described and as they are used.

use std::collections::BTreeSet;
use std::fmt;

use super::selector::{
    BatchSelector, LoadBalancing, Multiplexing, Partitioning, PerEvent, Policy, Replicating,
    Selector,
};
use super::{Chain, Interceptor};
use crate::channel::{ChannelHandle, CheckpointStore};
use crate::config::{Build, Validator};

type BuildInterceptor = Box<dyn FnOnce(&mut Validator<'_>) -> Box<dyn Interceptor> + Send>;

/// Where a source's events go. A channel's name, or an array of names, converts into one.
#[derive(Default)]
pub struct Route {
    required: Vec<String>,
    optional: Vec<String>,
    interceptors: Vec<BuildInterceptor>,
    /// Without one, events are replicated.
    selector: Option<Box<dyn BatchSelector>>,
}

impl Route {
    /// Every event goes to each of these channels, and the source waits while one is full.
    pub fn to(channels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { required: channels.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A header chooses each event's channels.
    ///
    /// ```
    /// use flumix::processor::Multiplexing;
    /// use flumix::Route;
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

    /// A [`Selector`] of your own, or a closure, chooses among these channels for each event.
    ///
    /// ```
    /// use flumix::{Route, event::EventRef, processor::Choice};
    ///
    /// let route = Route::select(["alerts", "all"], |event: EventRef, to: &mut Choice| {
    ///     to.add("all");
    ///     if event.body().starts_with(b"ERROR") {
    ///         to.add("alerts");
    ///     }
    /// });
    /// ```
    pub fn select(
        channels: impl IntoIterator<Item = impl Into<String>>,
        selector: impl Selector,
    ) -> Self {
        Self { selector: Some(PerEvent::boxed(Box::new(selector))), ..Self::to(channels) }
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

    /// Adds an [`Interceptor`] or a [`Step`](super::interceptor::Step), after those added before.
    #[must_use]
    pub fn intercept(
        mut self,
        interceptor: impl Build<Box<dyn Interceptor>> + Send + 'static,
    ) -> Self {
        self.interceptors.push(Box::new(|validator| interceptor.build(validator)));
        self
    }

    /// The names of its channels, sorted and each named once.
    pub(crate) fn channels(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.required.iter().chain(&self.optional).cloned()))
    }

    /// The routing, for channels in the order of [`channels`](Self::channels).
    pub(crate) fn build(self, validator: &mut Validator<'_>) -> Routing {
        if self.selector.is_some() && !self.optional.is_empty() {
            validator.error("selector", "`Route::optional` goes only with `Route::to`");
        }
        let channels = self.channels();
        let chain =
            Chain::new(self.interceptors.into_iter().map(|build| build(validator)).collect());
        let mut selector =
            self.selector.unwrap_or_else(|| Box::new(Replicating::new(self.optional)));
        selector.bind(&channels, validator);
        Routing { chain, selector, chain_settings: String::new() }
    }

    /// The routing, and those of the open `channels` that it names.
    pub(super) fn resolve(
        self,
        channels: &[ChannelHandle],
        validator: &mut Validator<'_>,
    ) -> (Routing, Vec<ChannelHandle>) {
        let mut used = Vec::new();
        for name in self.channels() {
            match channels.iter().find(|channel| **channel.monitor().name() == name) {
                Some(channel) => used.push(channel.clone()),
                None => drop(validator.error("channels", format!("there is no channel `{name}`"))),
            }
        }
        if self.channels().is_empty() {
            validator.error("channels", "this source has no channel");
        }
        (self.build(validator), used)
    }
}

/// What is done to one source's events.
pub(crate) struct Routing {
    pub(crate) chain: Chain,
    pub(crate) selector: Box<dyn BatchSelector>,
    /// The interceptors' settings, if they come from a config. They decide what the selector sees.
    pub(crate) chain_settings: String,
}

impl Routing {
    /// Every event goes unchanged into one channel.
    pub(super) fn direct() -> Self {
        let selector = Box::new(Replicating::to_one());
        Self { chain: Chain::default(), selector, chain_settings: String::new() }
    }

    pub(super) fn targets(&self, channels: Vec<ChannelHandle>) -> Targets {
        let names = Vec::from_iter(channels.iter().map(|channel| channel.monitor().stored_name()));
        let (rule, is_repeatable) = match self.selector.partitioning() {
            Partitioning::Replicated => (None, true),
            // What a step adds to an event, and so where that goes, depends on the world outside.
            Partitioning::By(rule) if !self.chain.has_steps() => (Some(rule), true),
            Partitioning::By(_) | Partitioning::Unknown => (Some("unknown".to_owned()), false),
        };
        let text = rule.map(|rule| format!("{rule} {names:?} {}", self.chain_settings));
        let required = (0..).map(|index| !self.selector.is_optional(index));
        Targets {
            stores_marks: is_repeatable,
            partitioning: text.map(|text| crc32fast::hash(text.as_bytes()).into()),
            channels: channels.into_iter().zip(required).collect(),
        }
    }
}

/// The channels that a source puts into.
pub(crate) struct Targets {
    /// Each channel, and whether events can require it.
    pub(crate) channels: Vec<(ChannelHandle, bool)>,
    /// Stands for the way in which the events are divided among them, unless each gets them all.
    pub(crate) partitioning: Option<u64>,
    /// Whether an event that is read again goes where it went before. If not, a channel's mark would
    /// skip events that are its share only now.
    pub(super) stores_marks: bool,
}

impl Targets {
    /// The positions in each durable channel.
    pub(crate) fn checkpoints(&self) -> impl Iterator<Item = &dyn CheckpointStore> {
        self.channels.iter().filter_map(|(channel, _)| channel.checkpoints())
    }

    /// The channels that can hold the source up.
    pub(crate) fn required(&self) -> impl Iterator<Item = &ChannelHandle> {
        self.channels.iter().filter(|(_, required)| *required).map(|(channel, _)| channel)
    }

    /// The bytes that every required channel has room for now.
    pub(super) fn free_bytes(&self) -> u64 {
        self.required().map(|channel| channel.capacity().free_bytes()).min().unwrap_or(0)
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
