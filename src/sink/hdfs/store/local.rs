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
use super::{COPY_CHUNK_BYTES, MAX_CONCURRENT_FILES, temp_path_of};
use crate::storage::{self, PathContext};

/// Creates a folder and its parents, and gives those that were missing.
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
    run_blocking(path, |path| {
        File::open(path).and_then(|file| file.sync_data()).cannot("sync", path)
    })
    .await
}

/// Syncs the folders of `files`, each once.
pub(super) async fn sync_folders(files: impl Iterator<Item = &str>) -> io::Result<()> {
    let folders = BTreeSet::from_iter(files.filter_map(|file| Path::new(file).parent()));
    // A folder that has been moved away since is no reason to fail.
    let folders = stream::iter(folders.into_iter().filter(|folder| folder.exists()));
    folders
        .map(Ok)
        .try_for_each_concurrent(MAX_CONCURRENT_FILES, |it| run_blocking(it, storage::sync_dir))
        .await
}

/// Truncates the file to `length` if that is given, and joins its bzip2 streams if `join` is set.
/// Gives the length that the file had.
pub(super) async fn close(path: &str, length: Option<u64>, join: bool) -> io::Result<u64> {
    let found = fs::metadata(path).cannot("inspect", path.as_ref())?.len();
    if let Some(length) = length {
        run_blocking(path, move |path| storage::cut_back(path, length)).await?;
    }
    if join {
        let temp_path = temp_path_of(path);
        run_blocking(path, move |path| {
            let joined = join_streams(path, temp_path.as_ref()).cannot("rewrite", path);
            if joined.is_err() {
                let _ = fs::remove_file(&temp_path);
            }
            joined
        })
        .await?;
    }
    Ok(found)
}

fn join_streams(path: &Path, temp_path: &Path) -> io::Result<()> {
    let from = File::open(path)?;
    let mut to = File::create(temp_path)?;
    let mut joiner = Joiner::default();
    let mut piece = Vec::new();
    let mut is_last = false;
    while !is_last {
        piece.clear();
        is_last = (&from).take(COPY_CHUNK_BYTES as u64).read_to_end(&mut piece)? < COPY_CHUNK_BYTES;
        to.write_all(&joiner.feed(&piece, is_last))?;
    }
    to.sync_data()?;
    fs::rename(temp_path, path)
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

/// Runs blocking file work on another thread.
async fn run_blocking(
    path: impl Into<PathBuf>,
    work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let path = path.into();
    tokio::task::spawn_blocking(move || work(&path)).await?
}
