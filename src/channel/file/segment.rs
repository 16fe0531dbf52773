//! One file of events.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::{FrameRead, FrameReader};
use super::positions::MarkChange;
use crate::event::Batch;
use crate::event::encoding::Decoder;
use crate::storage::{Disk, if_exists};

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) path: Arc<Path>,
    pub(super) serial: u64,
    /// The numbers of its synced events. Frames past them are left over from a failed write.
    pub(super) events: Range<u64>,
    pub(super) length: u64,
}

/// A position in the log, between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) serial: u64,
    pub(super) offset: u64,
    /// The number of the event that comes next.
    pub(super) event: u64,
}

impl Position {
    /// Picks the events with the numbers `events` out of `batch`, which begins at this position.
    pub(super) fn slice(self, batch: &Batch, events: Range<u64>) -> Batch {
        let mut rest = batch.clone();
        drop(rest.split_to((events.start - self.event) as usize));
        rest.split_to((events.end - events.start) as usize)
    }
}

impl Segment {
    pub(super) fn new(folder: &Path, serial: u64, first: u64) -> Self {
        let path = folder.join(format!("{serial:010}-{first}.events")).into();
        Self { path, serial, events: first..first, length: 0 }
    }

    /// Parses a segment's file name, or returns `None` for any other file. The result is empty.
    pub(super) fn from_path(path: &Path) -> Option<Self> {
        let (serial, first) =
            path.file_name()?.to_str()?.strip_suffix(".events")?.split_once('-')?;
        let segment = Self::new(path.parent()?, serial.parse().ok()?, first.parse().ok()?);
        Some(segment).filter(|segment| *segment.path == *path)
    }

    pub(super) fn start(&self) -> Position {
        Position { serial: self.serial, offset: 0, event: self.events.start }
    }

    /// The position of the first readable frame after the one at `position`, or else of the end.
    pub(super) fn next_readable(&self, disk: &dyn Disk, position: Position) -> Position {
        let end = Position { offset: self.length, event: self.events.end, ..position };
        let Ok(file) = disk.open(&self.path) else { return end };
        let mut frames = FrameReader::new(file, self.serial);
        let mut rest = position.offset..self.length;
        // The stride doubles after each error, so a dead disk gets a dozen reads, not thousands.
        let mut stride = 4096;
        loop {
            let offset = rest.start;
            match frames.next(&mut rest) {
                Ok(Some(FrameRead::Frame(header, _)))
                    if (position.event + 1..end.event).contains(&header.number) =>
                {
                    return Position { offset, event: header.number, ..position };
                }
                Ok(Some(_)) => {}
                Ok(None) => return end,
                Err(_) => {
                    rest.start = offset + stride;
                    stride *= 2;
                }
            }
        }
    }

    /// Copies `bytes` into a `.damaged` file beside the segment, and returns its path.
    pub(super) fn copy_damaged(&self, disk: &dyn Disk, bytes: Range<u64>) -> io::Result<PathBuf> {
        const CHUNK: u64 = 1 << 20;
        let path = self.path.with_extension(format!("{}.damaged", bytes.start));
        let from = disk.open(&self.path)?;
        let to = disk.open_writable(&path)?;
        for offset in bytes.clone().step_by(CHUNK as usize) {
            let chunk = from.read(offset, (bytes.end - offset).min(CHUNK) as usize)?;
            to.write(offset - bytes.start, &chunk)?;
        }
        to.sync().map(|()| path)
    }
}

/// Reads the events of one segment, which may still be growing.
pub(super) struct SegmentReader {
    /// `None` if the file is gone.
    frames: Option<FrameReader>,
    /// The file's length when it was last looked at.
    length: u64,
}

impl SegmentReader {
    pub(super) fn open(disk: &dyn Disk, segment: &Segment) -> io::Result<Self> {
        let file = if_exists(disk.open(&segment.path))?;
        Ok(Self { frames: file.map(|file| FrameReader::new(file, segment.serial)), length: 0 })
    }

    /// Advances `position` by at least one event, so it must not be at the segment's end. Returns
    /// the events that it passed, or `None` if they are damaged.
    pub(super) fn read(
        &mut self,
        segment: &Segment,
        position: &mut Position,
    ) -> io::Result<Option<Batch>> {
        if let Some(frames) = &mut self.frames {
            if self.length < segment.length {
                self.length = frames.file().length()?;
            }
            let mut rest = position.offset..segment.length.min(self.length);
            let mut start = rest.start;
            while let Some(read) = frames.next(&mut rest)? {
                if let FrameRead::Frame(header, payload) = read
                    && header.end() <= segment.events.end
                {
                    if header.number > position.event {
                        position.offset = start;
                        position.event = header.number;
                        return Ok(None);
                    }
                    if header.number == position.event
                        && header.events > 0
                        && let Some(batch) = decode_events(payload, header.events)
                    {
                        position.offset = rest.start;
                        position.event = header.end();
                        return Ok(Some(batch));
                    }
                }
                start = rest.start;
            }
            position.offset = rest.start;
        }
        position.event = segment.events.end;
        Ok(None)
    }
}

fn decode_events(payload: Vec<u8>, count: u32) -> Option<Batch> {
    let mut input = Decoder(&payload);
    MarkChange::decode(&mut input)?;
    let start = payload.len() - input.0.len();
    Batch::decode(payload, start, count as usize)
}
