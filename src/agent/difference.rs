//! Compares a plan with the running components, by kind, name and settings.
//!
//! Components that were built in code are not part of any config, so a plan never removes them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::AgentError;
use super::components::{Components, Running};
use super::plan::{Fingerprint, Part, Plan, WiredSource};
use crate::channel::Load;
use crate::lifecycle::ComponentKind;
use crate::source::SourceKind;

/// The keys of a channel that change no more than its room.
const LIMIT_KEYS: &[&str] = &["capacity", "keep-alive", "transactionCapacity"];
/// The keys of a source that belong to its processor.
const ROUTING_KEYS: &[&str] = &["channels", "interceptors", "selector"];

/// What is to be done to the running components. What is to be started stays in the plan.
#[derive(Default)]
pub(super) struct Difference {
    /// Channels that stay open under other limits.
    pub(super) resized: BTreeMap<String, (Load, Fingerprint)>,
    /// Channels that are removed, or replaced by one of the same name.
    pub(super) closed: BTreeSet<String>,
    /// For each that is replaced, the keys that call for it.
    reasons: BTreeMap<String, BTreeSet<String>>,
    /// Sources that go on running, with other interceptors or channels.
    pub(super) rerouted: BTreeMap<String, Part<WiredSource>>,
    pub(super) stopped_sources: BTreeSet<String>,
    pub(super) stopped_sinks: BTreeSet<String>,
}

/// Whether two components of one type have the same settings, leaving out those under `ignored`.
fn is_alike(old: &Fingerprint, new: &Fingerprint, ignored: &[&str]) -> bool {
    let counts = |(key, _): &(&String, _)| {
        key.split('.').next().is_some_and(|first| *key != "type" && !ignored.contains(&first))
    };
    (old.as_ref().zip(new.as_ref()))
        .is_some_and(|(old, new)| old.iter().filter(counts).eq(new.iter().filter(counts)))
}

/// The keys of a channel, other than its limits, that were set, removed or given another value.
fn changed_keys(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> BTreeSet<String> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.filter(|key| !LIMIT_KEYS.contains(&key.as_str())).cloned().collect()
}

impl Difference {
    /// Takes whatever need not be started out of `plan`.
    pub(super) fn between(running: &Components, plan: &mut Plan) -> Result<Self, AgentError> {
        let mut difference = Self::default();
        for (name, (channel, old)) in running.channels.iter().filter(|(_, (_, old))| old.is_some())
        {
            let same_type = |new: &Part<_>| new.type_name == channel.monitor().type_name();
            match plan.channels.get(name).filter(|new| same_type(new)) {
                // A memory channel has no settings but limits.
                Some(new)
                    if new.type_name == "memory" || is_alike(old, &new.fingerprint, LIMIT_KEYS) =>
                {
                    if !is_alike(old, &new.fingerprint, &[]) {
                        let resized = (new.component.room().limit(), new.fingerprint.clone());
                        difference.resized.insert(name.clone(), resized);
                    }
                    plan.channels.remove(name);
                }
                _ => {
                    difference.closed.insert(name.clone());
                    let new = plan.channels.get(name).and_then(|new| new.fingerprint.as_ref());
                    let keys = old.as_ref().zip(new).map(|(old, new)| changed_keys(old, new));
                    difference.reasons.extend(keys.map(|keys| (name.clone(), keys)));
                }
            }
        }
        for (name, sink) in &running.sinks {
            if !difference.stays(sink, plan.sinks.get(name))? {
                difference.stopped_sinks.insert(name.clone());
            } else {
                plan.sinks.remove(name);
            }
        }
        for (name, source) in &running.sources {
            let new = plan.sources.get(name);
            // A polled source resumes from what its channels hold, so it starts anew with them.
            let is_reroutable = new.is_some_and(|new| {
                matches!(new.component.source.0, SourceKind::EventDriven(_))
                    && source.is_alike(new, ROUTING_KEYS)
            });
            if difference.stays(source, new)? {
                plan.sources.remove(name);
            } else if is_reroutable {
                difference.rerouted.extend(plan.sources.remove_entry(name));
            } else {
                difference.stopped_sources.insert(name.clone());
            }
        }
        Ok(difference)
    }

