//! The folder in which one agent keeps what has no Flume setting.

use std::fmt::Write;
use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{PathContext, create_dir};
use crate::lifecycle::ComponentKind;

/// A state folder, locked against other agents for as long as this value lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    lock: File,
}

impl StateDir {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        if !path.exists() {
            create_dir(path)?;
            // It comes to hold events.
            std::fs::set_permissions(path, Permissions::from_mode(0o700))
                .cannot("protect", path)?;
        }
        let lock_path = path.join("lock");
        let lock = File::create(&lock_path).cannot("create", &lock_path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: std::path::absolute(path)?, lock }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(format!(
                "another agent is using the state folder {path:?}; \
                 stop that one, or give this one a folder of its own"
            ))),
            Err(TryLockError::Error(error)) => Err(error).cannot("lock", &lock_path),
        }
    }

    /// The folder of one component, which it creates when it has something to keep.
    pub(crate) fn component(&self, kind: ComponentKind, name: &str) -> PathBuf {
        self.path.join(format!("{kind}s")).join(Self::escape(name))
    }

    /// The folders that components of one kind have created.
    pub(crate) fn components(&self, kind: ComponentKind) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(self.component(kind, "")).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// Turns any name into one harmless path segment. Different names stay different.
    pub(crate) fn escape(name: &str) -> String {
        name.bytes().fold(String::new(), |mut segment, byte| {
            match byte {
                b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => segment.push(byte.into()),
                _ => drop(write!(segment, "%{byte:02X}")),
            }
            segment
        })
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a child that is being spawned shares the file.
        let _ = self.lock.unlock();
    }
}
