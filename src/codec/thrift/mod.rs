//! Flume's Thrift service over the framed transport.
//!
//! The `thrift` crate gives each body, name and value in an allocation of its own. This reads them
//! in place.

mod read;
mod write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::read::{Malformed, Reader};
use self::write::Writer;
use super::assembler::EventAssembler;
use super::rpc::{Call, MAX_REPLY, Method, Reply, Requester, Responder, RpcError, u32_at};
use crate::event::{Batch, BatchBuilder};

const CALL: u8 = 1;
const REPLY: u8 = 2;
const EXCEPTION: u8 = 3;

/// How Thrift encodes its values. Both ends must agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ThriftProtocol {
    /// Numbers of varying length.
    #[default]
    Compact,
    /// Numbers of fixed length.
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Bool,
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    List,
    Set,
    Map,
    Struct,
}

impl Kind {
    /// Each kind in order, with its compact and its binary code.
    const CODES: [(Self, [u8; 2]); 11] = [
        (Self::Bool, [2, 2]),
        (Self::Byte, [3, 3]),
        (Self::I16, [4, 6]),
        (Self::I32, [5, 8]),
        (Self::I64, [6, 10]),
        (Self::Double, [7, 4]),
        (Self::Bytes, [8, 11]),
        (Self::List, [9, 15]),
        (Self::Set, [10, 14]),
        (Self::Map, [11, 13]),
        (Self::Struct, [12, 12]),
    ];

    /// The kind for each compact and each binary code. The compact protocol has a second code for
    /// booleans.
    const BY_CODE: [[Option<Self>; 16]; 2] = {
        let mut kinds = [[None; 16]; 2];
        let mut index = 0;
        while index < Self::CODES.len() {
            let (kind, [compact, binary]) = Self::CODES[index];
            kinds[0][compact as usize] = Some(kind);
            kinds[1][binary as usize] = Some(kind);
            index += 1;
        }
        kinds[0][1] = Some(Self::Bool);
        kinds
    };

    fn code(self, protocol: ThriftProtocol) -> u8 {
        Self::CODES[self as usize].1[protocol as usize]
    }

    #[inline]
    fn of(code: u8, protocol: ThriftProtocol) -> Option<Self> {
        *Self::BY_CODE[protocol as usize].get(usize::from(code))?
    }
}

fn frame<'a>(input: &mut &'a [u8], limit: usize) -> Result<Option<&'a [u8]>, RpcError> {
    match u32_at(input, 0).map(|length| length as usize) {
        Some(length) if length > limit => Err(RpcError::TooLarge(limit)),
        length => Ok(length.and_then(|length| Some(&input.split_off(..4 + length)?[4..]))),
    }
}

#[inline]
fn read_event<'a>(
    reader: &mut Reader<'a>,
    events: &mut EventAssembler<'a, '_>,
) -> Result<(), Malformed> {
    let mut body = Err("an event has no body");
    reader.fields(|reader, id, kind| {
        match (id, kind) {
            (1, Kind::Map) => {
                let ([Kind::Bytes, Kind::Bytes], count) = reader.map()? else {
                    return Err("an event's headers are not text");
                };
                for _ in 0..count {
                    events.header(reader.bytes()?.into(), reader.bytes()?.into())?;
                }
            }
            (2, Kind::Bytes) => body = Ok(reader.bytes()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    events.body(body?)
}

/// Reads a call's one parameter.
fn read_events<'a>(
    reader: &mut Reader<'a>,
    method: Method,
    events: &mut EventAssembler<'a, '_>,
) -> Result<(), Malformed> {
    let mut outcome = Err("the call has no events");
    reader.fields(|reader, id, kind| {
        let count = match (method, id, kind) {
            _ if outcome.is_ok() => return Ok(false),
            (Method::Append, 1, Kind::Struct) => 1,
            (Method::AppendBatch, 1, Kind::List) => match reader.list()? {
                (Kind::Struct, count) => count,
                _ => return Err("a batch is not a list of events"),
            },
            _ => return Ok(false),
        };
        outcome = (0..count).try_for_each(|_| read_event(reader, events));
        outcome.map(|()| true)
    })?;
    outcome
}

/// Answers a Thrift client.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    protocol: ThriftProtocol,
    max_frame: usize,
    /// The serial number of the latest request.
    serial: u32,
}

impl Server {
    pub(crate) fn new(protocol: ThriftProtocol, max_frame: usize) -> Self {
        Self { protocol, max_frame, serial: 0 }
    }
}

impl Responder for Server {
    fn request(
        &mut self,
        input: &mut &[u8],
        batch: &mut BatchBuilder,
    ) -> Result<Option<Call>, RpcError> {
        let Some(frame) = frame(input, self.max_frame)? else { return Ok(None) };
        let mut reader = Reader::new(frame, self.protocol);
        let header = reader.header().map_err(RpcError::Malformed)?;
        self.serial = header.serial;
        if header.message_type != CALL {
            return Err(RpcError::Malformed("it is not a call"));
        }
        let method = Method::named(header.name)?;
        read_events(&mut reader, method, &mut EventAssembler::new(batch))
            .map_err(RpcError::Malformed)?;
        Ok(Some(Call { serial: self.serial, method: Some(method), ..Call::default() }))
    }

    fn reply(&self, call: &Call, stored: bool, out: &mut Vec<u8>) {
        let name = call.method.map(Method::name).unwrap_or_default();
        Writer::message(out, self.protocol, (REPLY, name, call.serial), |writer| {
            writer.field(0, Kind::I32);
            writer.small_i32(u8::from(!stored));
        });
    }

    fn refuse(&self, reason: &str, out: &mut Vec<u8>) {
        Writer::message(out, self.protocol, (EXCEPTION, b"", self.serial), |writer| {
            writer.field(1, Kind::Bytes);
            writer.bytes(reason.as_bytes());
        });
    }
}

impl Requester for ThriftProtocol {
    fn request(&self, serial: u32, batch: &Batch, out: &mut Vec<u8>) {
        Writer::message(out, *self, (CALL, Method::AppendBatch.name(), serial), |writer| {
            writer.field(1, Kind::List);
            writer.events(batch);
        });
    }

    fn reply(&mut self, input: &mut &[u8]) -> Result<Option<Reply>, RpcError> {
        let Some(frame) = frame(input, MAX_REPLY)? else { return Ok(None) };
        let mut reader = Reader::new(frame, *self);
        let header = reader.header().map_err(RpcError::Malformed)?;
        let mut reply = Err(RpcError::Malformed("a reply has no status"));
        let read = reader.fields(|reader, id, kind| {
            reply = match (header.message_type, id, kind) {
                (REPLY, 0, Kind::I32) => Ok(Reply::status(header.serial, reader.i32()? == 0)),
                (EXCEPTION, 1, Kind::Bytes) => Ok(Reply::error(header.serial, reader.bytes()?)),
                _ => return Ok(false),
            };
            Ok(true)
        });
        read.map_err(RpcError::Malformed)?;
        reply.map(Some)
    }
}