    /// Whether a source or a sink is left just as it is.
    fn stays<R, C>(&self, old: &Running<R>, new: Option<&Part<C>>) -> Result<bool, AgentError> {
        let lost = old.uses().find(|channel| self.closed.contains(*channel));
        match (&old.fingerprint, lost) {
            (None, Some(channel)) => Err(AgentError::Channel {
                name: channel.to_owned(),
                cause: format!("{}, which was added in code, needs it as it is", old.monitor)
                    .into(),
            }),
            (None, None) => Ok(true),
            (Some(_), lost) => Ok(lost.is_none() && new.is_some_and(|new| old.is_alike(new, &[]))),
        }
    }

    /// Why a new channel found its folder locked, if one that is still to be closed may hold it.
    pub(super) fn explain_held_folder(
        &self,
        name: &str,
        cause: impl fmt::Display,
    ) -> Option<String> {
        const REMEDY: &str = "restart the agent instead, which keeps the events";
        match self.reasons.get(name).filter(|keys| !keys.contains("dataDirs")) {
            Some(keys) => {
                let keys =
                    Vec::from_iter(keys.iter().map(|key| format!("`{}`", key.escape_debug())));
                Some(format!(
                    "{} cannot change while its folder is in use; {REMEDY}",
                    keys.join(", ")
                ))
            }
            None if self.closed.is_empty() => None,
            None => Some(format!(
                "{cause}. If that is a channel which this reload would close, {REMEDY}"
            )),
        }
    }

    /// Says what this does, given what is left to start.
    pub(super) fn describe(&self, plan: &Plan) -> Changes {
        let mut changes = Changes::default();
        changes.list(ComponentKind::Source, &self.stopped_sources, plan.sources.keys());
        changes.list(ComponentKind::Channel, &self.closed, plan.channels.keys());
        changes.list(ComponentKind::Sink, &self.stopped_sinks, plan.sinks.keys());
        let rerouted = self.rerouted.keys().map(|name| (ComponentKind::Source, name.clone()));
        let resized = self.resized.keys().map(|name| (ComponentKind::Channel, name.clone()));
        changes.adjusted.extend(rerouted.chain(resized));
        changes
    }
}

impl<R> Running<R> {
    fn is_alike<C>(&self, new: &Part<C>, ignored: &[&str]) -> bool {
        new.type_name == self.monitor.type_name()
            && is_alike(&self.fingerprint, &new.fingerprint, ignored)
    }
}

/// What a [reload](super::Agent::reload) did, by kind and name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// Components that are new.
    pub added: Vec<(ComponentKind, String)>,
    /// Components that are gone.
    pub removed: Vec<(ComponentKind, String)>,
    /// Components that were stopped, and started with their new settings.
    pub restarted: Vec<(ComponentKind, String)>,
    /// Sources that were rerouted and channels that were resized, without a stop.
    pub adjusted: Vec<(ComponentKind, String)>,
}

impl Changes {
    fn list<'a>(
        &mut self,
        kind: ComponentKind,
        stopped: &BTreeSet<String>,
        started: impl Iterator<Item = &'a String>,
    ) {
        let started: BTreeSet<_> = started.cloned().collect();
        let named = |name: &String| (kind, name.clone());
        self.added.extend(started.difference(stopped).map(named));
        self.removed.extend(stopped.difference(&started).map(named));
        self.restarted.extend(started.intersection(stopped).map(named));
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("added", &self.added),
            ("removed", &self.removed),
            ("restarted", &self.restarted),
            ("adjusted", &self.adjusted),
        ];
        let each = lists.iter().flat_map(|(verb, components)| {
            components
                .iter()
                .map(move |(kind, name)| format!("{verb} {kind} {}", name.escape_debug()))
        });
        let all = each.collect::<Vec<_>>().join(", ");
        f.write_str(if all.is_empty() { "nothing changed" } else { &all })
    }
}
