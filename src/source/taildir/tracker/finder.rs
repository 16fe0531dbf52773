//! Works out which stream the file at a path holds: a followed one, a saved one or a new one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::{FileTable, Groups, StartPolicy, TailedFile, key_of};
use crate::metrics::WATCH_FAILURES;
use crate::source::PollContext;
use crate::source::files::{Fingerprint, Stream, StreamId, is_archive, open};
use crate::source::taildir::fs_events::FsEvents;
use crate::source::taildir::positions::FlumeEntry;
use crate::storage::{PathContext, if_exists};

pub(super) struct Finder {
    pub(super) groups: Groups,
    pub(super) start: StartPolicy,
    /// `None` if inotify could not be set up, so that only scans find changes.
    pub(super) events: Option<FsEvents>,
    /// The saved streams whose files have not been found again, by inode.
    unbound: BTreeSet<(u64, StreamId)>,
    /// The symbolic link to each target, and whether the link was seen since the latest scan began.
    links: HashMap<PathBuf, (PathBuf, bool)>,
}

impl Finder {
    pub(super) fn new(groups: Groups, start: StartPolicy, context: &PollContext) -> Self {
        let events = FsEvents::new(context.wakeup().clone()).inspect_err(|error| {
            let message = format_args!("can only poll for changes: {error}");
            context.monitor().report(WATCH_FAILURES, 1, message);
        });
        Self { groups, start, events: events.ok(), unbound: BTreeSet::new(), links: HashMap::new() }
    }

    /// Adds a stream of an earlier run, whose file is yet to be found.
    pub(super) fn add_saved(&mut self, stream: Stream, files: &mut FileTable) {
        self.unbound.insert((stream.record.identity.inode, stream.record.id));
        let group = self.groups.find(&stream.record.path);
        files.insert(TailedFile::new(stream, group));
    }

    pub(super) fn watch(&mut self, folder: &Path, files: &FileTable) {
        if let Some(Err(error)) = self.events.as_mut().map(|events| events.watch(folder)) {
            let message = format_args!("can only poll {folder:?} for changes: {error}");
            files.monitor.report(WATCH_FAILURES, 1, message);
        }
    }

    pub(super) fn begin_scan(&mut self) {
        for (_, seen) in self.links.values_mut() {
            *seen = false;
        }
    }

    pub(super) fn end_scan(&mut self, files: &FileTable) {
        self.links.retain(|_, (_, seen)| *seen);
        self.unbound.retain(|&(_, id)| files.get(id).is_some_and(|file| file.key.is_none()));
    }

    /// Visits a path that may have changed, and any link to it.
    pub(super) fn examine(&mut self, path: &Path, files: &mut FileTable) {
        let link = self.links.get(path).map(|(link, _)| link.clone());
        for path in [path].into_iter().chain(link.as_deref()) {
            if fs::symlink_metadata(path).is_ok_and(|found| self.visit(path, found, files)) {
                files.needs_scan = true;
            }
        }
    }

    /// Follows a file that was renamed out of its group before it was seen under `name`.
    pub(super) fn examine_renamed(&mut self, path: &Path, name: &Path, files: &mut FileTable) {
        if let Some(metadata) = fs::symlink_metadata(path).ok().filter(Metadata::is_file)
            && files.find(&metadata).is_none()
            && self.identify(path, name, &metadata, files).is_some()
        {
            self.examine(path, files);
        }
    }

