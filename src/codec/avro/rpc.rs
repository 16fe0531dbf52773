//! Avro RPC as Flume speaks it over Netty. The `apache-avro` crate has no RPC.
//!
//! A frame is a serial number, a count of buffers, and each buffer after its length. A handshake
//! rides on each call until one succeeds. Its hashes are only cache keys, so the server keeps
//! nothing between connections: a client that it does not know is asked for its text.
//!
//! A flumix server tells a flumix client, in the handshake's metadata, that it keeps pipelined calls
//! in order. Flume's clients get the same bytes as from Flume.

use std::borrow::Cow;
use std::sync::LazyLock;

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::datum::{Malformed, Reader, write_bytes, write_event, write_long};
use crate::codec::assembler::EventAssembler;
use crate::codec::rpc::{
    Call, MAX_REPLY, Method, Reply, Requester, Responder, RpcError, length_prefixed, u32_at,
};
use crate::event::{Batch, BatchBuilder};

/// The hash by which Flume 1 calls its own text of the protocol.
const FLUME_1_HASH: [u8; 16] = 0x86aa_dae2_c454_74c0_fe93_ffd0_f235_0a65_u128.to_be_bytes();
const FLUME_2_NAMESPACE: &str = "org.apache.flume.avro";

static FLUME_1: LazyLock<Protocol> =
    LazyLock::new(|| Protocol::in_namespace("org.apache.flume.source.avro"));
static FLUME_2: LazyLock<Protocol> = LazyLock::new(|| Protocol::in_namespace(FLUME_2_NAMESPACE));

/// The key in a handshake's metadata by which a server says that it keeps calls in order.
const KEEPS_ORDER: &[u8] = b"flumix.ordered";

/// How much of a handshake matched.
const BOTH: i64 = 0;
const CLIENT: i64 = 1;
const NONE: i64 = 2;

struct Protocol {
    text: String,
    hash: [u8; 16],
}

impl Protocol {
    fn in_namespace(namespace: &str) -> Self {
        let message = |name: &str, schema: Value| {
            let parameter = json!({"name": name, "type": schema});
            json!({"request": [parameter], "response": "Status"})
        };
        let fields = json!([
            {"name": "headers", "type": {"type": "map", "values": "string"}},
            {"name": "body", "type": "bytes"},
        ]);
        let text = json!({
            "protocol": "AvroSourceProtocol",
            "namespace": namespace,
            "types": [
                {"type": "enum", "name": "Status", "symbols": ["OK", "FAILED", "UNKNOWN"]},
                {"type": "record", "name": "AvroFlumeEvent", "fields": fields},
            ],
            "messages": {
                "append": message("event", json!("AvroFlumeEvent")),
                "appendBatch": message("events", json!({"type": "array", "items": "AvroFlumeEvent"})),
            },
        })
        .to_string();
        Self { hash: Md5::digest(&text).into(), text }
    }

    /// The protocol in which to answer a client, if its hash or its text tells.
    fn of_client(hash: &[u8], text: Option<&[u8]>) -> Result<Option<&'static Self>, Malformed> {
        #[derive(serde::Deserialize)]
        struct Named {
            namespace: Option<String>,
        }
        let Some(text) = text else {
            let hash = if hash == FLUME_1_HASH { &FLUME_1.hash } else { hash };
            return Ok([&*FLUME_1, &*FLUME_2].into_iter().find(|known| known.hash == hash));
        };
        let Named { namespace } =
            serde_json::from_slice(text).map_err(|_| Malformed("the protocol is not JSON"))?;
        Ok(Some(if namespace.as_deref() == Some(FLUME_2_NAMESPACE) { &FLUME_2 } else { &FLUME_1 }))
    }
}

impl From<Malformed> for RpcError {
    fn from(Malformed(what): Malformed) -> Self {
        Self::Malformed(what)
    }
}

