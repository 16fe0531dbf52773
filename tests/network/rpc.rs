//! Conversations with Flume, replayed over sockets.
//!
//! In `rpc.jsonl` a stub stands in for each protocol text that was sent.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use flate2::{Decompress, FlushDecompress};
use flumix::{Agent, channel::Memory, config::Config, source::Input};
use futures::executor::block_on;
use serde_json::Value;

use crate::support::{golden, prefixed};
use crate::{Collector, connect, exchange_text, sink_to};

fn number(stream: &mut impl Read) -> u32 {
    let mut bytes = [0; 4];
    stream.read_exact(&mut bytes).unwrap();
    u32::from_be_bytes(bytes)
}

fn counted(stream: &mut impl Read) -> Vec<u8> {
    let mut bytes = vec![0; number(stream) as usize];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// A frame's serial number, if it has one, and its content.
fn frame(capture: &Value, stream: &mut impl Read) -> (u32, Vec<u8>) {
    if capture["config"]["type"] == "thrift" {
        return (0, counted(stream));
    }
    (number(stream), (0..number(stream)).flat_map(|_| counted(stream)).collect())
}

/// What `end` sent in each turn.
fn turns(capture: &Value, end: &str) -> Vec<Vec<u8>> {
    let turns = capture["turns"].as_array().unwrap().iter();
    turns.map(|turn| hex::decode(turn[end].as_str().unwrap()).unwrap()).collect()
}

fn is_deflated(capture: &Value) -> bool {
    capture["config"]["compression-type"] == "deflate"
}

/// Reads a zlib stream that stays open.
struct Inflating<R>(R, Decompress);

impl<R: Read> Read for Inflating<R> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let (before, mut input) = (self.1.total_out(), Vec::new());
        loop {
            self.1.decompress(&input, out, FlushDecompress::Sync)?;
            if self.1.total_out() > before {
                return Ok((self.1.total_out() - before) as usize);
            }
            input = vec![0];
            self.0.read_exact(&mut input)?;
        }
    }
}

fn plain<'a>(capture: &Value, stream: impl Read + 'a) -> Box<dyn Read + 'a> {
    if is_deflated(capture) {
        Box::new(Inflating(stream, Decompress::new(true)))
    } else {
        Box::new(stream)
    }
}

fn dribble(mut stream: &TcpStream, bytes: &[u8]) {
    stream.set_nodelay(true).unwrap();
    bytes.chunks(1).for_each(|byte| stream.write_all(byte).unwrap());
}

#[test]
fn the_sources_answer_as_flume_does() {
    for capture in golden::table("rpc") {
        let (name, settings) =
            (capture["name"].as_str().unwrap(), golden::properties(&capture, ""));
        let collector = Collector::new(&format!("{settings}putTimeout = 200"));
        let (stream, recorded) = (connect(collector.port), turns(&capture, "server").concat());
        let (mut ours, mut flumes) = (plain(&capture, &stream), plain(&capture, &recorded[..]));
        for (index, (request, reply)) in
            turns(&capture, "client").iter().zip(turns(&capture, "server")).enumerate()
        {
            if name.ends_with("channel-full") && index == 1 {
                block_on(collector.agent.control("r", flumix::Control::Pause)).unwrap();
            }
            // That server made Flume call twice. Ours knows Flume's hash.
            if name == "avro-unknown-to-server" && index == 0 {
                frame(&capture, &mut flumes);
                continue;
            }
            dribble(&stream, request);
            if reply.is_empty() {
                continue;
            }
            let (ours, flumes) = (frame(&capture, &mut ours), frame(&capture, &mut flumes));
            if name.contains("unknown") {
                // The hashes differ, so the handshakes do.
                assert!(
                    ours.1.ends_with(&[0, 0, 0]) || ours.1[0] == 4 && flumes.1[0] == 4,
                    "{name}"
                );
            } else {
                assert_eq!(ours, flumes, "{name}");
            }
        }
        let stored =
            capture["calls"].as_array().unwrap().iter().filter(|call| call["status"] == "OK");
        let expected = Vec::from_iter(stored.flat_map(|call| golden::events(&call["events"])));
        assert_eq!(collector.stop(), expected, "{name}");
    }
}

#[test]
fn the_sinks_send_what_flume_sends_and_read_its_answer() {
    let is_plain_batch = |capture: &Value| {
        capture["calls"][0]["method"] == "appendBatch"
            && !capture["name"].as_str().unwrap().contains("unknown")
    };
    for capture in golden::table("rpc").into_iter().filter(is_plain_batch) {
        let flume = TcpListener::bind("127.0.0.1:0").unwrap();
        let sink = sink_to("avro", flume.local_addr().unwrap().port());
        let sink = prefixed(
            "a.sinks.k.",
            &format!("{sink}channel = c\nbatch-size = 1000\n{}", golden::properties(&capture, "")),
        );
        let config = Config::from_properties(&format!("a.sinks = k\n{sink}")).unwrap();
        let builder = Agent::builder().config(config).channel("c", Memory::new());
        let agent = block_on(builder.source("r", Input::new(), "c").start()).unwrap();
        let events = golden::events(&capture["calls"][0]["events"]);
        block_on(agent.sender("r").unwrap().send_batch(events)).unwrap();

        let (stream, _) = flume.accept().unwrap();
        let (_, ours) = frame(&capture, &mut plain(&capture, &stream));
        let (_, flumes) = frame(&capture, &mut plain(&capture, &turns(&capture, "client")[0][..]));
        // Headers may come in any order.
        let [ours, flumes] = [ours, flumes].map(|call| {
            let mut events = call[memchr::memmem::rfind(&call, b"appendBatch").unwrap()..].to_vec();
            events.sort_unstable();
            events
        });
        assert_eq!(ours, flumes, "{}", capture["name"]);
        dribble(&stream, &turns(&capture, "server")[0]);
        let count = capture["calls"][0]["events"].as_array().unwrap().len();
        assert_eq!(block_on(agent.shutdown()).delivered, count as u64, "{}", capture["name"]);
    }
}

#[test]
fn each_flume_is_answered_in_its_own_namespace() {
    let collector = Collector::new("type = avro");
    for namespace in ["org.apache.flume.source.avro", "org.apache.flume.avro"] {
        let text = format!(r#"{{"namespace":"{namespace}"}}"#);
        let call =
            [&[7; 16][..], &[2, text.len() as u8 * 2], text.as_bytes(), &[7; 16], &[0; 3]].concat();
        let request = [[1, 1, call.len() as u32].map(u32::to_be_bytes).concat(), call].concat();
        let reply = exchange_text(collector.port, request);
        assert!(reply.contains(&text[1..text.len() - 1]), "{reply}");
    }
}

#[test]
fn the_filter_goes_by_its_first_matching_rule() {
    let capture =
        golden::table("rpc").into_iter().find(|row| row["name"] == "avro-append").unwrap();
    for (rules, events) in [
        ("allow:ip:127.*.?,deny:ip:*", 1),
        ("allow:name:localhost, deny:ip:*", 1),
        ("deny:ip:127.0.0.11", 1),
        ("deny:ip:127.*,allow:ip:*", 0),
    ] {
        let collector =
            Collector::new(&format!("type = avro\nipFilter = true\nipFilterRules = {rules}"));
        exchange_text(collector.port, &turns(&capture, "client")[0]);
        assert_eq!(collector.stop().len(), events, "{rules}");
    }
}
