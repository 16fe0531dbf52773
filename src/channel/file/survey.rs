//! Works out what a channel's folders hold, without changing them.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::census::Census;
use super::frame::{Frames, Kind, Piece};
use super::positions::{Change, Checkpoint, Marks, Takes};
use super::register::Saved;
use super::segment::Segment;
use crate::event::encoding::Decoder;
use crate::storage::Disk;

pub(super) struct Survey {
    pub(super) segments: BTreeMap<u64, Segment>,
    /// The checkpoint that is saved.
    pub(super) sealed: Checkpoint,
    /// The checkpoint that would seal everything.
    pub(super) tail: Checkpoint,
    pub(super) marks: Marks,
    pub(super) takes: Takes,
    /// What a crash left after the last whole put of the newest segment.
    pub(super) torn: Range<u64>,
    /// How many events were in files that are gone from the head of the log.
    pub(super) vanished: u64,
    pub(super) census: Census,
    pub(super) saved_marks: Saved,
    pub(super) saved_takes: Saved,
}

impl Survey {
    /// Reads the registers and the unsealed segment, and only the names and sizes of the rest.
    pub(super) fn of(disk: &dyn Disk, folders: &[PathBuf]) -> io::Result<Self> {
        let mut home = folders.first().ok_or_else(|| io::Error::other("no folder is named"))?;
        let (mut segments, mut census) = (BTreeMap::new(), Census::default());
        for folder in folders {
            for path in disk.list(folder)? {
                census.note(&path);
                if path.file_stem().is_some_and(|stem| stem == Takes::REGISTER) {
                    home = folder;
                } else if let Some(mut segment) = Segment::named(&path) {
                    segment.length = disk.open(&path)?.length()?;
                    if let Some(other) = segments.insert(segment.serial, segment) {
                        return Err(io::Error::other(format!(
                            "{path:?} and {:?} belong to different channels; \
                             give each channel its own folders",
                            other.path
                        )));
                    }
                }
            }
        }
        let mut saved_marks = Saved::load(disk, home, Checkpoint::REGISTER)?;
        let mut saved_takes = Saved::load(disk, home, Takes::REGISTER)?;
        let checkpoint = saved_marks.value.take().and_then(|bytes| Checkpoint::decode(&bytes));
        let (sealed, mut marks) = checkpoint.unwrap_or_default();
        let takes = saved_takes.value.take().and_then(|bytes| Takes::decode(&bytes));
        let mut takes = takes.unwrap_or_default();

        let (mut tail, mut torn) = (sealed, 0..0);
        if let Some((_, newest)) = segments.range_mut(sealed.serial..).next_back() {
            torn = replay(disk, newest, &mut marks)?;
            tail = Checkpoint { serial: newest.serial + 1, end: newest.events.end };
        }
        // No number is used twice, even if the events that had it were cut off.
        tail.end = tail.end.max(takes.done.end());
        let mut end = tail.end;
        for segment in segments.values_mut().rev() {
            segment.events.end = end;
            end = segment.events.start;
        }
        let vanished = if saved_takes.exists() { takes.done.missing(0..end) } else { 0 };
        if vanished > 0 || !segments.is_empty() || !saved_takes.exists() {
            census.check()?;
        }
        takes.done.insert(0..end);
        Ok(Self {
            segments,
            sealed,
            tail,
            marks,
            takes,
            torn,
            vanished,
            census,
            saved_marks,
            saved_takes,
        })
    }
}

/// Applies the marks of the unsealed segment, ends it at its last whole put, and gives the rest.
///
/// A power cut can lose an unsynced put and keep the one after it, whose mark would make the source
/// skip the hole. So puts after unreadable bytes count only if a sync is known to have followed.
fn replay(disk: &dyn Disk, segment: &mut Segment, marks: &mut Marks) -> io::Result<Range<u64>> {
    let mut frames = Frames::new(disk.open(&segment.path)?, segment.serial);
    let mut rest = 0..std::mem::take(&mut segment.length);
    let (mut changes, mut in_doubt) = (Vec::new(), false);
    while let Some(piece) = frames.next(&mut rest)? {
        let Piece::Frame(label, payload) = piece else {
            in_doubt = true;
            continue;
        };
        changes.extend(Change::decode(&mut Decoder(&payload)));
        in_doubt &= label.kind != Kind::Synced;
        if !in_doubt && label.kind != Kind::Part {
            changes.drain(..).for_each(|change| marks.apply(change));
            (segment.length, segment.events.end) = (rest.start, label.end());
        }
    }
    Ok(segment.length..rest.end)
}
