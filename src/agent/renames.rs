//! Works out which components of a plan are earlier ones under a new name.
//!
//! An earlier component and a new one are paired if no other on either side has the same key. The
//! keys are tried from the strongest down: for a source or a sink, its settings, the place that it
//! works on, and its name; for a channel, its sources and sinks, its name, and its sinks. State that
//! has no successor stops the start, if going on would strand a backlog or repeat events.

use std::collections::{BTreeMap, BTreeSet};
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

/// The keys that say which files or which command a source or a sink works on.
const PLACE_KEYS: &[&str] =
    &["args.", "command", "filegroups.", "hdfs.path", "sink.directory", "spoolDir"];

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
        let is_in_code = |it: &&Entry| self.in_code.contains(&(it.kind, it.name.clone()));
        let (in_code, mut gone): (Vec<_>, Vec<_>) = old.components.iter().partition(is_in_code);
        let mut entries = self.entries.clone();
        let (new, earlier) = (&mut entries, &mut gone);
        let own = |it: &Entry| (it.kind != Channel).then(|| (it.kind, it.type_name.clone()));
        let name = |it: &Entry| (it.kind, it.name.clone());
        pair(new, earlier, old, |it, _| Some((own(it)?, it.settings, it.name.clone())));
        pair(new, earlier, old, |it, _| Some((own(it)?, it.settings)));
        pair(new, earlier, old, |it, _| Some((own(it)?, it.place?, it.name.clone())));
        pair(new, earlier, old, |it, _| Some((own(it)?, it.place?)));
        pair(new, earlier, old, |it, _| own(it).map(|_| name(it)));
        pair(new, earlier, old, |it, all| Some((users(it, all, Source)?, users(it, all, Sink)?)));
        pair(new, earlier, old, |it, _| Some(name(it)));
        pair(new, earlier, old, |it, all| users(it, all, Sink).or_else(|| users(it, all, Source)));

        for entry in gone.iter().filter(|entry| !entry.is_removed) {
            let is_similar = |it: &&Entry| it.kind == Channel || it.type_name == entry.type_name;
            let new = entries.iter().filter(|it| it.kind == entry.kind && is_new(it));
            let similar = Vec::from_iter(new.filter(is_similar).map(|it| &*it.name));
            if let Some(state) = self.state_at_risk(entry, !similar.is_empty(), old, state_dir) {
                return Err(self.refusal(entry, &state, &similar, state_dir));
            }
        }

        let has_state = |entry: &&Entry| {
            entry.name.is_empty() || state_dir.component(entry.kind, &entry.stored_name).exists()
        };
        let removed = gone.into_iter().filter(has_state).chain(in_code);
        let retire = |entry: &Entry| {
            // Another component may have its name now.
            let is_taken = entries.iter().any(|it| it.kind == entry.kind && it.name == entry.name);
            let name =
                if is_taken { format!("{}.old", entry.stored_name) } else { entry.name.clone() };
            Entry { name, is_removed: true, ..entry.clone() }
        };
        let mut components = Vec::from_iter(removed.map(retire));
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
        let checksum = |counts: fn(&str) -> bool| {
            let lines =
                keys.iter().filter(|(key, _)| counts(key)).map(|(key, it)| format!("{key}={it}\n"));
            let text = String::from_iter(lines);
            (!text.is_empty()).then(|| crc32fast::hash(text.as_bytes()))
        };
        self.entries.push(Entry {
            kind,
            name: name.to_owned(),
            stored_name: String::new(),
            type_name: settings.type_name.clone(),
            settings: checksum(|key| Settings::counts(key, WIRING_KEYS)).unwrap_or(0),
            place: checksum(|key| PLACE_KEYS.iter().any(|place| key.starts_with(place))),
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
        let was_cut_short = has_crashed && gone.place.is_some();
        let has_positions = || {
            std::fs::read_dir(&folder).into_iter().flatten().flatten().any(|it| it.path().is_file())
        };
        match gone.kind {
            Source if has_similar && (was_cut_short || has_positions()) => {
                Some("its positions".into())
            }
            _ if self.is_reload => None,
            Channel => match stored_events(&folder, &self.claimed) {
                0 => (has_similar && has_crashed && has_positions()).then(|| "positions".into()),
                events => Some(format!("{events} undelivered events")),
            },
            Sink if staged_files(&folder) > 0 => Some("files that are staged for S3".into()),
            Sink if has_similar && was_cut_short => Some("output that a crash cut short".into()),
            Source | Sink => None,
        }
    }

    fn refusal(&self, gone: &Entry, state: &str, similar: &[&str], at: &StateDir) -> AgentError {
        let (kind, name, folder) = (gone.kind, quoted(&gone.name), quoted(at.path()));
        let message = format!("the config no longer has the {kind} {name}, which left {state}");
        if self.is_reload {
            return AgentError::OrphanedState(format!(
                "{message}. If it is renamed and changed, do that in two reloads. If another takes \
                 its place, remove it in one reload and add the other in the next"
            ));
        }
        let (advice, new) = match similar {
            [] => ("Bring it back, or give that to another with".to_owned(), "NAME".to_owned()),
            [only] => ("If it has a new name, run".to_owned(), quoted(only)),
            several => (format!("If it is now one of {several:?}, run"), "NAME".to_owned()),
        };
        AgentError::OrphanedState(format!(
            "{message}. {advice}\n  flumix state move {kind} {name} {new} --state-dir {folder}\n\
             To give it up, run\n  flumix state discard {kind} {name} --state-dir {folder}"
        ))
    }
}

fn is_new(entry: &Entry) -> bool {
    entry.stored_name.is_empty()
}

/// The stored names of a channel's sources or of its sinks, if it has any.
fn users(
    channel: &Entry,
    all: &[Entry],
    kind: ComponentKind,
) -> Option<(ComponentKind, BTreeSet<String>)> {
    if channel.kind != Channel || channel.is_removed {
        return None;
    }
    let users = all.iter().filter(|it| it.kind == kind && !it.is_removed);
    let users = users.filter(|user| user.channels.contains(&channel.name));
    let names = BTreeSet::from_iter(users.map(|user| user.stored_name.clone()));
    (!names.is_empty()).then_some((kind, names))
}

/// Gives a new entry the stored name of an `earlier` one, if only these two have the same `key`.
fn pair<K: Ord>(
    entries: &mut [Entry],
    earlier: &mut Vec<&Entry>,
    old: &Manifest,
    key: impl Fn(&Entry, &[Entry]) -> Option<K>,
) {
    let mut groups = BTreeMap::<K, (Vec<&Entry>, Vec<usize>)>::new();
    for &entry in earlier.iter().filter(|entry| !entry.name.is_empty()) {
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
    let mut paired = BTreeSet::new();
    for (before, after) in groups.into_values() {
        let ([before], [index]) = (&*before, &*after) else { continue };
        let entry = &mut entries[*index];
        if entry.name != before.name {
            tracing::info!(
                "{} {:?} takes over the state of {:?}",
                entry.kind,
                entry.name,
                before.name
            );
        }
        entry.stored_name.clone_from(&before.stored_name);
        paired.insert((before.kind, before.stored_name.clone()));
    }
    earlier.retain(|entry| !paired.contains(&(entry.kind, entry.stored_name.clone())));
}
