//! Changes to the state folder of a stopped agent.

use std::io;
use std::path::Path;

use crate::lifecycle::ComponentKind;
use crate::storage::{Entry, Manifest, PathContext, StateDir};

/// The state folder of a stopped agent, for what a start cannot decide by itself. No agent can
/// start on the folder while this value lives.
#[derive(Debug)]
pub struct StateFolder {
    folder: StateDir,
    manifest: Manifest,
}

impl StateFolder {
    /// Opens the folder, which must exist and not be in use.
    pub fn open(path: &Path) -> io::Result<Self> {
        path.metadata().cannot("open", path)?;
        Ok(Self { folder: StateDir::open(path)?, manifest: Manifest::load(path)? })
    }

    /// Gives the state of the component `old` to the one called `new`, which must have none.
    pub fn rename(&mut self, kind: ComponentKind, old: &str, new: &str) -> io::Result<()> {
        if self.has_state(kind, new) {
            let refusal = format!("the {kind} `{new}` has state of its own; discard that first");
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, refusal));
        }
        let entry = self.take(kind, old)?;
        // Without its type and settings, only the new name can pair it at the next start.
        let (settings, place, type_name) = Default::default();
        let moved = Entry { name: new.to_owned(), settings, place, type_name, ..entry };
        self.manifest.components.push(moved);
        self.manifest.save(self.folder.path())
    }

    /// Deletes a component's folder, and has the next one of its name start afresh. What lies
    /// elsewhere, as in `dataDirs` or a `positionFile`, stays as it is.
    pub fn discard(&mut self, kind: ComponentKind, name: &str) -> io::Result<()> {
        let entry = self.take(kind, name)?;
        let folder = self.folder.component(kind, &entry.stored_name);
        if folder.exists() {
            std::fs::remove_dir_all(&folder).cannot("remove", &folder)?;
        }
        self.manifest.components.push(Entry { name: String::new(), is_removed: true, ..entry });
        self.manifest.save(self.folder.path())
    }

    fn has_state(&self, kind: ComponentKind, name: &str) -> bool {
        let stored_name = self.manifest.stored_name(kind, name);
        self.manifest.find(kind, name).is_some()
            || self.folder.component(kind, &stored_name).exists()
    }

    /// Takes a component's entry out of the manifest. One that has only a folder gets a bare entry.
    fn take(&mut self, kind: ComponentKind, name: &str) -> io::Result<Entry> {
        if name.is_empty() || !self.has_state(kind, name) {
            let missing = format!("{:?} has no state of a {kind} `{name}`", self.folder.path());
            return Err(io::Error::new(io::ErrorKind::NotFound, missing));
        }
        let stored_name = self.manifest.stored_name(kind, name);
        let mut listed =
            self.manifest.components.extract_if(.., |it| it.kind == kind && it.name == name);
        Ok(listed.next().unwrap_or_else(|| Entry {
            kind,
            name: name.to_owned(),
            stored_name,
            type_name: String::new(),
            settings: 0,
            place: None,
            channels: Vec::new(),
            is_removed: true,
        }))
    }
}
