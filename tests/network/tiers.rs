//! Agents that send to agents, and `flumix avro-client`.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, Event, channel::Memory, sink, source};

use crate::support::{Site, until, wait_until};
use crate::{Collector, connect, forwarder, numbers, sink_to};

const SENDERS: usize = 200;

#[test]
fn events_pass_in_order_and_once() {
    for (type_name, both) in [
        ("avro", ""),
        ("avro", "compression-type = deflate"),
        ("thrift", ""),
        ("thrift", "protocol = binary"),
    ] {
        // A batch may be larger than the channel.
        let collector = Collector::with_channel(
            &format!("type = {type_name}\n{both}"),
            "capacity = 50\ntransactionCapacity = 10",
        );
        forwarder("seq 30000", &(sink_to(type_name, collector.port) + both))
            .run_to_end()
            .succeeded();
        assert!(collector.stop_for_bodies() == numbers(30_000), "{type_name} {both}");
    }
}

#[test]
fn headers_that_events_share_reach_each_of_them() {
    for type_name in ["avro", "thrift"] {
        let collector = Collector::new(&format!("type = {type_name}"));
        let site = forwarder("seq 300", &sink_to(type_name, collector.port));
        site.and("a.sources.r.runHeader = run").run_to_end().succeeded();
        let expected =
            numbers(300).into_iter().map(|body| Event::new(body).with_header("run", "1"));
        assert_eq!(collector.stop(), Vec::from_iter(expected));
    }
}

#[test]
fn a_refused_window_is_not_stored_twice() {
    let collector = Collector::blocked("type = avro\nputTimeout = 100");
    let site = forwarder("seq 30000", &sink_to("avro", collector.port));
    let sender = site.start();
    sender.wait_for_log("refused a batch");
    collector.sink.hold(false);
    wait_until("all have come", || collector.counter("EventAcceptedCount") >= 30_002);
    sender.stop().succeeded();
    assert!(collector.stop_for_bodies() == numbers(30_000));
}

#[test]
fn senders_with_backlogs_are_served_in_turn() {
    const LINES: usize = 600;
    let collector = Collector::blocked("type = syslogtcp");
    let backlog = |sender| {
        let mut client = connect(collector.port);
        let line = format!("<13>1 - host{sender} {}\n", "x".repeat(1000));
        std::thread::spawn(move || client.write_all(line.repeat(LINES).as_bytes()).unwrap())
    };
    let senders = Vec::from_iter((0..SENDERS).map(backlog));
    wait_until("all are connected", || collector.counter("OpenConnectionCount") == SENDERS as u64);
    collector.sink.hold(false);
    senders.into_iter().for_each(|sender| sender.join().unwrap());
    futures::executor::block_on(collector.sink.wait_for(SENDERS * LINES + 2));

    assert_fair(&collector.stop(), LINES);
}

#[actix::test]
async fn avro_senders_with_backlogs_are_served_in_turn() {
    const EVENTS: usize = 600;
    let collector = Collector::blocked("type = avro\nputTimeout = 60000");
    let mut builder = Agent::builder();
    for name in (0..SENDERS).map(|sender| format!("host{sender}")) {
        let sink = sink::Avro::new("127.0.0.1", collector.port).batch_size(20.try_into().unwrap());
        builder = builder
            .source(&name, source::Input::new(), name.as_str())
            .channel(&name, Memory::new());
        builder = builder.sink(&name, sink, name.as_str());
    }
    let senders = builder.start().await.unwrap();
    for name in (0..SENDERS).map(|sender| format!("host{sender}")) {
        let backlog = vec![Event::new("x".repeat(1000)).with_header("host", name.as_str()); EVENTS];
        senders.sender(&name).unwrap().send_batch(Batch::from(backlog)).await.unwrap();
    }
    until("all are connected", || collector.counter("OpenConnectionCount") == SENDERS as u64).await;
    collector.sink.hold(false);
    collector.sink.wait_for(SENDERS * EVENTS + 2).await;
    assert!(senders.shutdown().await.is_lossless());
    assert_fair(&collector.stop(), EVENTS);
}

