//! The `file` channel.
//!
//! Events are numbered as they are put, and appended to *segments* in checksummed frames. Two
//! *checkpoints* hold the rest: `takes` has the numbers that have left, with the sinks' cursors, and
//! `marks` has the sources' marks as of the last sealed segment. A segment is *sealed* once nothing
//! more is appended to it and its marks are in that checkpoint. `docs/formats.md` has the bytes.
//!
//! - A put is acknowledged, and its events and mark are visible, only after its frames are synced.
//! - A put's mark is in its last frame, and recovery keeps a put whole or not at all.
//! - Takes and their cursor are saved in one step, which needs no free space.
//! - A segment is sealed before the next is created, so a start replays at most one.
//! - A segment is deleted only when it is sealed and `takes` has been saved with all its events.
//! - What a failed sync covered is written anew, never synced again.
//! - Nothing is acknowledged unless its file still has its path after the sync. An open file that
//!   has lost its path is copied back.
//! - Each frame holds its events' ids. Each start draws a new series of them, because a restored
//!   backup, a torn tail or a deleted channel can bring an event number back.

mod appender;
mod backlog;
mod checkpoint_file;
mod committer;
mod dir_markers;
mod flume;
mod folders;
mod frame;
mod log;
mod positions;
mod queue;
mod ranges;
mod reader;
mod recovery;
mod segment;
mod settings;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use self::backlog::{Backlog, Damage, Finding};
use self::flume::FlumeImport;
use self::log::Layout;
use self::positions::{MarkChange, Takes};
use self::queue::Queue;
use self::segment::Segment;
pub use self::settings::File;
pub(crate) use self::settings::Spillable;
use super::{Capacity, Channel, ChannelContext, CheckpointStore, Commit, Put, Take, TakeId, Usage};
use crate::event::{BoxError, Cursor};
use crate::storage::{Disk, RealDisk};

/// The largest segment. It bounds the time of a start, which reads up to two segments before it
/// delivers, and the delay in freeing disk space, which happens one segment at a time.
const SEGMENT_BYTES: u64 = 64 << 20;

/// The folder of a channel without `dataDirs`. A memory channel spills to the same folder, so a
/// channel whose type is changed finds its events.
fn default_folder(context: &ChannelContext) -> Option<PathBuf> {
    context.state_dir().map(Path::to_owned)
}

pub(super) fn has_segments(folder: &Path) -> io::Result<bool> {
    Ok(folder.exists()
        && RealDisk.list(folder)?.iter().any(|path| Segment::from_path(path).is_some()))
}

/// Whether a channel has been opened in `folders`. A bare mount point, for one, has not.
pub(super) fn has_been_opened(folders: &[PathBuf]) -> bool {
    let takes = format!("{}.0", Takes::FILE_NAME);
    folders
        .iter()
        .any(|folder| folder.join(&takes).exists() || has_segments(folder).unwrap_or(true))
}

/// The log in `folders` with no limits, for a spill or for a backlog that is only drained.
pub(super) fn unlimited(folders: Vec<PathBuf>) -> Box<dyn Channel> {
    let layout =
        Layout { folders, segment_bytes: SEGMENT_BYTES, max_bytes: u64::MAX, min_free_bytes: 0 };
    Box::new(FileChannel { layout, capacity: Capacity::new(Usage::default()), queue: None })
}

struct FileChannel {
    /// If it names no folders, the channel uses the state folder.
    layout: Layout,
    capacity: Capacity,
    queue: Option<Queue>,
}

impl FileChannel {
    fn queue(&self) -> &Queue {
        self.queue.as_ref().expect("a channel is opened before it is used")
    }
}

impl Channel for FileChannel {
    fn open(&mut self, context: ChannelContext) -> Result<(), BoxError> {
        let layout = &mut self.layout;
        let import = if layout.folders.is_empty() {
            let missing = "it has no folder; set `dataDirs`, or give the agent a state folder";
            layout.folders.push(default_folder(&context).ok_or(missing)?);
            FlumeImport::find(flume::default_folder().as_slice())?
        } else {
            FlumeImport::find(&layout.folders)?
        };
        let queue = Queue::start(layout.clone(), self.capacity.clone(), context)?;
        import.import_into(&queue.log)?;
        self.queue = Some(queue);
        Ok(())
    }

    fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    fn put(&self, Put { batch, token, source, mark, permit }: Put) -> Commit {
        let change = mark.map_or(MarkChange::None, |mark| MarkChange::Mark(source, mark));
        self.queue().log.put(batch, change, token, permit)
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        Ok(self.queue().log.take(limit)?)
    }

    fn written(&self, take: TakeId) {
        self.queue().log.written(take);
    }

    fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        self.queue().log.commit(sink, takes, cursor)
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        self.queue().log.roll_back(takes);
    }

    fn truncate(&self, take: TakeId, events: usize) -> bool {
        self.queue().log.truncate(take, events as u64)
    }

    fn backlog(&self) -> u64 {
        self.queue().log.backlog()
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        Some(&*self.queue.as_ref()?.log)
    }

    fn survives_stop(&self) -> bool {
        true
    }

    fn folders(&self) -> Vec<PathBuf> {
        self.layout.folders.clone()
    }

    fn close(&self) -> Result<(), BoxError> {
        self.queue().close()
    }
}
