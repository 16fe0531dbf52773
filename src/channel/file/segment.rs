//! One file of events.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::{Frames, Piece};
use super::positions::Change;
use crate::event::Batch;
use crate::event::encoding::Decoder;
use crate::storage::Disk;

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) path: Arc<Path>,
    pub(super) serial: u64,
    /// The numbers of its synced events. Frames past them are left over from a failed write.
    pub(super) events: Range<u64>,
    pub(super) length: u64,
}

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) serial: u64,
    pub(super) offset: u64,
    /// The number of the event that comes next.
    pub(super) event: u64,
}

impl Place {
    /// The `events` of the batch that begins here.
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

    /// An empty segment as the name describes it, if it is the name of one.
    pub(super) fn named(path: &Path) -> Option<Self> {
        let (serial, first) =
            path.file_name()?.to_str()?.strip_suffix(".events")?.split_once('-')?;
        let segment = Self::new(path.parent()?, serial.parse().ok()?, first.parse().ok()?);
        Some(segment).filter(|segment| *segment.path == *path)
    }

    pub(super) fn start(&self) -> Place {
        Place { serial: self.serial, offset: 0, event: self.events.start }
    }

    /// The first frame after the one at `place` that the disk gives, or else the end.
    pub(super) fn next_readable(&self, disk: &dyn Disk, place: Place) -> Place {
        let end = Place { offset: self.length, event: self.events.end, ..place };
        let Ok(file) = disk.open(&self.path) else { return end };
        let (mut frames, mut rest) = (Frames::new(file, self.serial), place.offset..self.length);
        // It doubles, so that a dead disk is asked a dozen times and not thousands.
        let mut stride = 4096;
        loop {
            let offset = rest.start;
            match frames.next(&mut rest) {
                Ok(Some(Piece::Frame(label, _)))
                    if (place.event + 1..end.event).contains(&label.number) =>
                {
                    return Place { offset, event: label.number, ..place };
                }
                Ok(Some(_)) => {}
                Ok(None) => return end,
                Err(_) => (rest.start, stride) = (offset + stride, stride * 2),
            }
        }
    }

    /// Copies bytes into a file beside the segment, and gives its path.
    pub(super) fn set_aside(&self, disk: &dyn Disk, bytes: Range<u64>) -> io::Result<PathBuf> {
        const CHUNK: u64 = 1 << 20;
        let path = self.path.with_extension(format!("{}.damaged", bytes.start));
        let (from, to) = (disk.open(&self.path)?, disk.edit(&path)?);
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
    frames: Option<Frames>,
    /// The file's length when it was last looked at.
    length: u64,
}

impl SegmentReader {
    pub(super) fn open(disk: &dyn Disk, segment: &Segment) -> io::Result<Self> {
        let frames = match disk.open(&segment.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(Frames::new(file?, segment.serial)),
        };
        Ok(Self { frames, length: 0 })
    }

    /// Moves `place`, which lies before the last event, past at least one. Gives the events that
    /// it passed, or `None` if they are lost to damage.
    pub(super) fn read(
        &mut self,
        segment: &Segment,
        place: &mut Place,
    ) -> io::Result<Option<Batch>> {
        if let Some(frames) = &mut self.frames {
            if self.length < segment.length {
                self.length = frames.file().length()?;
            }
            let mut rest = place.offset..segment.length.min(self.length);
            let mut start = rest.start;
            while let Some(piece) = frames.next(&mut rest)? {
                if let Piece::Frame(label, payload) = piece
                    && label.end() <= segment.events.end
                {
                    if label.number > place.event {
                        (place.offset, place.event) = (start, label.number);
                        return Ok(None);
                    }
                    if label.number == place.event
                        && label.events > 0
                        && let Some(batch) = decode_events(payload, label.events)
                    {
                        (place.offset, place.event) = (rest.start, label.end());
                        return Ok(Some(batch));
                    }
                }
                start = rest.start;
            }
            place.offset = rest.start;
        }
        place.event = segment.events.end;
        Ok(None)
    }
}

fn decode_events(payload: Vec<u8>, count: u32) -> Option<Batch> {
    let mut input = Decoder(&payload);
    Change::decode(&mut input)?;
    let start = payload.len() - input.0.len();
    Batch::decode(payload, start, count as usize)
}
