//! Files on the local disk.
//!
//! A file is opened for each write, so thousands of buckets take no descriptors, and one that has
//! been deleted is noticed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::bzip2::Joiner;
use super::{AT_ONCE, COPY_STEP, draft_of};
use crate::storage::{self, PathContext};

/// Gives the folders that were missing.
pub(super) fn make_folder(path: &str) -> io::Result<Vec<String>> {
    let missing = Path::new(path).ancestors().take_while(|folder| !folder.exists());
    let missing = missing.map(|folder| folder.to_string_lossy().into()).collect();
    match fs::create_dir_all(path).cannot("create", path.as_ref()) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(io::Error::new(ErrorKind::NotADirectory, error))
        }
        made => made.map(|()| missing),
    }
}

pub(super) fn exists(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok()
}

pub(super) fn create(path: &str) -> io::Result<()> {
    File::create_new(path).map(drop).cannot("create", path.as_ref())
}

pub(super) fn append(path: &str, bytes: &[u8]) -> io::Result<()> {
    let file = File::options().append(true).open(path);
    file.and_then(|mut file| file.write_all(bytes)).cannot("write to", path.as_ref())
}

pub(super) async fn sync(path: &str) -> io::Result<()> {
    aside(path, |path| File::open(path).and_then(|file| file.sync_data()).cannot("sync", path))
        .await
}

/// Syncs the folders of `files`, each once.
pub(super) async fn sync_folders(files: impl Iterator<Item = &str>) -> io::Result<()> {
    let folders = BTreeSet::from_iter(files.filter_map(|file| Path::new(file).parent()));
    // A folder that has been moved away since is no reason to fail.
    let folders = stream::iter(folders.into_iter().filter(|folder| folder.exists()));
    folders.map(Ok).try_for_each_concurrent(AT_ONCE, |it| aside(it, storage::sync_dir)).await
}

/// Removes what the file holds past `length`, if that is given, and can join its bzip2 streams.
pub(super) async fn close(path: &str, length: Option<u64>, join: bool) -> io::Result<()> {
    if let Some(length) = length {
        aside(path, move |path| storage::cut_back(path, length)).await?;
    }
    if join {
        let draft = draft_of(path);
        aside(path, move |path| {
            let joined = join_streams(path, draft.as_ref()).cannot("rewrite", path);
            joined.inspect_err(|_| drop(fs::remove_file(&draft)))
        })
        .await?;
    }
    Ok(())
}

fn join_streams(path: &Path, draft: &Path) -> io::Result<()> {
    let (from, mut to) = (File::open(path)?, File::create(draft)?);
    let (mut joiner, mut piece, mut is_last) = (Joiner::default(), Vec::new(), false);
    while !is_last {
        piece.clear();
        is_last = (&from).take(COPY_STEP as u64).read_to_end(&mut piece)? < COPY_STEP;
        to.write_all(&joiner.feed(&piece, is_last))?;
    }
    to.sync_data()?;
    fs::rename(draft, path)
}

pub(super) fn remove(path: &str) -> io::Result<()> {
    fs::remove_file(path).cannot("remove", path.as_ref())
}

/// Fails with [`ErrorKind::AlreadyExists`] rather than replace a file.
pub(super) fn rename(from: &str, to: &str) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS, for one, has no such flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match exists(to) {
            true => Err(ErrorKind::AlreadyExists.into()),
            false => fs::rename(from, to),
        },
        renamed => renamed.map_err(io::Error::from),
    }
    .cannot("rename", from.as_ref())
}

/// Waits for the disk on another thread.
async fn aside(
    path: impl Into<PathBuf>,
    work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let path = path.into();
    tokio::task::spawn_blocking(move || work(&path)).await?
}
