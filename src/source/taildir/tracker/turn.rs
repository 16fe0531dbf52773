//! One file's turn to be read.
//!
//! Nothing is kept from one turn to the next: an unfinished line or record stays in the file and is
//! read again. So memory does not grow with the number of files, and a stop splits nothing.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt;

use super::{GRACE, Tracker};
use crate::codec::{Flush, Framer, Frames};
use crate::event::{Batch, Mark};
use crate::source::files::{Fingerprint, StreamId, read_at};
use crate::storage::PathContext;

/// A file that begins with this many NULs was truncated under a writer that kept its offset.
const HOLE: [u8; 8] = [0; 8];

impl Tracker {
    /// Reads from the file that is next. `None` if no file has anything.
    pub(crate) fn take_turn(&mut self, framer: &mut Framer) -> Option<Vec<(Batch, Mark)>> {
        let id = self.ready.pop_front()?;
        Some(self.turn_of(id, framer, false))
    }

    /// Reads from a deleted file, which the next run could not. `None` if none has anything left.
    pub(crate) fn take_last_turn(&mut self, framer: &mut Framer) -> Option<Vec<(Batch, Mark)>> {
        self.check_wanted = true;
        while self.check_step() {}
        let deleted = self.deleted.iter().copied();
        let deleted = Vec::from_iter(deleted.filter(|id| self.files[id].unread() > 0));
        deleted.iter().for_each(|&id| self.admit(id));
        deleted.into_iter().map(|id| self.turn_of(id, framer, true)).find(|parts| !parts.is_empty())
    }

    fn turn_of(&mut self, id: StreamId, framer: &mut Framer, last: bool) -> Vec<(Batch, Mark)> {
        let Some(file) = self.files.get_mut(&id) else { return Vec::new() };
        file.queued = false;
        if self.newcomers.contains(&id) {
            return Vec::new();
        }
        let path = file.stream.record.location().clone();
        let frames = self.read(id, framer, last).cannot("read", &path);
        let frames = self.errors.check(&path, frames).flatten();
        let (Some(mut frames), Some(file)) = (frames, self.files.get_mut(&id)) else {
            return Vec::new();
        };
        framer.report(&self.monitor);
        self.settings.read.add_file_header(&mut frames.batch, &file.stream.record.path);
        for (name, value) in file.group.iter().flat_map(|&group| &self.groups.all[group].headers) {
            frames.batch.set_missing_header(name, value);
        }
        if self.settings.byte_offset_header {
            let (mut starts, mut text) = (frames.starts.iter(), String::new());
            frames.batch.annotate(|_, headers| {
                text.clear();
                let _ = write!(text, "{}", starts.next().unwrap_or(&0));
                headers.set("byteoffset", &text);
            });
        }
        let parts = file.stream.mark(frames, self.settings.read.batch_size);
        file.drained = file.unread() == 0;
        if !file.drained {
            self.enqueue(id);
        }
        parts
    }

    fn read(
        &mut self,
        id: StreamId,
        framer: &mut Framer,
        last: bool,
    ) -> io::Result<Option<Frames>> {
        let Some(handle) = self.handle(id)? else { return Ok(None) };
        let Some(file) = self.files.get_mut(&id) else { return Ok(None) };
        file.restamp(&handle.metadata()?);
        let (mut head, is_wide) = ([0xFF; HOLE.len()], self.settings.read.input_charset.is_wide());
        let (mut offset, size) = (file.stream.offset, file.stamp.size);
        if offset == 0 || is_wide {
            handle.read_at(&mut head, 0)?;
        }
        if offset == 0 && head == HOLE {
            offset = end_of_hole(&handle)? & !u64::from(is_wide);
        }
        let (quiet, settings) = (file.changed.elapsed(), &self.settings);
        let line_timeout = match file.deleted {
            true => Some(GRACE),
            false => (settings.partial_line_timeout.into_iter())
                .chain((file.stream.record.rotations > 0).then_some(settings.idle_timeout))
                .min()
                .map(|timeout| timeout.0),
        };
        let at_end = |framer: &Framer| match framer.record_timeout() {
            _ if last || line_timeout.is_some_and(|timeout| quiet >= timeout) => Flush::All,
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
        framer.resume(&head, offset, file.stream.pieces, file.end().saturating_sub(offset));
        let frames = framer.pull(read, file.stream.next_cut(), at_end)?;

        // The old fingerprint is checked last, so that it vouches for everything read before.
        let (old, end) = (file.stream.fingerprint, frames.end.min(size));
        let grew = !frames.batch.is_empty() && end > old.length;
        let fingerprint = if grew { Fingerprint::take(&handle, end)? } else { Some(old) };
        // A stream that is past the end of its copy has no offsets for bytes added to that.
        let overtaken = file.stream.offset > old.length && size > old.length;
        match fingerprint {
            Some(fingerprint) if !overtaken && old.matches(&handle)? => {
                file.stream.fingerprint = fingerprint
            }
            _ => {
                self.truncated.push(id);
                return Ok(None);
            }
        }
        if frames.batch.is_empty() {
            file.drained = true;
            let timeouts = line_timeout.into_iter().chain(framer.record_timeout());
            let due = timeouts.min().and_then(|timeout| file.changed.checked_add(timeout));
            if let Some(due) = due.filter(|_| frames.end < file.end()) {
                self.set_timer(id, due);
            }
            return Ok(None);
        }
        Ok(Some(frames))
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
