//! Tests on the Apache Kafka broker that `.ci/servers` runs. Each has a topic and a group of its own.

mod faults;
mod java;
mod kerberos;
mod refusals;
mod security;

use std::any::Any;
use std::process::Command;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::cluster::{Cluster, SPAWNING};
use crate::support::{Site, prefixed, wait_until};
use crate::{CAT, sink_site, text};

/// The test's share of the broker. One that restarts the broker has it alone.
struct Apache {
    _turn: Box<dyn Any>,
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use .ci/servers"))
}

/// Calls `.ci/servers`, and gives what it prints.
fn servers(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/servers");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn java_client(arguments: &[&str]) -> String {
    servers(&[&["--call", "kafka_client"], arguments].concat())
}

fn is_failing(site: &Site) -> bool {
    site.run("status -f agent.conf").stdout.contains("failing")
}

impl Cluster<Apache> {
    fn apache(partitions: i32) -> Self {
        Self::configured(partitions, &[])
    }

    fn configured(partitions: i32, topic_settings: &[(&str, &str)]) -> Self {
        Self::connect(partitions, topic_settings, Box::new(SPAWNING.read()))
    }

    fn for_restart(partitions: i32) -> Self {
        Self::connect(partitions, &[], Box::new(SPAWNING.write()))
    }

    fn connect(partitions: i32, topic_settings: &[(&str, &str)], _turn: Box<dyn Any>) -> Self {
        let topic = format!("logs-{:08x}", fastrand::u32(..));
        let servers = variable("KAFKA_PLAIN");
        let group = topic.clone();
        let this = Self { broker: Apache { _turn }, servers, topic, group, partitions };
        this.create(&this.topic, topic_settings);
        this
    }

    fn create(&self, name: &str, settings: &[(&str, &str)]) {
        let admin: AdminClient<DefaultClientContext> = self.client("client.id", "tests");
        let mut topic = NewTopic::new(name, self.partitions, TopicReplication::Fixed(1));
        topic.config = settings.into();
        block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(name);
    }

    fn wait_for_leaders(&self, topic: &str) {
        let observer: BaseConsumer = self.client("client.id", "tests");
        let timeout = std::time::Duration::from_secs(1);
        wait_until("the topic is served", || {
            (0..self.partitions).all(|it| observer.fetch_watermarks(topic, it, timeout).is_ok())
        });
    }

    /// A site that sends `lines` to the topic, through the listener that `listener` names.
    fn sender(&self, listener: &str, lines: &[String], producer: &str) -> Site {
        let settings =
            format!("kafka.topic = {}\n{}", self.topic, prefixed("kafka.producer.", producer));
        let site = sink_site(&variable(listener), CAT, &settings);
        site.write("in", text(lines));
        site
    }

    /// A site whose source reads the topic into files.
    fn receiver(&self, listener: &str, consumer: &str) -> Site {
        Site::with_source(&format!(
            "type = kafka\nkafka.topics = {}\n{}",
            self.topic,
            self.consumer_keys(listener, consumer)
        ))
    }

    /// A site whose channel is the topic, and whose sink writes files.
    fn taker(&self, listener: &str, consumer: &str) -> Site {
        let sink = "type = file_roll\nchannel = c\nsink.directory = out";
        let channel = format!(
            "type = kafka\nparseAsFlumeEvent = false\nkafka.topic = {}\n{}",
            self.topic,
            self.consumer_keys(listener, consumer)
        );
        Site::new("a.channels = c\na.sinks = k")
            .and(&prefixed("a.sinks.k.", sink))
            .and(&prefixed("a.channels.c.", &channel))
    }

    fn consumer_keys(&self, listener: &str, consumer: &str) -> String {
        let consumer = format!("group.id = {}\n{consumer}", self.group);
        let consumer = prefixed("kafka.consumer.", &consumer);
        format!("kafka.bootstrap.servers = {}\n{consumer}", variable(listener))
    }

    /// Sends lines through a sink and reads them back through a source, both with these client
    /// settings. `prepare` completes the command of each.
    fn round_trip(&self, listener: &str, keys: &str, prepare: impl Fn(&mut Command)) {
        let mut lines = self.values(&self.topic);
        let more = crate::numbered(lines.len()..lines.len() + 100);
        let sender = self.sender(listener, &more, keys);
        let mut command = sender.command("agent -f agent.conf --exit-when-done");
        prepare(&mut command);
        sender.spawn(&mut command).wait().succeeded();
        lines.extend_from_slice(&more);
        assert_eq!(self.values(&self.topic), lines);

        let receiver = self.receiver(listener, keys);
        let mut command = receiver.command("agent -f agent.conf");
        prepare(&mut command);
        let agent = receiver.spawn(&mut command);
        receiver.wait_for_lines(more.len());
        agent.stop().succeeded();
        assert_eq!(receiver.lines(), more);
    }
}
