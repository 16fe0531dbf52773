//! Builds the events of one request, in which each event's headers come before its body.

use std::borrow::Cow;

use super::rpc::{MAX_EVENTS, MAX_HEADERS};
use crate::event::{BatchBuilder, Field};

type Text<'a> = Cow<'a, [u8]>;

/// Adds decoded headers and bodies to a batch. Most events have the same header names as the one
/// before, and many of the same values, so those are neither validated nor copied again.
pub(crate) struct EventAssembler<'a, 'b> {
    batch: &'b mut BatchBuilder,
    /// How many more events the request may have.
    events_left: usize,
    /// The headers of the event that is being read.
    pending: Vec<(Text<'a>, Text<'a>)>,
    /// The headers of the previous event. Their names are distinct, and are UTF-8.
    previous: Vec<(Text<'a>, Text<'a>, Field)>,
}

impl<'a, 'b> EventAssembler<'a, 'b> {
    pub(crate) fn new(batch: &'b mut BatchBuilder) -> Self {
        Self { batch, events_left: MAX_EVENTS, pending: Vec::new(), previous: Vec::new() }
    }

    /// Adds a header to the event that is being read. If a name repeats, its last value wins.
    #[inline]
    pub(super) fn header(&mut self, name: Text<'a>, value: Text<'a>) -> Result<(), &'static str> {
        if self.pending.len() == MAX_HEADERS {
            return Err("an event has over 1,024 headers");
        }
        self.pending.push((name, value));
        Ok(())
    }

    /// Completes the event that is being read, with its body.
    #[inline]
    pub(super) fn body(&mut self, body: &[u8]) -> Result<(), &'static str> {
        let Self { batch, events_left, pending, previous } = self;
        *events_left = events_left.checked_sub(1).ok_or("a request has over 1,048,576 events")?;
        let mut event = batch.push(body);
        if pending.is_empty() {
            return Ok(());
        }
        let mut store = |name: &[u8], value: &[u8]| event.store(&text(name), &text(value));
        if pending.iter().map(|new| &new.0).eq(previous.iter().map(|old| &old.0)) {
            for ((_, value), (name, old, field)) in pending.drain(..).zip(&mut *previous) {
                if value != *old {
                    *field = store(name, &value);
                    *old = value;
                }
            }
        } else {
            previous.clear();
            for (mut name, value) in pending.drain(..) {
                if let Cow::Owned(repaired) = text(&name) {
                    name = repaired.into_bytes().into();
                }
                let field = store(&name, &value);
                previous.retain(|(earlier, ..)| *earlier != name);
                previous.push((name, value, field));
            }
        }
        for (.., field) in previous.iter() {
            event.append_stored(*field);
        }
        Ok(())
    }
}

/// Decodes UTF-8 lossily. It validates first, since `from_utf8_lossy` is several times slower on
/// valid text.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