/// Splits the input into frames. It remembers its place in an unfinished frame, so no length is
/// read twice.
#[derive(Clone, Debug)]
struct Frames {
    limit: usize,
    /// The serial number of the latest frame.
    serial: u32,
    /// How many buffers of an unfinished frame have been passed, and their bytes with the lengths.
    passed: (u32, usize),
}

impl Frames {
    fn new(limit: usize) -> Self {
        Self { limit, serial: 0, passed: (0, 0) }
    }

    /// The joined buffers of the next frame.
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, RpcError> {
        let (Some(serial), Some(count)) = (u32_at(input, 0), u32_at(input, 4)) else {
            return Ok(None);
        };
        self.serial = serial;
        let (buffers, bytes) = &mut self.passed;
        loop {
            if *bytes + 4 * (count - *buffers) as usize > self.limit {
                return Err(RpcError::TooLarge(self.limit));
            }
            match u32_at(input, 8 + *bytes) {
                _ if *buffers == count => break,
                Some(length) => {
                    *buffers += 1;
                    *bytes += 4 + length as usize;
                }
                None => return Ok(None),
            }
        }
        let Some(frame) = input.split_off(..8 + *bytes) else { return Ok(None) };
        self.passed = (0, 0);
        if count == 1 {
            return Ok(Some(Cow::Borrowed(&frame[12..])));
        }
        let mut joined = Vec::with_capacity(frame.len());
        let mut at = 8;
        while let Some(length) = u32_at(frame, at) {
            joined.extend_from_slice(&frame[at + 4..][..length as usize]);
            at += 4 + length as usize;
        }
        Ok(Some(Cow::Owned(joined)))
    }
}

fn write_frame(out: &mut Vec<u8>, serial: u32, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&serial.to_be_bytes());
    out.extend_from_slice(&1_u32.to_be_bytes());
    length_prefixed(out, write);
}

/// Reads a union of null and what `read` reads.
fn optional<'a, T>(
    reader: &mut Reader<'a>,
    read: impl FnOnce(&mut Reader<'a>) -> Result<T, Malformed>,
) -> Result<Option<T>, Malformed> {
    if reader.long()? == 0 { Ok(None) } else { read(reader).map(Some) }
}

fn skip_metadata(reader: &mut Reader<'_>) -> Result<(), Malformed> {
    reader.map(|_, _| Ok(()))
}

fn write_handshake(out: &mut Vec<u8>, matched: i64, protocol: &Protocol, announce_order: bool) {
    write_long(out, matched);
    if matched == BOTH {
        out.extend_from_slice(&[0, 0]);
    } else {
        write_long(out, 1);
        write_bytes(out, protocol.text.as_bytes());
        write_long(out, 1);
        out.extend_from_slice(&protocol.hash);
    }
    if announce_order {
        // The union's second branch, and a block of one entry.
        write_long(out, 1);
        write_long(out, 1);
        write_bytes(out, KEEPS_ORDER);
        write_bytes(out, b"");
    }
    // The end of the map, or else the union's null.
    write_long(out, 0);
}

/// Answers an Avro client.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    frames: Frames,
    /// Whether a reply has completed the handshake.
    connected: bool,
}

impl Server {
    pub(crate) fn new(max_frame: usize) -> Self {
        Self { frames: Frames::new(max_frame), connected: false }
    }

    /// Reads a handshake and writes the answer. Says whether the call can run.
    fn answer_handshake(reader: &mut Reader<'_>, answer: &mut Vec<u8>) -> Result<bool, Malformed> {
        let client_hash = reader.fixed(16)?;
        let text = optional(reader, Reader::bytes)?;
        let server_hash = reader.fixed(16)?;
        optional(reader, skip_metadata)?;
        let protocol = Protocol::of_client(client_hash, text)?;
        let is_flume_1 = client_hash == FLUME_1_HASH && server_hash == FLUME_1_HASH;
        let matched = match protocol {
            Some(protocol) if is_flume_1 || server_hash == protocol.hash => BOTH,
            Some(_) => CLIENT,
            None => NONE,
        };
        // Flume's text of the protocol differs from ours, so this hash marks a flumix client.
        let is_flumix = client_hash == FLUME_1.hash;
        write_handshake(answer, matched, protocol.unwrap_or(&FLUME_1), is_flumix);
        Ok(matched != NONE)
    }
}

