//! How many calls the `avro` and `thrift` sinks keep in flight, and answers that come out of order.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flumix::{Agent, Batch, Event, channel::Memory, sink, source::Input};
use futures::executor::block_on;

use crate::refusals::{answer, counted, event_numbers, read_counted, take};
use crate::support::{Site, wait_until};
use crate::{Collector, connect, forwarder, numbers, sink_to};

const EVENTS: usize = 3000;

#[derive(Default)]
struct Record {
    calls: usize,
    most_in_flight: usize,
    stored: Vec<usize>,
}

/// A peer like Flume's `avro` source, whose threads run pipelined calls in any order. It runs the
/// calls that arrive together from last to first, and refuses any of over 100 events.
struct UnorderedPeer {
    port: u16,
    record: Arc<Mutex<Record>>,
}

impl UnorderedPeer {
    /// The peer also refuses the calls whose numbers, from 0, are in `refused`.
    fn start(type_name: &'static str, refused: &'static [usize]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = Self { port: listener.local_addr().unwrap().port(), record: Arc::default() };
        let record = Arc::clone(&peer.record);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let _ = Self::serve(type_name, &stream.unwrap(), refused, &record);
            }
        });
        peer
    }

    fn serve(
        type_name: &str,
        mut stream: &TcpStream,
        refused: &[usize],
        record: &Mutex<Record>,
    ) -> io::Result<()> {
        let mut input = BufReader::new(stream);
        loop {
            let mut pending = Vec::new();
            while pending.is_empty() || has_more(&mut input)? {
                let mut events = Vec::new();
                let reply = answer(type_name, &mut input, |call| {
                    let mut record = record.lock().unwrap();
                    events = event_numbers(call);
                    if events.len() > 100 || refused.contains(&record.calls) {
                        events.clear();
                    }
                    record.calls += 1;
                    Ok(!events.is_empty())
                })?;
                pending.push((events, reply));
            }
            let mut record = record.lock().unwrap();
            record.most_in_flight = record.most_in_flight.max(pending.len());
            for (events, reply) in pending.into_iter().rev() {
                record.stored.extend(events);
                stream.write_all(&reply)?;
            }
        }
    }

    fn into_record(self) -> Record {
        std::mem::take(&mut *self.record.lock().unwrap())
    }
}

/// Whether the client sends another call without waiting for an answer.
fn has_more(input: &mut BufReader<&TcpStream>) -> io::Result<bool> {
    input.get_ref().set_read_timeout(Some(Duration::from_millis(20)))?;
    let has_more = input.fill_buf().is_ok_and(|bytes| !bytes.is_empty());
    input.get_ref().set_read_timeout(None)?;
    Ok(has_more)
}

fn input() -> String {
    (0..EVENTS).map(|number| format!("event-{number};\n")).collect()
}

fn forward(type_name: &'static str, settings: &str, refused: &'static [usize]) -> Record {
    let peer = UnorderedPeer::start(type_name, refused);
    let protocol = if type_name == "thrift" { "protocol = binary\n" } else { "" };
    let site = forwarder("cat in", &(sink_to(type_name, peer.port) + protocol + settings));
    site.write("in", input());
    site.run("agent -f agent.conf --exit-when-done --stop-timeout 50").succeeded();
    peer.into_record()
}

#[test]
fn by_default_flume_gets_each_event_once_and_in_order() {
    for type_name in ["avro", "thrift"] {
        let record = forward(type_name, "", &[4, 15]);
        assert_eq!(record.most_in_flight, 1, "{type_name}");
        assert!(record.stored == Vec::from_iter(0..EVENTS), "{type_name}");
    }
}

#[test]
fn avro_client_sends_flume_each_line_once_and_in_order() {
    let (peer, site) = (UnorderedPeer::start("avro", &[]), Site::new(""));
    site.write("in", input());
    site.run(&format!("avro-client -H 127.0.0.1 -p {} -F in", peer.port)).succeeded();
    assert!(peer.into_record().stored == Vec::from_iter(0..EVENTS));
}

