//! Many events in one buffer.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;

use super::{
    BatchBuilder, DeliveryError, Event, EventId, HeaderRows, HeaderWriter, Headers, IdRuns,
    MAX_EVENT_BYTES, TicketSlot,
};

/// The bytes that a batch's weight counts beside its buffers, so that a byte limit also bounds the
/// number of tiny batches.
const OVERHEAD: usize = 384;

/// Where a body lies in a batch's buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub(crate) fn new(range: Range<usize>) -> Self {
        Self { start: offset(range.start), end: offset(range.end) }
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[inline]
pub(super) fn offset(index: usize) -> u32 {
    u32::try_from(index).expect("a batch holds less than 4 GiB")
}

/// Events that travel together: the buffer that was read, a range for each body, and headers that
/// they have in common stored once.
///
/// Cloning and slicing copy no event. Like [`Event`], a batch is an actix message, answered after
/// the commit. It holds less than 4 GiB; building a larger one panics.
///
/// ```
/// use flumix::{Batch, Event};
///
/// let mut batch: Batch = ["ok", "error", "ok"].map(Event::new).into_iter().collect();
/// batch.retain(|event| event.body() == b"error");
/// batch.set_header("host", "web01");
/// assert_eq!(batch.to_events(), [Event::new("error").with_header("host", "web01")]);
/// ```
#[derive(Clone, Default, actix::Message)]
#[rtype(result = "Result<(), DeliveryError>")]
pub struct Batch {
    buffer: Bytes,
    spans: Arc<Vec<Span>>,
    /// The spans that belong to this slice.
    window: Range<usize>,
    /// Whether each body is followed by an LF and then by the next body.
    lines: bool,
    /// The bytes that `buffer` keeps allocated.
    allocated: usize,
    /// The headers that every event has.
    pub(super) common: Arc<Headers>,
    /// Each event's own headers, by the index of its span. They override common ones of the same name.
    pub(super) own: Option<Arc<HeaderRows>>,
    /// The events' ids, by the index of their spans.
    pub(super) ids: Option<Arc<IdRuns>>,
    pub(crate) ticket: TicketSlot,
}

impl Batch {
    /// Takes over `buffer`, whose bodies lie at `spans`, in order and without overlap.
    pub(crate) fn from_spans(buffer: Vec<u8>, spans: Vec<Span>, own: HeaderRows) -> Self {
        let lines = spans.windows(2).all(|pair| pair[0].end + 1 == pair[1].start)
            && spans.iter().all(|span| buffer.get(span.end as usize) == Some(&b'\n'));
        Self {
            allocated: buffer.capacity(),
            buffer: buffer.into(),
            window: 0..spans.len(),
            spans: Arc::new(spans),
            lines,
            common: Arc::default(),
            own: (!own.is_empty()).then(|| Arc::new(own)),
            ids: None,
            ticket: TicketSlot::default(),
        }
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.window.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.window.is_empty()
    }

