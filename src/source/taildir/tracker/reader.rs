//! Reads one batch of events from a file.
//!
//! Nothing is kept from one read to the next: an unfinished line or record stays in the file and is
//! read again. So memory does not grow with the number of files, and a stop splits nothing.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::{FileTable, GRACE, Groups, TailDir, TailedFile};
use crate::codec::{Flush, Framer, Frames, MAX_MARK_BYTES};
use crate::event::{Batch, Mark};
use crate::source::files::{Fingerprint, StreamId, read_at};
use crate::storage::PathContext;

/// A file that begins with this many NULs was truncated under a writer that kept its offset.
const HOLE: [u8; 8] = [0; 8];

pub(super) struct Reader {
    settings: TailDir,
    group_headers: Vec<Vec<(String, String)>>,
}

impl Reader {
    pub(super) fn new(settings: &TailDir, groups: &Groups) -> Self {
        let group_headers = groups.all.iter().map(|group| group.headers.clone()).collect();
        Self { settings: settings.clone(), group_headers }
    }

    /// Reads a file's next events, and queues it again if it has more. With `flush`, an
    /// unterminated last line is sent without waiting for its end.
    pub(super) fn read(
        &self,
        id: StreamId,
        files: &mut FileTable,
        framer: &mut Framer,
        flush: bool,
    ) -> Option<(Batch, Mark)> {
        let file = files.get(id).filter(|file| !file.is_new)?;
        let path = file.stream.record.location().clone();
        let frames = self.read_frames(id, files, framer, flush).cannot("read", &path);
        let mut frames = files.errors.check(&path, frames)??;
        framer.report(&files.monitor);
        let file = files.get_mut(id)?;
        self.add_headers(&mut frames, file);
        let marked = file.stream.mark(frames);
        file.drained = file.unread() == 0;
        if !file.drained {
            files.enqueue(id);
        }
        marked
    }

    /// Returns `None` if the file has moved, was truncated, or has no complete event.
    fn read_frames(
        &self,
        id: StreamId,
        files: &mut FileTable,
        framer: &mut Framer,
        flush: bool,
    ) -> io::Result<Option<Frames>> {
        let Some(handle) = files.open(id)? else { return Ok(None) };
        let Some(file) = files.get_mut(id) else { return Ok(None) };
        file.restamp(&handle.metadata()?);
        if file.preallocation.refresh(&handle, file.stamp, &self.settings.read)? {
            file.changed = Instant::now();
        }
        self.resume(framer, file, &handle)?;
        let size = file.text_end();
        let quiet = file.changed.elapsed();
        let line_timeout = self.line_timeout(file);
        let at_end = |framer: &Framer| match framer.record_timeout() {
            _ if flush || line_timeout.is_some_and(|timeout| quiet >= timeout) => Flush::All,
            Some(timeout) if quiet >= timeout => Flush::Record,
            _ => Flush::Nothing,
        };
        let read = |buffer: &mut Vec<u8>, at: u64, limit: usize| match at.checked_sub(size) {
            None => read_at(&handle, buffer, at, (size - at).min(limit as u64) as usize),
            Some(past) => {
                let rescued = file.rescued.get(past as usize..).unwrap_or_default();
                buffer.write(&rescued[..limit.min(rescued.len())])
            }
        };
        let frames = framer.pull(read, file.stream.next_cut(), at_end)?;

        let old = file.stream.fingerprint;
        let end = frames.end.min(size);
        let grew = !frames.batch.is_empty() && end > old.length;
        let new = if grew { Fingerprint::take(&handle, end)? } else { Some(old) };
        // If a copy grows after its rescued bytes were read, its new bytes have no offsets left.
        let overtaken = file.stream.offset > old.length && size > old.length;
        // The old fingerprint is checked last, to prove that no truncation came before the reads.
        match new {
            Some(new) if !overtaken && old.matches(&handle)? => file.stream.fingerprint = new,
            _ => {
                files.truncated.push(id);
                return Ok(None);
            }
        }
        let next_poll = file.preallocation.next_poll();
        if !frames.batch.is_empty() {
            file.skipped = 0;
            if let Some(due) = next_poll {
                files.reads.set_timer(id, due);
            }
            return Ok(Some(frames));
        }
        file.drained = true;
        file.skipped = frames.end - file.stream.offset;
        let timeout = line_timeout.into_iter().chain(framer.record_timeout()).min();
        let flush_due =
            timeout.filter(|_| frames.end < file.end()).and_then(|it| file.changed.checked_add(it));
        if let Some(due) = flush_due.into_iter().chain(next_poll).min() {
            files.reads.set_timer(id, due);
        }
        Ok(None)
    }

    /// Points `framer` at the stream's offset, or past the hole if the file begins with one.
    fn resume(&self, framer: &mut Framer, file: &mut TailedFile, handle: &File) -> io::Result<()> {
        let mut offset = file.stream.offset;
        let mut head = file.head.unwrap_or([0; MAX_MARK_BYTES]);
        if offset == 0 {
            let mut start = [0xFF; HOLE.len()];
            handle.read_at(&mut start, 0)?;
            if start == HOLE && file.text_end() > 0 {
                offset = end_of_hole(handle)?;
                offset -= offset % self.settings.read.unit_bytes(handle)? as u64;
            }
        } else if file.head.is_none() {
            handle.read_at(&mut head, 0)?;
            file.head = Some(head);
        }
        framer.resume(&head, offset, file.stream.pieces, file.end().saturating_sub(offset));
        Ok(())
    }

    /// How long `file` must be unchanged before its unterminated last line is sent, if ever.
    fn line_timeout(&self, file: &TailedFile) -> Option<Duration> {
        let if_rotated = (file.stream.record.rotations > 0).then_some(self.settings.idle_timeout);
        let shortest = self.settings.partial_line_timeout.into_iter().chain(if_rotated).min();
        if file.deleted { Some(GRACE) } else { shortest.map(|timeout| timeout.0) }
    }

    fn add_headers(&self, frames: &mut Frames, file: &TailedFile) {
        self.settings.read.add_file_header(&mut frames.batch, &file.stream.record.path);
        for (name, value) in file.group.iter().flat_map(|&group| &self.group_headers[group]) {
            frames.batch.set_missing_header(name, value);
        }
        if self.settings.byte_offset_header {
            let mut starts = frames.starts.iter();
            let mut text = String::new();
            frames.batch.annotate(|_, headers| {
                text.clear();
                let _ = write!(text, "{}", starts.next().unwrap_or(&0));
                headers.set("byteoffset", &text);
            });
        }
    }
}

/// The offset of the first byte that is not NUL.
fn end_of_hole(handle: &File) -> io::Result<u64> {
    let mut offset = rustix::fs::seek(handle, rustix::fs::SeekFrom::Data(0)).unwrap_or(0);
    let mut block = vec![0; 64 << 10];
    loop {
        let count = handle.read_at(&mut block, offset)?;
        let nuls = block[..count].iter().take_while(|&&byte| byte == 0).count();
        offset += nuls as u64;
        if count == 0 || nuls < count {
            return Ok(offset);
        }
    }
}
