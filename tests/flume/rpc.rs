//! Avro and Thrift between flumix and Flume, in both directions and on every transport.

use std::time::Duration;

use crate::Program::{self, Flume, Flumix};
use crate::support::wait_until;
use crate::tiers::{Link, Tier, Tiers};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tls");
const BURST: usize = 10_000;
/// Flume stops without waiting for its threads. Its source and its sink can each repeat one batch
/// then, whatever the peer does.
const FLUME_STOP_REPEATS: usize = 2 * 100;

/// Flume's Thrift has no compression.
fn transports() -> Vec<Link> {
    let trust = format!("ssl = true\ntruststore = {STORES}/ca.jks\ntruststore-password = changeit");
    let key =
        format!("ssl = true\nkeystore = {STORES}/localhost.jks\nkeystore-password = changeit");
    let deflate = "type = avro\ncompression-type = deflate";
    vec![
        Link::new("avro", "type = avro", "", ""),
        Link::new("avro-deflate", deflate, "", ""),
        Link::new("avro-tls", "type = avro", &trust, &key),
        Link::new("avro-tls-deflate", deflate, &trust, &key),
        Link::new("thrift", "type = thrift", "", ""),
        Link::new("thrift-tls", "type = thrift", &trust, &key),
    ]
}

/// Reads the output of `flumix status --json`.
fn refused_calls(status: &str, source: &str) -> Option<u64> {
    let status: serde_json::Value = serde_json::from_str(status).ok()?;
    let mut named = status["components"].as_array()?.iter().filter(|it| it["name"] == source);
    named.find_map(|component| {
        let counter = |name| component["counters"][name].as_u64();
        Some(counter("batchCalls.received")?.saturating_sub(counter("batchCalls.accepted")?))
    })
}

fn backlog_meets_a_full_collector(sender: Program) {
    let mut tiers = Tiers::new(sender, transports(), "capacity = 300\ntransactionCapacity = 100");
    tiers.log(BURST);
    tiers.sender.start();
    for Link { name, .. } in &tiers.links {
        wait_until("the sender has read its log", || {
            let size = tiers.sender.site.read("logs/app.log").len();
            tiers
                .sender
                .site
                .read(&format!("positions/{name}.json"))
                .contains(&format!("\"pos\":{size},"))
        });
    }
    tiers.collector.start();
    for Link { name, port, .. } in &tiers.links {
        match sender {
            Flumix => {
                tiers.sender.agent().wait_for_log(&format!("localhost:{port} refused a call"))
            }
            Flume => wait_until("the collector refuses calls", || {
                let status = tiers.collector.site.run("status -f agent.conf --json").stdout;
                refused_calls(&status, name).is_some_and(|count| count > 1)
            }),
        }
    }
    tiers.open_output();
    tiers.assert_delivered(0);
}

#[test]
#[ignore = "needs Flume"]
fn a_backlog_reaches_a_full_flume_once_and_in_order() {
    backlog_meets_a_full_collector(Flumix);
}

#[test]
#[ignore = "needs Flume"]
fn flumes_backlog_reaches_a_full_collector_once_and_in_order() {
    backlog_meets_a_full_collector(Flume);
}

fn tier(tiers: &mut Tiers, program: Program) -> &mut Tier {
    if tiers.sender.program == program { &mut tiers.sender } else { &mut tiers.collector }
}

fn stops_and_kills(sender: Program) {
    let mut tiers = Tiers::new(sender, transports(), "");
    tiers.start();
    tiers.assert_delivered(0);
    for _ in 0..2 {
        tiers.begin_burst(BURST);
        tier(&mut tiers, Flumix).stop();
        tier(&mut tiers, Flumix).start();
        tiers.assert_delivered(0);
    }

    tiers.begin_burst(BURST);
    tier(&mut tiers, Flume).stop();
    // Longer than a sink in a group waits for its peer.
    std::thread::sleep(Duration::from_secs(6));
    tier(&mut tiers, Flume).start();
    let repeats = tiers.assert_delivered(FLUME_STOP_REPEATS);
    println!("Flume's stop repeated up to {repeats} events in a flow");

    for program in [Flumix, Flume] {
        tiers.begin_burst(BURST);
        tier(&mut tiers, program).kill();
        tier(&mut tiers, program).start();
        tiers.assert_delivered(usize::MAX);
    }
}

#[test]
#[ignore = "needs Flume"]
fn events_reach_flume_in_order_across_stops_and_kills() {
    stops_and_kills(Flumix);
}

#[test]
#[ignore = "needs Flume"]
fn events_come_from_flume_in_order_across_stops_and_kills() {
    stops_and_kills(Flume);
}
