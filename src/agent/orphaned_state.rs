//! Finds the events in a state folder that no running channel counts.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use tokio::time::{Instant, timeout_at};

use super::components::Components;
use super::topology::Topology;
use crate::channel::stored_events;
use crate::dead_letter;
use crate::lifecycle::ComponentKind::{Channel, Sink, Source};
use crate::sink::staged_files;
use crate::storage::{Manifest, StateDir};

pub(super) struct Leftover {
    folder: PathBuf,
    content: String,
    /// The component that would deliver it, unless the agent has that.
    lacking: Option<String>,
}

impl Leftover {
    pub(super) fn is_orphan(&self) -> bool {
        self.lacking.is_some()
    }
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} holds {}", self.folder, self.content)?;
        let Some(component) = &self.lacking else { return Ok(()) };
        write!(f, "; to deliver them, add {component}")
    }
}

impl Topology {
    /// Looks through the state folder on another thread. It finds nothing if that is not done `by` then.
    pub(super) async fn leftovers(&self, by: Instant) -> Vec<Leftover> {
        let Some(state_dir) = self.state_dir.clone() else { return Vec::new() };
        let (running, manifest) = (self.running().clone(), self.manifest.clone());
        let found = tokio::task::spawn_blocking(move || find(&state_dir, &manifest, &running));
        timeout_at(by, found).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

fn find(state_dir: &StateDir, manifest: &Manifest, running: &Components) -> Vec<Leftover> {
    let folders = |kind, names: &mut dyn Iterator<Item = &String>| -> HashSet<PathBuf> {
        names.map(|name| state_dir.component(kind, &manifest.stored_name(kind, name))).collect()
    };
    let called = |what: &str, folder: &Path| format!("{what} called `{}`", manifest.name(folder));
    let mut found = Vec::new();

    let claimed = Vec::from_iter(running.channels.values().flat_map(|it| it.handle.folders()));
    let counted = folders(Channel, &mut running.channels.keys());
    for folder in state_dir.components(Channel).filter(|folder| !counted.contains(folder)) {
        let events = stored_events(&folder, &claimed);
        if events > 0 {
            let lacking = Some(called("a sink, and a memory or file channel", &folder));
            found.push(Leftover {
                folder,
                content: format!("{events} undelivered events"),
                lacking,
            });
        }
    }

    let staging = running.sinks.iter().filter(|(_, sink)| sink.actors.options.stages);
    let served = folders(Sink, &mut staging.map(|(name, _)| name));
    for folder in state_dir.components(Sink) {
        if let files @ 1.. = staged_files(&folder) {
            let lacking = (!served.contains(&folder)).then(|| called("an S3 sink", &folder));
            let content = format!("{files} staged file(s) that are not uploaded");
            found.push(Leftover { folder, content, lacking });
        }
    }

    for kind in [Source, Channel, Sink] {
        let served = folders(kind, &mut running.all().filter(|it| it.0 == kind).map(|it| it.1));
        for folder in state_dir.components(kind).filter(|it| dead_letter::is_resending(it)) {
            let lacking =
                (!served.contains(&folder)).then(|| called(&format!("a {kind}"), &folder));
            let content = "dead letters that are yet to be sent again".into();
            found.push(Leftover { folder, content, lacking });
        }
    }
    found
}
