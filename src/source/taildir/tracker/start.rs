//! Decides where a file without a saved position is first read: at Flume's, at its end, or at 0.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{FileTable, TailDir};
use crate::codec::LineEnd;
use crate::source::PollContext;
use crate::source::files::{Fingerprint, ReadSettings, Record, StreamId};
use crate::source::taildir::positions::FlumeEntry;

/// A file that changed less than this before the last save may not have been found by then.
const DISCOVERY_DELAY: Duration = Duration::from_secs(60);

pub(super) struct StartPolicy {
    skip_to_end: bool,
    ignore_older_than: Option<Duration>,
    read: ReadSettings,
    line_end: LineEnd,
}

impl StartPolicy {
    pub(super) fn new(settings: &TailDir) -> Self {
        Self {
            skip_to_end: settings.skip_to_end,
            ignore_older_than: settings.ignore_older_than.map(|age| age.0),
            read: settings.read.clone(),
            line_end: settings.read.line_end,
        }
    }

    /// Moves files to the positions that Flume had `written`. Returns the files that it has named.
    pub(super) fn import(
        &self,
        entries: Vec<FlumeEntry>,
        written: SystemTime,
        files: &mut FileTable,
        context: &PollContext,
    ) -> HashSet<StreamId> {
        let by_inode: HashMap<_, _> =
            files.iter().filter_map(|(id, file)| Some((file.key?.1, id))).collect();
        let held: HashMap<_, _> =
            context.resume_points().into_iter().map(|it| (it.mark.stream, it.offset)).collect();
        let import = |entry: FlumeEntry| {
            let id = *by_inode.get(&entry.inode)?;
            let handle = files.open(id).ok()??;
            let metadata = handle.metadata().ok()?;
            let stream = &mut files.get_mut(id)?.stream;
            let same_file = match metadata.created() {
                Ok(created) => created <= written,
                Err(_) => *stream.record.path == *Path::new(&entry.file),
            };
            // A position in the middle of a line belongs to content that has been replaced.
            let ends_line = self.is_wide(&handle)
                || entry.pos == metadata.len()
                || read_before(&handle, entry.pos, 1)?
                    .first()
                    .is_none_or(|&last| self.line_end.includes(last));
            let in_channels = held.get(id.to_string().as_str()).is_some_and(|&at| at >= entry.pos);
            if same_file && ends_line && !in_channels && stream.next_cut().is_none() {
                *stream = moved_to(&stream.record, &handle, entry.pos)?.into();
                files.admit(id);
            }
            Some(id)
        };
        entries.into_iter().filter_map(import).collect()
    }

    /// Applies `skipToEnd` to the new files that are `eligible`. A file that has changed since the
    /// source's `last_run` is not skipped: its lines came while the source was stopped.
    pub(super) fn skip_existing(
        &self,
        eligible: impl Fn(StreamId) -> bool,
        last_run: Option<SystemTime>,
        files: &mut FileTable,
    ) {
        let new =
            files.iter().filter(|&(id, file)| self.skip_to_end && file.is_new && eligible(id));
        for id in Vec::from_iter(new.map(|(id, _)| id)) {
            if let Ok(Some(handle)) = files.open(id)
                && let Ok(metadata) = handle.metadata()
                && let Ok(modified) = metadata.modified()
                && last_run.is_none_or(|last_run| modified + DISCOVERY_DELAY < last_run)
                && let Some(file) = files.get_mut(id)
            {
                let record = file.stream.record.clone();
                file.stream =
                    self.at_end(&record, &handle, metadata.len()).unwrap_or(record).into();
                files.admit(id);
            }
        }
    }

    /// Applies `ignoreOlderThan` to the record of a file that has just been found.
    pub(super) fn skip_if_old(&self, record: &mut Record, handle: &File, metadata: &Metadata) {
        let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok());
        if self.ignore_older_than.is_some_and(|limit| age > Some(limit))
            && let Some(skipped) = self.at_end(record, handle, metadata.len())
        {
            *record = skipped;
        }
    }

    /// Whether a file is in UTF-16, where a line does not simply end at the byte LF.
    fn is_wide(&self, handle: &File) -> bool {
        self.read.unit_bytes(handle).is_ok_and(|bytes| bytes == 2)
    }

    /// `record`, moved past the last complete line of its file.
    fn at_end(&self, record: &Record, handle: &File, size: u64) -> Option<Record> {
        let size = self.read.text_length(handle, size).ok()?;
        if self.is_wide(handle) {
            return moved_to(record, handle, size & !1);
        }
        let tail = read_before(handle, size, 64 << 10)?;
        let unfinished =
            tail.iter().rev().take_while(|&&byte| !self.line_end.includes(byte)).count();
        moved_to(record, handle, size - unfinished as u64)
    }
}

/// `record`, moved to `offset`. `None` if its file is not that long.
fn moved_to(record: &Record, handle: &File, offset: u64) -> Option<Record> {
    let fingerprint = Fingerprint::take(handle, offset).ok()??;
    Some(Record { fingerprint, offset, pieces: 0, ..record.clone() })
}

/// Reads up to `limit` bytes that end at `offset`.
fn read_before(handle: &File, offset: u64, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; offset.min(limit) as usize];
    handle.read_exact_at(&mut bytes, offset.saturating_sub(limit)).ok().map(|()| bytes)
}
