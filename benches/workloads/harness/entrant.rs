//! One way to do a workload, and the pieces of config that workloads share.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use crate::support::prefixed;

pub const RUN_AGENT: &str = "exec \"$FLUMIX\" agent -f config --state-dir state";

/// Sources that read `../in`.
pub const CAT: &str = "type = exec\ncommand = cat ../in";
pub const TAIL: &str = "type = TAILDIR\nfilegroups = g\nfilegroups.g = ../in";

pub const MEMORY: &str = "type = memory";
pub const ON_DISK: &str = "type = file\ndataDirs = data";
pub const ONE_FILE: &str = "type = file_roll\nsink.directory = out\nsink.rollInterval = 0";
/// The `hdfs` sink, less its path, set to write plain text without rolling.
pub const HDFS_TEXT: &str =
    "type = hdfs\nhdfs.fileType = DataStream\nhdfs.rollSize = 0\nhdfs.rollCount = 0";

/// The config of the source `r`, the channel `c` and the sink `k`, given the settings of each.
pub fn flow(source: &str, channel: &str, sink: &str) -> String {
    let wiring =
        "sources = r\nchannels = c\nsinks = k\nsources.r.channels = c\nsinks.k.channel = c";
    let parts = [
        ("a.", wiring),
        ("a.sources.r.", source),
        ("a.channels.c.", channel),
        ("a.sinks.k.", sink),
    ];
    parts.map(|(prefix, lines)| prefixed(prefix, lines)).concat()
}

/// The config of a source whose events go through memory into one file in `out`.
pub fn to_file(source: &str) -> String {
    flow(source, MEMORY, ONE_FILE)
}

/// The settings of a source that listens.
pub fn listener(type_name: &str, address: SocketAddr) -> String {
    format!("type = {type_name}\nbind = {}\nport = {}", address.ip(), address.port())
}

/// It runs in a folder of its own, and writes into `out` there.
pub struct Entrant<'a> {
    pub(super) name: String,
    pub(super) command: String,
    pub(super) config: String,
    /// The program of another collector, which may not be installed.
    pub(super) peer: Option<&'static str>,
    pub(super) upstream: Option<Upstream>,
    pub(super) feed: Option<Box<Feed<'a>>>,
}

/// A second agent, which sends to the entrant at `address`.
pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    /// If unset, the entrant's own.
    pub(super) command: Option<String>,
    pub(super) config: String,
}

type Feed<'a> = dyn Fn(&Path) -> Instant + 'a;

impl<'a> Entrant<'a> {
    /// A shell command.
    pub fn tool(name: &str, command: &str) -> Self {
        let (name, command) = (name.to_owned(), command.to_owned());
        Self { name, command, config: String::new(), peer: None, upstream: None, feed: None }
    }

    /// The binary.
    pub fn flumix(name: &str, config: String) -> Self {
        Self { config, ..Self::tool(name, RUN_AGENT) }
    }

    /// Another collector, which finds `config` in the file of that name.
    pub fn peer(name: &str, program: &'static str, arguments: &str, config: String) -> Self {
        let tool = Self::tool(name, &format!("exec {program} {arguments}"));
        Self { config, peer: Some(program), ..tool }
    }

    /// Adds to its command line.
    pub fn with_arguments(self, arguments: &str) -> Self {
        Self { command: format!("{} {arguments}", self.command), ..self }
    }

    /// Runs a quick shell command in its folder first.
    pub fn prepared_by(self, command: &str) -> Self {
        Self { command: format!("{command} && {}", self.command), ..self }
    }

    /// Runs the [host](crate::host) in place of the binary.
    pub fn embedded(self) -> Self {
        Self { command: self.command.replace("$FLUMIX", "$HOST"), ..self }
    }

    /// Starts a second agent with `config`, and the clock, once something listens at `address`.
    pub fn behind(self, address: SocketAddr, config: String) -> Self {
        Self { upstream: Some(Upstream { address, command: None, config }), ..self }
    }

    /// Like [`behind`](Self::behind), for a second agent that another `command` runs.
    pub fn behind_command(self, address: SocketAddr, command: &str, config: String) -> Self {
        let command = Some(command.to_owned());
        Self { upstream: Some(Upstream { address, command, config }), ..self }
    }

    /// Has `feed` send the input once the entrant is started. It returns when it began to.
    pub fn fed_by(self, feed: impl Fn(&Path) -> Instant + 'a) -> Self {
        Self { feed: Some(Box::new(feed)), ..self }
    }
}
