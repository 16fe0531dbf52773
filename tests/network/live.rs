//! What `check --live` finds out about ports, stores and peers.

use std::net::UdpSocket;

use crate::support::Site;
use crate::tls::{keystore, truststore};
use crate::{Collector, LOCAL, dead_peer, forwarder, silent_peer, sink_to};

/// A plain check passes, and a live one ends with `status` and says `finding`.
#[track_caller]
fn assert_finds(site: &Site, status: i32, finding: &str) {
    site.check().succeeded();
    let ended = site.run("check -f agent.conf --live");
    assert!(ended.stdout.contains(finding), "{ended:?}");
    ended.with_status(status);
}

#[test]
fn a_port_must_be_free() {
    let ((_tcp, tcp), udp) = (silent_peer(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let udp = udp.local_addr().unwrap().port();
    for (type_name, key, taken) in [
        ("netcat", "port", tcp),
        ("http", "port", tcp),
        ("multiport_syslogtcp", "ports", tcp),
        ("netcatudp", "port", udp),
        ("syslogudp", "port", udp),
    ] {
        let at = |port| {
            Site::with_source(&format!("type = {type_name}\nbind = 127.0.0.1\n{key} = {port}"))
        };
        assert_finds(&at(0), 0, "can listen on 127.0.0.1");
        assert_finds(&at(taken), 1, "expected while Flume");
    }
}

#[test]
fn only_a_live_check_needs_the_stores() {
    let source =
        |store: &str| Site::with_source(&format!("type = avro\n{LOCAL}\nssl = true\n{store}"));
    assert_finds(&source(&keystore("p12")), 0, "the stores load");
    assert_finds(&source("keystore = absent.p12"), 1, "cannot read absent.p12");
    let (_held, port) = dead_peer();
    let sink = sink_to("avro", port) + "ssl = true\ntruststore = absent.pem";
    assert_finds(&forwarder("seq 3", &sink), 1, "cannot read absent.pem");
}

#[test]
fn a_sink_connects_and_sends_no_event() {
    let (_held, dead) = dead_peer();
    for type_name in ["avro", "thrift", "http"] {
        let collector = Collector::new(&format!("type = {type_name}"));
        let to = |port| forwarder("seq 3", &sink_to(type_name, port));
        assert_finds(&to(collector.port), 0, "connected to 127.0.0.1");
        assert_finds(&to(dead), 1, "cannot connect");
        assert_eq!(collector.stop(), []);
    }
}

#[test]
fn a_sink_finishes_its_handshake() {
    let (own, trust) = (keystore("pem"), truststore("pem"));
    for both in ["ssl = true\n", "ssl = true\ncompression-type = deflate\n"] {
        let collector =
            Collector::new(&format!("type = avro\nclient-auth = true\n{both}{own}{trust}"));
        let with = |settings: &str| {
            forwarder(
                "seq 3",
                &format!("{}{both}{trust}{settings}", sink_to("avro", collector.port)),
            )
        };
        assert_finds(&with(&format!("{own}hostname = localhost")), 0, "with TLS");
        assert_finds(&with(&own), 1, "`verify-hostname = false`");
        assert_finds(&with("hostname = localhost"), 1, "hung up after the TLS handshake");
        assert_eq!(collector.stop(), []);
    }
}
