//! The rows of the grid. Each tries one type, between the fastest neighbours that it can have.

use std::io::Write;
use std::net::SocketAddr;

use super::{Tuning, feeds};
use crate::harness::input::{Shape, USUAL, syslog_messages};
use crate::harness::{
    CAT, Course, Entrant, HDFS_TEXT, MEMORY, ON_DISK, ONE_FILE, TAIL, free_address, listener,
};

pub(super) const MAX_MEGABYTES: usize = 200;

pub(super) struct Pipeline {
    pub(super) name: &'static str,
    /// The input's size on usual lines, chosen so that a run is long enough to time.
    pub(super) megabytes: usize,
    /// Set if the pipeline's time depends on the number of events rather than on bytes. Its input
    /// then grows with the length of the lines, up to this factor.
    pub(super) growth: Option<usize>,
    /// Turns log lines into the pipeline's input.
    pub(super) content: fn(Shape, &[u8]) -> Vec<u8>,
    pub(super) course: fn(&[u8]) -> Course<'_>,
    pub(super) entrant: fn(Tuning, &[u8]) -> Entrant<'_>,
}

impl Pipeline {
    pub(super) fn new(name: &'static str, entrant: fn(Tuning, &[u8]) -> Entrant<'_>) -> Self {
        let course: fn(&[u8]) -> Course<'_> = |text| Course::copy_of(text);
        Self {
            name,
            megabytes: MAX_MEGABYTES,
            growth: None,
            content: |_, text| text.to_vec(),
            course,
            entrant,
        }
    }

    pub(super) fn slow(self, megabytes: usize, growth: usize) -> Self {
        Self { megabytes, growth: Some(growth), ..self }
    }

    fn of_syslog(self) -> Self {
        Self { content: |_, text| syslog_messages(text), ..self }
    }

    fn counted(self) -> Self {
        Self { course: |text| Course::count_of(text), ..self }
    }

    /// The pipeline's input, made from the start of `lines`.
    pub(super) fn input(&self, shape: Shape, lines: &[u8]) -> Vec<u8> {
        let share = self.growth.map_or(USUAL.length, |most| shape.length.min(most * USUAL.length));
        let most = &lines[..self.megabytes * 1_000_000 * share / USUAL.length];
        (self.content)(shape, &most[..=memchr::memrchr(b'\n', most).unwrap()])
    }
}

pub(super) fn all() -> Vec<Pipeline> {
    let mut all = sources();
    all.push(Pipeline::new("file channel", |tuning, _| {
        agent(tuning.flow(&batched(TAIL), ON_DISK, &file_roll()))
    }));
    all.extend(sinks());
    #[cfg(feature = "kafka")]
    all.extend(super::kafka::pipelines());
    all
}

fn sources() -> Vec<Pipeline> {
    let stress = Pipeline::new("stress source", |tuning, text| {
        let (size, events) = (memchr::memchr(b'\n', text).unwrap(), lines_in(text));
        from(tuning, &batched(&format!("type = stress\nsize = {size}\nmaxTotalEvents = {events}")))
    });
    let seq = Pipeline::new("seq source, whose lines are numbers", |tuning, text| {
        from(tuning, &batched(&format!("type = seq\ntotalEvents = {}", lines_in(text))))
    });
    vec![
        Pipeline::new("exec source", |tuning, _| from(tuning, &batched(CAT))),
        Pipeline::new("TAILDIR source", |tuning, _| from(tuning, &batched(TAIL))),
        Pipeline::new("spooldir source", |tuning, _| {
            let source = "type = spooldir\nspoolDir = spool\nsettleTime = 0\npollDelay = 1";
            from(tuning, &batched(source)).prepared_by("mkdir spool && ln ../in spool")
        }),
        Pipeline::new("netcat source", |tuning, text| {
            served(tuning, "netcat", "", |address, _| feeds::stream(address, text))
        }),
        Pipeline::new("syslogtcp source", |tuning, text| {
            served(tuning, "syslogtcp", KEEP_HEAD, |address, _| feeds::stream(address, text))
        })
        .of_syslog(),
        Pipeline::new("multiport_syslogtcp source", |tuning, text| {
            let address = free_address();
            let source = listener("multiport_syslogtcp", address).replace("\nport", "\nports");
            from(tuning, &format!("{source}\n{KEEP_HEAD}"))
                .fed_by(move |_| feeds::stream(address, text))
        })
        .of_syslog(),
        Pipeline::new("netcatudp source", |tuning, text| {
            served(tuning, "netcatudp", "", |address, site| feeds::datagrams(address, text, site))
        })
        .slow(10, 20),
        Pipeline::new("syslogudp source", |tuning, text| {
            served(tuning, "syslogudp", KEEP_HEAD, |to, site| feeds::datagrams(to, text, site))
        })
        .of_syslog()
        .slow(10, 20),
        Pipeline { content: identical_lines, ..stress },
        Pipeline { content: |_, text| numbers(text.len() / 5), ..seq },
    ]
}

