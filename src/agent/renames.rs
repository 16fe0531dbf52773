//! Works out which components of a plan are earlier ones under a new name.
//!
//! A source or a sink is one that has gone if no other on either side has the same type and
//! settings. A channel is one that has gone if it has the same sinks. State that has no such
//! successor stops the start, if going on would strand a backlog or repeat events.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::path::PathBuf;

use super::AgentError;
use super::plan::{Plan, Settings};
use crate::channel::stored_events;
use crate::lifecycle::ComponentKind::{self, Channel, Sink, Source};
use crate::sink::staged_files;
use crate::storage::{Entry, Manifest, StateDir, quoted};

/// The keys that wire a component to others, and say nothing of which one it is.
const WIRING_KEYS: &[&str] =
    &["channel", "channels", "deadLetterChannel", "interceptors", "selector", "sink group"];

/// What a plan means for the state folder.
pub(super) struct Wanted {
    /// The plan's components from configs, as yet without stored names.
    entries: Vec<Entry>,
    /// Components that code has built. They keep whatever state lies under their names.
    in_code: BTreeSet<(ComponentKind, String)>,
    /// The folders that the plan's channels open themselves.
    claimed: Vec<PathBuf>,
    is_reload: bool,
}

impl Wanted {
    pub(super) fn of<'a>(
        plan: &Plan,
        running: impl Iterator<Item = (ComponentKind, &'a String, &'a Settings)>,
        is_reload: bool,
    ) -> Self {
        let in_code = running.filter(|it| it.2.keys.is_none()).map(|it| (it.0, it.1.clone()));
        let claimed = plan.channels.values().flat_map(|spec| spec.component.folders()).collect();
        let mut wanted =
            Self { entries: Vec::new(), in_code: in_code.collect(), claimed, is_reload };
        for (name, spec) in &plan.sources {
            wanted.add(Source, name, &spec.settings, spec.component.channels.clone());
        }
        for (name, spec) in &plan.sinks {
            wanted.add(Sink, name, &spec.settings, vec![spec.component.channel.clone()]);
        }
        for (name, spec) in &plan.channels {
            wanted.add(Channel, name, &spec.settings, Vec::new());
        }
        wanted
    }

    /// The manifest that follows `old`. This looks into the state folder, so it may block.
    pub(super) fn follow(
        self,
        old: &Manifest,
        state_dir: &StateDir,
    ) -> Result<Manifest, AgentError> {
        let named: BTreeSet<_> = self.entries.iter().map(|it| (it.kind, &*it.name)).collect();
        let (kept, mut gone): (Vec<_>, Vec<_>) = old.components.iter().partition(|entry| {
            named.contains(&(entry.kind, &*entry.name))
                || self.in_code.contains(&(entry.kind, entry.name.clone()))
        });
        let stored: BTreeMap<_, _> = kept.iter().map(|it| ((it.kind, &*it.name), it)).collect();
        let mut entries = self.entries.clone();
        for entry in &mut entries {
            if let Some(known) = stored.get(&(entry.kind, &*entry.name)) {
                entry.stored_name.clone_from(&known.stored_name);
            }
        }
        let settings = |entry: &Entry, _: &[Entry]| {
            (entry.kind != Channel).then(|| (entry.kind, entry.type_name.clone(), entry.settings))
        };
        adopt(&mut entries, &mut gone, old, settings);
        adopt(&mut entries, &mut gone, old, users);

        for entry in gone.iter().filter(|entry| !entry.is_removed) {
            let mut new = entries.iter().filter(|it| it.kind == entry.kind && is_new(it));
            let similar = new.find(|it| it.kind == Channel || it.type_name == entry.type_name);
            if let Some(state) = self.state_at_risk(entry, similar.is_some(), old, state_dir) {
                return Err(self.refusal(entry, &state, similar, state_dir));
            }
        }

        let has_state = |entry: &&Entry| {
            entry.name.is_empty() || state_dir.component(entry.kind, &entry.stored_name).exists()
        };
        let in_code = kept.into_iter().filter(|it| !named.contains(&(it.kind, &*it.name)));
        let removed = gone.into_iter().filter(has_state).chain(in_code);
        let mut components =
            Vec::from_iter(removed.map(|it| Entry { is_removed: true, ..it.clone() }));
        let (new, known): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_new);
        components.extend(known);
        let mut manifest = Manifest { is_running: true, components };
        for entry in new {
            let stored_name = manifest.stored_name(entry.kind, &entry.name);
            manifest.components.push(Entry { stored_name, ..entry });
        }
        manifest.components.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        Ok(manifest)
    }

    fn add(&mut self, kind: ComponentKind, name: &str, settings: &Settings, channels: Vec<String>) {
        let Some(keys) = &settings.keys else {
            self.in_code.insert((kind, name.to_owned()));
            return;
        };
        let mut checksum = crc32fast::Hasher::new();
        for (key, value) in keys.iter().filter(|(key, _)| Settings::counts(key, WIRING_KEYS)) {
            checksum.write(format!("{key}={value}\n").as_bytes());
        }
        self.entries.push(Entry {
            kind,
            name: name.to_owned(),
            stored_name: String::new(),
            type_name: settings.type_name.clone(),
            settings: checksum.finalize(),
            channels,
            is_removed: false,
        });
    }

    /// What the component has left that must not be passed over. A reload is watched by the
    /// operator, and says what it leaves on disk, so it may remove a component with a backlog.
    fn state_at_risk(
        &self,
        gone: &Entry,
        has_similar: bool,
        old: &Manifest,
        state_dir: &StateDir,
    ) -> Option<String> {
        let folder = state_dir.component(gone.kind, &gone.stored_name);
        let has_crashed = old.is_running && !self.is_reload;
        let has_positions = || {
            std::fs::read_dir(&folder).into_iter().flatten().flatten().any(|it| it.path().is_file())
        };
        match gone.kind {
            Source if has_similar && (has_crashed || has_positions()) => {
                Some("its positions".into())
            }
            _ if self.is_reload => None,
            Channel => match stored_events(&folder, &self.claimed) {
                0 => None,
                events => Some(format!("{events} undelivered events")),
            },
            Sink if staged_files(&folder) > 0 => Some("files that are staged for S3".into()),
            Sink if has_similar && has_crashed => Some("output that a crash cut short".into()),
            Source | Sink => None,
        }
    }

    fn refusal(
        &self,
        gone: &Entry,
        state: &str,
        similar: Option<&Entry>,
        at: &StateDir,
    ) -> AgentError {
        let (kind, name, folder) = (gone.kind, quoted(&gone.name), quoted(at.path()));
        let mut message = format!("the config no longer has the {kind} {name}, which left {state}");
        if self.is_reload {
            message += ". If it is renamed and changed, do that in two reloads. If another takes \
                        its place, remove it in one reload and add the other in the next";
            return AgentError::OrphanedState(message);
        }
        message += match similar {
            Some(_) => ". If it has a new name, run",
            None => ". Bring it back, or give that to another with",
        };
        let new = similar.map_or("NAME".to_owned(), |entry| quoted(&entry.name));
        AgentError::OrphanedState(format!(
            "{message}\n  flumix state move {kind} {name} {new} --state-dir {folder}\n\
             To give it up, run\n  flumix state discard {kind} {name} --state-dir {folder}"
        ))
    }
}

