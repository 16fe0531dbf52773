//! Files that must survive a crash.

pub(crate) mod atomic;
mod disk;
mod identity;
mod last_write;
mod lock;
mod manifest;
mod mount;
mod presence;
mod signature;
mod state_dir;
mod writers;

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(crate) use self::disk::{Disk, DiskFile, RealDisk};
pub(crate) use self::identity::{Fingerprint, Identity};
pub(crate) use self::last_write::{LastWrite, Write};
pub(crate) use self::lock::Lock;
pub(crate) use self::manifest::{Entry, Manifest};
pub(crate) use self::mount::Mount;
pub(crate) use self::presence::Presence;
pub(crate) use self::signature::{Located, Signature};
pub(crate) use self::state_dir::StateDir;
pub(crate) use self::writers::has_writer;

/// Says what was being done, and to which path, when an I/O call failed.
pub(crate) trait PathContext<T> {
    /// Gives the error the form "cannot `action` `path`: cause", keeping its kind.
    fn cannot(self, action: &str, path: &Path) -> io::Result<T>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn cannot(self, action: &str, path: &Path) -> io::Result<T> {
        self.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot {action} {path:?}: {error}"))
        })
    }
}

/// Turns the error for a missing file or folder into `None`.
pub(crate) fn if_exists<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Reads a whole file, or returns `None` if it is missing.
pub(crate) fn read_if_exists(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_exists(std::fs::read(path)).cannot("read", path)
}

/// Makes the names in a folder durable.
pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).cannot("sync", path)
}

/// Durably removes what a file holds past `length`.
pub(crate) fn cut_back(path: &Path, length: u64) -> io::Result<()> {
    let file = File::options().write(true).open(path).cannot("open", path)?;
    let cut = file.metadata().and_then(|before| file.set_len(length.min(before.len())));
    cut.and_then(|()| file.sync_data()).cannot("cut back", path)
}

/// Creates a folder and its missing parents, durably.
pub(crate) fn create_dir(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path).cannot("create", path)?;
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(&path).cannot("create", &path)?;
    missing.iter().filter_map(|folder| folder.parent()).try_for_each(sync_dir)
}

/// Creates a folder with mode 0700, since it will hold events. An existing folder keeps its mode.
pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    create_dir(path)?;
    std::fs::set_permissions(path, Permissions::from_mode(0o700)).cannot("protect", path)
}

/// Checks whether files could be created in a folder, which need not exist yet.
pub(crate) fn probe_folder(path: &Path) -> Result<String, crate::event::BoxError> {
    use rustix::fs::{Access, access, statvfs};
    let path = std::path::absolute(path).cannot("find", path)?;
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
    // The trailing `.` makes the call fail if `nearest` is a file and not a folder.
    let allowed = access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK);
    allowed.map_err(io::Error::from).cannot("write in", nearest)?;
    let disk = statvfs(nearest)?;
    let can = if nearest == path { "written" } else { "created" };
    Ok(format!("{path:?} can be {can}, with {} MiB free", (disk.f_bavail * disk.f_frsize) >> 20))
}

/// A name or a path as one word of a shell command that a message suggests.
pub(crate) fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    match word.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter)) {
        true => word.into_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
