//! Compares a plan with the running components, by kind, name and settings.
//!
//! Components that were built in code are not part of any config, so a plan never removes them.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use super::{ComponentSpec, Plan, Settings, WiredSource};
use crate::agent::AgentError;
use crate::agent::components::{Components, Running};
use crate::channel::Usage;
use crate::event::BoxError;
use crate::lifecycle::{ComponentKind, Failure};
use crate::storage::Manifest;

/// The keys of a channel that change no more than its capacity.
pub(in crate::agent) const LIMIT_KEYS: &[&str] = &["capacity", "keep-alive", "transactionCapacity"];
/// The keys of a source that belong to its processor.
const ROUTING_KEYS: &[&str] = &["channels", "interceptors", "selector"];

/// What is to be done to the running components. What is to be started stays in the plan.
#[derive(Default)]
pub(in crate::agent) struct PlanDiff {
    /// Channels that stay open under other limits.
    pub(in crate::agent) resized: BTreeMap<String, (Usage, Settings)>,
    /// Channels that are removed, or replaced.
    pub(in crate::agent) closed: BTreeSet<String>,
    /// For each new channel that replaces one, the name of that one.
    pub(in crate::agent) predecessors: BTreeMap<String, String>,
    /// For each channel that is replaced, the keys whose change calls for that.
    reasons: BTreeMap<String, BTreeSet<String>>,
    /// Sources that go on running, with other interceptors or channels.
    pub(in crate::agent) rerouted: BTreeMap<String, ComponentSpec<WiredSource>>,
    pub(in crate::agent) stopped_sources: BTreeSet<String>,
    pub(in crate::agent) stopped_sinks: BTreeSet<String>,
}

/// The keys of a channel, other than its limits, that were set, removed or given another value.
fn changed_keys(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> BTreeSet<String> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.filter(|key| !LIMIT_KEYS.contains(&key.as_str())).cloned().collect()
}

impl PlanDiff {
    /// Takes whatever need not be started out of `plan`.
    pub(in crate::agent) fn between(
        running: &Components,
        plan: &mut Plan,
        manifest: &Manifest,
    ) -> Result<Self, AgentError> {
        let mut diff = Self::default();
        for (name, channel) in running.channels.iter().filter(|(_, it)| it.settings.keys.is_some())
        {
            let stored_name = manifest.stored_name(ComponentKind::Channel, name);
            let is_same_channel = stored_name == **channel.handle.monitor().stored_name();
            let (old, new) =
                (&channel.settings, plan.channels.get(name).filter(|_| is_same_channel));
            // A memory channel has no settings but limits.
            let is_memory = |new: &Settings| [old, new].iter().all(|it| it.type_name == "memory");
            match new
                .filter(|new| is_memory(&new.settings) || old.is_alike(&new.settings, LIMIT_KEYS))
            {
                Some(ComponentSpec { settings, component }) => {
                    if !old.is_alike(settings, &[]) {
                        diff.resized
                            .insert(name.clone(), (component.capacity().limit(), settings.clone()));
                    }
                    plan.channels.remove(name);
                }
                None => {
                    diff.closed.insert(name.clone());
                    let keys =
                        old.keys.as_ref().zip(new.and_then(|new| new.settings.keys.as_ref()));
                    diff.reasons
                        .extend(keys.map(|(old, new)| (name.clone(), changed_keys(old, new))));
                }
            }
        }
        for (name, source) in &running.sources {
            let new = plan.sources.get(name);
            // A source with positions resumes from what its channels hold, so it starts anew with them.
            let is_reroutable = new.is_some_and(|new| {
                !new.component.source.has_positions
                    && source.settings.is_alike(&new.settings, ROUTING_KEYS)
            });
            if diff.stays(source, new)? {
                plan.sources.remove(name);
            } else if is_reroutable {
                diff.rerouted.extend(plan.sources.remove_entry(name));
            } else {
                diff.stopped_sources.insert(name.clone());
            }
        }
        for (name, sink) in &running.sinks {
            let input = sink.actors.input.as_ref().filter(|it| diff.stopped_sources.contains(*it));
            if let Some(input) = input.filter(|_| sink.settings.keys.is_none()) {
                return Err(AgentError::in_use(ComponentKind::Source, input, &sink.env.monitor));
            }
            if diff.stays(sink, plan.sinks.get(name))? && input.is_none() {
                plan.sinks.remove(name);
            } else {
                diff.stopped_sinks.insert(name.clone());
            }
        }
        Ok(diff)
    }

    /// Whether a source or a sink is left just as it is.
    fn stays<R, C>(
        &self,
        old: &Running<R>,
        new: Option<&ComponentSpec<C>>,
    ) -> Result<bool, AgentError> {
        let lost = old.uses().find(|channel| self.closed.contains(*channel));
        match (&old.settings.keys, lost) {
            (None, Some(channel)) => Err(AgentError::Channel {
                name: channel.to_owned(),
                cause: format!("{}, which was added in code, needs it as it is", old.env.monitor)
                    .into(),
            }),
            (None, None) => Ok(true),
            (Some(_), lost) => {
                Ok(lost.is_none()
                    && new.is_some_and(|new| old.settings.is_alike(&new.settings, &[])))
            }
        }
    }

    /// Why a new channel did not open. Its folder may be held by one that is still to be closed.
    pub(in crate::agent) fn explain(&self, name: &str, failure: Failure) -> BoxError {
        const REMEDY: &str = "restart the agent instead, which keeps the events";
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
        let is_held =
            matches!(&failure, Failure::Error(it) if it.downcast_ref().is_some_and(is_busy));
        if !is_held || self.closed.is_empty() {
            return failure.into();
        }
        let Some(keys) = self.reasons.get(name).filter(|keys| !keys.contains("dataDirs")) else {
            return format!(
                "{failure}. If that is a channel which this reload would close, {REMEDY}"
            )
            .into();
        };
        let keys = Vec::from_iter(keys.iter().map(|key| format!("`{}`", key.escape_debug())));
        format!("{} cannot change while its folder is in use; {REMEDY}", keys.join(", ")).into()
    }

    /// Says what this does, given what is left to start.
    pub(in crate::agent) fn describe(&self, plan: &Plan) -> Changes {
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

/// What a [reload](crate::Agent::reload) did, by kind and name.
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