/// Halfway through, each sender has had at least a quarter of its backlog served, and not all.
fn assert_fair(events: &[Event], backlog: usize) {
    assert_eq!(events.len(), SENDERS * backlog);
    let mut shares = HashMap::new();
    for event in &events[..events.len() / 2] {
        *shares.entry(event.header("host")).or_insert(0) += 1;
    }
    assert_eq!(shares.len(), SENDERS);
    assert!(shares.values().all(|share| (backlog / 4..backlog).contains(share)), "{shares:?}");
}

#[test]
fn an_event_over_the_limit_is_set_aside() {
    let collector = Collector::new("type = thrift\nmaxRequestSize = 2000");
    let site =
        forwarder("cat in", &(sink_to("thrift", collector.port) + "max-request-size = 2000"));
    site.write("in", format!("1\n{}\n{}\n", "x".repeat(2000), numbers(900)[1..].join("\n")));
    site.run_to_end().logged("set 1 event(s) aside");
    assert_eq!(collector.stop_for_bodies(), numbers(900));
}

#[test]
fn a_sink_learns_the_limit_of_its_peer() {
    for type_name in ["avro", "thrift"] {
        let collector = Collector::new(&format!("type = {type_name}\nmaxRequestSize = 4000"));
        let site = forwarder("cat in", &sink_to(type_name, collector.port));
        // The first is too large by itself, and so are any hundred of the others.
        let lines = Vec::from_iter((0..300).map(|number| format!("{number:100}")));
        site.write("in", format!("{}\n{}\n", "x".repeat(900_000), lines.join("\n")));
        site.run_to_end().logged("set 1 event(s) aside").logged("4000 bytes");
        assert!(collector.stop_for_bodies() == lines, "{type_name}");
    }
}

#[actix::test]
async fn typed_tiers_keep_headers_and_large_bodies() {
    let (source, collected) =
        (source::Avro::new(([127, 0, 0, 1], 0)).deflate(), CollectingSink::new());
    let tier =
        || Agent::builder().channel("c", Memory::new()).stop_timeout(Duration::from_secs(60));
    let bound = source.bound();
    let _collector =
        tier().source("r", source, "c").sink("k", collected.clone(), "c").start().await.unwrap();
    let sink = sink::Avro::new("localhost", bound.address().await.port()).deflate(1);
    let sender =
        tier().source("r", source::Input::new(), "c").sink("k", sink, "c").start().await.unwrap();
    let events = vec![
        Event::new("").with_header("kéy", ""),
        Event::new(vec![0xFF; 5 << 20]),
        Event::new("z"),
    ];
    sender.sender("r").unwrap().send_safe(Batch::from(events.clone())).await.unwrap();
    collected.wait_for(3).await;
    assert!(collected.events() == events);
}

#[test]
fn avro_client_sends_files_and_tells_the_truth() {
    let (collector, site) = (Collector::new("type = avro"), Site::new(""));
    let port = collector.port;
    site.write("lines", "\u{feff}1\r\n2");
    site.write("spool/more", "3\n");
    site.write("headers", "\u{feff}# a comment\r\ndc = east\r\n");
    site.write("rpc", format!("hosts = h1\nhosts.h1 = 127.0.0.1:{port}\nbatch-size = 1"));
    site.run(&format!("avro-client -H 127.0.0.1 -p {port} -F lines -R headers"))
        .succeeded()
        .logged("2 events");
    site.run("avro-client -P rpc --dirname spool --headerFile headers").succeeded();
    assert_eq!(site.read("spool/more.COMPLETED"), "3\n");
    site.run("avro-client -P rpc -F missing").with_status(1).logged("missing");
    let expected = numbers(3).into_iter().map(|body| Event::new(body).with_header("dc", "east"));
    assert_eq!(collector.stop(), Vec::from_iter(expected));

    let full = Collector::blocked("type = avro\nputTimeout = 5");
    site.write("spool/late", "4\n");
    let command = format!("avro-client -H 127.0.0.1 -p {} --dirname spool", full.port);
    site.run(&command).with_status(1).logged("refused").logged("0 events");
    assert_eq!(site.read("spool/late"), "4\n");
}
