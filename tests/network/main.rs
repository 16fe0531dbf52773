//! The network sources and sinks, over real sockets on 127.0.0.1.

#![cfg(all(feature = "avro", feature = "cli", feature = "http", feature = "tls"))]
#![allow(clippy::unwrap_used)]

mod addresses;
mod clients;
mod http;
mod limits;
mod lines;
mod live;
mod outages;
mod pipelining;
mod proxy;
mod refusals;
mod rpc;
#[path = "../support/mod.rs"]
mod support;
mod syslog_senders;
mod tiers;
mod tls;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use flumix::testkit::CollectingSink;
use flumix::{Agent, Config, Event};
use futures::executor::block_on;
use support::{Running, Site, prefixed, wait_until};
use tokio::net::TcpSocket;

const LOCAL: &str = "bind = 127.0.0.1\nport = 0";

/// An agent in this process, with the source `r` and a sink that collects.
struct Collector {
    agent: Agent,
    sink: CollectingSink,
    port: u16,
}

impl Collector {
    /// The source has `settings`, one `key = value` a line.
    fn new(settings: &str) -> Self {
        Self::with_channel(settings, "")
    }

    /// The channel is full once it has an event, until the sink is let go.
    fn blocked(settings: &str) -> Self {
        let collector = Self::with_channel(settings, "capacity = 1\ntransactionCapacity = 1");
        collector.sink.hold(true);
        let sender = collector.agent.sender("r").unwrap();
        block_on(sender.send(Event::new("filler"))).unwrap();
        // Were the second sent sooner, the sink could take both at once.
        let attempts = || collector.agent.status().total("EventDrainAttemptCount");
        wait_until("the sink holds the first", || attempts() == 1);
        block_on(sender.send(Event::new("filler"))).unwrap();
        collector
    }

    fn with_channel(settings: &str, channel: &str) -> Self {
        let source = prefixed("a.sources.r.", &format!("{LOCAL}\nchannels = c\n{settings}"));
        let channel = prefixed("a.channels.c.", &format!("type = memory\n{channel}"));
        let config = format!("a.sources = r\na.channels = c\n{source}{channel}");
        let config = config.replace(
            "r.port = 0",
            if settings.contains("multiport") { "r.ports = 0" } else { "r.port = 0" },
        );
        let (builder, sink) = (Agent::builder(), CollectingSink::new());
        let builder = builder.config(Config::from_properties(&config).unwrap());
        let agent = block_on(builder.sink("k", sink.clone(), "c").start()).unwrap();
        let mut collector = Self { agent, sink, port: 0 };
        wait_until("the source listens", || collector.counter("port") != 0);
        collector.port = collector.counter("port") as u16;
        collector
    }

    fn counter(&self, name: &str) -> u64 {
        self.agent.status().source("r").unwrap().counter(name)
    }

    /// Stops the agent, and gives all that it delivered.
    fn stop(self) -> Vec<Event> {
        self.sink.hold(false);
        block_on(self.agent.shutdown());
        self.sink.events().into_iter().filter(|event| event.body() != b"filler").collect()
    }

    fn stop_for_bodies(self) -> Vec<String> {
        self.stop().iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()).collect()
    }
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// Sends `request`, ends the stream, and gives all that comes back.
fn exchange(port: u16, request: &[u8]) -> Vec<u8> {
    let (mut stream, mut reply) = (connect(port), Vec::new());
    // A refused client may be cut off at any step.
    let _ = stream.write_all(request).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut reply);
    reply
}

fn exchange_text(port: u16, request: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(&exchange(port, request.as_ref())).into_owned()
}

/// The port that the binary says it listens on.
fn port_of(agent: &Running) -> u16 {
    agent.wait_for_log("listening on 127.0.0.1:");
    let log = agent.log();
    log.split("listening on 127.0.0.1:").nth(1).unwrap().lines().next().unwrap().parse().unwrap()
}

/// An agent that sends the lines that `command` prints through a sink with `settings`.
fn forwarder(command: &str, settings: &str) -> Site {
    let wiring = "a.sources = r\na.channels = c\na.sinks = k\na.channels.c.type = memory";
    let source =
        prefixed("a.sources.r.", &format!("type = exec\nchannels = c\ncommand = {command}"));
    Site::new(&format!(
        "{wiring}\n{source}{}",
        prefixed("a.sinks.k.", &format!("channel = c\n{settings}"))
    ))
}

/// The settings of an `avro`, `thrift` or `http` sink.
fn sink_to(type_name: &str, port: u16) -> String {
    match type_name {
        "http" => format!("type = http\nendpoint = http://127.0.0.1:{port}/\nformat = json\n"),
        _ => format!("type = {type_name}\nhostname = 127.0.0.1\nport = {port}\n"),
    }
}

fn numbers(last: usize) -> Vec<String> {
    (1..=last).map(|number| number.to_string()).collect()
}

/// A whole HTTP request, with `headers` that each end in CR LF.
fn http_request(first_words: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "{first_words} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    [head.as_bytes(), body].concat()
}

/// A port that takes connections and never answers, for as long as the listener is kept.
fn silent_peer() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A port that refuses connections, and that nothing else gets while the socket is kept.
fn dead_peer() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
