//! The agents' configs. Each component has one harmless setting that a reload can change.

use std::collections::{BTreeMap, BTreeSet};

use crate::coprocesses;
use crate::event::STRESS_BODY;
use crate::layout::{
    Channel, Cursor, FILE_HDFS, Hop, ROUTES, Route, STREAMS, Sink, Source, Stream, Tier,
};
use crate::support::prefixed;

pub const TOPIC: &str = "soak";
pub const RENAMED: &str = "-renamed";

/// A setting that a reload can switch between two values, with the name of its stream or route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Toggle {
    Source(&'static str),
    Interceptors(&'static str),
    Channel(&'static str),
    Sink(&'static str),
}

pub struct Config {
    tier: Tier,
    brokers: String,
    flipped: BTreeSet<Toggle>,
    /// The part that the `seq` source's numbers belong to.
    pub seq_part: usize,
    /// Whether the names of the sources and sinks end in [`RENAMED`].
    pub is_renamed: bool,
}

impl Config {
    pub fn new(tier: Tier, brokers: String) -> Self {
        Self { tier, brokers, flipped: BTreeSet::new(), seq_part: 0, is_renamed: false }
    }

    pub fn toggles(&self) -> Vec<Toggle> {
        let mut toggles = Vec::new();
        for route in self.routes() {
            toggles.extend([Toggle::Channel(route.name), Toggle::Sink(route.name)]);
            toggles.extend((self.tier == Tier::Hub).then_some(Toggle::Source(route.name)));
        }
        // A `seq` source that is restarted would count from 0 again.
        for stream in
            STREAMS.iter().filter(|it| self.tier == Tier::Edge && it.source != Source::Seq)
        {
            toggles.extend([Toggle::Source(stream.name), Toggle::Interceptors(stream.name)]);
        }
        toggles
    }

    pub fn flip(&mut self, toggle: Toggle) {
        if !self.flipped.remove(&toggle) {
            self.flipped.insert(toggle);
        }
    }

    pub fn text(&self) -> String {
        let mut kinds = BTreeMap::<&str, Vec<(&str, String)>>::new();
        let mut add = |kind, name, settings| kinds.entry(kind).or_default().push((name, settings));
        if self.tier == Tier::Edge {
            STREAMS.iter().for_each(|stream| add("sources", stream.name, self.source(stream)));
            add("sources", "stress", stress_source());
        }
        for route in self.routes() {
            let sink = match (route.hop, self.tier) {
                (Some(hop), Tier::Edge) => self.hop_sink(route, hop),
                (Some(hop), Tier::Hub) => {
                    add("sources", route.name, self.hop_source(route, hop));
                    self.file_sink(route)
                }
                (None, _) => self.file_sink(route),
            };
            add("channels", route.name, self.channel(route));
            add("sinks", route.name, format!("{sink}\nchannel = {}", route.name));
        }
        let (agent, mut text) = (self.tier.name(), String::new());
        for (kind, components) in kinds {
            let suffix = if self.is_renamed && kind != "channels" { RENAMED } else { "" };
            let names =
                Vec::from_iter(components.iter().map(|(name, _)| format!("{name}{suffix}")));
            text += &format!("{agent}.{kind} = {}\n", names.join(" "));
            for (name, settings) in components {
                text += &prefixed(&format!("{agent}.{kind}.{name}{suffix}."), &settings);
            }
        }
        text
    }

    fn routes(&self) -> impl Iterator<Item = &'static Route> {
        ROUTES.iter().filter(|route| self.tier == Tier::Edge || route.hop.is_some())
    }

    /// The setting's present value: 200 or 201, which is valid for each of them.
    fn value(&self, toggle: Toggle) -> u32 {
        200 + u32::from(self.flipped.contains(&toggle))
    }

    fn source(&self, stream: &Stream) -> String {
        let (input, value) = (stream.input(), self.value(Toggle::Source(stream.name)));
        let input = input.display();
        let own = match stream.source {
            Source::Taildir => format!(
                "type = taildir
                filegroups = logs
                filegroups.logs = {input}/app[.]log[.0-9]*
                maxOpenFiles = {value}"
            ),
            Source::Spooldir => format!(
                "type = spooldir
                spoolDir = {input}
                deletePolicy = immediate
                settleTime = {value}"
            ),
            Source::Exec => format!(
                "type = exec
                shell = /bin/sh -c
                command = sleep infinity & echo $$ > {input}/pid; wait
                restart = always
                linger = 200
                restartThrottle = {value}"
            ),
            Source::Resuming(cursor) => {
                let (unit, cursor) = match cursor {
                    Cursor::Bytes => ("-c", "count = bytes"),
                    Cursor::Regex => ("-n", "regex = ^[^ ]+ 0 ([0-9]+)"),
                };
                let tail = format!("tail {unit} +$((FLUMIX_CURSOR + 1)) -f {input}/history");
                format!(
                    "type = exec
                    shell = /bin/sh -c
                    command = echo $$ > {input}/pid; exec {tail}
                    cursor.{cursor}
                    restart = always
                    restartThrottle = {value}"
                )
            }
            Source::Seq => format!(
                "type = seq
                batchSize = 10
                interceptors = name pace
                interceptors.name.type = search_replace
                interceptors.name.searchPattern = ^([0-9]+)
                interceptors.name.replaceString = {} {} $1
                interceptors.pace.type = rate_limit
                interceptors.pace.eventsPerSecond = 100",
                stream.name, self.seq_part
            ),
            Source::Netcat(port) => listener("netcat", port, value),
            Source::SyslogTcp(port) => listener("syslogtcp", port, value),
            Source::Http(port) => listener("http", port, value) + "\nputTimeout = 500",
            Source::Multiport(port) => format!(
                "type = multiport_syslogtcp
                bind = 127.0.0.1
                ports = {port} {}
                maxConnections = {value}",
                port + 1
            ),
            Source::NetcatUdp(port) => {
                format!(
                    "type = netcatudp\nbind = 127.0.0.1\nport = {port}\nremoteAddress = h{value}"
                )
            }
            Source::SyslogUdp(port) => {
                format!(
                    "type = syslogudp\nbind = 127.0.0.1\nport = {port}\nclientIPHeader = h{value}"
                )
            }
        };
        let stamps = self.flipped.contains(&Toggle::Interceptors(stream.name));
        let (mut names, mut interceptors) = (String::new(), String::new());
        if stamps {
            names += "i ";
            interceptors += "interceptors.i.type = timestamp\n";
        }
        if stream.has_step() {
            names += "step";
            let step = format!("type = exec\ncommand = sh {}\nconcurrency = 2", coprocesses::STEP);
            interceptors += &prefixed("interceptors.step.", &step);
        }
        if !names.is_empty() {
            interceptors += &format!("interceptors = {names}");
        }
        format!("{own}\n{interceptors}\nchannels = {}", stream.route.name)
    }

    fn channel(&self, route: &Route) -> String {
        let capacity = route.capacity + self.value(Toggle::Channel(route.name));
        if self.tier == Tier::Edge && route.channel == Channel::Memory {
            return format!("type = memory\ncapacity = {capacity}");
        }
        // One channel holds its sources back in time. The others write until the disk refuses.
        let reserve = if *route == FILE_HDFS { "1MiB" } else { "0" };
        format!(
            "type = file
            capacity = {capacity}
            maxFileSize = 1MiB
            minimumRequiredSpace = {reserve}"
        )
    }

    fn file_sink(&self, route: &Route) -> String {
        let (output, value) = (route.output(), self.value(Toggle::Sink(route.name)));
        let output = output.display();
        match route.sink {
            Sink::FileRoll => format!(
                "type = file_roll
                sink.directory = {output}
                sink.rollInterval = 1500ms
                sink.batchSize = {value}"
            ),
            Sink::Exec => format!(
                "type = exec
                command = sh {} {output}
                acknowledge = {}
                restartThrottle = {value}",
                coprocesses::SINK,
                route.channel == Channel::File
            ),
            // Each second is a bucket of its own.
            Sink::Hdfs => format!(
                "type = hdfs
                hdfs.path = file:{output}
                hdfs.filePrefix = %s
                hdfs.useLocalTimeStamp = true
                hdfs.fileType = DataStream
                hdfs.rollInterval = 1500ms
                hdfs.rollSize = 0
                hdfs.rollCount = 0
                hdfs.retryInterval = 1
                hdfs.batchSize = {value}"
            ),
        }
    }

    fn hop_sink(&self, route: &Route, hop: Hop) -> String {
        let value = self.value(Toggle::Sink(route.name));
        let rpc = |kind, port| {
            format!("type = {kind}\nhostname = 127.0.0.1\nport = {port}\nbatch-size = {value}")
        };
        match hop {
            Hop::Avro(port) => rpc("avro", port),
            Hop::Thrift(port) => rpc("thrift", port),
            Hop::Http(port) => format!(
                "type = http
                endpoint = http://127.0.0.1:{port}/
                format = json
                batchSize = {value}"
            ),
            Hop::Kafka => format!(
                "type = kafka
                kafka.bootstrap.servers = {}
                kafka.topic = {TOPIC}
                flumeBatchSize = {value}",
                self.brokers
            ),
        }
    }

    fn hop_source(&self, route: &Route, hop: Hop) -> String {
        let value = self.value(Toggle::Source(route.name));
        let own = match hop {
            Hop::Avro(port) => listener("avro", port, value),
            Hop::Thrift(port) => listener("thrift", port, value),
            Hop::Http(port) => listener("http", port, value),
            Hop::Kafka => format!(
                "type = kafka
                kafka.bootstrap.servers = {}
                kafka.topics = {TOPIC}
                kafka.consumer.session.timeout.ms = 6000
                kafka.consumer.heartbeat.interval.ms = 500
                batchSize = {value}",
                self.brokers
            ),
        };
        format!("{own}\nchannels = {}", route.name)
    }
}

fn listener(kind: &str, port: u16, connections: u32) -> String {
    format!("type = {kind}\nbind = 127.0.0.1\nport = {port}\nmaxConnections = {connections}")
}

/// A trickle down every route, which keeps the sinks rolling their files after the feeds have ended.
fn stress_source() -> String {
    let channels = Vec::from_iter(ROUTES.iter().map(|route| route.name)).join(" ");
    format!(
        "type = stress\nsize = {}\nmaxEventsPerSecond = 4\nchannels = {channels}",
        STRESS_BODY.len()
    )
}
