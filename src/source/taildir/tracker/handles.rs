//! Keeps a bounded number of files open, and watches over those that are.

use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use rustix::process::{Resource, getrlimit};

use super::{GRACE, TICK, Tracker, key_of};
use crate::metrics::DELETED_BYTES;
use crate::source::files::{StreamId, open};

/// Rounds of checks are a tick apart for each so many open files, so that idling costs little.
const CHECKS_PER_TICK: usize = 2048;

/// The most files to keep open, unless the config says.
pub(super) fn default_limit() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(1, 4096) as usize
}

/// Grows the table of descriptors in one step, on another thread. Linux holds up each `open` that
/// doubles it for some ten milliseconds.
pub(super) fn make_room_for(files: usize) {
    let beyond = files.min(4096) as i32 + 256;
    tokio::task::spawn_blocking(move || rustix::io::fcntl_dupfd_cloexec(io::stderr(), beyond));
}

/// A path that leads to an open file whatever has become of its name, on systems that have one.
pub(super) fn link_to(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

impl Tracker {
    /// The open file, or `None` if it is no longer where it was.
    pub(super) fn handle(&mut self, id: StreamId) -> io::Result<Option<Arc<File>>> {
        if let Some(handle) = self.open.get(&id) {
            return Ok(Some(handle.clone()));
        }
        let Some(file) = self.files.get(&id) else { return Ok(None) };
        match open(file.stream.record.location()).and_then(|it| Ok((it.metadata()?, Arc::new(it))))
        {
            Ok((metadata, handle))
                if file.key == Some(key_of(&metadata))
                    && file.stream.record.identity.matches(&metadata) =>
            {
                self.hold(id, handle.clone());
                Ok(Some(handle))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                self.scan_wanted = true;
                Ok(None)
            }
        }
    }

    /// Keeps `handle` open. At the limit, the eighth that seems least needed is closed first.
    pub(super) fn hold(&mut self, id: StreamId, handle: Arc<File>) {
        if self.open.len() >= self.max_open {
            let files = self.open.keys().filter_map(|id| Some((*id, self.files.get(id)?)));
            let mut closable = Vec::from_iter(
                (files.filter(|(_, file)| !file.deleted))
                    .map(|(id, file)| (file.unread() > 0, file.stamp.modified, id)),
            );
            let count = self.max_open.div_ceil(8);
            if count < closable.len() {
                closable.select_nth_unstable(count);
            }
            for (.., id) in closable.into_iter().take(count) {
                self.open.remove(&id);
            }
        }
        self.open.insert(id, handle);
    }

    /// Checks one open file, if a round of checks is wanted or under way.
    pub(super) fn check_step(&mut self) -> bool {
        if self.unchecked.is_empty() {
            if !std::mem::take(&mut self.check_wanted) {
                return false;
            }
            self.unchecked.extend(self.open.keys());
            // The order of `files`, which is kinder to the cache.
            self.unchecked.sort_unstable();
            let ticks = self.open.len().div_ceil(CHECKS_PER_TICK).max(1);
            self.next_check = Instant::now() + TICK * ticks as u32;
        }
        if let Some(id) = self.unchecked.pop() {
            self.check(id);
        }
        if self.unchecked.is_empty() {
            self.limit_deleted_bytes();
        }
        true
    }

    /// FsEvents growth, truncation and deletion, and closes the file if it is idle.
    fn check(&mut self, id: StreamId) {
        let Some(Ok(metadata)) = self.open.get(&id).map(|handle| handle.metadata()) else {
            // A stale handle of a network file system.
            self.open.remove(&id);
            return;
        };
        self.update(id, &metadata);
        let Some(file) = self.files.get_mut(&id) else { return };
        let finished = file.unread() == 0 && file.stream.is_acked();
        if finished {
            file.rescued = Box::default();
        }
        let quiet = file.changed.elapsed();
        if metadata.nlink() == 0 {
            if finished && quiet >= GRACE {
                self.remove(id);
            } else if !std::mem::replace(&mut file.deleted, true) {
                self.deleted.insert(id);
                self.enqueue(id);
            }
        } else if finished && quiet >= self.settings.idle_timeout.0 {
            self.open.remove(&id);
        }
    }

    fn limit_deleted_bytes(&mut self) {
        let deleted = self.deleted.iter().map(|id| (self.files[id].unread(), *id));
        let mut held = BinaryHeap::from_iter(deleted);
        let mut bytes: u64 = held.iter().map(|(unread, _)| unread).sum();
        while self.settings.max_deleted_bytes.is_some_and(|limit| bytes > limit.0)
            && let Some((unread, largest)) = held.pop()
        {
            bytes -= unread;
            self.remove(largest);
        }
        self.monitor.counter(DELETED_BYTES).set(bytes);
    }

    /// Where an open file is now, on systems that tell.
    pub(super) fn whereabouts(&self, id: StreamId) -> Option<PathBuf> {
        fs::read_link(link_to(self.open.get(&id)?)).ok()
    }
}
