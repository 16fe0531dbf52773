//! How far the sources and the sinks have come, and how that is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ranges::Ranges;
use crate::event::encoding::{Decoder, Encode};
use crate::event::{Cursor, Mark};

/// What a put does to the marks of a source.
#[derive(Clone, Debug)]
pub(super) enum Change {
    None,
    Mark(Arc<str>, Mark),
    Forget(Arc<str>, Arc<str>),
}

impl Change {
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
    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::None => {}
            Change::Mark(source, mark) => {
                self.0.entry(source).or_default().insert(mark.stream.clone(), mark);
            }
            Change::Forget(source, stream) => {
                self.0.get_mut(&source).and_then(|streams| streams.remove(&stream));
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

/// Where the sealed part of the log ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Checkpoint {
    /// Segments with lower serials are sealed.
    pub(super) serial: u64,
    /// The number after their last event.
    pub(super) end: u64,
}

impl Checkpoint {
    pub(super) const REGISTER: &str = "marks";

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
        let (mut input, mut marks) = (Decoder(bytes), Marks::default());
        let checkpoint = Self { serial: input.number()?, end: input.number()? };
        for _ in 0..input.number()? {
            marks.apply(Change::Mark(input.text()?.into(), decode_mark(&mut input)?));
        }
        Some((checkpoint, marks))
    }
}

/// The events that have left the channel, and the cursors that account for them.
#[derive(Clone, Debug, Default)]
pub(super) struct Takes {
    pub(super) done: Ranges,
    pub(super) cursors: BTreeMap<String, Cursor>,
}

impl Takes {
    pub(super) const REGISTER: &str = "takes";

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
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder(bytes);
        let done = input.list(|input| Some(input.number()?..input.number()?))?;
        let cursors = input.list(|input| {
            Some((input.text()?.to_owned(), Cursor::new(input.field()?.to_vec(), input.number()?)))
        })?;
        Some(Self { done, cursors })
    }
}
