//! A client past a limit is refused, and the others are unharmed.

use std::io::{Read, Write};

use crate::support::{Site, golden, wait_until};
use crate::{Collector, LOCAL, connect, exchange, exchange_text, http_request, port_of};

fn first_request(capture: &str) -> Vec<u8> {
    let row = golden::table("rpc").into_iter().find(|row| row["name"] == capture).unwrap();
    hex::decode(row["turns"][0]["client"].as_str().unwrap()).unwrap()
}

#[test]
fn connections_are_limited_in_number_and_in_idle_time() {
    let collector = Collector::new("type = netcat\nmaxConnections = 1");
    let first = connect(collector.port);
    assert_eq!(exchange_text(collector.port, "refused\n"), "");
    drop(first);
    wait_until("there is room", || exchange_text(collector.port, "served\n") == "OK\n");
    assert_eq!(collector.stop_for_bodies(), ["served"]);

    let (collector, mut reply) = (Collector::new("type = netcat\nidleTimeout = 50"), String::new());
    connect(collector.port).read_to_string(&mut reply).unwrap();
    assert!(reply.contains("idleTimeout"), "{reply}");
}

#[test]
fn unfinished_messages_share_a_budget() {
    let collector = Collector::new("type = netcat\nmaxBufferedBytes = 100kB");
    assert!(exchange_text(collector.port, "x".repeat(900_000)).contains("maxBufferedBytes"));
    assert_eq!(exchange_text(collector.port, format!("{}\n", "y".repeat(90_000))), "OK\n");
}

#[test]
fn requests_that_wait_for_a_full_channel_are_counted_as_decoded() {
    let collector = Collector::blocked(
        "type = http\nhandler = lines\nmaxBufferedBytes = 500kB\nputTimeout = 10m",
    );
    // Two such bodies fit the budget, but their events do not. One alone is let through.
    let request = http_request("POST /", "Connection: close\r\n", &[b'\n'; 100_000]);
    let mut first = connect(collector.port);
    first.write_all(&request).unwrap();
    wait_until("it waits", || collector.counter("EventReceivedCount") > 100_000);
    assert!(exchange_text(collector.port, &request).contains("maxBufferedBytes"));
    collector.sink.hold(false);
    assert!(std::io::read_to_string(first).unwrap().starts_with("HTTP/1.1 200"));
    assert_eq!(collector.stop().len(), 100_000);
}

#[test]
fn a_crowd_of_idle_clients_leaves_descriptors_for_files_and_for_status() {
    let site = Site::with_source(&format!("type = netcat\n{LOCAL}")).and(
        "a.sources = r t\na.sources.t.type = taildir\na.sources.t.channels = c\n\
         a.sources.t.filegroups = g\na.sources.t.filegroups.g = logs/.*",
    );
    site.write("logs/empty", "");
    let script = "ulimit -n 96; exec \"$0\" agent -f agent.conf";
    let agent = site.spawn(site.program("sh").args(["-c", script, env!("CARGO_BIN_EXE_flumix")]));
    let port = port_of(&agent);
    let mut crowd = Vec::from_iter((0..150).map(|_| connect(port)));
    assert_eq!(crowd[149].read(&mut [0]).unwrap(), 0);
    agent.wait_for_log("descriptors are kept for files");

    for number in 0..10 {
        site.write(&format!("logs/{number}"), format!("line {number}\n"));
    }
    crowd[0].write_all(b"served\n").unwrap();
    site.wait_for_lines(11);
    site.run("status -f agent.conf").succeeded();
    agent.stop().succeeded().never_logged("Too many open files");
}

#[test]
fn a_declared_length_is_refused_before_its_bytes_come() {
    for (type_name, capture, declared) in [
        ("avro", "avro-append", &[0, 0, 0, 1, 0, 0, 0, 1, 2, 0, 0, 1][..]),
        ("avro", "avro-append", &[0, 0, 0, 1, 127, 0, 0, 0]),
        ("thrift", "thrift-compact-append", &[2, 0, 0, 1]),
    ] {
        let collector = Collector::new(&format!("type = {type_name}"));
        let (mut client, mut reply) = (connect(collector.port), Vec::new());
        client.write_all(declared).unwrap();
        client.read_to_end(&mut reply).unwrap();
        assert!(String::from_utf8_lossy(&reply).contains("over 33554432 bytes"));
        exchange(collector.port, &first_request(capture));
        assert_eq!(collector.stop_for_bodies(), ["one event"]);
    }
}