#[test]
fn answers_that_come_out_of_order_are_matched_with_their_calls() {
    for type_name in ["avro", "thrift"] {
        let mut record = forward(type_name, "max-in-flight = 8", &[3, 6, 25]);
        assert!((2..=8).contains(&record.most_in_flight), "{}", record.most_in_flight);
        record.stored.sort_unstable();
        assert!(record.stored == Vec::from_iter(0..EVENTS), "{type_name}");
    }
}

/// Passes on one Avro frame, which has one buffer.
fn relay_frame(mut from: &TcpStream, mut to: &TcpStream) {
    let head = take(&mut from, 8).unwrap();
    to.write_all(&[head, counted(&[&read_counted(&mut from).unwrap()])].concat()).unwrap();
}

/// Starts an agent that sends 500 events in one write, through `proxy`.
fn send_through(proxy: &TcpListener) -> Agent {
    let sink = sink::Avro::new("127.0.0.1", proxy.local_addr().unwrap().port());
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let agent = block_on(builder.sink("k", sink, "c").start()).unwrap();
    let events = Batch::from_iter(numbers(500).into_iter().map(Event::new));
    block_on(agent.sender("r").unwrap().send_batch(events)).unwrap();
    agent
}

#[test]
fn a_peer_that_restarts_slowly_in_the_middle_of_a_write_gets_no_event_twice() {
    let collector = Collector::new("type = avro");
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = send_through(&proxy);
    let (client, _) = proxy.accept().unwrap();
    let server = connect(collector.port);
    relay_frame(&client, &server);
    relay_frame(&server, &client);
    // The second call shows that the answer to the first has been read.
    take(&mut &client, 1).unwrap();
    drop(client);

    // This is longer than a sink in a group waits for its peer.
    let back = Instant::now() + Duration::from_secs(6);
    let client = proxy.incoming().flatten().find(|_| Instant::now() > back).unwrap();
    let server = connect(collector.port);
    for (from, to) in [(&client, &server), (&server, &client)] {
        let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut from, &mut to));
    }
    wait_until("the last has come", || collector.sink.bodies().contains(&"500".to_owned()));
    block_on(agent.shutdown());
    let bodies = collector.stop_for_bodies();
    assert!(bodies == numbers(500), "{} events came", bodies.len());
}

#[test]
fn a_flumix_peer_gets_several_avro_calls_at_once() {
    let collector = Collector::new("type = avro");
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = send_through(&proxy);

    let (client, _) = proxy.accept().unwrap();
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let server = connect(collector.port);
    // The first call carries the handshake. The other four must come with no answer between them.
    for calls in [1, 4] {
        for _ in 0..calls {
            relay_frame(&client, &server);
        }
        for _ in 0..calls {
            relay_frame(&server, &client);
        }
    }
    assert_eq!(block_on(agent.shutdown()).delivered, 500);
    assert_eq!(collector.stop_for_bodies(), numbers(500));
}

#[test]
fn a_stop_with_a_backlog_repeats_nothing() {
    const BACKLOG: usize = 30_000;
    let stop_and_resume = |type_name: &'static str, settings: &str| {
        let peer = UnorderedPeer::start(type_name, &[]);
        let site = forwarder("cat in", &(sink_to(type_name, peer.port) + settings))
            .and("a.channels.c.type = file\na.channels.c.dataDirs = data");
        site.write(
            "in",
            String::from_iter((0..BACKLOG).map(|number| format!("event-{number};\n"))),
        );
        let agent = site.start();
        agent.wait_for_log("the command ended");
        wait_until("the sink is sending", || peer.record.lock().unwrap().calls > 1);
        agent.stop().succeeded();
        site.write("in", "");
        site.run("agent -f agent.conf --exit-when-done --stop-timeout 50").succeeded();
        let stored = peer.into_record().stored;
        assert!(stored == Vec::from_iter(0..BACKLOG), "{type_name} stored {}", stored.len());
    };
    std::thread::scope(|scope| {
        scope.spawn(|| stop_and_resume("avro", ""));
        stop_and_resume("thrift", "protocol = binary");
    });
}
