//! Lists the folders periodically, to find the changes that no file system event reports.
//!
//! A scan visits each entry of each folder, and then looks for the followed files that it has not
//! seen. It goes one step at a time, so that it does not hold up reading.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, ReadDir};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{FileKey, FileTable, Finder, GRACE, Groups, TICK, key_of, proc_path};
use crate::metrics::EMPTY_GROUPS;
use crate::source::files::{StreamId, open};
use crate::storage::PathContext;

/// The pause after a scan is this many times its duration, but from [`TICK`] to [`MAX_PAUSE`].
const PAUSE_FACTOR: u32 = 250;
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How long positions are kept for a subfolder that is missing, and may just not be mounted yet.
const FOLDER_GRACE: Duration = Duration::from_secs(600);

pub(super) struct Scanner {
    scan: Option<Scan>,
    /// When the next periodic scan begins.
    periodic: Instant,
    /// When the next scan begins if the table needs one.
    earliest: Instant,
    /// The groups that have been reported as matching no file.
    empty_groups: BTreeSet<usize>,
}

impl Scanner {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { scan: None, periodic: now, earliest: now, empty_groups: BTreeSet::new() }
    }

    pub(super) fn due(&self, files: &FileTable) -> Instant {
        if files.needs_scan { self.earliest } else { self.periodic }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.scan.is_some()
    }

    /// Takes one step of a scan that is due or under way. Returns whether more are left.
    pub(super) fn step(&mut self, files: &mut FileTable, finder: &mut Finder) -> bool {
        let begun = Instant::now();
        if !self.is_busy() && begun < self.due(files) {
            return false;
        }
        let scan = self.scan.get_or_insert_with(|| Scan::begin(files, finder));
        if scan.step(files, finder) {
            scan.cost += begun.elapsed();
            return true;
        }
        let cost = scan.cost;
        self.scan = None;
        finder.end_scan(files);
        files.errors.prune();
        self.report_empty_groups(files, &finder.groups);
        let ended = Instant::now();
        self.periodic = ended + (cost * PAUSE_FACTOR).clamp(TICK, MAX_PAUSE);
        self.earliest = self.periodic.min(ended + cost * 10);
        false
    }

    fn report_empty_groups(&mut self, files: &FileTable, groups: &Groups) {
        let in_use = BTreeSet::from_iter(files.iter().filter_map(|(_, file)| file.group));
        for (index, group) in groups.all.iter().enumerate() {
            if in_use.contains(&index) {
                self.empty_groups.remove(&index);
            } else if self.empty_groups.insert(index) {
                files.monitor.report(EMPTY_GROUPS, 1, group.explain_no_match());
            }
        }
    }
}

#[derive(Default)]
struct Scan {
    /// The folders that are yet to be listed.
    folders: Vec<PathBuf>,
    visited: HashSet<FileKey>,
    listing: Option<(PathBuf, ReadDir)>,
    /// Whether a folder could not be listed, so that an unseen file may still be there.
    incomplete: bool,
    /// The files that are yet to be looked for, once all folders are listed.
    unseen: Option<Vec<StreamId>>,
    cost: Duration,
}

impl Scan {
    fn begin(files: &mut FileTable, finder: &mut Finder) -> Self {
        finder.begin_scan();
        files.needs_scan = false;
        let mut elsewhere = BTreeSet::new();
        for file in files.iter_mut() {
            file.seen = false;
            let location = file.stream.record.location.as_deref();
            elsewhere.extend(location.and_then(Path::parent).map(Path::as_os_str));
        }
        let groups = finder.groups.all.iter().map(|group| group.folder.as_os_str());
        let folders = elsewhere.into_iter().chain(groups).map(PathBuf::from).collect();
        Self { folders, ..Self::default() }
    }

    /// Handles one entry, one folder or one unseen file. Returns `false` if there is none left.
    fn step(&mut self, files: &mut FileTable, finder: &mut Finder) -> bool {
        if let Some((folder, mut entries)) = self.listing.take() {
            match entries.next().transpose() {
                Ok(Some(entry)) => {
                    let path = entry.path();
                    // An entry's metadata is cheaper than a path's, which walks every parent.
                    if entry.metadata().is_ok_and(|found| finder.visit(&path, found, files)) {
                        self.folders.push(path);
                    }
                    self.listing = Some((folder, entries));
                }
                end => self.end_listing(&folder, end.map(drop), files),
            }
        } else if let Some(folder) = self.folders.pop() {
            if fs::metadata(&folder).ok().is_none_or(|found| self.visited.insert(key_of(&found))) {
                match fs::read_dir(&folder) {
                    Ok(entries) => {
                        finder.watch(&folder, files);
                        self.listing = Some((folder, entries));
                    }
                    Err(error) => self.end_listing(&folder, Err(error), files),
                }
            }
        } else {
            let unseen = files.iter().filter(|(_, file)| !file.seen && !file.deleted);
            let unseen = self.unseen.get_or_insert_with(|| unseen.map(|(id, _)| id).collect());
            let Some(id) = unseen.pop() else { return false };
            self.look_for(id, files, finder);
        }
        true
    }

    /// Records how a listing ended. A missing folder is no error: it just has no files.
    fn end_listing(&mut self, folder: &Path, outcome: io::Result<()>, files: &mut FileTable) {
        if !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.incomplete |= files.errors.check(folder, outcome.cannot("list", folder)).is_none();
        }
    }

    /// Looks for a file that the scan did not see, and ends its stream if it stays missing.
    fn look_for(&self, id: StreamId, files: &mut FileTable, finder: &mut Finder) {
        let Some(location) = files.record(id).map(|it| it.location().clone()) else { return };
        let moved_to = files.handles.get(id).and_then(|it| fs::read_link(proc_path(it)).ok());
        finder.examine(moved_to.as_deref().unwrap_or(&location), files);
        if self.incomplete || files.handles.get(id).is_some() {
            return;
        }
        let Some(file) = files.get_mut(id).filter(|file| !file.seen) else { return };
        let group = file.group.map(|group| &finder.groups.all[group]);
        if group.is_some_and(|group| seems_unmounted(&group.folder, file.key)) {
            file.missing_since = None;
            return;
        }
        let grace = if location.parent().is_some_and(Path::exists) { GRACE } else { FOLDER_GRACE };
        let overdue = file.missing_since.get_or_insert_with(Instant::now).elapsed() >= grace;
        // A file that is there but cannot be opened is not seen either, and must keep its position.
        let is_there =
            fs::metadata(&location).is_ok_and(|it| file.stream.record.identity.matches(&it));
        if overdue && !(is_there && open(&location).is_err()) {
            files.remove(id);
        }
    }
}

/// Whether a group's folder is missing, or is an empty mount point that lacks the device on which
/// `file` was. No new file can come meanwhile, so keeping the positions of its files takes bounded memory.
fn seems_unmounted(folder: &Path, file: Option<FileKey>) -> bool {
    let Ok(metadata) = fs::metadata(folder) else { return true };
    file.is_some_and(|(device, _)| device != key_of(&metadata).0)
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}
