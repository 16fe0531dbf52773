//! Inspects the files of a stopped channel.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::recovery::Recovery;
use super::segment::SegmentReader;
use crate::event::{Batch, Cursor, Mark};
use crate::storage::{Lock, RealDisk};

/// What a stopped file channel holds, or a memory channel has spilled.
///
/// A `Backlog` only reads. It locks the folders against agents until it is dropped.
pub struct Backlog {
    recovery: Recovery,
    _locks: Vec<Lock>,
}

/// One item that [`Backlog::read`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Finding {
    /// Events that the next start will deliver.
    Events(Batch),
    /// Unreadable bytes, which the next start will skip and copy to a `.damaged` file.
    Damage(Damage),
}

/// Bytes that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file that holds them.
    pub file: PathBuf,
    /// Their offsets in the file.
    pub bytes: Range<u64>,
    /// How many events are lost. It is 0 for a torn write, which was never acknowledged.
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
            folders.iter().map(|path| super::folders::lock(path)).collect::<io::Result<_>>()?;
        let recovery = Recovery::scan(&RealDisk, &folders)?;
        if !recovery.saved_takes.exists() && recovery.segments.is_empty() {
            return Err(io::Error::other(format!(
                "there is no flumix channel in {folders:?}; name its `dataDirs`, \
                 or `channels/NAME` in the agent's state folder"
            )));
        }
        Ok(Self { recovery, _locks })
    }

    /// The number of events that are not delivered, including any that are damaged.
    pub fn events(&self) -> u64 {
        self.recovery.takes.done.missing(0..self.recovery.tail.end)
    }

    /// The number of events whose files are missing from the head of the log.
    pub fn vanished(&self) -> u64 {
        self.recovery.vanished
    }

    /// The total size of the segment files.
    pub fn bytes(&self) -> u64 {
        self.recovery.segments.values().map(|segment| segment.length).sum()
    }

    /// Each source's name with a mark, once for each of its streams.
    pub fn marks(&self) -> impl Iterator<Item = (&str, &Mark)> {
        self.recovery.marks.iter()
    }

    /// Each sink's name with its cursor.
    pub fn cursors(&self) -> impl Iterator<Item = (&str, &Cursor)> {
        self.recovery.takes.cursors.iter().map(|(sink, cursor)| (sink.as_str(), cursor))
    }

    /// Reads and checks the undelivered events, in order. Stops at the first error from `visit`.
    pub fn read(&self, mut visit: impl FnMut(Finding) -> io::Result<()>) -> io::Result<()> {
        let Recovery { segments, takes, torn, .. } = &self.recovery;
        for segment in segments.values() {
            let mut file = SegmentReader::open(&RealDisk, segment)?;
            let mut position = segment.start();
            while position.event < segment.events.end {
                let start = position;
                let batch = file.read(segment, &mut position)?;
                let events = takes.done.missing(start.event..position.event);
                if let Some(mut batch) = batch {
                    takes.add_missing_ids(&mut batch, start.event);
                    for gap in takes.done.gaps(start.event..position.event) {
                        visit(Finding::Events(start.slice(&batch, gap)))?;
                    }
                } else if events > 0 {
                    let file = segment.path.to_path_buf();
                    let bytes = start.offset..position.offset;
                    visit(Finding::Damage(Damage { file, bytes, events }))?;
                }
            }
        }
        if let Some(newest) = segments.values().next_back()
            && !torn.is_empty()
        {
            let file = newest.path.to_path_buf();
            visit(Finding::Damage(Damage { file, bytes: torn.clone(), events: 0 }))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backlog").field("events", &self.events()).finish_non_exhaustive()
    }
}
