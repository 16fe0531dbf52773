//! Flume's Thrift service over the framed transport.
//!
//! Generated code would allocate a map and two strings for each header. This reads in place.

mod read;
mod write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::read::Reader;
use self::write::Writer;
use super::rpc::{
    Call, MAX_EVENTS, MAX_HEADERS, MAX_REPLY, Method, Reply, Requester, Responder, RpcError, u32_at,
};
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

    fn code(self, protocol: ThriftProtocol) -> u8 {
        Self::CODES[self as usize].1[protocol as usize]
    }

    fn of(code: u8, protocol: ThriftProtocol) -> Option<Self> {
        if (code, protocol) == (1, ThriftProtocol::Compact) {
            return Some(Self::Bool);
        }
        Self::CODES.into_iter().map(|(kind, _)| kind).rfind(|kind| kind.code(protocol) == code)
    }
}

fn frame<'a>(input: &mut &'a [u8], limit: usize) -> Result<Option<&'a [u8]>, RpcError> {
    match u32_at(input, 0).map(|length| length as usize) {
        Some(length) if length > limit => Err(RpcError::TooLarge(limit)),
        length => Ok(length.and_then(|length| Some(&input.split_off(..4 + length)?[4..]))),
    }
}

fn read_event(reader: &mut Reader<'_>, batch: &mut BatchBuilder) -> Result<(), RpcError> {
    // The body is needed first, so the headers are skipped and read afterwards.
    let (mut headers, mut body) = (None, None);
    reader.fields(|reader, id, kind| {
        match (id, kind) {
            (1, Kind::Map) => headers = Some(*reader),
            (2, Kind::Bytes) => body = Some(reader.bytes()?),
            _ => {}
        }
        Ok((id, kind) == (2, Kind::Bytes))
    })?;
    let mut event = batch.push(body.ok_or(RpcError::Malformed("an event has no body"))?);
    let Some(mut headers) = headers else { return Ok(()) };
    let count = match headers.map()? {
        ([Kind::Bytes, Kind::Bytes], count) if count as usize <= MAX_HEADERS => count,
        _ => return Err(RpcError::Malformed("an event's headers are not text, or over 1,024")),
    };
    for _ in 0..count {
        let (name, value) = (headers.bytes()?, headers.bytes()?);
        event.set(&String::from_utf8_lossy(name), &String::from_utf8_lossy(value));
    }
    Ok(())
}

fn read_events(reader: &mut Reader<'_>, batch: &mut BatchBuilder) -> Result<(), RpcError> {
    match reader.list()? {
        (Kind::Struct, count) if count as usize <= MAX_EVENTS => {
            (0..count).try_for_each(|_| read_event(reader, batch))
        }
        _ => Err(RpcError::Malformed("a batch is not a list of events, or has over 1,048,576")),
    }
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
        let header = reader.header()?;
        self.serial = header.serial;
        let (method, mut has_events) = (Method::named(header.name)?, false);
        reader.fields(|reader, id, kind| {
            match (method, id, kind) {
                (Method::Append, 1, Kind::Struct) if !has_events => read_event(reader, batch)?,
                (Method::AppendBatch, 1, Kind::List) if !has_events => read_events(reader, batch)?,
                _ => return Ok(false),
            }
            has_events = true;
            Ok(true)
        })?;
        if header.message_type != CALL || !has_events {
            return Err(RpcError::Malformed("it is not a call with events"));
        }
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
            writer.events(batch.iter());
        });
    }

    fn reply(&mut self, input: &mut &[u8]) -> Result<Option<Reply>, RpcError> {
        let Some(frame) = frame(input, MAX_REPLY)? else { return Ok(None) };
        let mut reader = Reader::new(frame, *self);
        let (header, mut status) = (reader.header()?, None);
        reader.fields(|reader, id, kind| match (header.message_type, id, kind) {
            (REPLY, 0, Kind::I32) => {
                status = Some(reader.i32()?);
                Ok(true)
            }
            (EXCEPTION, 1, Kind::Bytes) => {
                Err(RpcError::Remote(String::from_utf8_lossy(reader.bytes()?).into_owned()))
            }
            _ => Ok(false),
        })?;
        let status = status.ok_or(RpcError::Malformed("a reply has no status"))?;
        Ok(Some(Reply { serial: header.serial, stored: status == 0 }))
    }
}
