//! The file that holds the records of unfinished files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::lifecycle::Monitor;
use crate::source::files::Record;
use crate::source::positions::{Loaded, Store};
use crate::storage::{PathContext, StateDir};

pub(super) struct Positions {
    store: Store,
    /// The trackers and folders that must be synced before the next save.
    unsynced: BTreeSet<PathBuf>,
}

impl Positions {
    pub(super) fn open(tracker_dir: &Path, monitor: &Monitor) -> io::Result<(Self, Vec<Record>)> {
        let name = format!(".flumix-{}.json", StateDir::escape(monitor.stored_name()));
        let store = Store::open(tracker_dir.join(name))?;
        let saved = match store.load(monitor)? {
            Loaded::Good(records) => records,
            Loaded::Missing | Loaded::Damaged => Vec::new(),
        };
        Ok((Self { store, unsynced: BTreeSet::new() }, saved))
    }

    /// Syncs the `unsynced` paths, and then saves `records`. The order matters: until a
    /// completion is synced a power cut can undo it, and the file's record is needed again.
    pub(super) fn save(
        &mut self,
        records: &[Record],
        unsynced: BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        self.unsynced.extend(unsynced);
        for path in self.unsynced.iter().filter(|path| path.exists()) {
            File::open(path).and_then(|file| file.sync_all()).cannot("sync", path)?;
        }
        self.unsynced.clear();
        self.store.save(records)
    }
}
