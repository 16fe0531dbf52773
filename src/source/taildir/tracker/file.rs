//! The state of one followed file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::preallocation::Preallocation;
use crate::codec::MAX_MARK_BYTES;
use crate::source::files::{Stamp, Stream};

/// A device number and an inode number.
pub(super) type FileKey = (u64, u64);

pub(crate) fn key_of(metadata: &Metadata) -> FileKey {
    (metadata.dev(), metadata.ino())
}

pub(super) struct TailedFile {
    pub(super) stream: Stream,
    /// `None` until the file of a saved stream is found again.
    pub(super) key: Option<FileKey>,
    /// `None` if no group matches the file any more. Its position is kept, but it is not read.
    pub(super) group: Option<usize>,
    pub(super) stamp: Stamp,
    /// When the stamp last changed.
    pub(super) changed: Instant,
    /// Whether a read since that change found no more to send.
    pub(super) drained: bool,
    /// Whether the file is yet to be admitted for reading.
    pub(super) is_new: bool,
    pub(super) deleted: bool,
    /// Whether the file has been seen since the latest scan began.
    pub(super) seen: bool,
    pub(super) missing_since: Option<Instant>,
    /// If the file is a copy, what its truncated original had after the copy's end.
    pub(super) rescued: Box<[u8]>,
    pub(super) preallocation: Preallocation,
    /// The file's first bytes, once reading has passed its start.
    pub(super) head: Option<[u8; MAX_MARK_BYTES]>,
    /// How many bytes at the stream's offset belong to no event, as a byte order mark does.
    pub(super) skipped: u64,
}

impl TailedFile {
    pub(super) fn new(stream: Stream, group: Option<usize>) -> Self {
        Self {
            stream,
            key: None,
            group,
            stamp: Stamp::UNSEEN,
            changed: Instant::now(),
            drained: false,
            is_new: false,
            deleted: false,
            seen: false,
            missing_since: None,
            rescued: Box::default(),
            preallocation: Preallocation::default(),
            head: None,
            skipped: 0,
        }
    }

    /// The file's size without its padding.
    pub(super) fn text_end(&self) -> u64 {
        self.preallocation.text_end(self.stamp.size)
    }

    /// The offset at which the file's content ends, counting the rescued bytes.
    pub(super) fn end(&self) -> u64 {
        self.text_end() + self.rescued.len() as u64
    }

    pub(super) fn unread(&self) -> u64 {
        self.group.map_or(0, |_| self.end().saturating_sub(self.stream.offset + self.skipped))
    }

    pub(super) fn restamp(&mut self, metadata: &Metadata) {
        let stamp = Stamp::of(metadata);
        if self.stamp.size != stamp.size {
            self.rescued = Box::default();
        }
        if self.stamp != stamp {
            self.stamp = stamp;
            self.changed = Instant::now();
            self.drained = false;
        }
    }
}
