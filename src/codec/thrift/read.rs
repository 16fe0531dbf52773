//! Reads Thrift's values in place, in either protocol.

use super::{Kind, ThriftProtocol};
use crate::event::encoding::Decoder;

/// How deep unknown values may nest.
const MAX_DEPTH: u8 = 64;

/// What is wrong with a message.
pub(super) type Malformed = &'static str;

type Result<T> = std::result::Result<T, Malformed>;

const ENDS_EARLY: Malformed = "the data ends too soon";
const OTHER_PROTOCOL: Malformed = "the two ends differ in `protocol`";

pub(super) struct Reader<'a> {
    input: &'a [u8],
    protocol: ThriftProtocol,
}

pub(super) struct Header<'a> {
    pub(super) message_type: u8,
    pub(super) name: &'a [u8],
    pub(super) serial: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a [u8], protocol: ThriftProtocol) -> Self {
        Self { input, protocol }
    }

    pub(super) fn header(&mut self) -> Result<Header<'a>> {
        if self.is_compact() {
            let [0x82, second] = self.array()? else { return Err(OTHER_PROTOCOL) };
            let serial = self.size()?;
            return Ok(Header { message_type: second >> 5, serial, name: self.bytes()? });
        }
        let (message_type, name) = match *self.input {
            [0x80, 1, _, message_type, ..] => (message_type, self.take(4).and(self.bytes())?),
            // The old header, which has no version.
            [0, ..] => {
                let name = self.bytes()?;
                (self.byte()?, name)
            }
            _ => return Err(OTHER_PROTOCOL),
        };
        Ok(Header { message_type, name, serial: self.size()? })
    }

    /// Offers each field of a struct to `read`, and skips those for which it gives `false`.
    #[inline]
    pub(super) fn fields(
        &mut self,
        mut read: impl FnMut(&mut Self, i16, Kind) -> Result<bool>,
    ) -> Result<()> {
        let mut id = 0;
        while let Some(kind) = self.field(&mut id)? {
            if !read(self, id, kind)? {
                self.skip_field(kind, MAX_DEPTH)?;
            }
        }
        Ok(())
    }

    pub(super) fn i32(&mut self) -> Result<i32> {
        let raw = self.size()?;
        Ok(if self.is_compact() { (raw >> 1) as i32 ^ -((raw & 1) as i32) } else { raw as i32 })
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.take(length as usize)
    }

    /// The kind of a list's items, and their number.
    pub(super) fn list(&mut self) -> Result<(Kind, u32)> {
        let first = self.byte()?;
        match (self.is_compact(), first >> 4) {
            (true, count @ ..15) => Ok((self.kind(first & 15)?, count.into())),
            (true, _) => Ok((self.kind(first & 15)?, self.size()?)),
            (false, _) => Ok((self.kind(first)?, self.size()?)),
        }
    }

    /// The kinds of a map's keys and values, and the number of entries.
    #[inline]
    pub(super) fn map(&mut self) -> Result<([Kind; 2], u32)> {
        let ([key, value], count) = match self.is_compact() {
            true => match self.size()? {
                0 => return Ok(([Kind::Bytes; 2], 0)),
                count => (self.byte().map(|both| [both >> 4, both & 15])?, count),
            },
            false => (self.array()?, self.size()?),
        };
        Ok(([self.kind(key)?, self.kind(value)?], count))
    }

    #[inline(always)]
    fn field(&mut self, id: &mut i16) -> Result<Option<Kind>> {
        let first = self.byte()?;
        if first == 0 {
            return Ok(None);
        }
        *id = match (self.is_compact(), first >> 4) {
            (true, 0) => self.i32()? as i16,
            (true, step) => id.wrapping_add(step.into()),
            (false, _) => i16::from_be_bytes(self.array()?),
        };
        self.kind(if self.is_compact() { first & 15 } else { first }).map(Some)
    }

    fn skip_field(&mut self, kind: Kind, depth: u8) -> Result<()> {
        // In the compact protocol, a boolean field's value is part of its type code.
        if kind == Kind::Bool && self.is_compact() { Ok(()) } else { self.skip(kind, depth) }
    }

    /// Skips a value. Each consumes at least one byte, so a huge declared count cannot cause a long
    /// loop.
    fn skip(&mut self, kind: Kind, depth: u8) -> Result<()> {
        let depth = depth.checked_sub(1).ok_or("values nest over 64 deep")?;
        match kind {
            Kind::I16 | Kind::I32 | Kind::I64 if self.is_compact() => self.varint().map(drop),
            Kind::Bool | Kind::Byte => self.take(1).map(drop),
            Kind::I16 => self.take(2).map(drop),
            Kind::I32 => self.take(4).map(drop),
            Kind::I64 | Kind::Double => self.take(8).map(drop),
            Kind::Bytes => self.bytes().map(drop),
            Kind::List | Kind::Set => {
                let (item, count) = self.list()?;
                (0..count).try_for_each(|_| self.skip(item, depth))
            }
            Kind::Map => {
                let ([key, value], count) = self.map()?;
                (0..count)
                    .try_for_each(|_| self.skip(key, depth).and_then(|()| self.skip(value, depth)))
            }
            Kind::Struct => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip_field(kind, depth)?;
                }
                Ok(())
            }
        }
    }

    #[inline]
    fn kind(&self, code: u8) -> Result<Kind> {
        Kind::of(code, self.protocol).ok_or("a value has an unknown type")
    }

    #[inline(always)]
    fn size(&mut self) -> Result<u32> {
        match self.is_compact() {
            true => self.varint()?.try_into().or(Err("a size is too large")),
            false => self.array().map(u32::from_be_bytes),
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64> {
        let mut decoder = Decoder(self.input);
        let number = decoder.number().ok_or("a number is too long, or cut short")?;
        self.input = decoder.0;
        Ok(number)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().or(Err(ENDS_EARLY))
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.input.split_off(..length).ok_or(ENDS_EARLY)
    }

    fn is_compact(&self) -> bool {
        self.protocol == ThriftProtocol::Compact
    }
}
