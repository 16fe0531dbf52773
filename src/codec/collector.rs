//! Gathers the events of one request, whose headers come before their bodies.

use std::borrow::Cow;

use super::rpc::{MAX_EVENTS, MAX_HEADERS};
use crate::event::{BatchBuilder, Field};

type Text<'a> = Cow<'a, [u8]>;

/// An event mostly has the names of the one before it, and many of its values. Those are neither
/// checked nor copied again.
pub(crate) struct Collector<'a, 'b> {
    batch: &'b mut BatchBuilder,
    /// How many more events the request may have.
    room: usize,
    /// The headers of the event that is being read.
    pending: Vec<(Text<'a>, Text<'a>)>,
    /// Those of the event before it. Their names differ, and are UTF-8.
    latest: Vec<(Text<'a>, Text<'a>, Field)>,
}

impl<'a, 'b> Collector<'a, 'b> {
    pub(crate) fn new(batch: &'b mut BatchBuilder) -> Self {
        Self { batch, room: MAX_EVENTS, pending: Vec::new(), latest: Vec::new() }
    }

    /// Gives the next event a header. The last of one name wins.
    #[inline]
    pub(super) fn header(&mut self, name: Text<'a>, value: Text<'a>) -> Result<(), &'static str> {
        if self.pending.len() == MAX_HEADERS {
            return Err("an event has over 1,024 headers");
        }
        self.pending.push((name, value));
        Ok(())
    }

    /// Ends that event.
    #[inline]
    pub(super) fn body(&mut self, body: &[u8]) -> Result<(), &'static str> {
        let Self { batch, room, pending, latest } = self;
        *room = room.checked_sub(1).ok_or("a request has over 1,048,576 events")?;
        let mut event = batch.push(body);
        if pending.is_empty() {
            return Ok(());
        }
        let mut store = |name: &[u8], value: &[u8]| event.store(&text(name), &text(value));
        if pending.iter().map(|new| &new.0).eq(latest.iter().map(|old| &old.0)) {
            for ((_, value), (name, old, field)) in pending.drain(..).zip(&mut *latest) {
                if value != *old {
                    (*field, *old) = (store(name, &value), value);
                }
            }
        } else {
            latest.clear();
            for (mut name, value) in pending.drain(..) {
                if let Cow::Owned(mended) = text(&name) {
                    name = mended.into_bytes().into();
                }
                let field = store(&name, &value);
                latest.retain(|(earlier, ..)| *earlier != name);
                latest.push((name, value, field));
            }
        }
        latest.iter().for_each(|(.., field)| event.append_stored(*field));
        Ok(())
    }
}

/// `from_utf8_lossy` alone is several times slower on text that needs no mending.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
