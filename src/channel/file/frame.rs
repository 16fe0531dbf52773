//! The checksummed frames of which every file of a channel consists.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::storage::DiskFile;

const MAGIC: &[u8; 4] = b"FLMX";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 32;
const READ_AHEAD: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameKind {
    /// A whole put, or the last part of one.
    Put = 1,
    /// A part of a put that goes on in the next frame.
    Part = 2,
    /// Written after a sync, so what lies before it cannot be a torn write.
    Synced = 3,
    /// A snapshot in a [`CheckpointFile`](super::checkpoint_file::CheckpointFile).
    Snapshot = 4,
}

/// The fields of a frame's header that do not follow from its payload.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameHeader {
    pub(super) kind: FrameKind,
    /// The number of the first event, or a snapshot's generation.
    pub(super) number: u64,
    pub(super) events: u32,
}

impl FrameHeader {
    pub(super) fn without_events(kind: FrameKind, number: u64) -> Self {
        Self { kind, number, events: 0 }
    }

    pub(super) fn end(self) -> u64 {
        self.number.saturating_add(self.events.into())
    }

    /// Appends a frame to `out`, a buffer that will be written at `offset` in the file with `serial`.
    pub(super) fn write_frame(
        self,
        (serial, offset): (u64, u64),
        out: &mut Vec<u8>,
        payload: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        payload(out);
        let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
        let mut fields = &mut *header;
        fields.put_slice(MAGIC);
        fields.put_u16_le(VERSION);
        fields.put_u16_le(self.kind as u16);
        fields.put_u64_le(self.number);
        fields.put_u32_le(self.events);
        fields.put_u32_le(payload.len() as u32);
        fields.put_u32_le(crc32fast::hash(payload));
        let checksum = header_checksum(header, serial, offset + start as u64);
        header[HEADER_BYTES - 4..].copy_from_slice(&checksum);
    }
}

/// The checksum also covers the frame's serial and offset, so that a copy of a frame inside an
/// event's body, or in a stale disk block, fails the check.
fn header_checksum(header: &[u8], serial: u64, offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..HEADER_BYTES - 4]);
    hasher.update(&serial.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    hasher.finalize().to_le_bytes()
}

pub(super) enum FrameRead {
    Frame(FrameHeader, Vec<u8>),
    Unreadable,
}

/// Reads the frames of one file, and finds the next after any damage.
pub(super) struct FrameReader {
    file: Box<dyn DiskFile>,
    serial: u64,
    /// A read-ahead buffer, so that small frames do not cost a system call each.
    ahead: Vec<u8>,
    ahead_offset: u64,
}

impl FrameReader {
    pub(super) fn new(file: Box<dyn DiskFile>, serial: u64) -> Self {
        Self { file, serial, ahead: Vec::new(), ahead_offset: 0 }
    }

    pub(super) fn file(&self) -> &dyn DiskFile {
        &*self.file
    }

    /// Reads the frame or the damaged bytes at the start of `rest`, and advances `rest` past them.
    pub(super) fn next(&mut self, rest: &mut Range<u64>) -> io::Result<Option<FrameRead>> {
        if rest.is_empty() {
            return Ok(None);
        }
        let Some((header, length, checksum)) = self.header(rest)? else {
            rest.start = self.find_magic(rest.start + 1..rest.end)?;
            return Ok(Some(FrameRead::Unreadable));
        };
        let start = rest.start + HEADER_BYTES as u64;
        let end = start + length as u64;
        let payload = match length {
            _ if end > rest.end => None,
            ..READ_AHEAD => Some(self.peek(&(start..rest.end), length)?[..length].to_vec()),
            _ => Some(self.file.read(start, length)?),
        };
        rest.start = end.min(rest.end);
        let payload = payload.filter(|payload| crc32fast::hash(payload) == checksum);
        Ok(Some(payload.map_or(FrameRead::Unreadable, |payload| FrameRead::Frame(header, payload))))
    }

    /// Parses the header at the start of `rest` into its fields, payload length and payload checksum.
    fn header(&mut self, rest: &Range<u64>) -> io::Result<Option<(FrameHeader, usize, u32)>> {
        let serial = self.serial;
        let header = self.peek(rest, HEADER_BYTES)?.get(..HEADER_BYTES);
        let intact =
            header.filter(|header| header.ends_with(&header_checksum(header, serial, rest.start)));
        let Some(mut fields) = intact.and_then(|header| header.strip_prefix(MAGIC)) else {
            return Ok(None);
        };
        let kind = match (fields.get_u16_le(), fields.get_u16_le()) {
            (VERSION, 1) => FrameKind::Put,
            (VERSION, 2) => FrameKind::Part,
            (VERSION, 3) => FrameKind::Synced,
            (VERSION, 4) => FrameKind::Snapshot,
            (version, _) => {
                return Err(io::Error::other(format!(
                    "the channel's files are in format {version}, and this release reads format \
                     {VERSION}; run the newer flumix that wrote them"
                )));
            }
        };
        let header = FrameHeader { kind, number: fields.get_u64_le(), events: fields.get_u32_le() };
        Ok(Some((header, fields.get_u32_le() as usize, fields.get_u32_le())))
    }

    fn find_magic(&mut self, mut rest: Range<u64>) -> io::Result<u64> {
        loop {
            let bytes = self.peek(&rest, HEADER_BYTES)?;
            match memchr::memmem::find(bytes, MAGIC) {
                _ if bytes.len() < HEADER_BYTES => return Ok(rest.end),
                Some(index) => return Ok(rest.start + index as u64),
                None => rest.start += (bytes.len() - MAGIC.len()) as u64,
            }
        }
    }

    /// Returns the first bytes of `rest`: at least `wanted`, unless `rest` is shorter.
    fn peek(&mut self, rest: &Range<u64>, wanted: usize) -> io::Result<&[u8]> {
        let held = self.ahead_offset..self.ahead_offset + self.ahead.len() as u64;
        if rest.start < held.start || rest.start + wanted as u64 > held.end {
            let length = (rest.end - rest.start).min(READ_AHEAD as u64);
            self.ahead = self.file.read(rest.start, length as usize)?;
            self.ahead_offset = rest.start;
        }
        Ok(&self.ahead[(rest.start - self.ahead_offset) as usize..])
    }
}
