//! A file that only ever ends at the end of a batch.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::event::Cursor;
use crate::storage::{self, LastWrite, PathContext};

pub(super) struct OutputFile {
    file: Arc<File>,
    path: PathBuf,
    /// The length after the last whole write.
    length: u64,
    name_synced: bool,
}

impl OutputFile {
    /// Creates a file that must not exist yet.
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file =
            File::options().append(true).create_new(true).open(path).cannot("create", path)?;
        Ok(Self { file: Arc::new(file), path: path.to_owned(), length: 0, name_synced: false })
    }

    /// The cursor for a file of `length` bytes. Its path is absolute, since the next run may have
    /// another working directory.
    pub(super) fn cursor(path: &Path, length: u64) -> Cursor {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Cursor::new(path.as_os_str().as_bytes().to_vec(), length)
    }

    /// Appends all of `bytes`, or none. With `last_write`, a write that a kill cuts short can be
    /// removed at the next start.
    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        last_write: Option<&LastWrite>,
    ) -> io::Result<()> {
        let before = self.file.metadata().cannot("inspect", &self.path)?;
        if before.nlink() == 0 {
            return Err(io::Error::other("it was deleted")).cannot("write to", &self.path);
        }
        let end = before.len() + bytes.len() as u64;
        if let Some(last_write) = last_write {
            // The error is ignored: a full state folder must not hold up the events.
            let _ = last_write.record(before.ino(), &self.path, before.len()..end);
        }
        if let Err(error) = (&*self.file).write_all(bytes) {
            let _ = self.file.set_len(before.len());
            return Err(error).cannot("write to", &self.path);
        }
        self.length = end;
        Ok(())
    }

    /// Syncs on another thread, so that writing can go on.
    pub(super) fn sync(&mut self) -> impl Future<Output = io::Result<Cursor>> + use<> {
        let file = self.file.clone();
        let path = self.path.clone();
        let length = self.length;
        let name_synced = std::mem::replace(&mut self.name_synced, true);
        let synced = tokio::task::spawn_blocking(move || {
            file.sync_data().cannot("sync", &path)?;
            // A folder that has been moved away since is no reason to fail.
            if let Some(folder) = path.parent().filter(|folder| !name_synced && folder.exists()) {
                storage::sync_dir(folder)?;
            }
            Ok(Self::cursor(&path, length))
        });
        async { synced.await? }
    }

    /// Closes the file, and removes it if nothing was written.
    pub(super) fn close(self) -> io::Result<()> {
        if self.length == 0 { Self::truncate_to(&Self::cursor(&self.path, 0)) } else { Ok(()) }
    }

    /// Truncates the file of `last_write` to before that write, if only a part of it was written.
    pub(super) fn truncate_partial_write(last_write: &LastWrite) -> io::Result<()> {
        let Some(write) = last_write.read()? else { return Ok(()) };
        match fs::metadata(&write.path) {
            Ok(file) if file.ino() == write.file && write.whole_length(file.len()) < file.len() => {
                Self::truncate_to(&Self::cursor(&write.path, write.whole_length(file.len())))
            }
            _ => Ok(()),
        }
    }

    /// Truncates the file of `cursor` to its offset, and removes the file if that is 0.
    pub(super) fn truncate_to(cursor: &Cursor) -> io::Result<()> {
        let path = Path::new(OsStr::from_bytes(&cursor.target));
        let length = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            metadata => metadata.cannot("inspect", path)?.len(),
        };
        if cursor.offset == 0 {
            fs::remove_file(path).cannot("remove", path)?;
            path.parent().map_or(Ok(()), storage::sync_dir)
        } else if length > cursor.offset {
            storage::cut_back(path, cursor.offset)
        } else {
            Ok(())
        }
    }
}
