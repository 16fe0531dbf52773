//! Batches as they are stored. `docs/formats.md` has the layout.

use std::sync::Arc;

use super::{Batch, EventId, EventRef, HeaderRows, Span};

/// Appends the fields of a stored record.
pub(crate) trait Encode {
    /// Appends a varint: seven bits to a byte, the lowest first.
    fn number(&mut self, number: u64);
    /// Appends the length of `bytes` as a varint, and then the bytes.
    fn field(&mut self, bytes: impl AsRef<[u8]>);
}

impl Encode for Vec<u8> {
    #[inline]
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn field(&mut self, bytes: impl AsRef<[u8]>) {
        self.number(bytes.as_ref().len() as u64);
        self.extend_from_slice(bytes.as_ref());
    }
}

/// Reads what [`Encode`] wrote. Each method gives `None` for bytes that are malformed.
pub(crate) struct Decoder<'a>(pub(crate) &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub(crate) fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(crate) fn field(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.bytes(length)
    }

    pub(crate) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.field()?).ok()
    }

    pub(crate) fn id(&mut self) -> Option<EventId> {
        EventId::from_bytes(self.bytes(16)?.try_into().ok()?)
    }

    /// Reads a count, and then that many items.
    pub(crate) fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

impl Batch {
    /// Removes as many events as fit in about `bytes`, and at least one if there is one.
    pub(crate) fn split_to_size(&mut self, bytes: usize) -> Self {
        let mut total = 0;
        let overflows = |event: EventRef<'_>| {
            total += event.body().len() + 4;
            if self.own.is_some() {
                let sizes = event.own_headers().map(|(name, value)| name.len() + value.len() + 2);
                total += sizes.sum::<usize>();
            }
            total > bytes
        };
        let count = self.iter().position(overflows).map_or(self.len(), |count| count.max(1));
        self.split_to(count)
    }

    /// Appends the batch's stored form, with the ids from `first_id` on. The caller stores the
    /// number of events.
    pub(crate) fn encode(&self, first_id: EventId, out: &mut Vec<u8>) {
        encode_headers(self.common.iter(), out);
        out.number(self.own.is_some().into());
        if self.own.is_some() {
            for event in self.iter() {
                encode_headers(event.own_headers(), out);
            }
        }
        for event in self.iter() {
            out.number(event.body().len() as u64);
        }
        match self.as_lines() {
            Some(lines) => out.extend_from_slice(lines),
            None => {
                for event in self.iter() {
                    out.extend_from_slice(event.body());
                    out.push(b'\n');
                }
            }
        }
        if !self.is_empty() {
            out.extend_from_slice(&first_id.to_bytes());
        }
    }

    /// Reads `count` events from `start` to the end of `buffer`, and leaves their bodies in place.
    pub(crate) fn decode(buffer: Vec<u8>, start: usize, count: usize) -> Option<Self> {
        let mut input = Decoder(buffer.get(start..)?);
        let common = input.list(|input| Some((input.text()?, input.text()?)))?;
        let mut own = HeaderRows::default();
        if input.number()? != 0 {
            for index in 0..count {
                input.list::<(), ()>(|input| {
                    own.writer(index).append(input.text()?, input.text()?);
                    Some(())
                })?;
            }
        }
        let mut lengths = Decoder(input.0);
        // Skip the lengths, to find where the bodies begin.
        for _ in 0..count {
            input.number()?;
        }
        let mut start = buffer.len() - input.0.len();
        let mut spans = Vec::with_capacity(count);
        for _ in 0..count {
            let end = start.checked_add(lengths.number()?.try_into().ok()?)?;
            buffer.get(end)?;
            spans.push(Span::new(start..end));
            start = end + 1;
        }
        // Release 0.1.0 stored no id.
        let first_id = Decoder(buffer.get(start..)?).id();
        let mut batch = Self::from_spans(buffer, spans, own);
        if let Some(first) = first_id {
            batch.set_ids(first);
        }
        batch.common = Arc::new(common);
        Some(batch)
    }
}

fn encode_headers<'a>(
    headers: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    out: &mut Vec<u8>,
) {
    out.number(headers.clone().count() as u64);
    for (name, value) in headers {
        out.field(name);
        out.field(value);
    }
}
