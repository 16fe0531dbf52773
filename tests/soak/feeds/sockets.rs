//! Feeds that send over loopback.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};

use fastrand::Rng;

use super::lines;
use crate::audit::Ledger;
use crate::layout::Source;

const SYSLOG_HEAD: &str = "<13>1 2024-03-05T07:08:09Z web01 ";

/// A client of netcat, syslog or HTTP. Each connection is a part. What one leaves unanswered is not
/// sent again, so the client itself repeats nothing.
pub struct Client {
    port: u16,
    connection: Option<Connection>,
}

impl Client {
    pub(super) fn new(port: u16) -> Self {
        Self { port, connection: None }
    }

    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger, random: &mut Rng) {
        if self.connection.is_none() && events > 0 {
            let is_multiport = matches!(ledger.stream.source, Source::Multiport(_));
            self.connection =
                Connection::open(self.port + u16::from(is_multiport && random.bool()));
            self.connection.iter().for_each(|_| ledger.begin_part());
        }
        let Some(connection) = &mut self.connection else { return };
        if let Err(error) = connection.tick(events, ledger, random) {
            assert!(ledger.stream.source.answers(), "{} was cut off: {error}", ledger.stream.name);
            self.connection = None;
        }
    }

    pub(super) fn hang_up(&mut self) {
        if let Some(Connection { mut socket, unsent, .. }) = self.connection.take() {
            socket.write_all(&unsent).unwrap();
        }
    }
}

struct Connection {
    socket: TcpStream,
    unsent: Vec<u8>,
    answers: Vec<u8>,
    /// The HTTP request that waits for its answer, and the number of its events.
    request: Option<(String, usize)>,
}

impl Connection {
    fn open(port: u16) -> Option<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).unwrap();
        Some(Self { socket, unsent: Vec::new(), answers: Vec::new(), request: None })
    }

    fn tick(&mut self, events: usize, ledger: &mut Ledger, random: &mut Rng) -> io::Result<()> {
        let read = self.socket.read_to_end(&mut self.answers);
        match ledger.stream.source {
            Source::Http(_) => self.take_response(ledger),
            _ => self.take_oks(ledger),
        }
        unless_blocked(read.and(Err(ErrorKind::UnexpectedEof.into())))?;
        if events > 0 && self.unsent.len() < 4096 && self.request.is_none() {
            let text = self.compose(events, ledger, random);
            self.unsent.extend(text.bytes());
        }
        // A write may end in the middle of a message, as a network's segments do.
        let kept_back = if events > 0 && random.u8(..4) == 0 { random.usize(..20) } else { 0 };
        let length = self.unsent.len().saturating_sub(kept_back);
        let written = unless_blocked(self.socket.write(&self.unsent[..length]))?;
        self.unsent.drain(..written);
        Ok(())
    }

    fn compose(&mut self, events: usize, ledger: &mut Ledger, random: &mut Rng) -> String {
        match ledger.stream.source {
            Source::Netcat(_) => lines(events, ledger),
            Source::Http(_) => {
                let event = |_| serde_json::json!({"headers": {}, "body": ledger.send()});
                let body = serde_json::Value::from_iter((0..events).map(event)).to_string();
                let head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length";
                let request = format!("{head}: {}\r\n\r\n{body}", body.len());
                self.request = Some((request.clone(), events));
                request
            }
            _ => {
                let messages = (0..events).map(|_| format!("{SYSLOG_HEAD}{}", ledger.send()));
                let frame = |it: String| match random.bool() {
                    true => format!("{} {it}", it.len()),
                    false => it + "\n",
                };
                messages.map(frame).collect()
            }
        }
    }

    fn take_oks(&mut self, ledger: &mut Ledger) {
        let oks = self.answers.chunks(3).take_while(|answer| answer == b"OK\n").count();
        self.answers.drain(..3 * oks);
        ledger.answer(oks as u64);
    }

    fn take_response(&mut self, ledger: &mut Ledger) {
        let text = String::from_utf8_lossy(&self.answers).to_lowercase();
        let Some((head, body)) = text.split_once("\r\n\r\n") else { return };
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        if body.len() < length.map_or(0, |length| length.parse().unwrap()) {
            return;
        }
        self.answers.clear();
        match (head.split(' ').nth(1), self.request.take()) {
            (Some("200"), Some((_, events))) => ledger.answer(events as u64),
            // A refused request must have stored nothing, so sending it again must repeat nothing.
            (Some("503"), Some((request, events))) => {
                self.unsent.extend(request.bytes());
                self.request = Some((request, events));
            }
            // A stop has cut the request short.
            (Some("408"), _) => _ = self.socket.shutdown(Shutdown::Both),
            _ => panic!("{} was answered with {text:?}", ledger.stream.name),
        }
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

/// A sender of datagrams. What it sends between two pauses is a part.
pub struct Datagrams {
    port: u16,
    socket: Option<UdpSocket>,
}

impl Datagrams {
    pub(super) fn new(port: u16) -> Self {
        Self { port, socket: None }
    }

    pub(super) fn tick(&mut self, events: usize, ledger: &mut Ledger) {
        let head = if let Source::SyslogUdp(_) = ledger.stream.source { SYSLOG_HEAD } else { "" };
        // So few that the kernel's buffer outlasts an agent that gets no turn for seconds.
        for _ in 0..events.min(2) {
            let socket = self.socket.get_or_insert_with(|| {
                ledger.begin_part();
                UdpSocket::bind("127.0.0.1:0").unwrap()
            });
            let datagram = format!("{head}{}", ledger.send());
            socket.send_to(datagram.as_bytes(), ("127.0.0.1", self.port)).unwrap();
        }
    }

    pub(super) fn hang_up(&mut self) {
        self.socket = None;
    }
}
