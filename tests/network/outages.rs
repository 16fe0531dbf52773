//! Peers that die or hang, and reloads.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Running, Site, prefixed, wait_until};
use crate::{
    Collector, LOCAL, connect, dead_peer, forwarder, numbers, port_of, silent_peer, sink_to,
};

/// An agent whose `netcat` source feeds a sink with `settings`.
fn relay(settings: &str) -> Site {
    let wiring = "a.sources = r\na.channels = c\na.sinks = k\na.channels.c.type = memory";
    let source = prefixed("a.sources.r.", &format!("type = netcat\nchannels = c\n{LOCAL}"));
    let sink = prefixed("a.sinks.k.", &format!("channel = c\n{settings}"));
    Site::new(&format!("{wiring}\n{source}{sink}"))
}

fn start_for_signals(site: &Site) -> Running {
    site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf"))
}

/// Adds `lines` to the config, and sends SIGHUP.
fn edit(site: &Site, agent: &Running, lines: &str) {
    site.write("edited", format!("{}\n{lines}\n", site.read("agent.conf")));
    std::fs::rename(site.path("edited"), site.path("agent.conf")).unwrap();
    agent.signal(Signal::HUP);
}

/// Sends lines to a `netcat` source, and waits for each `OK`.
fn say(client: &mut TcpStream, lines: &[String]) {
    client.write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
    let mut replies = vec![0; 3 * lines.len()];
    client.read_exact(&mut replies).unwrap();
    assert_eq!(replies, b"OK\n".repeat(lines.len()));
}

#[test]
fn a_collector_with_a_file_channel_loses_nothing_when_killed_in_mid_flow() {
    const KILLS: usize = 4;
    let site = Site::with_source(&format!("type = avro\n{LOCAL}"))
        .and("a.channels.c.type = file\na.channels.c.dataDirs = data");
    let mut collector = site.start();
    let port = port_of(&collector);
    let site = site.and(&format!("a.sources.r.port = {port}"));
    let sending = relay(&sink_to("avro", port)).and("a.channels.c.capacity = 20000");
    let sender = sending.start();
    let (mut client, is_flowing) =
        (connect(port_of(&sender)), std::sync::Arc::new(AtomicBool::new(true)));
    let flow = std::thread::spawn({
        let is_flowing = is_flowing.clone();
        move || {
            let mut sent = 0;
            while is_flowing.load(Relaxed) {
                say(&mut client, &Vec::from_iter((sent + 1..=sent + 500).map(|n| n.to_string())));
                sent += 500;
            }
            sent
        }
    });

    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..KILLS {
        // More than its channel can have held, so that the sender is back.
        let before = site.output().len();
        wait_until("events flow", || site.output().len() > before + 300_000);
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        collector.kill();
        collector = site.start();
    }
    is_flowing.store(false, Relaxed);
    let sent = flow.join().unwrap();
    let last = format!("\n{sent}\n");
    wait_until("the last has come", || {
        memchr::memmem::rfind(&site.output(), last.as_bytes()).is_some()
    });
    sender.stop().succeeded();
    collector.stop().succeeded();
    let lines = site.lines();
    assert!(lines.len() <= sent + KILLS * 2 * 64 * 100, "{} for {sent}", lines.len());
    assert!(BTreeSet::from_iter(lines) == BTreeSet::from_iter(numbers(sent)));
}

#[test]
fn a_failover_group_hands_over_from_a_dead_peer() {
    let ((_refusing, dead), (_listener, silent)) = (dead_peer(), silent_peer());
    for (type_name, timeout) in [("avro", "request-timeout"), ("http", "requestTimeout")] {
        for port in [dead, silent] {
            let spare = Collector::new(&format!("type = {type_name}"));
            let site =
                forwarder("seq 300", &format!("{}{timeout} = 1000", sink_to(type_name, port)))
                    .and(&prefixed(
                        "a.sinks.spare.",
                        &(sink_to(type_name, spare.port) + "channel = c"),
                    ))
                    .and("a.sinks = k spare\na.sinkgroups = g\na.sinkgroups.g.sinks = k spare")
                    .and(&prefixed(
                        "a.sinkgroups.g.processor.",
                        "type = failover\npriority.k = 2\npriority.spare = 1",
                    ));
            let sender = site.start();
            wait_until("the spare has all", || spare.counter("EventAcceptedCount") >= 300);
            sender.stop().logged(&format!("127.0.0.1:{port}"));
            assert!(spare.stop_for_bodies() == numbers(300), "{type_name}");
        }
    }
}

#[test]
fn a_sink_replaces_a_connection_that_is_old_or_was_closed_while_idle() {
    for (source, sink) in [("", "reset-connection-interval = 1"), ("idleTimeout = 300", "")] {
        let collector = Collector::new(&format!("type = thrift\n{source}"));
        let site = relay(&(sink_to("thrift", collector.port) + sink));
        let agent = site.start();
        let mut client = connect(port_of(&agent));
        say(&mut client, &numbers(1));
        wait_until("it has come", || collector.sink.events().len() == 1);
        std::thread::sleep(Duration::from_millis(1100));
        say(&mut client, &numbers(3)[1..]);
        wait_until("all have come", || collector.sink.events().len() == 3);
        let status = site.run("status -f agent.conf --json").succeeded().stdout;
        let status = String::from_iter(status.split_whitespace());
        let created = status.split_once(r#""ConnectionCreatedCount":"#).unwrap().1;
        assert!(!created.starts_with("1,"), "{status}");
        agent.stop().succeeded().never_logged("ERROR");
        assert_eq!(collector.stop_for_bodies(), numbers(3));
    }
}

#[test]
fn connections_outlast_a_reload() {
    let site = Site::with_source(&format!("type = netcat\n{LOCAL}"));
    let agent = start_for_signals(&site);
    let mut client = connect(port_of(&agent));
    let interceptor = "a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = regex_filter
        a.sources.r.interceptors.i.regex = [13]";
    for (lines, outcome) in [
        ("a.sinks.k.sink.rollInterval = 7", "restarted sink k"),
        (interceptor, "adjusted source r"),
    ] {
        say(&mut client, &numbers(2));
        edit(&site, &agent, lines);
        agent.wait_for_log(&format!("reloaded: {outcome}"));
    }
    say(&mut client, &numbers(3));
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["1", "2", "1", "2", "1", "3"]);
}

#[test]
fn a_reload_does_not_wait_on_a_peer_that_never_answers() {
    let ((first, silent), (_second, also_silent)) = (silent_peer(), silent_peer());
    let collector = Collector::new("type = avro");
    // Far longer than a test waits.
    let site = relay(&(sink_to("avro", silent) + "request-timeout = 3600000"));
    let agent =
        site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf --stop-timeout 3600"));
    say(&mut connect(port_of(&agent)), &numbers(9000));
    let mut stuck = first.accept().unwrap().0;
    stuck.read_exact(&mut [0]).unwrap();

    edit(&site, &agent, &format!("a.sinks.k.port = {also_silent}"));
    agent.wait_for_log("reloaded: restarted sink k");
    edit(&site, &agent, &format!("a.sinks.k.port = {}", collector.port));
    wait_until("all have come", || collector.counter("EventAcceptedCount") >= 9000);
    agent.stop().succeeded();
    assert!(collector.stop_for_bodies() == numbers(9000));
}
