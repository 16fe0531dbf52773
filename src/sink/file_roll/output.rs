//! A file that only ever ends at the end of a batch.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cursor::{self, FileCursor};
use crate::event::Cursor;
use crate::storage::{
    self, Identity, LastWrite, Located, Mount, PathContext, Presence, Signature, Write,
};

pub(super) struct OutputFile {
    shared: Arc<Shared>,
    /// The length after the last whole write.
    length: u64,
    name_synced: bool,
}

/// The part that a sync takes to its thread.
struct Shared {
    file: File,
    path: PathBuf,
    mount: Option<Mount>,
    /// Whether a sync has found that `path` no longer leads to the file.
    is_moved: AtomicBool,
}

impl Shared {
    fn cursor(&self, length: u64) -> io::Result<Cursor> {
        let signature = Signature::take(&self.file, length).cannot("read", &self.path)?;
        FileCursor::encode(&self.path, length, Some(signature), self.mount.clone())
    }

    fn deleted<T>(&self) -> io::Result<T> {
        Err(io::Error::other("it was deleted or replaced")).cannot("write to", &self.path)
    }
}

impl OutputFile {
    /// Creates a file that must not exist yet. `path` is absolute.
    pub(super) fn create(path: &Path, mount: Option<Mount>) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create_new(true).open(path);
        let file = file.cannot("create", path)?;
        let shared = Shared { file, path: path.to_owned(), mount, is_moved: false.into() };
        Ok(Self { shared: shared.into(), length: 0, name_synced: false })
    }

    pub(super) fn cursor(&self) -> io::Result<Cursor> {
        self.shared.cursor(self.length)
    }

    pub(super) fn is_moved(&self) -> bool {
        self.shared.is_moved.load(Relaxed)
    }

    /// Appends all of `bytes`, or none. With `last_write`, a write that a kill cuts short can be
    /// removed at the next start.
    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        last_write: Option<&LastWrite>,
    ) -> io::Result<()> {
        let Shared { file, path, .. } = &*self.shared;
        let before = file.metadata().cannot("inspect", path)?;
        if before.nlink() == 0 {
            return self.shared.deleted();
        }
        let end = before.len() + bytes.len() as u64;
        if let Some(last_write) = last_write {
            // The error is ignored: a full state folder must not hold up the events.
            let _ = last_write.record(&Write {
                file: before.ino(),
                path: path.clone(),
                identity: Some(Identity::of(&before)),
                bytes: before.len()..end,
            });
        }
        if let Err(error) = (&*file).write_all(bytes) {
            let _ = file.set_len(before.len());
            return Err(error).cannot("write to", path);
        }
        self.length = end;
        Ok(())
    }

    /// Syncs on another thread, so that writing can go on. Fails if the file has been deleted.
    pub(super) fn sync(&mut self) -> impl Future<Output = io::Result<Cursor>> + use<> {
        let shared = self.shared.clone();
        let length = self.length;
        let name_synced = std::mem::replace(&mut self.name_synced, true);
        let synced = tokio::task::spawn_blocking(move || {
            let Shared { file, path, is_moved, .. } = &*shared;
            file.sync_data().cannot("sync", path)?;
            // A folder that has been moved away since is no reason to fail.
            if let Some(folder) = path.parent().filter(|folder| !name_synced && folder.exists()) {
                storage::sync_dir(folder)?;
            }
            match Presence::of(file, path)? {
                Presence::InPlace => {}
                Presence::Moved => is_moved.store(true, Relaxed),
                Presence::Deleted => return shared.deleted(),
            }
            shared.cursor(length)
        });
        async { synced.await? }
    }

    /// Closes the file, wherever it is by now. It loses what was written past `committed`, unless
    /// another program has changed it, and is removed if nothing is left.
    pub(super) fn close(self, committed: Option<&FileCursor>) -> io::Result<()> {
        let Shared { file, path, .. } = &*self.shared;
        let committed = committed.filter(|cursor| cursor.path == *path);
        let keep = committed.map_or(self.length, |cursor| cursor.length);
        let found = file.metadata().cannot("inspect", path)?;
        let signature = committed.and_then(FileCursor::signature);
        let signature = signature.unwrap_or(Signature::of_empty(Identity::of(&found)));
        if found.len() != self.length || !signature.fits(file).cannot("read", path)? {
            return Ok(());
        }
        if keep == 0
            && let Ok(Located::Intact(path)) = signature.locate(path)
        {
            cursor::truncate(&path, 0)
        } else if keep < self.length {
            file.set_len(keep).and_then(|()| file.sync_data()).cannot("cut back", path)
        } else {
            Ok(())
        }
    }
}
