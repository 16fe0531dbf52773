//! Lists the spool, and marks its files complete.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{ConsumeOrder, DeletePolicy, SpoolDir, TrackingPolicy};
use crate::pattern::Pattern;
use crate::source::files::{Identity, PathErrors, Record, Stamp};
use crate::source::positions::{decode, encode};
use crate::storage::{self, PathContext};

pub(super) struct ListedFile {
    pub(super) path: PathBuf,
    pub(super) identity: Identity,
    pub(super) stamp: Stamp,
}

/// What a file's *tracker*, the file of the same name in `trackerDir`, says about it.
pub(super) enum Tracked {
    Nothing,
    Complete,
    /// A file of this name was complete at this point. It may have grown or been replaced.
    UpTo(Record),
}

impl SpoolDir {
    /// The files to read, in order, and whether every folder could be listed.
    pub(super) fn list(&mut self, errors: &mut PathErrors) -> (Vec<ListedFile>, bool) {
        let mut files = Vec::new();
        let mut folders = vec![self.spool_dir.clone()];
        let mut visited = HashSet::new();
        let mut complete = true;
        while let Some(folder) = folders.pop() {
            let listed =
                fs::metadata(&folder).and_then(|it| match visited.insert((it.dev(), it.ino())) {
                    true => self.list_one(&folder, &mut files, &mut folders),
                    false => Ok(()),
                });
            complete &= errors.check(&folder, listed.cannot("list", &folder)).is_some();
        }
        files.sort_unstable_by(|one, other| {
            let by_age = match self.consume_order {
                ConsumeOrder::Oldest => one.stamp.modified.cmp(&other.stamp.modified),
                ConsumeOrder::Youngest => other.stamp.modified.cmp(&one.stamp.modified),
                ConsumeOrder::Random => return Ordering::Equal,
            };
            by_age.then_with(|| one.path.cmp(&other.path))
        });
        (files, complete)
    }

    fn list_one(
        &mut self,
        folder: &Path,
        files: &mut Vec<ListedFile>,
        folders: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let matches =
                |pattern: &mut Pattern| pattern.matches_whole(name.as_bytes()) == Ok(true);
            if name.as_bytes().starts_with(b".")
                || name.as_bytes().ends_with(self.file_suffix.as_bytes())
                || self.ignore_pattern.as_mut().is_some_and(matches)
            {
                continue;
            }
            let path = folder.join(&name);
            let Ok(metadata) = fs::metadata(&path) else { continue };
            if metadata.is_dir() && self.recursive_directory_search && path != self.tracker_dir {
                folders.push(path);
            } else if metadata.is_file() && self.include_pattern.as_mut().is_none_or(matches) {
                let identity = Identity::of(&metadata);
                let stamp = Stamp::of(&metadata);
                files.push(ListedFile { path, identity, stamp });
            }
        }
        Ok(())
    }

    pub(super) fn uses_trackers(&self) -> bool {
        self.tracking_policy == TrackingPolicy::TrackerDir
            && self.delete_policy == DeletePolicy::Never
    }

    pub(super) fn tracked(&self, path: &Path, metadata: &Metadata) -> io::Result<Tracked> {
        let tracker = self.tracker_of(path);
        let Some(Ok(content)) = self.uses_trackers().then(|| fs::read(&tracker)) else {
            return Ok(Tracked::Nothing);
        };
        if let Some(record) = decode(&content).cannot("read", &tracker)? {
            return Ok(Tracked::UpTo(record));
        }
        // Flume's trackers are empty, so only the times can tell a reused name.
        let tracked = fs::metadata(&tracker).and_then(|tracker| tracker.modified()).ok();
        match tracked >= metadata.modified().ok().max(metadata.created().ok()) {
            true => Ok(Tracked::Complete),
            false => Ok(Tracked::Nothing),
        }
    }

    /// Deletes, renames or tracks a file. That is durable once all in `unsynced` is synced.
    pub(super) fn complete(
        &self,
        record: &Record,
        unsynced: &mut BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        let path = &*record.path;
        if self.uses_trackers() {
            let tracker = self.tracker_of(path);
            let folder = tracker.parent().unwrap_or(&self.tracker_dir).to_owned();
            storage::create_dir(&folder)?;
            // A crash may leave the tracker empty. Like Flume's, it then still means "complete".
            fs::write(&tracker, encode(record)?).cannot("write", &tracker)?;
            unsynced.extend([tracker, folder]);
            return Ok(());
        }
        unsynced.extend(path.parent().map(Path::to_owned));
        if self.delete_policy == DeletePolicy::Immediate {
            return fs::remove_file(path).cannot("delete", path);
        }
        let mut completed = self.with_suffix(path.to_owned());
        if fs::symlink_metadata(&completed).is_ok() {
            completed = self.with_suffix(path.with_added_extension(record.id.to_string()));
        }
        fs::rename(path, completed).cannot("rename", path)
    }

    fn tracker_of(&self, path: &Path) -> PathBuf {
        self.with_suffix(self.tracker_dir.join(path.strip_prefix(&self.spool_dir).unwrap_or(path)))
    }

    fn with_suffix(&self, mut path: PathBuf) -> PathBuf {
        path.as_mut_os_string().push(&self.file_suffix);
        path
    }
}
