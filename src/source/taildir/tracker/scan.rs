//! Finds new files, and finds known ones again under other names.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata, ReadDir};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{GRACE, Key, TICK, Tailed, Tracker, key_of};
use crate::metrics::{EMPTY_GROUPS, WATCH_FAILURES};
use crate::source::files::{Fingerprint, Stream, StreamId, open};
use crate::storage::PathContext;

/// Scans are this many times further apart than they take, within [`TICK`] and [`LONGEST_PAUSE`].
const PAUSE_FACTOR: u32 = 250;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long positions are kept for a folder that is missing, and may just not be mounted yet.
const FOLDER_GRACE: Duration = Duration::from_secs(600);

/// A scan that is under way. It lists the folders, and then seeks the files that it has not seen.
#[derive(Default)]
pub(super) struct Scan {
    folders: Vec<PathBuf>,
    visited: HashSet<Key>,
    listing: Option<(PathBuf, ReadDir)>,
    /// Whether a folder could not be listed.
    has_failed: bool,
    unseen: Option<Vec<StreamId>>,
    cost: Duration,
}

impl Tracker {
    pub(super) fn scan_due(&self) -> Instant {
        if self.scan_wanted { self.earliest_scan } else { self.next_scan }
    }

    /// Looks at one folder or file, if a scan is due at `now` or under way. Tells whether one is
    /// still under way.
    pub(super) fn scan_step(&mut self, now: Instant) -> bool {
        if self.scan.is_none() && now < self.scan_due() {
            return false;
        }
        let begun = Instant::now();
        let mut scan = self.scan.take().unwrap_or_else(|| self.begin_scan());
        if let Some((folder, mut entries)) = scan.listing.take() {
            match entries.next().transpose() {
                Ok(Some(entry)) => {
                    let path = entry.path();
                    // Unlike a path, an entry needs no walk through its folders.
                    if entry.metadata().is_ok_and(|metadata| self.sight(&path, metadata)) {
                        scan.folders.push(path);
                    }
                    scan.listing = Some((folder, entries));
                }
                end => scan.has_failed |= self.has_failed(&folder, end.map(drop)),
            }
        } else if let Some(folder) = scan.folders.pop() {
            if fs::metadata(&folder).ok().is_none_or(|it| scan.visited.insert(key_of(&it))) {
                match fs::read_dir(&folder) {
                    Ok(entries) => {
                        self.watch(&folder);
                        scan.listing = Some((folder, entries));
                    }
                    Err(error) => scan.has_failed |= self.has_failed(&folder, Err(error)),
                }
            }
        } else if let Some(id) = scan.unseen.get_or_insert_with(|| self.unseen()).pop() {
            self.seek(id, !scan.has_failed);
        } else {
            self.end_scan(scan.cost);
            return false;
        }
        scan.cost += begun.elapsed();
        self.scan = Some(scan);
        true
    }

    fn begin_scan(&mut self) -> Scan {
        (self.scans, self.scan_wanted) = (self.scans.wrapping_add(1), false);
        let homes = self.files.values().filter_map(|file| file.stream.record.location.as_ref());
        let homes = BTreeSet::from_iter(homes.filter_map(|it| Some(it.parent()?.as_os_str())));
        let groups = self.groups.all.iter().map(|group| group.folder.as_os_str());
        let folders = homes.into_iter().chain(groups).map(PathBuf::from).collect();
        Scan { folders, ..Scan::default() }
    }

    fn end_scan(&mut self, cost: Duration) {
        self.links.retain(|_, (_, seen)| *seen == self.scans);
        self.unbound.retain(|(_, id)| self.files.get(id).is_some_and(|file| file.key.is_none()));
        self.errors.prune();
        self.warn_of_empty_groups();
        let now = Instant::now();
        self.next_scan = now + (cost * PAUSE_FACTOR).clamp(TICK, LONGEST_PAUSE);
        self.earliest_scan = self.next_scan.min(now + cost * 10);
    }

