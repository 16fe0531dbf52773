//! The followed files, with the indexes and queues that must stay in step with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::file::{FileKey, TailedFile, key_of};
use super::handles::Handles;
use super::queue::ReadQueue;
use super::stems::StemIndex;
use crate::event::Mark;
use crate::lifecycle::Monitor;
use crate::metrics::{BYTES_LOST, FILES_FOLLOWED, FILES_OPEN, LAG_BYTES};
use crate::source::PollContext;
use crate::source::files::{PathErrors, Record, StreamId, Streams, open};

pub(crate) struct FileTable {
    /// The values are boxed, because the nodes of a tree whose keys only rise stay half empty.
    files: BTreeMap<StreamId, Box<TailedFile>>,
    by_key: HashMap<FileKey, StreamId>,
    pub(super) stems: StemIndex,
    pub(super) handles: Handles,

    pub(super) reads: ReadQueue,
    /// The new files that have had content, and so are ready to be compared with others.
    pub(super) unadmitted: BTreeSet<StreamId>,
    /// The streams whose files were found truncated, and whose copies are yet to be looked for.
    pub(super) truncated: Vec<StreamId>,
    /// Whether the table is known to be out of date, so that the next scan should start early.
    pub(super) needs_scan: bool,

    pub(crate) streams: Streams,
    /// The streams that have begun, moved or ended, and must be journaled before the next read.
    pub(crate) unjournaled: BTreeSet<StreamId>,
    /// Whether any record has changed since the last save.
    pub(crate) dirty: bool,
    pub(crate) errors: PathErrors,
    pub(super) monitor: Monitor,
}

impl FileTable {
    pub(super) fn new(max_open: Option<NonZeroUsize>, monitor: &Monitor) -> Self {
        Self {
            files: BTreeMap::new(),
            by_key: HashMap::new(),
            stems: StemIndex::default(),
            handles: Handles::new(max_open),
            reads: ReadQueue::default(),
            unadmitted: BTreeSet::new(),
            truncated: Vec::new(),
            needs_scan: false,
            streams: Streams::default(),
            unjournaled: BTreeSet::new(),
            dirty: false,
            errors: PathErrors::new(monitor),
            monitor: monitor.clone(),
        }
    }

