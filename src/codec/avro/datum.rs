//! Flume's event as an Avro datum: a map of string headers, then the body as bytes.
//!
//! A general Avro library builds a tree of values for each event. This reads and writes in place.

use crate::codec::assembler::EventAssembler;
use crate::event::EventRef;

#[inline]
pub(crate) fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = (value << 1 ^ value >> 63) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

pub(crate) fn write_event(out: &mut Vec<u8>, event: EventRef<'_>) {
    if let count @ 1.. = event.headers().count() {
        write_long(out, count as i64);
        for (name, value) in event.headers() {
            write_bytes(out, name.as_bytes());
            write_bytes(out, value.as_bytes());
        }
    }
    write_long(out, 0);
    write_bytes(out, event.body());
}

/// Bytes that are not the Avro that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed Avro: {0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

/// Reads values off the front of a slice.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn fixed(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed("the data ends too soon"))
    }

    #[inline]
    pub(crate) fn long(&mut self) -> Result<i64, Malformed> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = self.fixed(1)?[0];
            zigzag |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Malformed("a number is too long"))
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length =
            usize::try_from(self.long()?).map_err(|_| Malformed("a length is negative"))?;
        self.fixed(length)
    }

    /// Calls `item` for each item of an array or a map. `item` must consume a byte or limit its own
    /// calls, or a huge declared count causes a long loop.
    #[inline]
    pub(crate) fn items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes follows.
                ..0 => {
                    self.long()?;
                }
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Calls `entry` with the name and the value of each entry in a map of strings or bytes.
    #[inline]
    pub(crate) fn map(
        &mut self,
        mut entry: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), &'static str>,
    ) -> Result<(), Malformed> {
        self.items(|reader| entry(reader.bytes()?, reader.bytes()?).map_err(Malformed))
    }

    /// Adds an event to `events`. After an error, the batch is as it was.
    #[inline]
    pub(crate) fn event(&mut self, events: &mut EventAssembler<'a, '_>) -> Result<(), Malformed> {
        self.map(|name, value| events.header(name.into(), value.into()))?;
        events.body(self.bytes()?).map_err(Malformed)
    }
}