fn sinks() -> Vec<Pipeline> {
    const TO_THE_END: &str = "--exit-when-done";
    let http = Pipeline::new("http sink and source", |tuning, _| {
        tiers(tuning, "http", |to| batched(&format!("endpoint = http://{to}\nformat = json")))
    });
    vec![
        Pipeline::new("hdfs sink", |tuning, _| {
            into(
                tuning,
                &format!("{HDFS_TEXT}\nhdfs.path = file://$PWD/out\nhdfs.batchSize = $BATCH"),
            )
        }),
        Pipeline::new("exec sink", |tuning, _| {
            into(tuning, "type = exec\ncommand = dd of=out/copy bs=128k")
        }),
        Pipeline::new("stdout sink", |tuning, _| {
            into(tuning, "type = stdout").with_arguments("> out/copy")
        }),
        Pipeline::new("null sink", |tuning, _| {
            into(tuning, &batched("type = null")).with_arguments(TO_THE_END)
        })
        .counted(),
        Pipeline::new("logger sink", |tuning, _| {
            into(tuning, "type = logger").with_arguments(TO_THE_END)
        })
        .counted()
        .slow(10, 10),
        Pipeline::new("avro sink and source", |tuning, _| tiers(tuning, "avro", rpc_sink)),
        Pipeline::new("thrift sink and source", |tuning, _| tiers(tuning, "thrift", rpc_sink)),
        Pipeline { megabytes: 100, ..http },
    ]
}

const KEEP_HEAD: &str = "keepFields = all";

pub(super) fn agent<'a>(config: String) -> Entrant<'a> {
    Entrant::flumix("flumix", config)
}

pub(super) fn batched(settings: &str) -> String {
    format!("{settings}\nbatchSize = $BATCH")
}

pub(super) fn file_roll() -> String {
    format!("{ONE_FILE}\nsink.batchSize = $BATCH")
}

pub(super) fn from<'a>(tuning: Tuning, source: &str) -> Entrant<'a> {
    agent(tuning.flow(source, MEMORY, &file_roll()))
}

fn into<'a>(tuning: Tuning, sink: &str) -> Entrant<'a> {
    agent(tuning.flow(&batched(CAT), MEMORY, sink))
}

fn served<'a>(
    tuning: Tuning,
    type_name: &str,
    settings: &str,
    feed: impl Fn(SocketAddr, &std::path::Path) -> std::time::Instant + 'a,
) -> Entrant<'a> {
    let address = free_address();
    let source = format!("{}\n{settings}", listener(type_name, address));
    from(tuning, &source).fed_by(move |site| feed(address, site))
}

/// One agent sends a command's output to another.
fn tiers<'a>(tuning: Tuning, type_name: &str, sink: fn(SocketAddr) -> String) -> Entrant<'a> {
    let address = free_address();
    let sink = format!("type = {type_name}\n{}", sink(address));
    let sender = tuning.flow(&batched(CAT), MEMORY, &sink);
    from(tuning, &listener(type_name, address)).behind(address, sender)
}

fn rpc_sink(to: SocketAddr) -> String {
    format!("hostname = {}\nport = {}\nbatch-size = $BATCH\nmax-in-flight = 64", to.ip(), to.port())
}

fn lines_in(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

fn identical_lines(shape: Shape, text: &[u8]) -> Vec<u8> {
    [vec![0x7F; shape.length], vec![b'\n']].concat().repeat(lines_in(text))
}

fn numbers(bytes: usize) -> Vec<u8> {
    let mut text = Vec::new();
    (0..bytes / 8).for_each(|number| writeln!(text, "{number}").unwrap());
    text
}