    pub(super) fn get(&self, id: StreamId) -> Option<&TailedFile> {
        self.files.get(&id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: StreamId) -> Option<&mut TailedFile> {
        self.files.get_mut(&id).map(Box::as_mut)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (StreamId, &TailedFile)> {
        self.files.iter().map(|(&id, file)| (id, &**file))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut TailedFile> {
        self.files.values_mut().map(Box::as_mut)
    }

    pub(crate) fn record(&self, id: StreamId) -> Option<&Record> {
        self.get(id).map(|file| &file.stream.record)
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.files.values().map(|file| file.stream.record.clone()).collect()
    }

    pub(super) fn with_key(&self, key: FileKey) -> Option<StreamId> {
        self.by_key.get(&key).copied()
    }

    /// The stream of the file that `metadata` describes, if that file is followed.
    pub(super) fn find(&self, metadata: &Metadata) -> Option<StreamId> {
        let id = self.with_key(key_of(metadata))?;
        self.record(id)?.identity.matches(metadata).then_some(id)
    }

    pub(super) fn insert(&mut self, file: TailedFile) {
        self.files.insert(file.stream.record.id, Box::new(file));
    }

    /// Ties a stream to the file with `key`. Returns the stream that had that key before.
    pub(super) fn bind(&mut self, id: StreamId, key: FileKey) -> Option<StreamId> {
        self.get_mut(id)?.key = Some(key);
        self.by_key.insert(key, id)
    }

    /// Makes a stream's file count as unknown when it is next seen.
    pub(super) fn unbind(&mut self, id: StreamId) {
        if let Some(key) = self.get(id).and_then(|file| file.key)
            && self.with_key(key) == Some(id)
        {
            self.by_key.remove(&key);
        }
    }

    /// A stream's file, which is reopened if need be. Returns `None` if it has moved.
    pub(super) fn open(&mut self, id: StreamId) -> io::Result<Option<Arc<File>>> {
        if let Some(handle) = self.handles.get(id) {
            return Ok(Some(handle.clone()));
        }
        let Some(TailedFile { stream, key, .. }) = self.get(id) else { return Ok(None) };
        let is_same = |found| *key == Some(key_of(found)) && stream.record.identity.matches(found);
        match open(stream.record.location()).and_then(|handle| Ok((handle.metadata()?, handle))) {
            Ok((metadata, handle)) if is_same(&metadata) => Ok(Some(self.keep_open(id, handle))),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                self.needs_scan = true;
                Ok(None)
            }
        }
    }

    pub(super) fn keep_open(&mut self, id: StreamId, handle: File) -> Arc<File> {
        // A deleted file could not be reopened. Of the rest, old and fully read ones close first.
        self.handles.insert(id, handle, |id| {
            let file = self.files.get(&id).filter(|file| !file.deleted)?;
            Some((file.unread() > 0, file.stamp.modified))
        })
    }

    /// Each open file with its record.
    pub(crate) fn open_files(&self) -> impl Iterator<Item = (&Arc<File>, &Record)> {
        self.iter().filter_map(|(id, file)| Some((self.handles.get(id)?, &file.stream.record)))
    }

    /// Records a file's present size, and queues the work that it calls for.
    pub(super) fn update(&mut self, id: StreamId, metadata: &Metadata) {
        let Some(file) = self.get_mut(id) else { return };
        file.restamp(metadata);
        file.missing_since = None;
        if file.stamp.size < file.stream.fingerprint.length {
            self.truncated.push(id);
        } else if file.is_new && file.stamp.size > 0 {
            self.unadmitted.insert(id);
        } else if !file.is_new && !file.drained {
            self.enqueue(id);
        }
    }

    /// Lets a file be read, and count as a possible original of later files.
    pub(super) fn admit(&mut self, id: StreamId) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.is_new = false;
        self.stems.insert(id, &file.stream.record.path);
        self.unadmitted.remove(&id);
        self.enqueue(id);
    }

    pub(super) fn enqueue(&mut self, id: StreamId) {
        if self.get(id).is_some_and(|file| file.group.is_some()) {
            self.reads.push(id);
        }
    }

    pub(super) fn read_oldest_first(&mut self) {
        self.reads.sort_by_key(|id| self.files.get(id).map(|file| file.stamp.modified));
    }

    /// Has a stream's record journaled and saved, because the stream has begun, moved or ended.
    pub(super) fn journal(&mut self, id: StreamId) {
        self.unjournaled.insert(id);
        self.dirty = true;
    }

    /// Moves a stream's acknowledged offset up to `mark`.
    pub(crate) fn advance(&mut self, mark: &Mark) {
        if let Some(file) = mark.stream.parse().ok().and_then(|id| self.get_mut(id)) {
            file.stream.advance(mark);
            self.dirty = true;
        }
    }

    /// Takes every stream back to its acknowledged offset.
    pub(crate) fn rewind(&mut self, context: &PollContext) -> io::Result<()> {
        for stream in self.streams.recover(self.records(), context)? {
            let id = stream.record.id;
            if let Some(file) = self.get_mut(id) {
                file.stream = stream;
                file.drained = false;
                self.enqueue(id);
            }
        }
        Ok(())
    }

    /// Ends a stream whose content is gone, and reports its unread bytes as lost.
    pub(super) fn remove(&mut self, id: StreamId) {
        if let Some(file) = self.get(id)
            && let unread @ 1.. = file.unread()
        {
            let path = &file.stream.record.path;
            let message = format_args!("gave up {unread} unread bytes of {path:?}");
            self.monitor.report(BYTES_LOST, unread as usize, message);
        }
        self.discard(id);
    }

    /// Ends a stream without reporting a loss, for when the file's size says nothing about one.
    pub(super) fn discard(&mut self, id: StreamId) {
        self.unbind(id);
        if self.files.remove(&id).is_some() {
            self.handles.close(id);
            self.stems.remove(id);
            self.unadmitted.remove(&id);
            self.streams.end(id);
            self.journal(id);
        }
    }

    pub(super) fn set_gauges(&self) {
        self.monitor.counter(LAG_BYTES).set(self.iter().map(|(_, file)| file.unread()).sum());
        self.monitor.counter(FILES_FOLLOWED).set(self.files.len() as u64);
        self.monitor.counter(FILES_OPEN).set(self.handles.ids().len() as u64);
    }
}