impl Responder for Server {
    fn request(
        &mut self,
        input: &mut &[u8],
        batch: &mut BatchBuilder,
    ) -> Result<Option<Call>, RpcError> {
        let Some(frame) = self.frames.next(input)? else { return Ok(None) };
        let reader = &mut Reader(&frame);
        let mut call = Call { serial: self.frames.serial, ..Call::default() };
        if !self.connected && !Self::answer_handshake(reader, &mut call.handshake)? {
            return Ok(Some(call));
        }
        skip_metadata(reader)?;
        let name = reader.bytes()?;
        call.method = (!name.is_empty()).then(|| Method::named(name)).transpose()?;
        let events = &mut EventAssembler::new(batch);
        match call.method {
            None => {}
            Some(Method::Append) => reader.event(events)?,
            Some(Method::AppendBatch) => reader.items(|reader| reader.event(events))?,
        }
        self.connected = true;
        Ok(Some(call))
    }

    fn reply(&self, call: &Call, stored: bool, out: &mut Vec<u8>) {
        write_frame(out, call.serial, |out| {
            out.extend_from_slice(&call.handshake);
            if call.method.is_some() {
                // No metadata and no error.
                out.extend_from_slice(&[0, 0]);
                write_long(out, i64::from(!stored));
            }
        });
    }

    fn refuse(&self, reason: &str, out: &mut Vec<u8>) {
        write_frame(out, self.frames.serial, |out| {
            if !self.connected {
                write_handshake(out, BOTH, &FLUME_1, false);
            }
            // No metadata, the error flag, and the union branch of a string.
            out.extend_from_slice(&[0, 1, 0]);
            write_bytes(out, reason.as_bytes());
        });
    }
}

/// Calls an Avro server. The first call carries the protocol's text, so that any server can run it
/// and the next calls need not wait.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    frames: Frames,
    connected: bool,
    server_keeps_order: bool,
}

impl Default for Client {
    fn default() -> Self {
        Self { frames: Frames::new(MAX_REPLY), connected: false, server_keeps_order: false }
    }
}

impl Requester for Client {
    fn request(&self, serial: u32, batch: &Batch, out: &mut Vec<u8>) {
        write_frame(out, serial, |out| {
            if serial == 1 {
                out.extend_from_slice(&FLUME_1.hash);
                write_long(out, 1);
                write_bytes(out, FLUME_1.text.as_bytes());
                out.extend_from_slice(&FLUME_1.hash);
                write_long(out, 0);
            }
            write_long(out, 0);
            write_bytes(out, Method::AppendBatch.name());
            if !batch.is_empty() {
                write_long(out, batch.len() as i64);
                for event in batch.iter() {
                    write_event(out, event);
                }
            }
            write_long(out, 0);
        });
    }

    fn reply(&mut self, input: &mut &[u8]) -> Result<Option<Reply>, RpcError> {
        let Some(frame) = self.frames.next(input)? else { return Ok(None) };
        let reader = &mut Reader(&frame);
        let serial = self.frames.serial;
        if !std::mem::replace(&mut self.connected, true) {
            if reader.long()? == NONE {
                return Ok(Some(Reply::error(serial, b"it does not accept the protocol")));
            }
            optional(reader, Reader::bytes)?;
            optional(reader, |reader| reader.fixed(16))?;
            optional(reader, |reader| {
                reader.map(|key, _| {
                    self.server_keeps_order |= key == KEEPS_ORDER;
                    Ok(())
                })
            })?;
        }
        skip_metadata(reader)?;
        let is_error = reader.fixed(1)? != [0];
        let status = reader.long()?;
        if is_error {
            return Ok(Some(Reply::error(serial, reader.bytes()?)));
        }
        Ok(Some(Reply::status(serial, status == 0)))
    }

    fn server_keeps_order(&self) -> bool {
        self.server_keeps_order
    }
}
