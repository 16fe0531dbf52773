//! Sinks before a peer that refuses requests as Flume does: it names no cause, keeps the
//! connection, and runs whatever follows. It can also hang up between two requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use flumix::{Agent, Batch, Event, channel::Memory, sink, source::Input};

use crate::{Collector, forwarder, numbers, sink_to};

const EVENTS: usize = 3000;

/// Says whether a request is stored, given its number from 0 and how many events it has. With
/// `None` the peer hangs up, as one that stops does.
type Policy = fn(usize, usize) -> Option<bool>;

#[derive(Default)]
struct Record {
    requests: usize,
    stored: Vec<usize>,
}

pub(crate) fn take(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub(crate) fn read_counted(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = u32::from_be_bytes(take(input, 4)?.try_into().unwrap());
    take(input, length as usize)
}

pub(crate) fn counted(parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

/// Reads one request, and gives the answer that `store` decides on.
pub(crate) fn answer(
    type_name: &str,
    input: &mut impl BufRead,
    store: impl FnOnce(&[u8]) -> io::Result<bool>,
) -> io::Result<Vec<u8>> {
    match type_name {
        "avro" => {
            let head = take(input, 8)?;
            let status = if store(&read_counted(input)?)? { 0 } else { 2 };
            let handshake: &[u8] = if head[..4] == [0, 0, 0, 1] { &[0; 4] } else { &[] };
            Ok([head, counted(&[handshake, &[0, 0, status]])].concat())
        }
        "thrift" => {
            let call = read_counted(input)?;
            let (name_and_serial, status) = (&call[4..23], u8::from(!store(&call)?));
            Ok(counted(&[&[0x80, 1, 0, 2], name_and_serial, &[8, 0, 0, 0, 0, 0, status, 0]]))
        }
        _ => {
            let mut head = String::new();
            while input.read_line(&mut head)? > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let length = length.ok_or(io::ErrorKind::UnexpectedEof)?.parse().unwrap();
            let status = if store(&take(input, length)?)? { 200 } else { 503 };
            Ok(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").into_bytes())
        }
    }
}

/// The number of each `event-N;` in a request.
pub(crate) fn event_numbers(request: &[u8]) -> Vec<usize> {
    let number = |rest: &str| rest.split_once(';').unwrap().0.parse().unwrap();
    String::from_utf8_lossy(request).split("event-").skip(1).map(number).collect()
}

fn serve(type_name: &str, mut stream: &TcpStream, policy: Policy, record: &Mutex<Record>) {
    let store = |request: &[u8]| {
        let events = event_numbers(request);
        let mut record = record.lock().unwrap();
        record.requests += 1;
        let is_stored = policy(record.requests - 1, events.len()).ok_or(io::ErrorKind::Other)?;
        record.stored.extend(events.into_iter().filter(|_| is_stored));
        Ok(is_stored)
    };
    let mut input = BufReader::new(stream);
    while answer(type_name, &mut input, store).and_then(|bytes| stream.write_all(&bytes)).is_ok() {}
    // A close with unread input would wipe out the last answers.
    let _ = stream.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut input, &mut io::sink()));
}

/// Sends numbered events to a peer with `policy`, and gives what that saw.
fn run(type_name: &'static str, policy: Policy) -> Record {
    let (listener, record) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
    let mut sink = sink_to(type_name, listener.local_addr().unwrap().port());
    sink += if type_name == "thrift" { "protocol = binary" } else { "" };
    let shared = Arc::clone(&record);
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| serve(type_name, &stream.unwrap(), policy, &shared));
    });
    let site = forwarder("cat in", &sink);
    site.write("in", String::from_iter((0..EVENTS).map(|number| format!("event-{number};\n"))));
    site.run("agent -f agent.conf --exit-when-done --stop-timeout 50").succeeded();
    std::mem::take(&mut *record.lock().unwrap())
}

#[test]
fn requests_shrink_to_fit_the_transaction_capacity() {
    for type_name in ["avro", "thrift", "http"] {
        let Record { requests, stored } = run(type_name, |_, events| Some(events <= 30));
        assert!(stored == Vec::from_iter(0..EVENTS), "{type_name}");
        assert!(requests < EVENTS / 10, "{type_name} made {requests} requests");
    }
}

#[test]
fn a_peer_that_fills_up_now_and_then_gets_each_event_once() {
    for type_name in ["avro", "thrift", "http"] {
        let policy: Policy =
            |request, _| Some(!matches!(request, 0 | 3 | 4 | 14 | 16..19 | 30 | 31));
        let mut stored = run(type_name, policy).stored;
        stored.sort_unstable();
        assert!(stored == Vec::from_iter(0..EVENTS), "{type_name} stored {}", stored.len());
    }
}

#[test]
fn a_peer_that_restarts_gets_each_event_once() {
    for type_name in ["avro", "thrift"] {
        let stored =
            run(type_name, |request, _| (!matches!(request, 5 | 6 | 20)).then_some(true)).stored;
        assert!(stored == Vec::from_iter(0..EVENTS), "{type_name} stored {}", stored.len());
    }
}

#[actix::test]
async fn calls_shrink_to_fit_the_buffers_of_a_flumix_peer() {
    let collector = Collector::new("type = avro\nmaxBufferedBytes = 100kB");
    let sink = sink::Avro::new("127.0.0.1", collector.port);
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let sender = builder.sink("k", sink, "c").start().await.unwrap();
    let lines = Vec::from_iter(numbers(200).iter().map(|number| format!("{number:9000}")));
    let events = Batch::from_iter(lines.iter().cloned().map(Event::new));
    sender.sender("r").unwrap().send_safe(events).await.unwrap();
    assert!(sender.shutdown().await.status.total("calls.refused") > 0);
    assert!(collector.stop_for_bodies() == lines);
}
