//! What the sink stores about its open file, and how a start truncates that file after a crash.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::event::Cursor;
use crate::storage::{self, LastWrite, Located, Mount, PathContext, Signature, Write, if_exists};

const VERSION: u32 = 2;

/// The open file and its committed length.
pub(super) struct FileCursor {
    /// It is absolute, since the next run may have another working directory.
    pub(super) path: PathBuf,
    pub(super) length: u64,
    /// `None` in a cursor of release 0.1.0, which knew the file by its path alone.
    details: Option<Details>,
}

/// Follows the path and a NUL in the cursor's target, as JSON.
#[derive(Deserialize, Serialize)]
struct Details {
    version: u32,
    /// `None` until the file has been created.
    file: Option<Signature>,
    mount: Option<Mount>,
}

impl FileCursor {
    pub(super) fn encode(
        path: &Path,
        length: u64,
        file: Option<Signature>,
        mount: Option<Mount>,
    ) -> io::Result<Cursor> {
        let mut target = [path.as_os_str().as_bytes(), b"\0"].concat();
        serde_json::to_writer(&mut target, &Details { version: VERSION, file, mount })?;
        Ok(Cursor::new(target, length))
    }

    /// Gives `None` for a cursor that has been cleared, or that a sink of another type has left.
    pub(super) fn decode(cursor: &Cursor) -> io::Result<Option<Self>> {
        let mut parts = cursor.target.splitn(2, |&byte| byte == 0);
        let Some(path) = parts.next().filter(|path| path.starts_with(b"/")) else {
            return Ok(None);
        };
        let details = match parts.next().map(serde_json::from_slice) {
            None => None,
            Some(Ok(details @ Details { version: VERSION, .. })) => Some(details),
            Some(_) => {
                return Err(io::Error::other("its cursor is from a newer release of flumix"));
            }
        };
        Ok(Some(Self { path: OsStr::from_bytes(path).into(), length: cursor.offset, details }))
    }

    pub(super) fn signature(&self) -> Option<Signature> {
        self.details.as_ref()?.file
    }

    /// Truncates the file that a crash left. Gives `false` if it is gone or no longer the sink's
    /// own, and fails while the disk that it shares with `directory` is not mounted.
    pub(super) fn recover(&self, directory: &Path) -> io::Result<bool> {
        let path = &self.path;
        let located = match (&self.details, self.signature()) {
            (_, Some(signature)) => signature.locate(path)?,
            (details, None) => match if_exists(fs::metadata(path)).cannot("inspect", path)? {
                // Nothing is written to a file before its signature is stored.
                Some(file) if details.is_some() && file.len() > 0 => return Ok(true),
                Some(_) => Located::Intact(path.clone()),
                None if self.length == 0 => return Ok(true),
                None => Located::Missing,
            },
        };
        let mount = self.details.as_ref().and_then(|details| details.mount.as_ref());
        match (located, mount) {
            (Located::Intact(path), _) => truncate(&path, self.length).map(|()| true),
            (Located::Missing, Some(mount)) => mount.check(directory).map(|()| false),
            _ => Ok(false),
        }
    }
}

/// Truncates the file of `last_write` to before that write, if only a part of it was written.
pub(super) fn truncate_partial_write(last_write: &LastWrite) -> io::Result<()> {
    let Some(write) = last_write.read()?.filter(|it| !it.bytes.is_empty()) else { return Ok(()) };
    let path = match write.identity.map(|it| Signature::of_empty(it).locate(&write.path)) {
        Some(Ok(Located::Intact(path))) => path,
        _ => write.path.clone(),
    };
    let Ok(file) = fs::metadata(&path) else { return Ok(()) };
    if file.ino() == write.file && write.whole_length(&file) < file.len() {
        truncate(&path, write.whole_length(&file))?;
    }
    forget_last_write(last_write);
    Ok(())
}

/// Keeps the next start from taking a later edit of a finished file for a torn write.
pub(super) fn forget_last_write(last_write: &LastWrite) {
    last_write.renew();
    // The error is ignored: a full state folder must not hold up the events.
    let _ = last_write.record(&Write::default());
}

/// Truncates a file to `length`, and removes it if that is 0.
pub(super) fn truncate(path: &Path, length: u64) -> io::Result<()> {
    if length == 0 {
        fs::remove_file(path).cannot("remove", path)?;
        path.parent().map_or(Ok(()), storage::sync_dir)
    } else if fs::metadata(path).cannot("inspect", path)?.len() > length {
        storage::cut_back(path, length)
    } else {
        Ok(())
    }
}
