//! Guesses from names alone which files may be copies of which.
//!
//! A name's *stem* is the part before its first dot. A copy's stem begins with its original's:
//! `app.log` may be copied to `app.log.1` or to `app-0305.log`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::FileTable;
use crate::source::files::StreamId;

/// The most files that a new file is compared with.
const MAX_ORIGINALS: usize = 8;

fn stem(path: &Path) -> &[u8] {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.split(|&byte| byte == b'.').next().unwrap_or_default()
}

/// The admitted files, by the hashes of their stems.
#[derive(Default)]
pub(super) struct StemIndex {
    by_hash: BTreeSet<(u32, StreamId)>,
    hashes: HashMap<StreamId, u32>,
}

impl StemIndex {
    pub(super) fn insert(&mut self, id: StreamId, path: &Path) {
        self.remove(id);
        let hash = crc32fast::hash(stem(path));
        self.by_hash.insert((hash, id));
        self.hashes.insert(id, hash);
    }

    pub(super) fn remove(&mut self, id: StreamId) {
        if let Some(hash) = self.hashes.remove(&id) {
            self.by_hash.remove(&(hash, id));
        }
    }

    /// The hashes of the indexed stems with which the stem of `path` begins, longest stem first.
    pub(super) fn prefixes_of(&self, path: &Path) -> impl Iterator<Item = u32> {
        let stem = stem(path);
        let hashes = (0..=stem.len()).rev().map(|end| crc32fast::hash(&stem[..end]));
        hashes.filter(|&hash| self.files(hash).next().is_some())
    }

    fn files(&self, hash: u32) -> impl Iterator<Item = StreamId> {
        self.by_hash.range((hash, 0)..=(hash, StreamId::MAX)).map(|&(_, id)| id)
    }
}

/// Finds the likely originals of new files, and caches the newest unrotated files of each stem.
#[derive(Default)]
pub(super) struct Originals(HashMap<u32, Vec<StreamId>>);

impl Originals {
    pub(super) fn of(&mut self, copy: &Path, files: &FileTable) -> Vec<StreamId> {
        let mut originals = Vec::new();
        for hash in files.stems.prefixes_of(copy) {
            originals.extend_from_slice(self.0.entry(hash).or_insert_with(|| {
                let all = files.stems.files(hash).filter_map(|id| Some((id, files.get(id)?)));
                let mut live =
                    Vec::from_iter(all.filter(|(_, it)| it.stream.record.rotations == 0));
                live.sort_unstable_by_key(|&(id, file)| Reverse((file.stamp.modified, id)));
                live.into_iter().take(MAX_ORIGINALS).map(|(id, _)| id).collect()
            }));
        }
        originals.truncate(MAX_ORIGINALS);
        originals
    }
}

/// Finds the files that are named like copies of another, and caches each folder's sorted names.
#[derive(Default)]
pub(super) struct Siblings(HashMap<PathBuf, Vec<OsString>>);

impl Siblings {
    pub(super) fn of(&mut self, original: &Path) -> Vec<PathBuf> {
        let Some(folder) = original.parent() else { return Vec::new() };
        let names = self.0.entry(folder.to_owned()).or_insert_with(|| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut names = Vec::from_iter(entries.map(|entry| entry.file_name()));
            names.sort_unstable();
            names
        });
        let stem = stem(original);
        let from_stem = &names[names.partition_point(|name| name.as_bytes() < stem)..];
        let alike = from_stem.iter().take_while(|name| name.as_bytes().starts_with(stem));
        alike.map(|name| folder.join(name)).collect()
    }
}
