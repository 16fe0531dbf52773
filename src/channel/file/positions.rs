//! The sources' marks and the sinks' takes, and their encoding in frames and checkpoints.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ranges::Ranges;
use crate::event::encoding::{Decoder, Encode};
use crate::event::{Batch, Cursor, EventId, Mark};

/// What a put does to the marks of a source.
#[derive(Clone, Debug)]
pub(super) enum MarkChange {
    None,
    Mark(Arc<str>, Mark),
    Forget(Arc<str>, Arc<str>),
}

impl MarkChange {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::None => out.number(0),
            Self::Mark(source, mark) => {
                out.number(1);
                out.field(&**source);
                encode_mark(mark, out);
            }
            Self::Forget(source, stream) => {
                out.number(2);
                out.field(&**source);
                out.field(&**stream);
            }
        }
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        match input.number()? {
            0 => Some(Self::None),
            1 => Some(Self::Mark(input.text()?.into(), decode_mark(input)?)),
            2 => Some(Self::Forget(input.text()?.into(), input.text()?.into())),
            _ => None,
        }
    }
}

fn encode_mark(mark: &Mark, out: &mut Vec<u8>) {
    out.field(&*mark.stream);
    out.number(mark.offset);
    out.field(&mark.note);
}

fn decode_mark(input: &mut Decoder<'_>) -> Option<Mark> {
    Some(Mark::new(input.text()?, input.number()?).with_note(input.field()?.to_vec()))
}

/// The latest mark by source and stream.
#[derive(Debug, Default)]
pub(super) struct Marks(BTreeMap<Arc<str>, BTreeMap<Arc<str>, Mark>>);

impl Marks {
    pub(super) fn apply(&mut self, change: MarkChange) {
        match change {
            MarkChange::None => {}
            MarkChange::Mark(source, mark) => {
                self.0.entry(source).or_default().insert(mark.stream.clone(), mark);
            }
            MarkChange::Forget(source, stream) => {
                if let Some(streams) = self.0.get_mut(&source) {
                    streams.remove(&stream);
                }
            }
        }
    }

    pub(super) fn get(&self, source: &str, stream: &str) -> Option<&Mark> {
        self.0.get(source)?.get(stream)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Mark)> {
        self.0.iter().flat_map(|(source, marks)| marks.values().map(|mark| (&**source, mark)))
    }
}

/// A boundary between segments. The `marks` checkpoint stores the one where the sealed segments end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Boundary {
    /// The serial of the first segment after the boundary.
    pub(super) serial: u64,
    /// The number of the first event after the boundary.
    pub(super) end: u64,
}

impl Boundary {
    pub(super) const FILE_NAME: &str = "marks";

    pub(super) fn encode(self, marks: &Marks, out: &mut Vec<u8>) {
        out.number(self.serial);
        out.number(self.end);
        out.number(marks.iter().count() as u64);
        for (source, mark) in marks.iter() {
            out.field(source);
            encode_mark(mark, out);
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, Marks)> {
        let mut input = Decoder(bytes);
        let mut marks = Marks::default();
        let boundary = Self { serial: input.number()?, end: input.number()? };
        for _ in 0..input.number()? {
            marks.apply(MarkChange::Mark(input.text()?.into(), decode_mark(&mut input)?));
        }
        Some((boundary, marks))
    }
}

/// The events that have left the channel, and the cursors that account for them.
#[derive(Clone, Debug, Default)]
pub(super) struct Takes {
    pub(super) done: Ranges,
    pub(super) cursors: BTreeMap<String, Cursor>,
    /// An event whose frame holds no id, as release 0.1.0 wrote them, has this id plus its number.
    pub(super) id_base: Option<EventId>,
}

impl Takes {
    pub(super) const FILE_NAME: &str = "takes";

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.done.iter().len() as u64);
        for range in self.done.iter() {
            out.number(range.start);
            out.number(range.end);
        }
        out.number(self.cursors.len() as u64);
        for (sink, cursor) in &self.cursors {
            out.field(sink);
            out.field(&cursor.target);
            out.number(cursor.offset);
        }
        if let Some(id) = self.id_base {
            out.extend_from_slice(&id.to_bytes());
        }
    }

    /// Gives ids to a frame that has none. `first` is the number of its first event.
    pub(super) fn add_missing_ids(&self, frame: &mut Batch, first: u64) {
        if let Some(base) = self.id_base.filter(|_| !frame.has_ids()) {
            frame.set_ids(base.plus(first));
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder(bytes);
        let done = input.list(|input| Some(input.number()?..input.number()?))?;
        let cursors = input.list(|input| {
            Some((input.text()?.to_owned(), Cursor::new(input.field()?.to_vec(), input.number()?)))
        })?;
        Some(Self { done, cursors, id_base: input.id() })
    }
}