#[test]
fn clients_that_keep_retrying_a_full_channel_leave_nothing_behind() {
    let http = http_request("POST /", "", br#"[{"body":"one event"}]"#);
    for (type_name, request, refusal) in [
        ("http", http, &b"HTTP/1.1 503"[..]),
        ("avro", first_request("avro-append"), &[0, 0, 0, 0, 0, 0, 2]),
        ("thrift", first_request("thrift-compact-append"), &[5, 0, 2, 0]),
    ] {
        let collector = Collector::blocked(&format!("type = {type_name}\nputTimeout = 5"));
        for _ in 0..50 {
            let reply = exchange(collector.port, &request);
            assert!(reply.starts_with(refusal) || reply.ends_with(refusal), "{reply:?}");
        }
        wait_until("all are closed", || collector.counter("OpenConnectionCount") == 0);
        collector.sink.hold(false);
        futures::executor::block_on(collector.sink.wait_for(2));
        exchange(collector.port, &request);
        assert_eq!(collector.stop_for_bodies(), ["one event"]);
    }
}

#[test]
fn syslog_clients_that_give_up_are_released_and_still_delivered() {
    let collector = Collector::blocked("type = syslogtcp");
    let close_after_sending = |_| {
        let mut client = connect(collector.port);
        client.write_all(b"<13>1 - web01 m\n").unwrap();
        client.shutdown(std::net::Shutdown::Write).unwrap();
        client
    };
    let mut staying = connect(collector.port);
    staying.write_all(b"<13>1 - web01 m\n").unwrap();
    wait_until("it waits", || collector.counter("EventReceivedCount") == 3);
    staying.write_all(b"<13>1 - web01 m\n").unwrap();
    for mut client in Vec::from_iter((0..50).map(close_after_sending)) {
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
    collector.sink.hold(false);
    wait_until("all have come", || collector.sink.events().len() == 54);
    assert_eq!(collector.stop_for_bodies(), ["m"; 52]);
}

#[test]
fn a_crowd_at_a_full_channel_is_released_and_keeps_each_clients_order() {
    let collector = Collector::blocked("type = syslogtcp");
    let bodies = |client: usize| (0..20).map(move |line| format!("{client:03} {line:0100}"));
    let close_after_sending = |number| {
        let text: String = bodies(number).map(|body| format!("<13>1 - web01 {body}\n")).collect();
        let mut client = connect(collector.port);
        client.write_all(text.as_bytes()).unwrap();
        client.shutdown(std::net::Shutdown::Write).unwrap();
        client
    };
    for mut client in Vec::from_iter((0..200).map(close_after_sending)) {
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
    let mut delivered = collector.stop_for_bodies();
    delivered.sort_by(|one, other| one[..3].cmp(&other[..3]));
    assert!(delivered.into_iter().eq((0..200).flat_map(bodies)));
}

#[test]
fn a_port_in_use_is_tried_again() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let site = Site::with_source(&format!("type = netcat\n{LOCAL}\nport = {port}"));
    let agent = site.start();
    agent.wait_for_log(&format!("cannot listen on 127.0.0.1:{port}"));
    drop(taken);
    assert_eq!(exchange_text(port_of(&agent), "a\n"), "OK\n");
}

#[test]
fn settings_that_would_weaken_a_source_stop_the_start() {
    for (settings, key) in [
        ("type = netcat\nport = 0", "bind"),
        ("type = avro\nbind = 127.0.0.1\nport = 0\nipFilter = true", "ipFilterRules"),
        ("type = avro\nbind = 127.0.0.1\nport = 0\nipFilterRules = deny:ip:10.0.0.0/8", "allow:ip"),
        ("type = thrift\nbind = 127.0.0.1\nport = 0\nkerberos = true", "no Kerberos"),
        ("type = http\nbind = 127.0.0.1\nport = 0\nenableSSL = true", "needs a `keystore`"),
    ] {
        Site::with_source(settings).check().with_status(1).logged(key);
    }
}
