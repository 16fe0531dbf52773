//! Recovers a channel's state from its folders, without changing them.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::checkpoint_file::LoadedCheckpoint;
use super::dir_markers::DirMarkers;
use super::frame::{FrameKind, FrameRead, FrameReader};
use super::positions::{Boundary, MarkChange, Marks, Takes};
use super::segment::Segment;
use crate::event::encoding::Decoder;
use crate::storage::Disk;

pub(super) struct Recovery {
    pub(super) segments: BTreeMap<u64, Segment>,
    /// The end of the sealed segments, as saved in the `marks` checkpoint.
    pub(super) sealed: Boundary,
    /// The end of the whole log, including the unsealed segment.
    pub(super) tail: Boundary,
    pub(super) marks: Marks,
    pub(super) takes: Takes,
    /// What a crash left after the last whole put of the newest segment.
    pub(super) torn: Range<u64>,
    /// How many events were in files that are gone from the head of the log.
    pub(super) vanished: u64,
    pub(super) dir_markers: DirMarkers,
    pub(super) saved_marks: LoadedCheckpoint,
    pub(super) saved_takes: LoadedCheckpoint,
}

impl Recovery {
    /// Reads the checkpoints and the unsealed segment. Of other segments it reads the name and size.
    pub(super) fn scan(disk: &dyn Disk, folders: &[PathBuf]) -> io::Result<Self> {
        let mut checkpoint_dir =
            folders.first().ok_or_else(|| io::Error::other("no folder is named"))?;
        let mut segments = BTreeMap::new();
        let mut dir_markers = DirMarkers::default();
        for folder in folders {
            for path in disk.list(folder)? {
                dir_markers.add(&path);
                if path.file_stem().is_some_and(|stem| stem == Takes::FILE_NAME) {
                    checkpoint_dir = folder;
                } else if let Some(mut segment) = Segment::from_path(&path) {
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
        let mut saved_marks = LoadedCheckpoint::load(disk, checkpoint_dir, Boundary::FILE_NAME)?;
        let mut saved_takes = LoadedCheckpoint::load(disk, checkpoint_dir, Takes::FILE_NAME)?;
        let checkpoint = saved_marks.value.take().and_then(|bytes| Boundary::decode(&bytes));
        let (sealed, mut marks) = checkpoint.unwrap_or_default();
        let takes = saved_takes.value.take().and_then(|bytes| Takes::decode(&bytes));
        let mut takes = takes.unwrap_or_default();

        let mut tail = sealed;
        let mut torn = 0..0;
        if let Some((_, newest)) = segments.range_mut(sealed.serial..).next_back() {
            torn = replay(disk, newest, &mut marks)?;
            tail = Boundary { serial: newest.serial + 1, end: newest.events.end };
        }
        // An event number is never reused, even if the event that had it was truncated away.
        tail.end = tail.end.max(takes.done.end());
        let mut end = tail.end;
        for segment in segments.values_mut().rev() {
            segment.events.end = end;
            end = segment.events.start;
        }
        let vanished = if saved_takes.exists() { takes.done.missing(0..end) } else { 0 };
        if vanished > 0 || !segments.is_empty() || !saved_takes.exists() {
            dir_markers.check()?;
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
            dir_markers,
            saved_marks,
            saved_takes,
        })
    }
}

/// Applies the marks in the unsealed segment, and sets its length to the end of its last whole put.
/// Returns the range of bytes after that put.
///
/// A power cut can lose an unsynced put and keep the one after it, whose mark would make the source
/// skip the hole. So puts after unreadable bytes count only if a sync is known to have followed.
fn replay(disk: &dyn Disk, segment: &mut Segment, marks: &mut Marks) -> io::Result<Range<u64>> {
    let mut frames = FrameReader::new(disk.open(&segment.path)?, segment.serial);
    let mut rest = 0..std::mem::take(&mut segment.length);
    let mut changes = Vec::new();
    let mut in_doubt = false;
    while let Some(read) = frames.next(&mut rest)? {
        let FrameRead::Frame(header, payload) = read else {
            in_doubt = true;
            continue;
        };
        changes.extend(MarkChange::decode(&mut Decoder(&payload)));
        in_doubt &= header.kind != FrameKind::Synced;
        if !in_doubt && header.kind != FrameKind::Part {
            for change in changes.drain(..) {
                marks.apply(change);
            }
            segment.length = rest.start;
            segment.events.end = header.end();
        }
    }
    Ok(segment.length..rest.end)
}
