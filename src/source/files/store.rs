//! The file in which a source saves its records: one JSON object that starts with its version.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::lifecycle::Monitor;
use crate::storage::{self, PathContext, atomic};

const VERSION: u32 = 1;

/// Locked against other sources for as long as this value lives.
pub(crate) struct Store {
    path: PathBuf,
    lock: File,
}

pub(crate) enum Loaded<T> {
    Missing,
    Damaged,
    Good(T),
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

impl Store {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        path.parent().map_or(Ok(()), storage::create_dir)?;
        let lock_path = path.with_added_extension("lock");
        let lock = File::create(&lock_path).cannot("create", &lock_path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(format!(
                "another source keeps its positions in {path:?}; give each a place of its own"
            ))),
            Err(TryLockError::Error(error)) => Err(error).cannot("lock", &lock_path),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn load<T: DeserializeOwned>(&self, monitor: &Monitor) -> io::Result<Loaded<T>> {
        #[derive(Deserialize)]
        struct Version {
            version: u32,
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Loaded::Missing),
            other => other.cannot("read", &self.path)?,
        };
        if serde_json::from_slice(&bytes).is_ok_and(|Version { version }| version > VERSION) {
            let message = format!("{:?} is from a newer flumix; run that one", self.path);
            return Err(io::Error::other(message));
        }
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { state, .. }) => Ok(Loaded::Good(state)),
            Err(_) => set_aside(&self.path, monitor).map(|()| Loaded::Damaged),
        }
    }

    pub(crate) fn save(&self, state: impl Serialize) -> io::Result<()> {
        atomic::write(&self.path, &serde_json::to_vec(&Versioned { version: VERSION, state })?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a child that is being spawned shares the file.
        let _ = self.lock.unlock();
    }
}

/// Reports a damaged position file, and keeps it as `PATH.damaged`.
pub(crate) fn set_aside(path: &Path, monitor: &Monitor) -> io::Result<()> {
    let aside = path.with_added_extension("damaged");
    fs::rename(path, &aside).cannot("set aside", path)?;
    monitor.report(
        "positions.damaged",
        1,
        format_args!("{path:?} is damaged; it is now {aside:?}"),
    );
    Ok(())
}
