//! The file in which a source saves its records: one JSON object that starts with its version.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::lifecycle::Monitor;
use crate::metrics::DAMAGED_POSITIONS;
use crate::storage::{self, Lock, PathContext, Presence, atomic};

const VERSION: u32 = 1;

/// A position file, locked against other sources for as long as this value lives.
pub(crate) struct Store {
    path: PathBuf,
    lock: Mutex<Lock>,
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

/// Encodes positions, a spooldir tracker or a mark's note as versioned JSON.
pub(crate) fn encode(state: impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: VERSION, state })?)
}

/// `None` if the bytes are damaged or another program's. A newer version is an error.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<Option<T>> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(Version { version }) if version > VERSION => Err(io::Error::other(format!(
            "a newer flumix wrote it, in format {version}; run that one"
        ))),
        _ => Ok(serde_json::from_slice(bytes).ok().map(|Versioned { state, .. }| state)),
    }
}

impl Store {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        let path = std::path::absolute(&path).cannot("create", &path)?;
        Ok(Self { lock: lock(&path)?.into(), path })
    }

    #[cfg(feature = "tail")]
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn load<T: DeserializeOwned>(&self, monitor: &Monitor) -> io::Result<Loaded<T>> {
        let Some(bytes) = storage::read_if_exists(&self.path)? else { return Ok(Loaded::Missing) };
        match decode(&bytes).cannot("read", &self.path)? {
            Some(state) => Ok(Loaded::Good(state)),
            None => set_aside(&self.path, monitor).map(|()| Loaded::Damaged),
        }
    }

    pub(crate) fn save(&self, state: impl Serialize) -> io::Result<()> {
        let mut held = self.lock.lock();
        if held.presence(&lock_path(&self.path))? == Presence::Deleted {
            *held = lock(&self.path)?;
        }
        atomic::write_over_spare(&self.path, |out| {
            Ok(serde_json::to_writer(out, &Versioned { version: VERSION, state })?)
        })
    }
}

fn lock_path(path: &Path) -> PathBuf {
    path.with_added_extension("lock")
}

/// Locks the position file at `path`, and creates its folder if that is missing.
fn lock(path: &Path) -> io::Result<Lock> {
    path.parent().map_or(Ok(()), storage::create_dir)?;
    let refusal = format_args!(
        "another source keeps its positions in {path:?}; give each a place of its own"
    );
    Lock::on_file(&lock_path(path), refusal)
}

/// Reports a damaged position file, and keeps it as `PATH.damaged`.
pub(crate) fn set_aside(path: &Path, monitor: &Monitor) -> io::Result<()> {
    let aside = path.with_added_extension("damaged");
    match fs::rename(path, &aside) {
        // A file that is a mount of its own cannot be renamed. The next save overwrites it.
        Err(error) if error.kind() == ErrorKind::ResourceBusy => fs::copy(path, &aside).map(drop),
        renamed => renamed,
    }
    .cannot("set aside", path)?;
    monitor.report(DAMAGED_POSITIONS, 1, format_args!("{path:?} is damaged; it is now {aside:?}"));
    Ok(())
}
