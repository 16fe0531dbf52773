//! Refuses a data folder that Flume is still using.
//!
//! Flume locks `in_use.lock`, but then opens and closes that file a second time, which releases a
//! POSIX lock. So the lock does not show that Flume runs. Its open files do: it has `in_use.lock`
//! open for writing until its channel has closed, and its newest log too. It deletes `in_use.lock`
//! when it exits, unless it is killed.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::records::log_number;
use crate::storage::{Disk, PathContext, RealDisk, has_writer};

/// Fails with the kind `ResourceBusy` if Flume is, or may be, using `folder`.
///
/// Gives the locked `in_use.lock`, if there is one, which keeps a new Flume out while it is open.
pub(super) fn claim(folder: &Path) -> io::Result<Option<File>> {
    let lock_path = folder.join("in_use.lock");
    let mut logs = RealDisk.list(folder)?;
    logs.retain(|path| log_number(path).is_some());
    match is_being_written(&lock_path)? {
        Some(true) => return Err(flume_is_running(folder)),
        Some(false) => {}
        None if logs.is_empty() => {}
        None => return Err(flume_may_be_running(folder, &lock_path)),
    }
    // A second Flume that was started on the folder has deleted `in_use.lock` at its own exit.
    for log in &logs {
        if is_being_written(log)? == Some(true) {
            return Err(flume_is_running(folder));
        }
    }
    let file = match File::options().write(true).open(&lock_path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.cannot("open", &lock_path)?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Err(flume_is_running(folder)),
        Err(error) => Err(io::Error::from(error)).cannot("lock", &lock_path),
    }
}

/// Like [`has_writer`]. A missing file has no writer.
fn is_being_written(path: &Path) -> io::Result<Option<bool>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Some(false)),
        file => Ok(has_writer(&file.cannot("open", path)?)),
    }
}

fn flume_is_running(folder: &Path) -> io::Error {
    let message = format!(
        "Flume is running on {folder:?}, or is still stopping; stop it and wait for its process \
         to end, so that its backlog can be taken over, or set other `dataDirs`"
    );
    io::Error::new(io::ErrorKind::ResourceBusy, message)
}

fn flume_may_be_running(folder: &Path, lock_path: &Path) -> io::Error {
    let message = format!(
        "Flume may be running on {folder:?}: its lock file is there, and the files belong to \
         another user or are not on a local disk, so flumix cannot see whether they are open; \
         stop Flume, and delete {lock_path:?} if it is still there after Flume's process has ended"
    );
    io::Error::new(io::ErrorKind::ResourceBusy, message)
}
