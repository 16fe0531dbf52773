//! Finds an output file again, so that no other is truncated in its place.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Identity, PathContext, if_exists};

/// Recognises a file, and the bytes that had been written to it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Signature {
    pub(crate) identity: Identity,
    #[serde(rename = "print")]
    fingerprint: Fingerprint,
}

/// What [`Signature::locate`] finds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Located {
    /// The file is at this path, as it was written. It may have grown.
    Intact(PathBuf),
    /// The file is in its place, but another program has changed its content.
    Edited,
    /// Another file has its path.
    Replaced,
    Missing,
}

impl Signature {
    /// The signature of a file of which nothing is known to be written.
    pub(crate) fn of_empty(identity: Identity) -> Self {
        Self { identity, fingerprint: Fingerprint::default() }
    }

    /// The signature of the first `length` bytes of `file`. If the file has been truncated to
    /// less, the signature fits no content.
    pub(crate) fn take(file: &File, length: u64) -> io::Result<Self> {
        let fingerprint = Fingerprint::take(file, length)?.unwrap_or(Fingerprint::UNKNOWN);
        Ok(Self { identity: Identity::of(&file.metadata()?), fingerprint })
    }

    /// Whether `file`, which is known to be the same file, still begins with the same bytes.
    pub(crate) fn fits(self, file: &File) -> io::Result<bool> {
        Ok(file.metadata()?.len() >= self.fingerprint.length && self.fingerprint.matches(file)?)
    }

    /// Looks for the file at `path`, and then under the other names in that folder.
    pub(crate) fn locate(self, path: &Path) -> io::Result<Located> {
        let named = if_exists(fs::metadata(path)).cannot("inspect", path)?;
        if named.as_ref().is_some_and(|named| self.identity.matches(named)) {
            return Ok(if self.fits_at(path)? {
                Located::Intact(path.into())
            } else {
                Located::Edited
            });
        }
        match self.find_renamed(path) {
            Some(renamed) if self.fits_at(&renamed)? => Ok(Located::Intact(renamed)),
            _ if named.is_some() => Ok(Located::Replaced),
            _ => Ok(Located::Missing),
        }
    }

    fn fits_at(self, path: &Path) -> io::Result<bool> {
        File::open(path).and_then(|file| self.fits(&file)).cannot("read", path)
    }

    fn find_renamed(self, path: &Path) -> Option<PathBuf> {
        // An inode number alone proves nothing, since a deleted file's goes to the next new one.
        if self.identity.born.is_none() && self.fingerprint.length == 0 {
            return None;
        }
        let mut entries = fs::read_dir(path.parent()?).ok()?.flatten();
        let entry = entries.find(|entry| entry.ino() == self.identity.inode)?;
        let metadata = entry.metadata().ok()?;
        (metadata.is_file() && self.identity.matches(&metadata)).then(|| entry.path())
    }
}