    /// Follows the files that were renamed out of their groups, within their folders, after Flume
    /// had `written` their positions.
    pub(super) fn find_renamed(
        &mut self,
        entries: &[FlumeEntry],
        written: SystemTime,
        files: &mut FileTable,
    ) {
        let found: HashSet<_> = files.iter().filter_map(|(_, file)| Some(file.key?.1)).collect();
        let missing: HashMap<_, _> = (entries.iter())
            .map(|entry| (entry.inode, Path::new(&entry.file)))
            .filter(|(inode, name)| !found.contains(inode) && self.groups.find(name).is_some())
            .collect();
        let folders: HashSet<_> = missing.values().filter_map(|name| name.parent()).collect();
        for entry in folders.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let path = entry.path();
            let Ok(metadata) = entry.metadata() else { continue };
            let Some(name) = missing.get(&metadata.ino()) else { continue };
            // The inode number of a deleted log may have passed to any other file.
            let is_same_file = match metadata.created() {
                Ok(created) => created <= written,
                Err(_) => path.as_os_str().as_bytes().starts_with(name.as_os_str().as_bytes()),
            };
            if is_same_file && !is_archive(&path) {
                self.examine_renamed(&path, name, files);
            }
        }
    }

    /// Updates the table with what is at `path`. Returns whether it is a folder to scan.
    pub(super) fn visit(&mut self, path: &Path, entry: Metadata, files: &mut FileTable) -> bool {
        let Ok(target) = entry.is_symlink().then(|| fs::canonicalize(path)).transpose() else {
            return false;
        };
        let Ok(metadata) = target.as_ref().map_or(Ok(entry), fs::metadata) else { return false };
        if !metadata.is_file() {
            return metadata.is_dir() && self.groups.may_match_below(path);
        }
        if let Some(target) = &target
            && self.groups.find(path).is_some()
        {
            self.links.insert(target.clone(), (path.to_owned(), true));
        }
        let id = files.find(&metadata).or_else(|| self.identify(path, path, &metadata, files));
        if let Some(id) = id {
            self.relocate(id, path, target.as_deref(), files);
            files.update(id, &metadata);
        }
        false
    }

    /// Binds the unknown file at `path` to the saved stream that it holds, or else to a new stream
    /// if a group matches `name`.
    pub(super) fn identify(
        &mut self,
        path: &Path,
        name: &Path,
        metadata: &Metadata,
        files: &mut FileTable,
    ) -> Option<StreamId> {
        let key @ (_, inode) = key_of(metadata);
        let group = self.groups.find(name);
        let saved = self.unbound.range((inode, 0)..=(inode, StreamId::MAX)).map(|&(_, id)| id);
        if group.is_none() && saved.clone().next().is_none() {
            return None;
        }
        let opened = open(path).and_then(|handle| {
            // The name may have passed to another file since `metadata` was read.
            let same = key_of(&handle.metadata()?) == key;
            Ok(same.then_some((Fingerprint::of_head(&handle, metadata.len())?, handle)))
        });
        let opened = if_exists(opened).transpose()?.cannot("read", path);
        let (fingerprint, handle) = files.errors.check(path, opened)??;
        let found = match_saved(&handle, metadata, saved, files).cannot("read", path);
        let id = match files.errors.check(path, found)? {
            Some(id) => id,
            None if group.is_none() => return None,
            None => {
                let mut record = files.streams.begin(name, metadata, fingerprint);
                self.start.skip_if_old(&mut record, &handle, metadata);
                let id = record.id;
                files.insert(TailedFile::new(record.into(), group));
                files.journal(id);
                id
            }
        };
        let file = files.get_mut(id)?;
        file.restamp(metadata);
        file.is_new = file.stream.is_unsent();
        if !file.is_new {
            files.admit(id);
        }
        files.bind(id, key);
        files.keep_open(id, handle);
        Some(id)
    }

    /// Records that a followed file is at `path`, unless its old names still lead to it. `real`
    /// is the target, if `path` is a link.
    fn relocate(&mut self, id: StreamId, path: &Path, real: Option<&Path>, files: &mut FileTable) {
        let Some(file) = files.get_mut(id) else { return };
        file.seen = true;
        let record = &mut file.stream.record;
        if record.path.as_os_str() == path.as_os_str() && record.location.as_deref() == real {
            return;
        }
        let leads_here =
            |path: &Path| fs::metadata(path).is_ok_and(|it| Some(key_of(&it)) == file.key);
        let group = self.groups.find(path);
        if *record.path == *path {
            record.location = real.map(Arc::from);
        } else if group.is_some() && (file.group.is_none() || !leads_here(&record.path)) {
            file.group = group;
            record.path = path.into();
            record.location = real.map(Arc::from);
            record.rotations += 1;
        } else if !leads_here(record.location()) {
            record.location = Some(real.unwrap_or(path).into());
            record.rotations += 1;
        } else {
            return;
        }
        file.drained = false;
        if let Some(folder) = record.location.clone().as_deref().and_then(Path::parent) {
            self.watch(folder, files);
        }
        files.journal(id);
    }
}

/// Which of the `saved` streams of its inode a file holds. Any whose content differs is truncated.
fn match_saved(
    handle: &File,
    metadata: &Metadata,
    saved: impl Iterator<Item = StreamId>,
    files: &mut FileTable,
) -> io::Result<Option<StreamId>> {
    let mut best = None;
    for id in saved {
        let Some(TailedFile { stream, key: None, .. }) = files.get(id) else { continue };
        if stream.record.identity.matches(metadata) {
            // After a power cut a copy may be saved both as a new file and as its original's
            // stream. The stream that has been read from wins.
            match stream.fingerprint.matches(handle)? {
                true => best = best.max(Some((!stream.is_unsent(), id))),
                false => files.truncated.push(id),
            }
        }
    }
    Ok(best.map(|(_, id)| id))
}
