//! How far a file has been read and acknowledged, and the marks that carry those offsets.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize, Serializer};

use super::{Fingerprint, Identity};
use crate::codec::{Frames, pieces_sent};
use crate::event::{Batch, Mark};
use crate::source::positions::{decode, encode};
use crate::source::{PollContext, ResumePoint};

/// The nanosecond at which a stream was found, so a later stream has a higher one.
pub(crate) type StreamId = u64;

/// What is saved of a stream.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Record {
    pub(crate) id: StreamId,
    /// The last name under which the file matched.
    #[serde(serialize_with = "lossy")]
    pub(crate) path: Arc<Path>,
    /// Where the file really is, if `path` is a link or no longer its name.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "lossy_option")]
    pub(crate) location: Option<Arc<Path>>,
    pub(crate) identity: Identity,
    /// How often it has been renamed or has moved to a copy.
    pub(crate) rotations: u32,
    #[serde(rename = "print")]
    pub(crate) fingerprint: Fingerprint,
    pub(crate) offset: u64,
    /// The pieces of a long line that lie before `offset`.
    pub(crate) pieces: u64,
}

/// Saves a path as text. If that garbles a name that is not UTF-8, the file is found by its inode.
fn lossy<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}

fn lossy_option<S: Serializer>(path: &Option<Arc<Path>>, to: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(to)
}

impl Record {
    pub(crate) fn location(&self) -> &Arc<Path> {
        self.location.as_ref().unwrap_or(&self.path)
    }
}

pub(crate) struct Stream {
    /// The file, and the offset up to which its events are acknowledged.
    pub(crate) record: Record,
    /// How far its events have been put.
    pub(crate) offset: u64,
    pub(crate) pieces: u64,
    /// The fingerprint of the content that has been put.
    pub(crate) fingerprint: Fingerprint,
    /// The offsets, ascending, at which a batch must end.
    cuts: Box<[u64]>,
    /// The offset of the last mark that was put, until it is acknowledged.
    unacked_offset: Option<u64>,
}

impl From<Record> for Stream {
    fn from(record: Record) -> Self {
        let Record { offset, pieces, fingerprint, .. } = record;
        Self { record, offset, pieces, fingerprint, cuts: Box::default(), unacked_offset: None }
    }
}

impl Stream {
    pub(crate) fn next_cut(&self) -> Option<u64> {
        self.cuts.iter().copied().find(|&cut| cut > self.offset)
    }

    /// Sets the fingerprint by which the file is recognised, both now and after a restart.
    pub(crate) fn set_fingerprint(&mut self, fingerprint: Fingerprint) {
        self.fingerprint = fingerprint;
        self.record.fingerprint = fingerprint;
    }

    /// Whether everything that was put is acknowledged.
    pub(crate) fn is_acked(&self) -> bool {
        self.unacked_offset.is_none()
    }

    /// Whether none of the stream has ever been put.
    pub(crate) fn is_unsent(&self) -> bool {
        self.offset == 0 && self.cuts.is_empty() && self.is_acked()
    }

    /// Advances past `frames`, and splits them into the batches to put, each with its mark.
    pub(crate) fn mark(&mut self, frames: Frames) -> Option<(Batch, Mark)> {
        if frames.batch.is_empty() {
            return None;
        }
        self.pieces = pieces_sent(&frames.batch);
        self.offset = frames.end;
        self.unacked_offset = Some(self.offset);
        let (fingerprint, pieces) = (self.fingerprint, self.pieces);
        let record = Record { fingerprint, pieces, offset: 0, ..self.record.clone() };
        let note = encode(&record).unwrap_or_default().into_boxed_slice();
        Some((frames.batch, Mark::new(record.id.to_string(), self.offset).with_note(note)))
    }

    pub(crate) fn advance(&mut self, mark: &Mark) {
        self.unacked_offset =
            self.unacked_offset.filter(|&unacked_offset| unacked_offset > mark.offset);
        if let Ok(Some(noted)) = decode::<Record>(&mark.note) {
            self.record.offset = mark.offset;
            self.record.pieces = noted.pieces;
            if noted.identity.inode == self.record.identity.inode {
                self.record.fingerprint = noted.fingerprint;
            }
        }
    }

    /// Resumes from what the durable channels hold. `noted` is the record in their furthest mark.
    fn resume(&mut self, point: ResumePoint, noted: Record) {
        if point.mark.offset > self.record.offset {
            if noted.rotations >= self.record.rotations {
                let Record { offset, pieces, fingerprint, .. } = self.record;
                self.fingerprint = noted.fingerprint;
                self.record = Record { offset, pieces, fingerprint, ..noted };
            } else if noted.identity.is(self.record.identity) {
                // The saved record has the newer name, but the mark has the longer fingerprint.
                self.fingerprint = noted.fingerprint;
            }
        }
        if point.offset > self.record.offset {
            self.advance(&Mark::new(point.mark.stream, point.offset).with_note(point.note));
        }
        self.offset = self.record.offset;
        self.pieces = self.record.pieces;
        self.cuts = point.cuts.into();
    }
}

/// Allocates a source's stream ids, and lists the ended streams whose marks the channels still hold.
#[derive(Default)]
pub(crate) struct Streams {
    last: StreamId,
    /// The streams that have ended and are not yet forgotten, oldest first.
    ended: VecDeque<StreamId>,
    /// How many ended streams the channels have been told to forget.
    forgotten: usize,
}

impl Streams {
    /// The saved streams and those that only the durable channels know, oldest first, each where it
    /// is to resume.
    pub(crate) fn recover(
        &mut self,
        saved: Vec<Record>,
        context: &PollContext,
    ) -> io::Result<impl Iterator<Item = Stream> + use<>> {
        let mut streams: BTreeMap<_, Box<Stream>> =
            saved.into_iter().map(|record| (record.id, Box::new(record.into()))).collect();
        let ended: HashSet<_> = self.ended.iter().collect();
        for point in context.resume_points() {
            let noted = decode::<Record>(&point.mark.note).map_err(|error| {
                io::Error::other(format!("cannot read its position in a channel: {error}"))
            })?;
            let Some(noted) = noted else { continue };
            if !ended.contains(&noted.id) {
                let unsaved = || Box::new(Record { offset: 0, pieces: 0, ..noted.clone() }.into());
                streams.entry(noted.id).or_insert_with(unsaved).resume(point, noted);
            }
        }
        self.last = streams.keys().copied().fold(self.last, u64::max);
        Ok(streams.into_values().map(|stream| *stream))
    }

    /// A new stream, at the start of the file at `path`.
    pub(crate) fn begin(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        fingerprint: Fingerprint,
    ) -> Record {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.last = (self.last + 1).max(now.as_nanos() as u64);
        Record {
            id: self.last,
            path: path.into(),
            location: None,
            identity: Identity::of(metadata),
            rotations: 0,
            fingerprint,
            offset: 0,
            pieces: 0,
        }
    }

    pub(crate) fn end(&mut self, id: StreamId) {
        self.ended.push_back(id);
    }

    /// How many streams have ended. It serves as the revision of a save.
    pub(crate) fn ended(&self) -> usize {
        self.forgotten + self.ended.len()
    }

    /// Lets the channels drop the marks of the first `count` streams that ended.
    pub(crate) fn forget(&mut self, count: usize, context: &PollContext) {
        for id in self.ended.drain(..count - self.forgotten) {
            context.forget(&id.to_string());
        }
        self.forgotten = count;
    }
}
