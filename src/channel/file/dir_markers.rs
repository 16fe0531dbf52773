//! Detects that one of a channel's `dataDirs` is missing, for example because it is not mounted.
//!
//! If a channel has N > 1 folders, each holds an empty *marker* file `one-of-N`. Without the check,
//! a missing folder's events would count as lost, and be deleted as drained once it is back.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::Disk;

const PREFIX: &str = "one-of-";

/// The marker files that were found, each with the N of its name.
#[derive(Default)]
pub(super) struct DirMarkers(Vec<(PathBuf, usize)>);

impl DirMarkers {
    /// Records `path` if it is a marker file.
    pub(super) fn add(&mut self, path: &Path) {
        let count = path.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
        self.0.extend(count.and_then(|count| Some((path.to_owned(), count.parse().ok()?))));
    }

    /// Fails if fewer markers were found than their names call for.
    pub(super) fn check(&self) -> io::Result<()> {
        // A crash in `update` leaves markers for two values of N. The lower one's are complete.
        match self.0.iter().min_by_key(|(_, count)| count) {
            Some((path, count)) if self.0.len() < *count => Err(io::Error::other(format!(
                "the channel's events lie in {count} folders, and not all are there; mount them \
                 and name them all, or give up the missing events by deleting {path:?} and the \
                 files of that name in the other folders"
            ))),
            _ => Ok(()),
        }
    }

    /// Creates the markers for `folders` and removes stale ones. The caller syncs the folders.
    pub(super) fn update(&self, disk: &dyn Disk, folders: &[PathBuf]) -> io::Result<()> {
        for folder in folders.iter().filter(|_| folders.len() > 1) {
            disk.open_writable(&folder.join(format!("{PREFIX}{}", folders.len())))?;
        }
        let mut stale = self.0.iter().filter(|(_, count)| *count != folders.len());
        stale.try_for_each(|(path, _)| disk.remove(path))
    }
}