    /// Reports how a listing ended. A folder that is not there has no files.
    fn has_failed(&mut self, folder: &Path, listed: io::Result<()>) -> bool {
        !listed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            && self.errors.check(folder, listed.cannot("list", folder)).is_none()
    }

    fn watch(&mut self, folder: &Path) {
        if let Some(Err(error)) = self.fs_events.as_mut().map(|fs_events| fs_events.watch(folder)) {
            let message = format_args!("can only poll {folder:?} for changes: {error}");
            self.monitor.report(WATCH_FAILURES, 1, message);
        }
    }

    /// Looks at one path that may have changed.
    pub(super) fn examine(&mut self, path: &Path) {
        let link = self.links.get(path).map(|(link, _)| link.clone());
        for path in [path].into_iter().chain(link.as_deref()) {
            self.scan_wanted |= fs::symlink_metadata(path).is_ok_and(|it| self.sight(path, it));
        }
    }

    /// Takes note of what is at `path`. Tells whether it is a folder to look into.
    fn sight(&mut self, path: &Path, mut metadata: Metadata) -> bool {
        let mut target = None;
        if metadata.is_symlink() {
            let Ok(real) = fs::canonicalize(path) else { return false };
            let Ok(behind) = fs::metadata(&real) else { return false };
            (metadata, target) = (behind, Some(real));
        }
        if !metadata.is_file() {
            return metadata.is_dir() && self.groups.may_match_below(path);
        }
        if let Some(target) = target.as_ref().filter(|_| self.groups.find(path).is_some()) {
            self.links.insert(target.clone(), (path.to_owned(), self.scans));
        }
        let found = self.known(&metadata).or_else(|| self.identify(path, path, &metadata));
        if let Some(id) = found {
            self.relocate(id, path, target.map(Arc::from), &metadata);
            self.update(id, &metadata);
        }
        false
    }

    /// Follows a file that was renamed out of its group before it could be looked at.
    pub(super) fn catch_renamed(&mut self, path: &Path, first_name: &Path) -> Option<()> {
        let metadata = fs::symlink_metadata(path).ok().filter(Metadata::is_file)?;
        if self.known(&metadata).is_none() {
            self.identify(path, first_name, &metadata)?;
            self.examine(path);
        }
        Some(())
    }

    pub(super) fn known(&self, metadata: &Metadata) -> Option<StreamId> {
        let id = *self.by_key.get(&key_of(metadata))?;
        self.record(id)?.identity.matches(metadata).then_some(id)
    }

