//! Polls the open files for growth, truncation and deletion, in rounds of one `fstat` each.

use std::collections::{BTreeSet, BinaryHeap};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::{FileTable, GRACE, TICK, TailDir};
use crate::metrics::DELETED_BYTES;
use crate::source::files::StreamId;

/// Rounds are one [`TICK`] apart for each so many open files, so that idling costs little.
const CHECKS_PER_TICK: usize = 2048;

pub(super) struct Checker {
    idle_timeout: Duration,
    max_deleted_bytes: u64,
    /// The files that the current round has yet to check.
    unchecked: Vec<StreamId>,
    round_requested: bool,
    due: Instant,
    deleted: BTreeSet<StreamId>,
}

impl Checker {
    pub(super) fn new(settings: &TailDir) -> Self {
        Self {
            idle_timeout: settings.idle_timeout.0,
            max_deleted_bytes: settings.max_deleted_bytes.map_or(u64::MAX, |limit| limit.0),
            unchecked: Vec::new(),
            round_requested: false,
            due: Instant::now(),
            deleted: BTreeSet::new(),
        }
    }

    /// When the next periodic round should be requested.
    pub(super) fn due(&self) -> Instant {
        self.due
    }

    pub(super) fn request_round(&mut self) {
        self.round_requested = true;
    }

    pub(super) fn is_busy(&self) -> bool {
        self.round_requested || !self.unchecked.is_empty()
    }

    /// Checks one file. Returns `false` if no round is requested or under way.
    pub(super) fn step(&mut self, files: &mut FileTable) -> bool {
        if !self.is_busy() {
            return false;
        }
        if self.unchecked.is_empty() {
            self.round_requested = false;
            self.unchecked.extend(files.handles.ids());
            // Going through the table in its own order makes better use of the CPU's cache.
            self.unchecked.sort_unstable();
            let ticks = self.unchecked.len().div_ceil(CHECKS_PER_TICK).max(1);
            self.due = Instant::now() + TICK * ticks as u32;
        }
        if let Some(id) = self.unchecked.pop() {
            self.check(id, files);
        }
        if self.unchecked.is_empty() {
            self.limit_deleted_bytes(files);
        }
        true
    }

    /// Checks every open file now, and returns those that are deleted and not fully read.
    pub(super) fn find_unread_deleted(&mut self, files: &mut FileTable) -> Vec<StreamId> {
        self.request_round();
        while self.step(files) {}
        let has_unread = |&id: &StreamId| files.get(id).is_some_and(|file| file.unread() > 0);
        self.deleted.iter().copied().filter(has_unread).collect()
    }

    fn check(&mut self, id: StreamId, files: &mut FileTable) {
        let Some(Ok(metadata)) = files.handles.get(id).map(|handle| handle.metadata()) else {
            // A handle on a network file system can go stale. The next read reopens the file.
            return files.handles.close(id);
        };
        files.update(id, &metadata);
        let Some(file) = files.get_mut(id) else { return };
        if metadata.nlink() == 0 && !file.deleted {
            // Its padding may have been written to since the last poll, and counts as unread again.
            file.preallocation = Default::default();
        }
        let finished = file.unread() == 0 && file.stream.is_acked();
        if finished {
            file.rescued = Box::default();
        }
        let quiet = file.changed.elapsed();
        if metadata.nlink() == 0 {
            if finished && quiet >= GRACE {
                files.remove(id);
            } else if self.deleted.insert(id) {
                file.deleted = true;
                files.enqueue(id);
            }
        } else if finished && quiet >= self.idle_timeout {
            files.handles.close(id);
        }
    }

    /// Gives up deleted files, largest first, until the rest are within `maxDeletedBytes`.
    fn limit_deleted_bytes(&mut self, files: &mut FileTable) {
        self.deleted.retain(|&id| files.get(id).is_some());
        let sizes = self.deleted.iter().filter_map(|&id| Some((files.get(id)?.unread(), id)));
        let mut by_size = BinaryHeap::from_iter(sizes);
        let mut total: u64 = by_size.iter().map(|(unread, _)| unread).sum();
        while total > self.max_deleted_bytes
            && let Some((unread, largest)) = by_size.pop()
        {
            total -= unread;
            files.remove(largest);
        }
        files.monitor.counter(DELETED_BYTES).set(total);
    }
}
