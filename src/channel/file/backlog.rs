//! Looks into a stopped channel.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::segment::SegmentReader;
use super::survey::Survey;
use crate::event::{Batch, Cursor, Mark};
use crate::storage::{Lock, RealDisk};

/// What a stopped file channel holds, or a memory channel has spilled.
///
/// It changes nothing, and keeps agents out of the folders for as long as it lives.
pub struct Backlog {
    survey: Survey,
    _locks: Vec<Lock>,
}

/// A stretch of a [`Backlog`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Finding {
    /// Events that the next start will deliver.
    Events(Batch),
    /// Bytes that it will set aside.
    Damage(Damage),
}

/// Bytes that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file that holds them.
    pub file: PathBuf,
    /// Where they lie in it.
    pub bytes: Range<u64>,
    /// How many events are lost. None are if a crash cut a write short before it was acknowledged.
    pub events: u64,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, bytes {} to {}: ", self.file, self.bytes.start, self.bytes.end)?;
        match self.events {
            0 => write!(f, "an unfinished write, which the next start cuts off"),
            events => write!(f, "damaged, and {events} events are lost"),
        }
    }
}

impl Backlog {
    /// Opens all the `dataDirs` of one channel. Fails if it is running, or if they hold none.
    pub fn open(folders: &[impl AsRef<Path>]) -> io::Result<Self> {
        let folders: Vec<_> = folders.iter().map(|folder| folder.as_ref().to_owned()).collect();
        let _locks =
            folders.iter().map(|path| super::queue::lock(path)).collect::<io::Result<_>>()?;
        let survey = Survey::of(&RealDisk, &folders)?;
        if !survey.saved_takes.exists() && survey.segments.is_empty() {
            return Err(io::Error::other(format!(
                "there is no flumix channel in {folders:?}; name its `dataDirs`, \
                 or `channels/NAME` in the agent's state folder"
            )));
        }
        Ok(Self { survey, _locks })
    }

    /// The number of events that are not delivered, including any that are damaged.
    pub fn events(&self) -> u64 {
        self.survey.takes.done.missing(0..self.survey.tail.end)
    }

    /// The number of events whose files are missing from the head of the log.
    pub fn vanished(&self) -> u64 {
        self.survey.vanished
    }

    /// The size of the files of events.
    pub fn bytes(&self) -> u64 {
        self.survey.segments.values().map(|segment| segment.length).sum()
    }

    /// Each source's name with a mark, once for each of its streams.
    pub fn marks(&self) -> impl Iterator<Item = (&str, &Mark)> {
        self.survey.marks.iter()
    }

    /// Each sink's name with its cursor.
    pub fn cursors(&self) -> impl Iterator<Item = (&str, &Cursor)> {
        self.survey.takes.cursors.iter().map(|(sink, cursor)| (sink.as_str(), cursor))
    }

    /// Reads and checks all that is not delivered, in order. An error from `visit` ends it.
    pub fn read(&self, mut visit: impl FnMut(Finding) -> io::Result<()>) -> io::Result<()> {
        let Survey { segments, takes, torn, .. } = &self.survey;
        for segment in segments.values() {
            let (mut file, mut place) = (SegmentReader::open(&RealDisk, segment)?, segment.start());
            while place.event < segment.events.end {
                let start = place;
                let batch = file.read(segment, &mut place)?;
                let events = takes.done.missing(start.event..place.event);
                if let Some(batch) = batch {
                    for gap in takes.done.gaps(start.event..place.event) {
                        visit(Finding::Events(start.slice(&batch, gap)))?;
                    }
                } else if events > 0 {
                    let (file, bytes) = (segment.path.to_path_buf(), start.offset..place.offset);
                    visit(Finding::Damage(Damage { file, bytes, events }))?;
                }
            }
        }
        segments.values().next_back().filter(|_| !torn.is_empty()).map_or(Ok(()), |segment| {
            let (file, bytes) = (segment.path.to_path_buf(), torn.clone());
            visit(Finding::Damage(Damage { file, bytes, events: 0 }))
        })
    }
}

impl fmt::Debug for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backlog").field("events", &self.events()).finish_non_exhaustive()
    }
}
