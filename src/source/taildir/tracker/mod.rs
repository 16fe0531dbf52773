//! Follows files through renames, truncations and deletions, and reads them in turn.
//!
//! The [`FileTable`] holds the followed files. The other parts update it, and leave work for each
//! other in its queues. A file's life goes through them in this order:
//!
//! 1. An inotify event, or the periodic [`Scanner`], gives its path to the [`Finder`], which matches
//!    the file to a stream or begins one.
//! 2. The [`CopyDetector`] *admits* a new file for reading unless it looks like a copy of another.
//! 3. The [`Reader`] reads one batch from it each time that it is first in the read queue.
//! 4. The [`Checker`] closes it when it is idle, and ends its stream once it is deleted and read.

mod checker;
mod copies;
mod file;
mod finder;
mod gaps;
mod handles;
mod preallocation;
mod queue;
mod reader;
mod scanner;
mod start;
mod stems;
mod table;

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use self::checker::Checker;
use self::copies::CopyDetector;
pub(super) use self::file::key_of;
use self::file::{FileKey, TailedFile};
use self::finder::Finder;
use self::handles::proc_path;
use self::reader::Reader;
use self::scanner::Scanner;
use self::start::StartPolicy;
use self::table::FileTable;
use super::TailDir;
use super::groups::Groups;
use super::positions::History;
use crate::codec::Framer;
use crate::event::{Batch, Mark};
use crate::source::PollContext;
use crate::source::taildir::held::HeldFile;

/// How long one refresh may spend on scans and checks, which take a system call for each file.
const BACKGROUND_BUDGET: Duration = Duration::from_micros(200);
/// The interval between updates of the gauges, and the shortest between periodic scans or checks.
const TICK: Duration = Duration::from_secs(1);
/// How long a file must stay missing, or deleted and unchanged, before its stream ends.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Tracker {
    pub(super) files: FileTable,
    finder: Finder,
    scanner: Scanner,
    copies: CopyDetector,
    reader: Reader,
    checker: Checker,
    next_tick: Instant,
}

impl Tracker {
    pub(super) fn new(settings: &TailDir, groups: &Groups, context: &PollContext) -> Self {
        Self {
            files: FileTable::new(settings.max_open_files, context.monitor()),
            finder: Finder::new(groups.clone(), StartPolicy::new(settings), context),
            scanner: Scanner::new(),
            copies: CopyDetector::default(),
            reader: Reader::new(settings, groups),
            checker: Checker::new(settings),
            next_tick: Instant::now(),
        }
    }

    /// Finds the files of an earlier run again, and decides where each file is first read. `held`
    /// are the files that were kept open while the source waited to start.
    pub(super) fn restore(
        &mut self,
        history: History,
        held: &[HeldFile],
        context: &PollContext,
    ) -> io::Result<()> {
        let Self { files, finder, scanner, copies, .. } = self;
        for stream in files.streams.recover(history.records, context)? {
            finder.add_saved(stream, files);
        }
        // What the journal and the marks have added to the records is not saved yet.
        files.dirty = true;
        let last_saved = files.iter().next_back().map(|(id, _)| id);
        while scanner.step(files, finder) {}
        for file @ HeldFile { handle, path, .. } in held {
            if let Ok(metadata) = handle.metadata()
                && files.find(&metadata).is_none()
                && !copies.adopt_held(file, files, finder)
                && let Some(id) = finder.identify(&proc_path(handle), path, &metadata, files)
            {
                files.update(id, &metadata);
            }
        }

        let mut imported = HashSet::new();
        if let Some((entries, written)) = history.foreign {
            // The program that wrote these positions has dealt with the truncations before them.
            for id in std::mem::take(&mut files.truncated) {
                files.remove(id);
            }
            finder.find_renamed(&entries, written, files);
            imported = finder.start.import(entries, written, files, context);
        }
        copies.follow_truncations(files, finder);
        // Marks without a position file show that the source has run, but not when.
        let saved = history.saved.or(last_saved.map(|_| SystemTime::UNIX_EPOCH));
        let last_run = saved.into_iter().chain(held.iter().map(|file| file.since)).min();
        let has_no_position = |id| Some(id) > last_saved && !imported.contains(&id);
        finder.start.skip_existing(has_no_position, last_run, files);
        copies.admit_new_files(files, finder);
        files.read_oldest_first();
        Ok(())
    }

    /// Catches up with what has happened on disk, and advances any scan or check that is due.
    pub(super) fn refresh(&mut self) {
        let Self { files, finder, scanner, copies, checker, .. } = self;
        // A file that a read found truncated may have a copy whose event has not woken us yet.
        let urgent = !files.truncated.is_empty();
        let changes = finder.events.as_mut().map(|events| events.take(urgent)).unwrap_or_default();
        copies.gaps.update(&changes.created, files);
        if let Some(events) = &finder.events
            && !copies.gaps.is_empty()
        {
            events.end_pause();
        }
        for path in changes.paths {
            finder.examine(Path::new(&path), files);
        }
        for (path, first_name) in changes.renamed {
            finder.examine_renamed(&path, &first_name, files);
        }

        let now = Instant::now();
        files.needs_scan |= changes.overflowed;
        if changes.removed || now >= checker.due() {
            checker.request_round();
        }
        let has_time = || now.elapsed() < BACKGROUND_BUDGET;
        while checker.step(files) && has_time() {}
        while scanner.step(files, finder) && has_time() {}
        copies.follow_truncations(files, finder);
        copies.admit_new_files(files, finder);
        for id in files.reads.expired(now) {
            files.enqueue(id);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            copies.gaps.count_rescued(files);
            files.set_gauges();
        }
    }

    /// Whether a scan or a round of checks is unfinished, so that a refresh is due at once.
    pub(super) fn has_background_work(&self) -> bool {
        self.scanner.is_busy() || self.checker.is_busy()
    }

    /// When the next refresh is due, if no file system event comes first.
    pub(super) fn next_refresh(&self) -> Instant {
        let periodic = self.next_tick.min(self.checker.due()).min(self.scanner.due(&self.files));
        let at_once = self.has_background_work().then(Instant::now);
        self.files.reads.next_timer().into_iter().chain(at_once).fold(periodic, Instant::min)
    }

    /// Reads from the next file in the queue. Returns `None` if the queue is empty.
    pub(super) fn read_next(&mut self, framer: &mut Framer) -> Option<Option<(Batch, Mark)>> {
        let id = self.files.reads.pop()?;
        Some(self.reader.read(id, &mut self.files, framer, false))
    }

    /// Reads from a deleted file, which the next run could not open. Returns `None` if no deleted
    /// file has anything left.
    pub(super) fn read_deleted(&mut self, framer: &mut Framer) -> Option<(Batch, Mark)> {
        let deleted = self.checker.find_unread_deleted(&mut self.files);
        for &id in &deleted {
            self.files.admit(id);
        }
        let read = |id| self.reader.read(id, &mut self.files, framer, true);
        deleted.into_iter().find_map(read)
    }
}
