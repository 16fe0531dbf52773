//! A bounded cache of open files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use crate::source::files::StreamId;

pub(super) struct Handles {
    open: HashMap<StreamId, Arc<File>>,
    limit: usize,
}

impl Handles {
    pub(super) fn new(limit: Option<NonZeroUsize>) -> Self {
        let quarter = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let limit = limit.map_or(quarter.clamp(1, 4096) as usize, NonZeroUsize::get);
        // Linux stalls each `open` that doubles the descriptor table for about 10 ms, so the table
        // is grown in one step, on another thread.
        let highest = limit.min(4096) as i32 + 256;
        tokio::task::spawn_blocking(move || rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest));
        Self { open: HashMap::new(), limit }
    }

    pub(super) fn get(&self, id: StreamId) -> Option<&Arc<File>> {
        self.open.get(&id)
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = StreamId> {
        self.open.keys().copied()
    }

    /// Keeps `handle` open. At the limit, it first closes the eighth of the files with the lowest
    /// `priority`. A file whose priority is `None` is never closed.
    pub(super) fn insert<P: Ord>(
        &mut self,
        id: StreamId,
        handle: File,
        priority: impl Fn(StreamId) -> Option<P>,
    ) -> Arc<File> {
        if self.open.len() >= self.limit {
            let mut closable =
                Vec::from_iter(self.ids().filter_map(|id| Some((priority(id)?, id))));
            let count = self.limit.div_ceil(8);
            if count < closable.len() {
                closable.select_nth_unstable(count);
            }
            for (_, id) in closable.into_iter().take(count) {
                self.close(id);
            }
        }
        self.open.entry(id).insert_entry(Arc::new(handle)).get().clone()
    }

    pub(super) fn close(&mut self, id: StreamId) {
        self.open.remove(&id);
    }
}

/// A path that leads to an open file even after a rename or a deletion. It needs Linux's `/proc`.
pub(super) fn proc_path(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}