    /// Each event, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = EventRef<'_>> + Clone {
        self.window.clone().map(|index| EventRef { batch: self, index })
    }

    /// The event at `index`.
    pub fn get(&self, index: usize) -> Option<EventRef<'_>> {
        (index < self.len()).then(|| EventRef { batch: self, index: self.window.start + index })
    }

    /// Copies the events out.
    pub fn to_events(&self) -> Vec<Event> {
        self.iter().map(EventRef::to_event).collect()
    }

    /// All bodies, each followed by an LF, if they lie that way in memory already.
    pub fn as_lines(&self) -> Option<&[u8]> {
        let spans = &self.spans[self.window.clone()];
        let (first, last) = (spans.first()?, spans.last()?);
        self.lines.then(|| &self.buffer[first.start as usize..=last.end as usize])
    }

    /// The bytes from its first body to its last.
    pub(crate) fn size(&self) -> usize {
        let spans = &self.spans[self.window.clone()];
        spans.first().zip(spans.last()).map_or(0, |(first, last)| (last.end - first.start) as usize)
    }

    /// Copies the events of a slice, so that [`weight`](Self::weight) is all that it keeps alive.
    pub(crate) fn compact(&mut self) {
        if self.len() < self.spans.len() {
            *self = self.copy(self.iter());
        }
    }

    /// Whether all events are sure to have the same headers.
    pub(crate) fn shares_headers(&self) -> bool {
        self.own.is_none()
    }

    /// This batch's share of the memory that it keeps allocated, in bytes.
    pub fn weight(&self) -> usize {
        let whole = self.allocated
            + size_of::<Span>() * self.spans.capacity()
            + self.own.as_ref().map_or(0, |own| own.weight());
        let share = whole as u64 * self.len() as u64 / self.spans.len().max(1) as u64;
        share as usize + self.common.size() + OVERHEAD
    }

    pub(crate) fn check_size(&self) -> Result<(), DeliveryError> {
        let too_large = self.buffer.len() > MAX_EVENT_BYTES
            && self.iter().any(|event| event.body().len() > MAX_EVENT_BYTES);
        if too_large { Err(DeliveryError::TooLarge) } else { Ok(()) }
    }

    /// Removes the first `count` events, or all if there are fewer, and returns them.
    #[must_use]
    pub fn split_to(&mut self, count: usize) -> Self {
        let middle = self.window.start + count.min(self.len());
        let head = Self { window: self.window.start..middle, ..self.clone() };
        self.window.start = middle;
        head
    }

    /// The events in batches of at most `size`.
    pub fn chunks(mut self, size: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.is_empty()).then(|| self.split_to(size.max(1))))
    }

    /// Keeps the events that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(EventRef<'_>) -> bool) {
        let kept: Vec<_> = (self.iter().enumerate())
            .filter_map(|(index, event)| keep(event).then_some(index))
            .collect();
        *self = self.select(&kept);
    }

    /// The events at `indexes`, which must ascend. A subset is copied, so that a few events do not
    /// keep a large buffer alive.
    pub(crate) fn select(&self, indexes: &[usize]) -> Self {
        if indexes.len() == self.len() {
            return self.clone();
        }
        self.copy(indexes.iter().filter_map(|&index| self.get(index)))
    }

    /// A batch of some of this one's `events`, in a buffer of its own.
    fn copy<'a>(&self, events: impl Iterator<Item = EventRef<'a>> + Clone) -> Self {
        let (count, bytes) =
            events.clone().fold((0, 0), |(count, bytes), it| (count + 1, bytes + it.body().len()));
        let mut builder = BatchBuilder::with_capacity(count, bytes);
        for event in events {
            builder.set_next_id(event.id());
            builder.push(event.body()).append_all(event.own_headers());
        }
        Self { common: self.common.clone(), ..builder.finish() }
    }

    /// Copies the events of several batches into one.
    pub(crate) fn concat(batches: &[Self]) -> Self {
        let Some(first) = batches.first() else { return Self::default() };
        let alike = batches.iter().all(|batch| batch.common == first.common);
        let mut builder = BatchBuilder::default();
        for event in batches.iter().flat_map(Self::iter) {
            let mut headers = builder.push(event.body());
            match alike {
                true => headers.append_all(event.own_headers()),
                false => headers.append_all(event.headers()),
            }
        }
        let common = if alike { first.common.clone() } else { Arc::default() };
        Self { common, ids: Self::joined_ids(batches), ..builder.finish() }
    }

    /// The ids of `batches`, indexed from the first event of the first.
    fn joined_ids(batches: &[Self]) -> Option<Arc<IdRuns>> {
        let (mut joined, mut start) = (IdRuns::default(), 0);
        for batch in batches {
            if let Some(ids) = &batch.ids {
                joined.append(start, ids, &batch.window);
            }
            start += batch.len();
        }
        joined.shared()
    }

    /// Gives the events the ids from `first` on, as a durable channel does when they are taken.
    pub fn set_ids(&mut self, first: EventId) {
        let mut ids = IdRuns::default();
        ids.push(self.window.clone(), first);
        self.ids = ids.shared();
    }

    pub(crate) fn has_ids(&self) -> bool {
        self.ids.is_some()
    }

    pub(crate) fn clear_ids(&mut self) {
        self.ids = None;
    }

    /// Sets a header on every event.
    pub fn set_header(&mut self, name: &str, value: &str) {
        self.remove_own_headers(|key| key == name);
        Arc::make_mut(&mut self.common).insert(name, value);
    }

    /// Sets a header on the events that do not have it.
    pub fn set_missing_header(&mut self, name: &str, value: &str) {
        if self.common.get(name).is_none() {
            Arc::make_mut(&mut self.common).insert(name, value);
        }
    }

    /// Removes the headers whose names `unwanted` accepts from every event.
    pub fn remove_headers(&mut self, mut unwanted: impl FnMut(&str) -> bool) {
        self.remove_own_headers(&mut unwanted);
        Arc::make_mut(&mut self.common).retain(|name| !unwanted(name));
    }

    /// Lets `annotate` set headers on each event in turn. No body is copied.
    ///
    /// ```
    /// # use flumix::{Batch, Event};
    /// let mut batch = Batch::from(Event::new("four"));
    /// batch.annotate(|event, headers| {
    ///     headers.set("length", &event.body().len().to_string());
    /// });
    /// assert_eq!(batch.to_events()[0].header("length"), Some("4"));
    /// ```
    pub fn annotate(&mut self, mut annotate: impl FnMut(EventRef<'_>, &mut HeaderWriter<'_>)) {
        self.rewrite_own_headers(|event, headers| {
            headers.append_all(event.own_headers());
            annotate(event, headers);
        });
    }

    /// Replaces each body by what `write`, given its index, appends to a buffer. Headers stay.
    #[cfg(feature = "java-regex")]
    pub(crate) fn rewrite_bodies(
        &mut self,
        mut write: impl FnMut(usize, &[u8], &mut Vec<u8>) -> Result<(), super::BoxError>,
    ) -> Result<(), super::BoxError> {
        let bytes = self.iter().map(|event| event.body().len()).sum();
        let (mut builder, mut written) = (BatchBuilder::with_capacity(self.len(), bytes), Ok(()));
        for (index, event) in self.iter().enumerate() {
            let mut headers = builder.push_with(|out| written = write(index, event.body(), out));
            headers.append_all(event.own_headers());
            std::mem::replace(&mut written, Ok(()))?;
        }
        *self = Self { common: self.common.clone(), ..builder.finish() };
        Ok(())
    }

    fn remove_own_headers(&mut self, mut unwanted: impl FnMut(&str) -> bool) {
        if self.own.is_some()
            && self.iter().flat_map(EventRef::own_headers).any(|(name, _)| unwanted(name))
        {
            self.rewrite_own_headers(|event, headers| {
                headers.append_all(event.own_headers().filter(|(name, _)| !unwanted(name)));
            });
        }
    }

    fn rewrite_own_headers(&mut self, mut write: impl FnMut(EventRef<'_>, &mut HeaderWriter<'_>)) {
        let mut rows = HeaderRows::default();
        for (index, event) in self.iter().enumerate() {
            write(event, &mut rows.writer(index));
        }
        // The new rows are indexed from this slice's first event, so the spans are cut to match.
        if self.len() < self.spans.len() {
            self.ids = Self::joined_ids(std::slice::from_ref(self));
            self.spans = Arc::new(self.spans[self.window.clone()].to_vec());
            self.window = 0..self.spans.len();
        }
        self.own = (!rows.is_empty()).then(|| Arc::new(rows));
    }
}

