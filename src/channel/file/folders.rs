//! The locked folders of an open channel, which other programs can delete, move or unmount.
//!
//! A folder that was deleted is made again. One that was moved or unmounted still holds events and
//! may come back, so the channel waits for it: a new folder in its place would split the log.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::dir_markers::DirMarkers;
use crate::storage::{self, Disk, Lock, Presence, RealDisk};

/// The default holds no folder, for a log on a disk that is not real.
#[derive(Default)]
pub(super) struct Folders(Mutex<Vec<(PathBuf, Lock)>>);

impl Folders {
    /// Locks the folders, and creates those that are missing.
    pub(super) fn lock(paths: &[PathBuf]) -> io::Result<Self> {
        let locked = paths.iter().map(|path| Ok((path.clone(), create_and_lock(path)?)));
        Ok(Self(Mutex::new(locked.collect::<io::Result<_>>()?)))
    }

    /// Makes deleted folders again, and fails while one is moved or unmounted.
    pub(super) fn restore(&self) -> io::Result<()> {
        let mut folders = self.0.lock();
        let mut deleted = Vec::new();
        for (index, (path, lock)) in folders.iter().enumerate() {
            match lock.presence(path)? {
                Presence::InPlace => {}
                Presence::Deleted => deleted.push(index),
                Presence::Moved => {
                    return Err(io::Error::other(format!(
                        "{path:?} has been moved or unmounted with its events; put it back"
                    )));
                }
            }
        }
        if deleted.is_empty() {
            return Ok(());
        }
        for index in deleted {
            let (path, lock) = &mut folders[index];
            *lock = create_and_lock(path)?;
        }
        let paths = Vec::from_iter(folders.iter().map(|(path, _)| path.clone()));
        DirMarkers::default().update(&RealDisk, &paths)?;
        paths.iter().try_for_each(|path| RealDisk.sync_folder(path))
    }

    pub(super) fn unlock(&self) {
        self.0.lock().clear();
    }
}

fn create_and_lock(folder: &Path) -> io::Result<Lock> {
    storage::create_private_dir(folder)?;
    lock(folder)
}

/// Keeps other channels and commands out of a folder.
pub(super) fn lock(folder: &Path) -> io::Result<Lock> {
    let refusal = format_args!(
        "another channel or command is using {folder:?}; \
         stop it, or give each channel `dataDirs` of its own"
    );
    Lock::on_folder(folder, refusal)
}
