use crate::cluster::Cluster;
use crate::support::{Site, prefixed, wait_until};
use crate::{CAT, QUICK_GROUP, dead_letters, numbered, text};

fn channel(cluster: &Cluster) -> String {
    let settings = format!(
        "type = org.apache.flume.channel.kafka.KafkaChannel
        kafka.bootstrap.servers = {}
        kafka.topic = logs
        {QUICK_GROUP}",
        cluster.servers
    );
    prefixed("a.channels.c.", &settings)
}

/// An agent with no sink, which puts `lines`.
fn putter(cluster: &Cluster, lines: &[String]) -> Site {
    let site = Site::new("a.sources = r\na.channels = c\na.sources.r.channels = c");
    site.write("in", text(lines));
    site.and(&prefixed("a.sources.r.", CAT)).and(&channel(cluster))
}

/// An agent with no source.
fn taker(cluster: &Cluster) -> Site {
    let sink = prefixed("a.sinks.k.", "type = file_roll\nchannel = c\nsink.directory = out");
    Site::new("a.channels = c\na.sinks = k").and(&sink).and(&channel(cluster))
}

#[test]
fn one_agent_puts_and_another_takes() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..50_000));
    putter(&cluster, &lines).run_to_end().succeeded().never_logged("assigned");
    assert_eq!(cluster.values("logs")[0], "\x00\x1aevent 0000000");

    let site = taker(&cluster);
    let agent = site.start();
    site.wait_for_lines(50_000);
    agent.stop().succeeded();
    assert!(site.lines() == lines);
    assert_eq!(cluster.committed(), 50_000);
}

#[test]
fn takes_that_no_sink_committed_stay_in_the_topic() {
    let (cluster, lines) = (Cluster::new(1), numbered(0..1000));
    cluster.send_lines(&lines);
    let site = taker(&cluster).and("a.channels.c.parseAsFlumeEvent = false");
    site.write("out", "a file, where the sink needs a folder");
    let agent = site.start();
    agent.wait_for_log("sink k");
    agent.stop();
    assert_eq!(cluster.committed(), 0);

    std::fs::remove_file(site.path("out")).unwrap();
    let _agent = site.start();
    wait_until("all are committed", || cluster.committed() == 1000);
    assert_eq!(site.lines(), lines);
}

#[test]
fn puts_are_kept_through_an_outage() {
    let (cluster, lines) = (Cluster::for_outage(1), numbered(0..50_000));
    cluster.broker_down(1).unwrap();
    let site = putter(&cluster, &lines).and("a.channels.c.parseAsFlumeEvent = false");
    let agent = site.start();
    agent.wait_for_log("does not acknowledge");
    cluster.broker_up(1).unwrap();
    wait_until("all have arrived", || cluster.records("logs").len() >= 50_000);
    agent.stop().succeeded().logged("works again");
    assert!(cluster.values("logs") == lines);
}

#[test]
fn a_stop_during_an_outage_sets_puts_aside() {
    let cluster = Cluster::for_outage(1);
    cluster.broker_down(1).unwrap();
    let site = putter(&cluster, &numbered(0..100));
    let agent = site.start();
    agent.wait_for_log("does not acknowledge");
    agent.stop().logged("stopped before Kafka acknowledged");
    assert_eq!(dead_letters(&site).len(), 100);

    site.write("in", "");
    site.run("dead-letters resend -f agent.conf").succeeded();
    let agent = site.start();
    agent.wait_for_log("does not acknowledge");
    agent.stop().never_logged("set aside").logged("yet to be sent again");

    cluster.broker_up(1).unwrap();
    site.run_to_end().succeeded();
    assert_eq!(cluster.records("logs").len(), 100);
}

#[test]
fn a_run_to_the_end_outlasts_an_outage() {
    let cluster = Cluster::for_outage(1);
    cluster.broker_down(1).unwrap();
    let site = putter(&cluster, &numbered(0..100));
    let agent =
        site.spawn(&mut site.command("agent -f agent.conf --exit-when-done --stop-timeout 2"));
    agent.wait_for_log("does not acknowledge");
    cluster.broker_up(1).unwrap();
    agent.wait().succeeded().never_logged("set aside");
    assert_eq!(cluster.records("logs").len(), 100);
}
