//! The positions that a durable channel stores with its events, for exactly-once delivery.

use std::sync::Arc;

use bytes::Bytes;

/// Where a replayable batch ends in the stream that it was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mark {
    /// Names the stream within its source. Offsets in one stream only rise, so a file that is
    /// truncated becomes a new stream.
    pub stream: Arc<str>,
    /// The offset just after the batch's last event.
    pub offset: u64,
    /// Whatever else the source needs in order to find the stream again after a crash.
    pub note: Bytes,
}

impl Mark {
    /// A mark with no note.
    pub fn new(stream: impl Into<Arc<str>>, offset: u64) -> Self {
        Self { stream: stream.into(), offset, note: Bytes::new() }
    }

    /// Adds a note.
    #[must_use]
    pub fn with_note(self, note: impl Into<Bytes>) -> Self {
        Self { note: note.into(), ..self }
    }
}

/// How far a sink's output is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cursor {
    /// Names the output, such as a file, in a form that only the sink reads.
    pub target: Bytes,
    /// The length of that output which the committed takes account for.
    pub offset: u64,
}

impl Cursor {
    /// A cursor at `offset` in `target`.
    pub fn new(target: impl Into<Bytes>, offset: u64) -> Self {
        Self { target: target.into(), offset }
    }
}
