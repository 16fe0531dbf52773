//! Files on the local disk.
//!
//! A file is opened for each write, so thousands of buckets take no descriptors, and one that has
//! been deleted or replaced is noticed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::bzip2::Joiner;
use super::{COPY_CHUNK_BYTES, Expected, MAX_CONCURRENT_FILES, temp_path_of};
use crate::storage::{self, Identity, PathContext, Signature};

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

pub(super) fn create(path: &str) -> io::Result<Signature> {
    let created = File::create_new(path).and_then(|file| file.metadata());
    Ok(Signature::of_empty(Identity::of(&created.cannot("create", path.as_ref())?)))
}

/// Fails with [`ErrorKind::InvalidData`], and writes nothing, unless the file is as `expected`.
pub(super) fn append(path: &str, bytes: &[u8], expected: Expected) -> io::Result<()> {
    let append = || {
        let mut file = File::options().append(true).open(path)?;
        let found = file.metadata()?;
        let is_same = expected.signature.is_none_or(|it| it.identity.matches(&found));
        if !is_same || found.len() != expected.length {
            return Err(changed());
        }
        file.write_all(bytes)
    };
    append().cannot("write to", path.as_ref())
}

/// Syncs a file that is still as `expected`, or has grown since. Gives its new signature.
pub(super) async fn sync(path: &str, expected: Expected) -> io::Result<Signature> {
    let sync = move |path: &Path| {
        let file = File::open(path)?;
        file.sync_data()?;
        let found = fs::metadata(path)?;
        let is_same = match expected.signature {
            Some(signature) => signature.identity.matches(&found) && signature.fits(&file)?,
            None => true,
        };
        if !is_same || found.len() < expected.length {
            return Err(changed());
        }
        Signature::take(&file, expected.length)
    };
    run_blocking(path, move |path| sync(path).cannot("sync", path)).await
}

fn changed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "another program has changed or replaced it")
}

pub(super) fn length(path: &Path) -> io::Result<u64> {
    Ok(fs::metadata(path).cannot("inspect", path)?.len())
}

/// Truncates a file that another program has renamed, and removes it if nothing is left.
pub(super) async fn truncate_renamed(path: PathBuf, length: u64) -> io::Result<()> {
    run_blocking(path, move |path| match length {
        0 => fs::remove_file(path).cannot("remove", path),
        _ => storage::cut_back(path, length),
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
    let found = self::length(path.as_ref())?;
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
async fn run_blocking<T: Send + 'static>(
    path: impl Into<PathBuf>,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.into();
    tokio::task::spawn_blocking(move || work(&path)).await?
}
