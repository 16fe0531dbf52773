//! Builds a batch from events that arrive one at a time.

use super::{Batch, Event, EventId, HeaderRows, HeaderWriter, IdRuns, Span};

/// Copies events into a [`Batch`], with no allocation for each.
///
/// ```
/// let mut builder = flumix::event::BatchBuilder::default();
/// builder.push(b"first").set("level", "info");
/// builder.push(b"second");
/// assert_eq!(builder.finish().as_lines(), Some(&b"first\nsecond\n"[..]));
/// ```
#[derive(Debug, Default)]
pub struct BatchBuilder {
    buffer: Vec<u8>,
    spans: Vec<Span>,
    own: HeaderRows,
    ids: IdRuns,
}

impl BatchBuilder {
    /// The bytes to aim for in a batch. A larger one is no faster, and does not fit the CPU's cache.
    pub(crate) const TARGET_SIZE: usize = 256 << 10;

    /// The bytes that each of `readers` busy readers should read at a time. Dividing one budget among
    /// them bounds the memory that waits for a full channel, and gives each an equal share.
    pub(crate) fn read_size_among(readers: usize) -> usize {
        const BUDGET: usize = 4 << 20;
        (BUDGET / readers.max(1)).clamp(4 << 10, Self::TARGET_SIZE)
    }

    /// A builder with room for `events` whose bodies come to `bytes`.
    pub fn with_capacity(events: usize, bytes: usize) -> Self {
        let buffer = Vec::with_capacity(bytes + events);
        let spans = Vec::with_capacity(events);
        Self { buffer, spans, ..Self::default() }
    }

    /// Reserves, in an empty builder, `headers` headers and `bytes` of header text for each event.
    pub(crate) fn with_header_capacity(self, headers: usize, bytes: usize) -> Self {
        let events = self.spans.capacity();
        Self { own: HeaderRows::with_capacity(events, events * headers, events * bytes), ..self }
    }

    /// Adds an event, and returns a writer for the event's headers.
    #[inline]
    pub fn push(&mut self, body: &[u8]) -> HeaderWriter<'_> {
        self.push_with(|buffer| buffer.extend_from_slice(body))
    }

    /// Adds an event whose body `write` appends to the buffer.
    #[inline]
    pub(crate) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> HeaderWriter<'_> {
        let start = self.buffer.len();
        write(&mut self.buffer);
        self.spans.push(Span::new(start..self.buffer.len()));
        // With an LF after each body, a text sink writes the buffer as it is.
        self.buffer.push(b'\n');
        self.own.writer(self.spans.len() - 1)
    }

    /// Adds an event with its headers and its id.
    pub fn push_event(&mut self, event: &Event) {
        self.set_next_id(event.id);
        self.push(event.body()).append_all(event.headers().iter());
    }

    /// Gives an id to the event that is pushed next.
    #[inline]
    pub(crate) fn set_next_id(&mut self, id: Option<EventId>) {
        if let Some(id) = id {
            self.ids.push(self.len()..self.len() + 1, id);
        }
    }

    /// The number of events so far.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are no events yet.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Whether the batch is large enough that more events are better put into another.
    pub fn is_full(&self) -> bool {
        self.buffer.len() + self.own.text_len() >= Self::TARGET_SIZE
    }

    /// Hands over the events so far, and leaves the builder empty.
    pub fn finish(&mut self) -> Batch {
        let Self { buffer, spans, own, ids } = std::mem::take(self);
        let mut batch = Batch::from_spans(buffer, spans, own);
        batch.ids = ids.shared();
        batch
    }
}