impl From<Event> for Batch {
    fn from(event: Event) -> Self {
        let mut builder = BatchBuilder::with_capacity(1, event.body.len());
        builder.set_next_id(event.id);
        builder.push(&event.body);
        Self { common: Arc::new(event.headers), ..builder.finish() }
    }
}

impl From<Vec<Event>> for Batch {
    fn from(events: Vec<Event>) -> Self {
        events.into_iter().collect()
    }
}

impl FromIterator<Event> for Batch {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut builder = BatchBuilder::default();
        events.into_iter().for_each(|event| builder.push_event(&event));
        builder.finish()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// One event, borrowed from its [`Batch`].
#[derive(Clone, Copy)]
pub struct EventRef<'a> {
    batch: &'a Batch,
    index: usize,
}

impl<'a> EventRef<'a> {
    /// The body.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.batch.buffer[self.batch.spans[self.index].range()]
    }

    /// Its id, if a sink got it from a file channel.
    #[inline]
    pub fn id(self) -> Option<EventId> {
        self.batch.ids.as_ref()?.get(self.index)
    }

    /// The value of one header.
    pub fn header(self, name: &str) -> Option<&'a str> {
        (self.own_headers().find_map(|(key, value)| (key == name).then_some(value)))
            .or_else(|| self.batch.common.get(name))
    }

    /// Each header's name and value.
    pub fn headers(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let shown = move |(name, _): &(&str, &str)| self.own_headers().all(|(own, _)| own != *name);
        self.batch.common.iter().filter(shown).chain(self.own_headers())
    }

    /// Reads the body as JSON.
    pub fn parse_json<T: Deserialize<'a>>(self) -> serde_json::Result<T> {
        serde_json::from_slice(self.body())
    }

    /// Copies the event out, so that it does not keep the batch's buffer alive.
    pub fn to_event(self) -> Event {
        let headers = Headers::from_distinct(self.headers());
        Event { headers, body: Bytes::copy_from_slice(self.body()), id: self.id() }
    }

    pub(super) fn own_headers(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        self.batch.own.iter().flat_map(move |own| own.row(self.index))
    }
}

impl fmt::Debug for EventRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_event().fmt(f)
    }
}
