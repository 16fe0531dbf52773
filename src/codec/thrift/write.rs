//! Writes the few Thrift values that Flume's service needs, in either protocol.

use super::{Kind, ThriftProtocol};
use crate::codec::rpc::length_prefixed;
use crate::event::encoding::Encode;
use crate::event::{Batch, EventRef};

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    protocol: ThriftProtocol,
}

impl Writer<'_> {
    /// Writes a framed message, whose struct has the fields that `fields` writes.
    pub(super) fn message(
        out: &mut Vec<u8>,
        protocol: ThriftProtocol,
        (message_type, name, serial): (u8, &[u8], u32),
        fields: impl FnOnce(&mut Writer<'_>),
    ) {
        length_prefixed(out, |out| {
            let mut writer = Writer { out, protocol };
            if writer.is_compact() {
                writer.out.extend([0x82, message_type << 5 | 1]);
                writer.size(serial as usize);
                writer.bytes(name);
            } else {
                writer.out.extend([0x80, 1, 0, message_type]);
                writer.bytes(name);
                writer.size(serial as usize);
            }
            fields(&mut writer);
            writer.out.push(0);
        });
    }

    /// Begins field 0, or the field that follows the one before.
    #[inline]
    pub(super) fn field(&mut self, id: u8, kind: Kind) {
        let code = kind.code(self.protocol);
        match (self.is_compact(), id) {
            (true, 0) => self.out.extend([code, 0]),
            (true, _) => self.out.push(0x10 | code),
            (false, _) => self.out.extend([code, 0, id]),
        }
    }

    pub(super) fn small_i32(&mut self, value: u8) {
        self.size(usize::from(value) << u8::from(self.is_compact()));
    }

    #[inline]
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.size(bytes.len());
        self.out.extend_from_slice(bytes);
    }

    pub(super) fn events(&mut self, events: &Batch) {
        let code = Kind::Struct.code(self.protocol);
        match (self.is_compact(), events.len()) {
            (true, count @ ..15) => self.out.push((count as u8) << 4 | code),
            (is_compact, count) => {
                self.out.push(if is_compact { 0xF0 | code } else { code });
                self.size(count);
            }
        }
        // If all events have the same headers, where the first one's lie in `out`, so that they can
        // be copied.
        let mut shared = None::<std::ops::Range<usize>>;
        for event in events.iter() {
            if let Some(written) = shared.clone() {
                self.out.extend_from_within(written);
            } else {
                let start = self.out.len();
                self.headers(event);
                shared = events.shares_headers().then_some(start..self.out.len());
            }
            self.bytes(event.body());
            self.out.push(0);
        }
    }

    /// Writes an event up to its body.
    fn headers(&mut self, event: EventRef<'_>) {
        self.field(1, Kind::Map);
        let count = event.headers().count();
        let code = Kind::Bytes.code(self.protocol);
        if self.is_compact() {
            self.size(count);
            if count > 0 {
                self.out.push(code << 4 | code);
            }
        } else {
            self.out.extend([code, code]);
            self.size(count);
        }
        for (name, value) in event.headers() {
            self.bytes(name.as_bytes());
            self.bytes(value.as_bytes());
        }
        self.field(2, Kind::Bytes);
    }

    #[inline]
    fn size(&mut self, size: usize) {
        match self.is_compact() {
            true => self.out.number(size as u64),
            false => self.out.extend((size as u32).to_be_bytes()),
        }
    }

    fn is_compact(&self) -> bool {
        self.protocol == ThriftProtocol::Compact
    }
}
