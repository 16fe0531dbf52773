//! One file's turn to be read.
//!
//! Nothing is kept from one turn to the next: an unfinished line or record stays in the file and is
//! read again. So memory does not grow with the number of files, and a stop splits nothing.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use super::{GRACE, Tailed, Tracker, key_of};
use crate::codec::{Flush, Framer, Frames};
use crate::event::{Batch, Mark};
use crate::source::files::{Fingerprint, StreamId, open, read_at};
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
        self.check_open_files();
        let deleted = self.files.iter().filter(|(_, file)| file.deleted && file.unread() > 0);
        let deleted = Vec::from_iter(deleted.map(|(id, _)| *id));
        self.newcomers.retain(|id| !deleted.contains(id));
        deleted.into_iter().map(|id| self.turn_of(id, framer, true)).find(|parts| !parts.is_empty())
    }

    fn turn_of(&mut self, id: StreamId, framer: &mut Framer, last: bool) -> Vec<(Batch, Mark)> {
        let Some(file) = self.files.get_mut(&id) else { return Vec::new() };
        file.queued = false;
        if self.newcomers.contains(&id) {
            return Vec::new();
        }
        let path = file.stream.safe.location().to_owned();
        let frames = self.read(id, framer, last).cannot("read", &path);
        let frames = self.troubles.check(&path, frames).flatten();
        let (Some(mut frames), Some(file)) = (frames, self.files.get_mut(&id)) else {
            return Vec::new();
        };
        framer.report(&self.monitor);
        self.settings.read.add_file_header(&mut frames.batch, &file.stream.safe.path);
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

    /// The open file, or `None` if it is no longer where it was.
    pub(super) fn handle(&mut self, id: StreamId) -> io::Result<Option<Arc<File>>> {
        if let Some(handle) = self.open.get(&id) {
            return Ok(Some(handle.clone()));
        }
        let Some(file) = self.files.get(&id) else { return Ok(None) };
        match open(file.stream.safe.location()).and_then(|it| Ok((it.metadata()?, Arc::new(it)))) {
            Ok((metadata, handle))
                if file.key == Some(key_of(&metadata))
                    && file.stream.safe.identity.matches(&metadata) =>
            {
                self.hold(id, handle.clone());
                Ok(Some(handle))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                self.scan_soon();
                Ok(None)
            }
        }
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
        let line_timeout = match file {
            Tailed { deleted: true, .. } => Some(GRACE),
            _ => (settings.partial_line_timeout.into_iter())
                .chain((file.stream.safe.rotations > 0).then_some(settings.idle_timeout))
                .min()
                .map(|timeout| timeout.0),
        };
        let at_end = |framer: &Framer| match framer.record_timeout() {
            _ if last || line_timeout.is_some_and(|timeout| quiet >= timeout) => Flush::All,
            Some(timeout) if quiet >= timeout => Flush::Record,
            _ => Flush::Nothing,
        };
        let read = |buffer: &mut _, at: u64, limit: usize| {
            read_at(&handle, buffer, at, size.saturating_sub(at).min(limit as u64) as usize)
        };
        framer.resume(&head, offset, file.stream.pieces, size.saturating_sub(offset));
        let frames = framer.pull(read, file.stream.next_cut(), at_end)?;

        // The old fingerprint is checked last, so that it vouches for everything read before.
        let old = file.stream.print;
        let grew = !frames.batch.is_empty() && frames.end > old.length;
        let print = if grew { Fingerprint::take(&handle, frames.end)? } else { Some(old) };
        // A stream that is past the end of its copy has no offsets for bytes added to that.
        let overtaken = file.stream.offset > old.length && size > old.length;
        match print {
            Some(print) if !overtaken && old.fits(&handle)? => file.stream.print = print,
            _ => {
                self.truncated.push(id);
                return Ok(None);
            }
        }
        if frames.batch.is_empty() {
            file.drained = true;
            let timeouts = line_timeout.into_iter().chain(framer.record_timeout());
            let due = timeouts.min().and_then(|timeout| file.changed.checked_add(timeout));
            let due = due.filter(|_| frames.end < size).map(|due| due.max(Instant::now()));
            self.timers.extend(due.map(|due| (id, due)));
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
