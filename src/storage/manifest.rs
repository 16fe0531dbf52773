//! The state folder's list of the components whose state it holds.
//!
//! A component's folder, and its marks and cursors in the channels, lie under its *stored name*: the
//! name that it had first. A rename changes only this list, so no crash can leave it half done.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{PathContext, StateDir, atomic, create_private_dir};
use crate::lifecycle::ComponentKind;

const FILE_NAME: &str = "components.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Manifest {
    /// Cleared by a clean stop, so a start that finds it set follows a crash.
    pub(crate) is_running: bool,
    pub(crate) components: Vec<Entry>,
}

/// One component of a config.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub(crate) kind: ComponentKind,
    /// It is empty once the state is discarded. The entry then keeps the stored name out of use,
    /// since channels may still hold positions under it.
    pub(crate) name: String,
    pub(crate) stored_name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    /// The checksum of its own settings, without those that wire it to others.
    pub(crate) settings: u32,
    /// The checksum of the settings that say which files or command it works on, if it has such.
    pub(crate) place: Option<u32>,
    /// The names of the channels that it puts into or takes from.
    pub(crate) channels: Vec<String>,
    /// Whether a config without it has been accepted, so that its state stops no later start.
    pub(crate) is_removed: bool,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

impl Manifest {
    /// The list in `state_dir`. It is empty if the folder has none.
    pub(crate) fn load(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(FILE_NAME);
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read.and_then(|text| Self::parse(&text)).cannot("read", &path),
        }
    }

    /// Saves the list, also on a full disk.
    pub(crate) fn save(&self, state_dir: &Path) -> io::Result<()> {
        create_private_dir(state_dir)?;
        let versioned = Versioned { version: VERSION, content: self };
        atomic::write_over_spare(&state_dir.join(FILE_NAME), |out| {
            Ok(serde_json::to_writer_pretty(out, &versioned)?)
        })
    }

    pub(crate) fn exists(state_dir: &Path) -> bool {
        state_dir.join(FILE_NAME).exists()
    }

    pub(crate) fn find(&self, kind: ComponentKind, name: &str) -> Option<&Entry> {
        self.components.iter().find(|entry| entry.kind == kind && entry.name == name)
    }

    /// For a component that is not listed, this is its own name, with a number if another has that.
    pub(crate) fn stored_name(&self, kind: ComponentKind, name: &str) -> String {
        if let Some(entry) = self.find(kind, name) {
            return entry.stored_name.clone();
        }
        let (mut stored_name, mut number) = (name.to_owned(), 1);
        while self.owner(kind, &stored_name).is_some() {
            number += 1;
            stored_name = format!("{name}-{number}");
        }
        stored_name
    }

    /// The present name of the component whose folder this is.
    pub(crate) fn name(&self, folder: &Path) -> String {
        let stored_name =
            StateDir::unescape(&folder.file_name().unwrap_or_default().to_string_lossy());
        let is_owner = |entry: &&Entry| {
            entry.stored_name == stored_name
                && folder.parent().is_some_and(|it| it.ends_with(format!("{}s", entry.kind)))
        };
        self.components.iter().find(is_owner).map_or(stored_name.clone(), |it| it.name.clone())
    }

    fn owner(&self, kind: ComponentKind, stored_name: &str) -> Option<&Entry> {
        self.components.iter().find(|entry| entry.kind == kind && entry.stored_name == stored_name)
    }

    fn parse(text: &[u8]) -> io::Result<Self> {
        match serde_json::from_slice::<Versioned<()>>(text)?.version {
            VERSION => Ok(serde_json::from_slice::<Versioned<Self>>(text)?.content),
            other => Err(io::Error::other(format!("it has version {other}; upgrade flumix"))),
        }
    }
}
