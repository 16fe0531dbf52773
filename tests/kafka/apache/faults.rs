//! Restarts, rebalances, stuck sinks and records that cannot be read.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::{is_failing, servers, variable};
use crate::cluster::Cluster;
use crate::support::{Site, prefixed, wait_until};
use crate::{distinct_lines, numbered, text};

const SESSION: &str = "session.timeout.ms = 6000\nheartbeat.interval.ms = 200";

/// Lines that are more than all the buffers of an agent hold.
fn many_lines() -> Vec<String> {
    Vec::from_iter(numbered(0..45_000).iter().map(|line| format!("{line:<250}.")))
}

/// Gives the site a sink that takes events and then is stuck until [`unblock`], and a small channel.
fn blocked(site: Site) -> Site {
    let sink = "type = exec
        shell = /bin/sh -c
        command = until [ -e out ]; do sleep 0.1; done; exec cat >> out/lines";
    let site = site.and(&prefixed("a.sinks.k.", sink));
    if site.read("agent.conf").contains("type = memory") {
        return site.and("a.channels.c.capacity = 1000");
    }
    site
}

fn unblock(site: &Site) {
    fs::create_dir(site.path("out")).unwrap();
}

#[test]
#[ignore = "needs Kafka"]
fn a_broker_restart_loses_nothing() {
    let cluster = Cluster::for_restart(3);
    let lines = numbered(0..90_000);
    let sender = cluster.sender("KAFKA_PLAIN", &[], "");
    fs::remove_file(sender.path("in")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, sender.path("in"), rustix::fs::Mode::RWXU).unwrap();
    let source = cluster.receiver("KAFKA_PLAIN", "");
    let channel = cluster.taker("KAFKA_PLAIN", &format!("group.id = {}-channel", cluster.group));
    let readers = [source.start(), channel.start()];
    let sink = sender.spawn(&mut sender.command("agent -f agent.conf --exit-when-done"));
    let mut pipe = File::options().write(true).open(sender.path("in")).unwrap();
    pipe.write_all(text(&lines[..30_000]).as_bytes()).unwrap();
    source.wait_for_lines(1);
    channel.wait_for_lines(1);

    pipe.write_all(text(&lines[30_000..60_000]).as_bytes()).unwrap();
    servers(&["--kill", "kafka"]);
    pipe.write_all(text(&lines[60_000..]).as_bytes()).unwrap();
    drop(pipe);
    servers(&["--start", "kafka"]);
    cluster.wait_for_leaders(&cluster.topic);
    sink.wait().succeeded();

    let mut values = cluster.values(&cluster.topic);
    values.sort();
    assert!(values == lines, "{} records", values.len());
    for (site, agent) in [source, channel].iter().zip(readers) {
        wait_until("all are read", || distinct_lines(&[site]).len() == lines.len());
        agent.wait_for_log("cannot reach Kafka");
        wait_until("it is healthy", || !is_failing(site));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn behind_a_stuck_sink_a_consumer_stays_in_its_group_and_repeats_nothing() {
    let cluster = Cluster::apache(3);
    let lines = many_lines();
    cluster.send_lines(&lines);
    let keys = format!("{SESSION}\nmax.poll.interval.ms = 6000");
    let own_group = format!("{keys}\ngroup.id = {}-channel", cluster.group);
    let sites = [cluster.receiver("KAFKA_PLAIN", &keys), cluster.taker("KAFKA_PLAIN", &own_group)];
    let sites = sites.map(blocked);
    let agents = sites.each_ref().map(Site::start);
    for agent in &agents {
        agent.wait_for_log("assigned 3 partition(s)");
    }
    // Nothing shows that `max.poll.interval.ms` has passed, if all is well.
    std::thread::sleep(Duration::from_secs(9));

    sites.iter().for_each(unblock);
    for (site, agent) in sites.iter().zip(agents) {
        wait_until("all are read", || distinct_lines(&[site]).len() == lines.len());
        agent.stop().succeeded().never_logged("poll interval");
        assert_eq!(site.lines().len(), lines.len());
    }
}

/// A member with a stuck sink gives up half of its partitions to a new one, which is then killed.
fn check_rebalances(keys: &str) {
    let cluster = Cluster::apache(4);
    let lines = many_lines();
    cluster.send_lines(&lines[..40_000]);
    let stuck = blocked(cluster.receiver("KAFKA_PLAIN", keys));
    let survivor = stuck.start();
    survivor.wait_for_log("assigned 4 partition(s)");
    let other = cluster.taker("KAFKA_PLAIN", keys);
    let victim = other.start();
    other.wait_for_lines(10_000);

    victim.kill();
    cluster.send_lines(&lines[40_000..]);
    unblock(&stuck);
    wait_until("all are committed", || cluster.committed() == lines.len() as i64);
    let written = distinct_lines(&[&stuck, &other]);
    assert!(lines.iter().all(|line| written.contains(line)));
}

#[test]
#[ignore = "needs Kafka"]
fn eager_rebalances_lose_nothing() {
    check_rebalances(SESSION);
}

#[test]
#[ignore = "needs Kafka"]
fn cooperative_rebalances_lose_nothing() {
    let assignor = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    check_rebalances(&format!("{SESSION}\npartition.assignment.strategy = {assignor}"));
}

#[test]
#[ignore = "needs Kafka"]
fn rebalances_of_the_consumer_protocol_lose_nothing() {
    check_rebalances("group.protocol = consumer");
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_without_an_offset_is_failing_if_it_may_not_reset() {
    let cluster = Cluster::apache(1);
    cluster.send_lines(&numbered(0..10));
    let keys = "auto.offset.reset = none";
    for site in [cluster.receiver("KAFKA_PLAIN", keys), cluster.taker("KAFKA_PLAIN", keys)] {
        let agent = site.start();
        wait_until("it is failing", || is_failing(&site));
        agent.stop().logged("auto.offset.reset").never_logged("works again");
        assert_eq!(site.lines().len(), 0);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_corrupt_batch_is_a_fault_and_is_not_skipped() {
    let cluster = Cluster::apache(1);
    let lines = numbered(0..300);
    for batch in lines.chunks(100) {
        cluster.send_lines(batch);
    }
    let segment = format!("{}/data/{}-0/{:020}.log", variable("KAFKA_DIR"), cluster.topic, 0);
    let at = memchr::memmem::find(&fs::read(&segment).unwrap(), lines[150].as_bytes()).unwrap();
    let segment = File::options().write(true).open(segment).unwrap();
    segment.write_all_at(b"X", at as u64).unwrap();

    let own_group = format!("group.id = {}-channel", cluster.group);
    let sites = [cluster.receiver("KAFKA_PLAIN", ""), cluster.taker("KAFKA_PLAIN", &own_group)];
    let agents = sites.each_ref().map(Site::start);
    for site in &sites {
        wait_until("it is failing", || is_failing(site));
        site.wait_for_lines(100);
        assert!(site.lines().len() <= 150);
    }

    segment.write_all_at(b"e", at as u64).unwrap();
    for (site, agent) in sites.iter().zip(agents) {
        agent.wait_for_log("works again");
        site.wait_for_lines(300);
        agent.stop().logged("CRC");
        assert_eq!(site.lines(), lines);
    }
}
