//! Tells whether an open file or folder is still the one that its path leads to.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::PathContext;

/// What has become of an open file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    InPlace,
    /// It has another name, or its disk is unmounted or covered. It may come back.
    Moved,
    /// It has no name, and ends when it is closed. Another file may have taken its path.
    Deleted,
}

impl Presence {
    /// Compares `file` with what `path`, by which it was opened, leads to now.
    pub(crate) fn of(file: &File, path: &Path) -> io::Result<Self> {
        let named = match fs::metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            named => Some(named.cannot("inspect", path)?),
        };
        let open = file.metadata().cannot("inspect", path)?;
        Ok(match named {
            Some(named) if (named.dev(), named.ino()) == (open.dev(), open.ino()) => Self::InPlace,
            _ if open.nlink() == 0 => Self::Deleted,
            _ => Self::Moved,
        })
    }
}