    /// Gives the unknown file at `path` the saved stream that it holds or, if `name` is wanted, a
    /// new one.
    pub(super) fn identify(
        &mut self,
        path: &Path,
        name: &Path,
        metadata: &Metadata,
    ) -> Option<StreamId> {
        let (key, group) = (key_of(metadata), self.groups.find(name));
        let saved = self.unbound.range((key.1, 0)..=(key.1, StreamId::MAX));
        let saved = Vec::from_iter(saved.map(|(_, id)| *id));
        if group.is_none() && saved.is_empty() {
            return None;
        }
        let opened = open(path).and_then(|handle| {
            // The name may have passed to another file since it was looked at.
            let same = key_of(&handle.metadata()?) == key;
            Ok(same.then_some((Fingerprint::of_head(&handle, metadata.len())?, handle)))
        });
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return None;
        }
        let (fingerprint, handle) = self.errors.check(path, opened.cannot("read", path))??;
        let found = self.saved_in(&handle, metadata, saved).cannot("read", path);
        let id = match self.errors.check(path, found)? {
            Some(id) => id,
            None => {
                let group = group?;
                let mut record = self.streams.begin(name, metadata, fingerprint);
                self.skip_if_old(&mut record, &handle, metadata);
                let id = record.id;
                self.files.insert(id, Tailed::new(Stream::from(record), Some(group)));
                self.note(id);
                id
            }
        };
        let file = self.files.get_mut(&id)?;
        file.key = Some(key);
        file.restamp(metadata);
        if file.stream.is_unsent() {
            self.newcomers.insert(id);
        } else {
            self.admit(id);
        }
        self.by_key.insert(key, id);
        self.hold(id, handle.into());
        Some(id)
    }

    /// Which of the `saved` streams of its inode a file holds. The others were truncated away.
    fn saved_in(
        &mut self,
        handle: &File,
        metadata: &Metadata,
        saved: Vec<StreamId>,
    ) -> io::Result<Option<StreamId>> {
        let mut fitting = Vec::new();
        for id in saved {
            let Some(file) = self.files.get(&id) else { continue };
            if file.key.is_none() && file.stream.record.identity.matches(metadata) {
                match file.stream.fingerprint.matches(handle)? {
                    true => fitting.push((!file.stream.is_unsent(), id)),
                    false => self.truncated.push(id),
                }
            }
        }
        // After a power cut a copy may be known both as a new file and as its original's stream.
        Ok(fitting.into_iter().max().map(|(_, id)| id))
    }

    /// Notes that a known file is at `path`, unless it still has the names that it had.
    fn relocate(
        &mut self,
        id: StreamId,
        path: &Path,
        target: Option<Arc<Path>>,
        metadata: &Metadata,
    ) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.seen = self.scans;
        let record = &mut file.stream.record;
        if record.path.as_os_str() == path.as_os_str() && record.location == target {
            return;
        }
        let leads_here =
            |path: &Path| fs::metadata(path).is_ok_and(|it| key_of(&it) == key_of(metadata));
        let (was_named, group) = (leads_here(&record.path), self.groups.find(path));
        if *record.path == *path {
            record.location = target;
        } else if group.is_some() && (!was_named || file.group.is_none()) {
            (record.path, record.location, file.group) = (path.into(), target, group);
            record.rotations += 1;
        } else if !leads_here(record.location()) {
            record.location = Some(target.unwrap_or_else(|| path.into()));
            record.rotations += 1;
        } else {
            return;
        }
        file.drained = false;
        if let Some(home) = record.location.as_deref().and_then(Path::parent).map(Path::to_owned) {
            self.watch(&home);
        }
        self.note(id);
    }

    fn unseen(&self) -> Vec<StreamId> {
        let unseen = self.files.iter().filter(|(_, file)| file.seen != self.scans && !file.deleted);
        unseen.map(|(id, _)| *id).collect()
    }

    /// Looks for a file that the scan did not see, and gives it up if it stays away.
    fn seek(&mut self, id: StreamId, scan_was_complete: bool) -> Option<()> {
        let location = self.record(id)?.location().clone();
        self.examine(self.whereabouts(id).as_deref().unwrap_or(&location));
        let file = self.files.get(&id)?;
        if file.seen == self.scans || self.open.contains_key(&id) || !scan_was_complete {
            return None;
        }
        // An unreadable file is not found again, but it is not gone either.
        let identity = file.stream.record.identity;
        let is_there = fs::metadata(&location).is_ok_and(|it| identity.matches(&it));
        let grace = if location.parent().is_some_and(Path::exists) { GRACE } else { FOLDER_GRACE };
        let overdue = self.missing.entry(id).or_insert_with(Instant::now).elapsed() >= grace;
        (overdue && !(is_there && open(&location).is_err())).then(|| self.remove(id))
    }

    fn warn_of_empty_groups(&mut self) {
        let mut has_files = vec![false; self.groups.all.len()];
        self.files.values().filter_map(|file| file.group).for_each(|it| has_files[it] = true);
        for (index, group) in self.groups.all.iter().enumerate() {
            if has_files[index] {
                self.empty_groups.remove(&index);
            } else if self.empty_groups.insert(index) {
                let (name, folder) = (&group.name, &group.folder);
                let written = self.settings.patterns.filegroups.get(name).map(Path::new);
                let problem = match folder.exists() {
                    _ if written.is_some_and(Path::is_dir) => {
                        "names a folder; add `/.*`".to_owned()
                    }
                    true => format!("matches no file in {folder:?} yet"),
                    false => format!("matches no file: there is no folder {folder:?} yet"),
                };
                self.monitor.report(EMPTY_GROUPS, 1, format_args!("the group `{name}` {problem}"));
            }
        }
    }
}
