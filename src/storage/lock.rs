//! File locks that keep two agents or components from sharing stored state.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use super::{PathContext, Presence};

/// An exclusive lock, held for as long as this value lives.
///
/// If another holds it, taking it fails at once with the kind `ResourceBusy` and the `refusal` text.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    /// Locks a dedicated lock file, and creates it if it is missing.
    pub(crate) fn on_file(path: &Path, refusal: impl Display) -> io::Result<Self> {
        Self::take(File::create(path).cannot("create", path)?, path, refusal)
    }

    /// Locks the folder itself, which creates nothing in it.
    pub(crate) fn on_folder(path: &Path, refusal: impl Display) -> io::Result<Self> {
        Self::take(File::open(path).cannot("open", path)?, path, refusal)
    }

    /// What has become of the file or folder that was locked at `path`. Unless it is in place, the
    /// lock keeps nobody out.
    pub(crate) fn presence(&self, path: &Path) -> io::Result<Presence> {
        Presence::of(&self.0, path)
    }

    fn take(file: File, path: &Path, refusal: impl Display) -> io::Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::ResourceBusy, refusal.to_string()))
            }
            Err(TryLockError::Error(error)) => Err(error).cannot("lock", path),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a child that is being spawned shares it.
        let _ = self.0.unlock();
    }
}
