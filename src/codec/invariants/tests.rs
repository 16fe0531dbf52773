use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn captures(prefix: &str) -> Vec<Value> {
    let rows = include_str!("../../../tests/data/rpc.jsonl").lines();
    let rows = rows.map(|row| serde_json::from_str::<Value>(row).unwrap());
    let is_wanted = |name: &str| name.starts_with(prefix) && !name.ends_with("deflate");
    rows.filter(|row| is_wanted(row["name"].as_str().unwrap())).collect()
}

/// All that one end of a capture sent, from turn `first` on.
fn sent(capture: &Value, end: &str, first: usize) -> Vec<u8> {
    let turns = capture["turns"].as_array().unwrap()[first..].iter();
    turns.flat_map(|turn| hex::decode(turn[end].as_str().unwrap()).unwrap()).collect()
}

fn replay(prefix: &str, server: &(impl Responder + Clone), client: &(impl Requester + Clone)) {
    assert!(!captures(prefix).is_empty());
    for capture in captures(prefix) {
        let calls = capture["calls"].as_array().unwrap();
        let count: usize = calls.iter().map(|call| call["events"].as_array().unwrap().len()).sum();
        // That server made Flume call twice. Ours knows Flume's hash.
        let first = usize::from(capture["name"] == "avro-unknown-to-server");
        let bytes = sent(&capture, "client", first);
        let whole = however_split(&bytes, |reads| requests(server.clone(), reads));
        assert_eq!((whole.1.len(), &whole.2), (count, &None), "{}", capture["name"]);
        for (head, tail) in (0..bytes.len().min(2000)).map(|at| bytes.split_at(at)) {
            assert_eq!(requests(server.clone(), &[head, tail]), whole);
        }
        // Our client sends its text at once, so it is never asked for it.
        let bytes =
            sent(&capture, "server", capture["turns"].as_array().unwrap().len() - calls.len());
        let (replies, error) = however_split(&bytes, |reads| replies(client.clone(), reads));
        let stored = Vec::from_iter(replies.iter().map(|reply| reply.stored));
        let recorded = Vec::from_iter(calls.iter().map(|call| call["status"] == "OK"));
        assert_eq!((stored, error), (recorded, None), "{}", capture["name"]);
    }
}

#[test]
fn captures_decode_in_both_roles_however_they_are_split() {
    #[cfg(feature = "avro")]
    replay("avro", &avro::Server::new(MAX_FRAME), &avro::Client::default());
    for (prefix, protocol) in
        [("thrift-compact", ThriftProtocol::Compact), ("thrift-binary", ThriftProtocol::Binary)]
    {
        replay(prefix, &thrift::Server::new(protocol, MAX_FRAME), &protocol);
    }
}

#[test]
fn a_date_without_a_year_is_never_far_ahead() {
    let zone = TimeZone::fixed(jiff::tz::offset(8));
    let format = Format { keep: KeepFields::default(), zone, multiport: false };
    for (now, stamp, meant) in [
        ("2027-01-02T05:55Z", "Dec 28 22:14:15", "2026-12-28T14:14:15Z"),
        ("2027-01-02T05:55Z", "Jan 20 10:00:00", "2027-01-20T02:00:00Z"),
        ("2027-01-02T05:55Z", "Jun 15 10:00:00", "2026-06-15T02:00:00Z"),
        ("2026-12-31T12:00Z", "Jan  1 08:00:00", "2027-01-01T00:00:00Z"),
        ("2029-01-02T00:00Z", "Feb 29 08:00:00", "2028-02-29T00:00:00Z"),
    ] {
        let (mut batch, text) = (BatchBuilder::default(), format!("<13>{stamp} host body"));
        let frame = crate::codec::syslog::Frame::whole(text.as_bytes());
        Parser::new(&format, now.parse().unwrap()).push(frame, None, &mut batch);
        let millis = meant.parse::<Timestamp>().unwrap().as_millisecond().to_string();
        assert_eq!(batch.finish().to_events()[0].header("timestamp"), Some(&*millis), "{stamp}");
    }
}

/// One of the samples with a few bytes changed.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (select(samples), vec(any::<(Index, u8)>(), 0..4)).prop_map(|(mut bytes, changes)| {
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes
    })
}

fn damaged_capture(prefix: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let both = |capture: Value| ["client", "server"].map(|end| sent(&capture, end, 0));
    damaged(
        captures(prefix).into_iter().flat_map(both).filter(|bytes| bytes.len() < 2000).collect(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn mixed_framing_gives_an_event_for_each_message(
        sent in vec((0..3, "[ -~]{0,40}"), 1..8),
    ) {
        let (mut stream, mut bodies) = (String::new(), Vec::new());
        for (framing, text) in sent {
            let body = match framing {
                0 => format!("<13>Jan  1 03:04:05 db02 {text}"),
                1 => format!("<14>1 - web01 app - - - first\n{text}."),
                _ => format!("2026-03-05 10:00:00 {text}"),
            };
            stream += &if framing == 1 { format!("{} {body}", body.len()) } else { format!("{body}\n") };
            bodies.push(body.into_bytes());
        }
        let events = however_split(stream.as_bytes(), |reads| messages(reads, 100, KeepFields::all(true)));
        prop_assert_eq!(Vec::from_iter(events.iter().map(Event::body)), bodies);
    }

    #[test]
    fn damaged_syslog_is_harmless(bytes in damaged(vec![
        b"<165>1 2023-11-14T22:13:20.123+01:00 web01 app\r\n9 <1>- h a\n<13>Jan  1 03:04:05 db02 m".to_vec(),
        b"\xEF\xBB\xBF<1>4: r1: *Mar  1 2024 9:26:53.5 GMT+01: %L\0<2>a\n<b\0<3>Thu Mar 14 09:26:53 CET 2024 ::1 m\n<4>".to_vec(),
    ])) {
        syslog(&bytes);
    }

    #[test]
    fn damaged_thrift_is_harmless(bytes in damaged_capture("thrift")) {
        thrift(&bytes);
    }

    #[cfg(feature = "avro")]
    #[test]
    fn damaged_avro_is_harmless(bytes in damaged_capture("avro")) {
        avro(&bytes);
    }

    #[cfg(feature = "http")]
    #[test]
    fn damaged_json_is_harmless(bytes in damaged(vec![
        br#"[{"headers":{"a":"\u00e9","n":1e3,"z":null},"body":"one\n"},{"more":[[]]}]"#.to_vec(),
    ])) {
        http(&bytes);
    }
}
