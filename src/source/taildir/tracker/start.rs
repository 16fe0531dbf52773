//! Decides where each file is first read: at a saved position, at Flume's, at its end, or at 0.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::{Tailed, Tracker};
use crate::source::PollContext;
use crate::source::files::{Fingerprint, Record, Stream, StreamId};
use crate::source::held::HeldFile;
use crate::source::taildir::positions::{FlumeEntry, History};

/// A file born this shortly before the last save may not have been noticed by then.
const NOTICE_TIME: Duration = Duration::from_secs(60);

/// Moves a record to `offset`, if the file is that long.
fn place(record: &mut Record, handle: &File, offset: u64) -> Option<()> {
    (record.fingerprint, record.offset, record.pieces) =
        (Fingerprint::take(handle, offset).ok()??, offset, 0);
    Some(())
}

/// Up to `limit` bytes before `offset`.
fn before(handle: &File, offset: u64, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; offset.min(limit) as usize];
    handle.read_exact_at(&mut bytes, offset.saturating_sub(limit)).ok().map(|()| bytes)
}

impl Tracker {
    pub(crate) fn restore(
        &mut self,
        history: History,
        held: &[HeldFile],
        context: &PollContext,
    ) -> io::Result<()> {
        for stream in self.streams.recover(history.records, context)? {
            let id = stream.record.id;
            self.unbound.insert((stream.record.identity.inode, id));
            let group = self.groups.find(&stream.record.path);
            self.files.insert(id, Tailed::new(stream, group));
        }
        let last_saved = self.files.keys().next_back().copied();
        while self.scan_step(Instant::now()) {}
        self.take_over(held);
        // What the journal and the marks have added is not saved yet.
        self.dirty = true;
        let mut imported = HashSet::new();
        if let Some((entries, written)) = history.foreign {
            // The other program has been through those truncations.
            std::mem::take(&mut self.truncated).into_iter().for_each(|id| self.remove(id));
            imported = self.import(entries, written, context);
        }
        self.follow_truncations();
        if self.settings.skip_to_end {
            // Marks alone show that the source has run, but not when.
            let saved = history.saved.or(last_saved.map(|_| SystemTime::UNIX_EPOCH));
            let saved = saved.into_iter().chain(held.iter().map(|file| file.since)).min();
            let unsaved = |id: &StreamId| Some(*id) > last_saved && !imported.contains(id);
            for id in Vec::from_iter(self.newcomers.iter().copied().filter(unsaved)) {
                self.skip_unless_new(id, saved);
            }
        }
        self.admit_newcomers();
        self.ready
            .make_contiguous()
            .sort_by_cached_key(|id| self.files.get(id).map(|it| it.stamp.modified));
        Ok(())
    }

    /// Gives files the positions that Flume saved for them, and tells which.
    fn import(
        &mut self,
        entries: Vec<FlumeEntry>,
        written: SystemTime,
        context: &PollContext,
    ) -> HashSet<StreamId> {
        let by_inode: HashMap<_, _> = self.by_key.iter().map(|(key, id)| (key.1, *id)).collect();
        let held: HashMap<_, _> =
            context.resume_points().into_iter().map(|it| (it.mark.stream, it.offset)).collect();
        let is_wide = self.settings.read.input_charset.is_wide();
        let import = |entry: FlumeEntry| {
            let id = *by_inode.get(&entry.inode)?;
            let handle = self.handle(id).ok()??;
            let (metadata, file) = (handle.metadata().ok()?, self.files.get_mut(&id)?);
            let same_file = match metadata.created().ok() {
                Some(born) => born <= written,
                None => *file.stream.record.path == *Path::new(&entry.file),
            };
            // A position in the middle of a line belongs to content that has been replaced.
            let ends_line = is_wide
                || entry.pos == metadata.len()
                || before(&handle, entry.pos, 1)?.first().is_none_or(|&last| last == b'\n');
            let in_channels = held.get(id.to_string().as_str()).is_some_and(|&at| at >= entry.pos);
            if same_file && ends_line && !in_channels && file.stream.next_cut().is_none() {
                place(&mut file.stream.record, &handle, entry.pos)?;
                file.stream = Stream::from(file.stream.record.clone());
                self.admit(id);
            }
            Some(id)
        };
        entries.into_iter().filter_map(import).collect()
    }

    /// Skips a file's content, unless the file has appeared since positions were `saved`.
    fn skip_unless_new(&mut self, id: StreamId, saved: Option<SystemTime>) -> Option<()> {
        let handle = self.handle(id).ok()??;
        let metadata = handle.metadata().ok()?;
        let changed = metadata.modified().ok()? + NOTICE_TIME;
        if saved.is_none_or(|saved| changed < saved) {
            let mut record = self.files.get(&id)?.stream.record.clone();
            self.skip(&mut record, &handle, metadata.len());
            self.files.get_mut(&id)?.stream = record.into();
            self.admit(id);
        }
        Some(())
    }

    pub(super) fn skip_if_old(&self, record: &mut Record, handle: &File, metadata: &Metadata) {
        let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok());
        if self.settings.ignore_older_than.is_some_and(|limit| age > Some(limit.0)) {
            self.skip(record, handle, metadata.len());
        }
    }

    /// Moves a record past the last complete line.
    fn skip(&self, record: &mut Record, handle: &File, size: u64) -> Option<()> {
        if self.settings.read.input_charset.is_wide() {
            return place(record, handle, size & !1);
        }
        let end = before(handle, size, 64 << 10)?;
        let unfinished = end.iter().rev().take_while(|&&byte| byte != b'\n').count();
        place(record, handle, size - unfinished as u64)
    }
}
