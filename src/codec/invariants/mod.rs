//! What must hold of each network decoder for any bytes. The property tests and the fuzz targets
//! both call these, and each panics if it does not.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::TimeZone;

#[cfg(feature = "avro")]
use super::avro::rpc as avro;
use super::rpc::{Call, Reply, Requester, Responder, RpcError};
use super::syslog::{Format, Framer, KeepFields, Parser};
use super::thrift::{self, ThriftProtocol};
use crate::event::{Batch, BatchBuilder, Event};

const MAX_FRAME: usize = 1 << 16;

/// Gives `take` the unread bytes after each of the reads, until it fails. It is told the last.
fn feed<E>(reads: &[&[u8]], mut take: impl FnMut(&mut &[u8], bool) -> Result<(), E>) -> Option<E> {
    let mut buffer = Vec::new();
    for (index, read) in reads.iter().enumerate() {
        buffer.extend_from_slice(read);
        let mut input = &buffer[..];
        if let Err(error) = take(&mut input, index + 1 == reads.len()) {
            return Some(error);
        }
        buffer.drain(..buffer.len() - input.len());
    }
    None
}

/// Decodes `bytes` at once and a byte at a time, which must give the same.
fn however_split<T: PartialEq + std::fmt::Debug>(
    bytes: &[u8],
    decode: impl Fn(&[&[u8]]) -> T,
) -> T {
    let whole = decode(&[bytes]);
    assert_eq!(decode(&Vec::from_iter(bytes.chunks(1))), whole);
    whole
}

fn messages(reads: &[&[u8]], limit: usize, keep: KeepFields) -> Vec<Event> {
    let format = Format { keep, zone: TimeZone::UTC, multiport: false };
    let mut framer = Framer::new(limit);
    let mut batch = BatchBuilder::default();
    let mut parser = Parser::new(&format, Timestamp::UNIX_EPOCH);
    feed(reads, |input, ended| {
        while let Some(frame) = framer.next(input, ended) {
            parser.push(frame, None, &mut batch);
        }
        Ok::<_, ()>(())
    });
    batch.finish().to_events()
}

fn requests(
    mut server: impl Responder,
    reads: &[&[u8]],
) -> (Vec<Call>, Vec<Event>, Option<RpcError>) {
    let mut calls = Vec::new();
    let mut batch = BatchBuilder::default();
    let error = feed(reads, |input, _| {
        while let Some(call) = server.request(input, &mut batch)? {
            calls.push(call);
        }
        Ok(())
    });
    (calls, batch.finish().to_events(), error)
}

fn replies(mut client: impl Requester, reads: &[&[u8]]) -> (Vec<Reply>, Option<RpcError>) {
    let mut replies = Vec::new();
    let error = feed(reads, |input, _| {
        while let Some(reply) = client.reply(input)? {
            replies.push(reply);
        }
        Ok(())
    });
    (replies, error)
}

/// Reads may fall anywhere, and what the client writes the server reads back.
fn rpc(server: &(impl Responder + Clone), client: &(impl Requester + Clone), bytes: &[u8]) {
    however_split(bytes, |reads| replies(client.clone(), reads));
    let (_, events, _) = however_split(bytes, |reads| requests(server.clone(), reads));
    let mut written = Vec::new();
    client.request(1, &Batch::from(events.clone()), &mut written);
    if written.len() <= MAX_FRAME {
        assert_eq!(requests(server.clone(), &[&written]).1, events);
    }
}

pub(crate) fn syslog(bytes: &[u8]) {
    for limit in [8, MAX_FRAME] {
        let events = however_split(bytes, |reads| messages(reads, limit, KeepFields::default()));
        for event in events {
            assert!(event.body().len() <= limit);
            assert!(event.header("priority").or(event.header("flume.syslog.status")).is_some());
        }
    }
}

#[cfg(feature = "avro")]
pub(crate) fn avro(bytes: &[u8]) {
    rpc(&avro::Server::new(MAX_FRAME), &avro::Client::default(), bytes);
}

pub(crate) fn thrift(bytes: &[u8]) {
    for protocol in [ThriftProtocol::Compact, ThriftProtocol::Binary] {
        rpc(&thrift::Server::new(protocol, MAX_FRAME), &protocol, bytes);
    }
}

#[cfg(feature = "http")]
pub(crate) fn http(bytes: &[u8]) {
    use super::http::{events, json_lines, lines, write_events};
    if let Ok(batch) = events(bytes) {
        let again = events(&write_events(&batch).expect("events can be written"));
        assert_eq!(again.map(|batch| batch.to_events()), Ok(batch.to_events()));
    }
    let count = |batch: Batch| batch.len();
    assert!(json_lines(bytes).map_or(0, count) <= lines(bytes).map_or(usize::MAX, count));
}
