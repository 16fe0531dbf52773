//! The components that are wanted: built, checked against one another, and not yet started.

mod builder;
mod check_report;
mod diff;
mod groups;
mod load;

use std::collections::BTreeMap;

pub(super) use self::builder::PlanBuilder;
pub use self::check_report::CheckReport;
pub use self::diff::Changes;
pub(super) use self::diff::{LIMIT_KEYS, PlanDiff};
use self::groups::Membership;
pub(super) use self::load::ConfigReader;
use crate::channel::Channel;
use crate::config::Section;
use crate::lifecycle::Redactor;
use crate::processor::Routing;
use crate::sink::BoxSink;
use crate::source::Source;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) channels: BTreeMap<String, ComponentSpec<Box<dyn Channel>>>,
    pub(super) sources: BTreeMap<String, ComponentSpec<WiredSource>>,
    pub(super) sinks: BTreeMap<String, ComponentSpec<WiredSink>>,
}

pub(super) struct ComponentSpec<C> {
    pub(super) settings: Settings,
    pub(super) component: C,
}

impl<C> ComponentSpec<C> {
    fn map<D>(self, wire: impl FnOnce(C) -> D) -> ComponentSpec<D> {
        ComponentSpec { settings: self.settings, component: wire(self.component) }
    }
}

/// A component's type and settings as written, to tell whether it has changed.
#[derive(Clone, Hash)]
pub(super) struct Settings {
    pub(super) type_name: String,
    /// A component that was built in code has none.
    pub(super) keys: Option<BTreeMap<String, String>>,
    /// Hides what the keys took from variables.
    pub(super) redactor: Redactor,
}

impl Settings {
    fn written_at(section: &Section, type_name: String) -> Self {
        Self { type_name, keys: Some(section.fingerprint()), redactor: section.redactor() }
    }

    /// Whether they are those of an `input` source, to which sinks may forward.
    pub(super) fn is_input(&self) -> bool {
        self.type_name == "input"
    }

    /// Whether `key` is neither the type nor under one of the `ignored` keys.
    pub(super) fn counts(key: &str, ignored: &[&str]) -> bool {
        key.split('.').next().is_some_and(|first| key != "type" && !ignored.contains(&first))
    }

    /// Whether both come from configs, and differ in no key but those under `ignored`.
    pub(super) fn is_alike(&self, other: &Self, ignored: &[&str]) -> bool {
        let counts = |(key, _): &(&String, _)| Self::counts(key, ignored);
        let keys = self.keys.as_ref().zip(other.keys.as_ref());
        self.type_name == other.type_name
            && keys
                .is_some_and(|(old, new)| old.iter().filter(counts).eq(new.iter().filter(counts)))
    }
}

pub(super) struct WiredSource {
    pub(super) source: Source,
    pub(super) routing: Routing,
    /// Sorted, and each named once.
    pub(super) channels: Vec<String>,
}

pub(super) struct WiredSink {
    pub(super) sink: BoxSink,
    pub(super) channel: String,
    pub(super) group: Option<Membership>,
    pub(super) dead_letter_channel: Option<String>,
    pub(super) dead_letter_capacity: Option<u64>,
}

impl WiredSink {
    fn new(sink: BoxSink, channel: String) -> Self {
        Self { sink, channel, group: None, dead_letter_channel: None, dead_letter_capacity: None }
    }
}
