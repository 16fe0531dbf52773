//! Finds new files, and finds known ones again under other names.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{GRACE, TICK, Tailed, Tracker, key_of};
use crate::source::files::{Fingerprint, Stream, StreamId, open};
use crate::storage::PathContext;

/// Scans are this many times further apart than they take, within [`TICK`] and [`LONGEST_PAUSE`].
const PAUSE_FACTOR: u32 = 250;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long positions are kept for a folder that is missing, and may just not be mounted yet.
const FOLDER_GRACE: Duration = Duration::from_secs(600);

impl Tracker {
    pub(super) fn scan_soon(&mut self) {
        self.next_scan = self.next_scan.min(self.earliest_scan);
    }

    pub(super) fn scan(&mut self) {
        let begun = Instant::now();
        self.scans += 1;
        self.links.clear();
        let homes = self.files.values().filter_map(|file| file.stream.safe.location.as_ref());
        let homes = BTreeSet::from_iter(homes.filter_map(|path| path.parent()));
        let groups = self.groups.all.iter().map(|group| group.folder.as_path());
        let mut folders = Vec::from_iter(homes.into_iter().chain(groups).map(Path::to_owned));
        let (mut visited, mut complete) = (HashSet::new(), true);
        while let Some(folder) = folders.pop() {
            let listed = match fs::metadata(&folder) {
                Ok(metadata) if !visited.insert(key_of(&metadata)) => continue,
                _ => self.list(&folder, &mut folders),
            };
            if !listed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                complete &= self.troubles.check(&folder, listed.cannot("list", &folder)).is_some();
            }
        }
        self.seek_missing(complete);
        self.troubles.prune();
        self.warn_of_empty_groups();
        let (now, cost) = (Instant::now(), begun.elapsed());
        self.next_scan = now + (cost * PAUSE_FACTOR).clamp(TICK, LONGEST_PAUSE);
        self.earliest_scan = now + cost * 10;
    }

    fn list(&mut self, folder: &Path, subfolders: &mut Vec<PathBuf>) -> io::Result<()> {
        let entries = fs::read_dir(folder)?;
        self.watch(folder);
        for entry in entries {
            let entry = entry?;
            let path = entry.path();
            // Unlike a path, an entry needs no walk through its folders.
            let Ok(metadata) = entry.metadata() else { continue };
            if self.sight(&path, metadata) {
                subfolders.push(path);
            }
        }
        Ok(())
    }

    fn watch(&mut self, folder: &Path) {
        if let Some(Err(error)) = self.notices.as_mut().map(|notices| notices.watch(folder)) {
            let message = format_args!("can only poll {folder:?} for changes: {error}");
            self.monitor.report("watches.failed", 1, message);
        }
    }

    /// Looks at one path that may have changed.
    pub(super) fn examine(&mut self, path: &Path) {
        let link = self.links.get(path).cloned();
        for path in [path].into_iter().chain(link.as_deref()) {
            if fs::symlink_metadata(path).is_ok_and(|metadata| self.sight(path, metadata)) {
                self.scan_soon();
            }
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
            return metadata.is_dir() && self.groups.lead_into(path);
        }
        if let Some(target) = target.as_ref().filter(|_| self.groups.find(path).is_some()) {
            self.links.insert(target.clone(), path.to_owned());
        }
        let known = self.by_key.get(&key_of(&metadata)).copied().filter(|id| {
            self.files.get(id).is_some_and(|file| file.stream.safe.identity.matches(&metadata))
        });
        let found = match known {
            Some(id) => Some(id),
            None => self.identify(path, &metadata),
        };
        if let Some(id) = found {
            self.relocate(id, path, target, &metadata);
            self.update(id, &metadata);
        }
        false
    }

    /// Gives an unknown file the saved stream that it holds or, if it is wanted, a new one.
    fn identify(&mut self, path: &Path, metadata: &Metadata) -> Option<StreamId> {
        let (key, group) = (key_of(metadata), self.groups.find(path));
        let saved = self.unbound.get(&key.1).cloned().unwrap_or_default();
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
        let (print, handle) = self.troubles.check(path, opened.cannot("read", path))??;
        let mut found = None;
        for id in saved.into_iter().rev() {
            let Some(file) = self.files.get(&id).filter(|file| file.key.is_none()) else {
                continue;
            };
            if !file.stream.safe.identity.matches(metadata) {
                continue;
            }
            let fits = file.stream.print.fits(&handle).cannot("read", path);
            match self.troubles.check(path, fits)? {
                true => _ = found.get_or_insert(id),
                false => self.truncated.push(id),
            }
        }
        let id = match found {
            Some(id) => id,
            None => {
                let group = group?;
                let mut record = self.streams.begin(path, metadata, print);
                self.skip_if_old(&mut record, &handle, metadata);
                let id = record.id;
                self.files.insert(id, Tailed::new(Stream::from(record), Some(group)));
                self.dirty = true;
                id
            }
        };
        let file = self.files.get_mut(&id)?;
        file.key = Some(key);
        file.restamp(metadata);
        if file.stream.is_untouched() {
            self.newcomers.insert(id);
        }
        self.by_key.insert(key, id);
        self.hold(id, handle.into());
        Some(id)
    }

    /// Notes that a known file is at `path`, unless it still has the names that it had.
    fn relocate(
        &mut self,
        id: StreamId,
        path: &Path,
        target: Option<PathBuf>,
        metadata: &Metadata,
    ) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.seen = self.scans;
        let record = &mut file.stream.safe;
        if record.path.as_os_str() == path.as_os_str() && record.location == target {
            return;
        }
        let leads_here =
            |path: &Path| fs::metadata(path).is_ok_and(|it| key_of(&it) == key_of(metadata));
        let (was_named, group) = (leads_here(&record.path), self.groups.find(path));
        if record.path == path {
            record.location = target;
        } else if group.is_some() && (!was_named || file.group.is_none()) {
            (record.path, record.location, file.group) = (path.to_owned(), target, group);
            record.rotations += 1;
        } else if !leads_here(record.location()) {
            record.location = Some(target.unwrap_or_else(|| path.to_owned()));
            record.rotations += 1;
        } else {
            return;
        }
        (file.drained, self.dirty) = (false, true);
        if let Some(home) = record.location.as_deref().and_then(Path::parent).map(Path::to_owned) {
            self.watch(&home);
        }
    }

    /// Looks for the files that the scan did not see, and gives up on those that stay away.
    fn seek_missing(&mut self, scan_was_complete: bool) {
        let missing =
            self.files.iter().filter(|(_, file)| file.seen != self.scans && !file.deleted);
        let missing = missing.map(|(id, file)| (*id, file.stream.safe.location().to_owned()));
        for (id, location) in Vec::from_iter(missing) {
            self.examine(&self.whereabouts(id).unwrap_or_else(|| location.clone()));
            let Some(file) = self.files.get_mut(&id) else { continue };
            if file.seen == self.scans || self.open.contains_key(&id) || !scan_was_complete {
                continue;
            }
            // An unreadable file is not found again, but it is not gone either.
            let identity = file.stream.safe.identity;
            let is_there = fs::metadata(&location).is_ok_and(|it| identity.matches(&it));
            let grace =
                if location.parent().is_some_and(Path::exists) { GRACE } else { FOLDER_GRACE };
            let overdue = file.missing_since.get_or_insert_with(Instant::now).elapsed() >= grace;
            if overdue && !(is_there && open(&location).is_err()) {
                self.remove(id);
            }
        }
        self.unbound.retain(|_, ids| {
            ids.retain(|id| self.files.get(id).is_some_and(|file| file.key.is_none()));
            !ids.is_empty()
        });
    }

    fn warn_of_empty_groups(&mut self) {
        for (index, group) in self.groups.all.iter().enumerate() {
            if self.files.values().any(|file| file.group == Some(index)) {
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
                self.monitor.report(
                    "groups.empty",
                    1,
                    format_args!("the group `{name}` {problem}"),
                );
            }
        }
    }
}
