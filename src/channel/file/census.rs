//! Notices that one of several folders is missing.
//!
//! Otherwise its events would count as lost, and their files be deleted as drained once it is back.
//! So each of N folders holds an empty file `one-of-N`, if there is more than one.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::Disk;

const PREFIX: &str = "one-of-";

/// The files of this kind that were found, each with its number.
#[derive(Default)]
pub(super) struct Census(Vec<(PathBuf, usize)>);

impl Census {
    pub(super) fn note(&mut self, path: &Path) {
        let count = path.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
        self.0.extend(count.and_then(|count| Some((path.to_owned(), count.parse().ok()?))));
    }

    pub(super) fn check(&self) -> io::Result<()> {
        // A crash during a change leaves both numbers, and the files for the lower are complete.
        match self.0.iter().min_by_key(|(_, count)| count) {
            Some((path, count)) if self.0.len() < *count => Err(io::Error::other(format!(
                "the channel's events lie in {count} folders, and not all are there; mount them \
                 and name them all, or give up the missing events by deleting {path:?} and the \
                 files of that name in the other folders"
            ))),
            _ => Ok(()),
        }
    }

    /// The caller syncs the folders.
    pub(super) fn renew(&self, disk: &dyn Disk, folders: &[PathBuf]) -> io::Result<()> {
        for folder in folders.iter().filter(|_| folders.len() > 1) {
            disk.edit(&folder.join(format!("{PREFIX}{}", folders.len())))?;
        }
        let mut stale = self.0.iter().filter(|(_, count)| *count != folders.len());
        stale.try_for_each(|(path, _)| disk.remove(path))
    }
}