fn is_new(entry: &Entry) -> bool {
    entry.stored_name.is_empty()
}

/// A channel's sinks or, if it has none, its sources, by their stored names.
fn users(channel: &Entry, all: &[Entry]) -> Option<(ComponentKind, BTreeSet<String>)> {
    let of_kind = |kind| {
        let users = all.iter().filter(|it| it.kind == kind && !it.is_removed);
        let users = users.filter(|user| user.channels.contains(&channel.name));
        let names = BTreeSet::from_iter(users.map(|user| user.stored_name.clone()));
        (channel.kind == Channel && !names.is_empty()).then_some((kind, names))
    };
    of_kind(Sink).or_else(|| of_kind(Source))
}

/// Gives a new entry the stored name of one that is gone, if only these two have the same `key`.
fn adopt<K: Ord>(
    entries: &mut [Entry],
    gone: &mut Vec<&Entry>,
    old: &Manifest,
    key: impl Fn(&Entry, &[Entry]) -> Option<K>,
) {
    let mut groups = BTreeMap::<K, (Vec<&Entry>, Vec<usize>)>::new();
    for &entry in gone.iter().filter(|entry| !entry.name.is_empty()) {
        if let Some(key) = key(entry, &old.components) {
            groups.entry(key).or_default().0.push(entry);
        }
    }
    if groups.is_empty() {
        return;
    }
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| is_new(entry)) {
        if let Some(group) = key(entry, entries).and_then(|key| groups.get_mut(&key)) {
            group.1.push(index);
        }
    }
    for (earlier, later) in groups.into_values() {
        if let ([earlier], [index]) = (&*earlier, &*later) {
            let entry = &mut entries[*index];
            tracing::info!(
                "{} {:?} takes over the state of {:?}",
                entry.kind,
                entry.name,
                earlier.name
            );
            entry.stored_name.clone_from(&earlier.stored_name);
            gone.retain(|other| other != earlier);
        }
    }
}
