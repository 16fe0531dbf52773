//! The streams of events, and the route that each takes to a folder of output.
//!
//! Every stream enters the agent `edge`. A route with a hop goes on to the agent `hub`, and through
//! a file channel there.

use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Edge,
    Hub,
}

impl Tier {
    /// The agent's name, and that of the folder with its state and output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Edge => "edge",
            Self::Hub => "hub",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Taildir,
    Spooldir,
    Exec,
    /// A command with a cursor.
    Resuming(Cursor),
    Seq,
    Netcat(u16),
    NetcatUdp(u16),
    SyslogTcp(u16),
    /// The source listens on this port and the next.
    Multiport(u16),
    SyslogUdp(u16),
    Http(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    Bytes,
    /// The event's number. The command replays from that event itself.
    Regex,
}

impl Source {
    pub fn is_replayable(self) -> bool {
        matches!(self, Self::Taildir | Self::Spooldir | Self::Resuming(_))
    }

    pub fn answers(self) -> bool {
        matches!(self, Self::Netcat(_) | Self::Http(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Memory,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    Avro(u16),
    Thrift(u16),
    Http(u16),
    Kafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    FileRoll,
    Hdfs,
    /// A command, which behind a file channel acknowledges its events.
    Exec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The route's name, which its channels, its sinks and its source in the hub share.
    pub name: &'static str,
    pub channel: Channel,
    pub capacity: u32,
    pub hop: Option<Hop>,
    pub sink: Sink,
}

impl Route {
    /// The agent that writes its output.
    pub fn last_tier(&self) -> Tier {
        if self.hop.is_some() { Tier::Hub } else { Tier::Edge }
    }

    pub fn is_rpc(&self) -> bool {
        matches!(self.hop, Some(Hop::Avro(_) | Hop::Thrift(_)))
    }

    pub fn output(&self) -> PathBuf {
        // No outage hits a command's folder, since its events would become dead letters.
        let owner = if self.sink == Sink::Exec { "commands" } else { self.last_tier().name() };
        [owner, "out", self.name].iter().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// The stream's name, which its source shares.
    pub name: &'static str,
    pub source: Source,
    pub route: Route,
}

impl Stream {
    /// Whether its events pass through an `exec` interceptor.
    pub fn has_step(&self) -> bool {
        self.name.starts_with("step-")
    }

    /// The folder of the files that its source reads or its command writes.
    pub fn input(&self) -> PathBuf {
        ["in", self.name].iter().collect()
    }
}

/// A capacity that an outage fills.
const SMALL_CAPACITY: u32 = 500;
/// A capacity that no outage fills. Syslog over TCP needs it, since a blocked client cannot know
/// how much of what it wrote has reached the agent.
const LARGE_CAPACITY: u32 = 100_000;

const fn route(
    name: &'static str,
    channel: Channel,
    capacity: u32,
    hop: Option<Hop>,
    sink: Sink,
) -> Route {
    Route { name, channel, capacity, hop, sink }
}

pub const FILE_ROLL: Route =
    route("file-roll", Channel::File, LARGE_CAPACITY, None, Sink::FileRoll);
pub const FILE_HDFS: Route = route("file-hdfs", Channel::File, SMALL_CAPACITY, None, Sink::Hdfs);
pub const MEMORY_ROLL: Route =
    route("memory-roll", Channel::Memory, SMALL_CAPACITY, None, Sink::FileRoll);
pub const MEMORY_HDFS: Route =
    route("memory-hdfs", Channel::Memory, LARGE_CAPACITY, None, Sink::Hdfs);
const FILE_EXEC: Route = route("file-exec", Channel::File, LARGE_CAPACITY, None, Sink::Exec);
const MEMORY_EXEC: Route = route("memory-exec", Channel::Memory, SMALL_CAPACITY, None, Sink::Exec);
const AVRO: Route =
    route("file-avro", Channel::File, LARGE_CAPACITY, Some(Hop::Avro(4141)), Sink::FileRoll);
const THRIFT: Route =
    route("memory-thrift", Channel::Memory, LARGE_CAPACITY, Some(Hop::Thrift(4142)), Sink::Hdfs);
const HTTP: Route =
    route("memory-http", Channel::Memory, SMALL_CAPACITY, Some(Hop::Http(4143)), Sink::FileRoll);
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
const KAFKA: Route =
    route("file-kafka", Channel::File, LARGE_CAPACITY, Some(Hop::Kafka), Sink::FileRoll);

pub const ROUTES: &[Route] = &[
    FILE_ROLL,
    FILE_HDFS,
    MEMORY_ROLL,
    MEMORY_HDFS,
    FILE_EXEC,
    MEMORY_EXEC,
    AVRO,
    THRIFT,
    HTTP,
    #[cfg(feature = "kafka")]
    KAFKA,
];

const fn stream(name: &'static str, source: Source, route: Route) -> Stream {
    Stream { name, source, route }
}

pub const STREAMS: &[Stream] = &[
    stream("tail-1", Source::Taildir, FILE_ROLL),
    stream("tail-2", Source::Taildir, FILE_HDFS),
    stream("tail-3", Source::Taildir, MEMORY_ROLL),
    stream("tail-4", Source::Taildir, AVRO),
    stream("spool-1", Source::Spooldir, FILE_ROLL),
    stream("spool-2", Source::Spooldir, MEMORY_HDFS),
    stream("spool-3", Source::Spooldir, HTTP),
    stream("exec-1", Source::Exec, FILE_ROLL),
    stream("exec-2", Source::Exec, MEMORY_ROLL),
    stream("resume-1", Source::Resuming(Cursor::Regex), FILE_ROLL),
    stream("resume-2", Source::Resuming(Cursor::Bytes), FILE_HDFS),
    stream("resume-3", Source::Resuming(Cursor::Regex), MEMORY_HDFS),
    stream("seq", Source::Seq, MEMORY_HDFS),
    stream("netcat-1", Source::Netcat(5001), FILE_ROLL),
    stream("netcat-2", Source::Netcat(5002), MEMORY_ROLL),
    stream("netcat-udp", Source::NetcatUdp(5003), MEMORY_HDFS),
    stream("syslog-tcp", Source::SyslogTcp(5004), FILE_ROLL),
    stream("multiport", Source::Multiport(5005), THRIFT),
    stream("syslog-udp", Source::SyslogUdp(5007), FILE_HDFS),
    stream("http-1", Source::Http(5008), FILE_HDFS),
    stream("http-2", Source::Http(5009), AVRO),
    stream("step-tail", Source::Taildir, FILE_ROLL),
    stream("step-netcat", Source::Netcat(5011), FILE_EXEC),
    stream("spool-4", Source::Spooldir, MEMORY_EXEC),
    #[cfg(feature = "kafka")]
    stream("netcat-3", Source::Netcat(5010), KAFKA),
];
