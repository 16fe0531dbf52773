//! The other collectors, set up for speed: large batches and buffers, and no work that the workload
//! does not ask for.

use std::net::SocketAddr;

use crate::harness::Entrant;

/// What a peer is to do with its input, before it writes each line into one file.
#[derive(Clone, Copy)]
pub enum Job {
    Exec,
    /// Reads the files that match this pattern.
    Tail(&'static str),
    /// Keeps the lines that match this regular expression.
    Filter(&'static str),
    Durable,
    Syslog(SocketAddr),
}

/// The peers that can do `job`.
pub fn entrants<'a>(job: Job) -> impl Iterator<Item = Entrant<'a>> {
    rsyslog(job).into_iter().chain([fluent_bit(job)])
}

fn rsyslog<'a>(job: Job) -> Option<Entrant<'a>> {
    let files = |pattern: &str| {
        format!(r#"module(load="imfile") input(type="imfile" file="$PWD/../{pattern}" tag="t""#)
    };
    let in_memory = r#"queue.type="FixedArray""#;
    let (input, queue, filter) = match job {
        Job::Exec => return None,
        Job::Tail(pattern) => (files(pattern), in_memory, String::new()),
        Job::Filter(regex) => {
            (files("in"), in_memory, format!(r#"if re_match($rawmsg, "{regex}") then"#))
        }
        Job::Durable => {
            let on_disk = r#"queue.type="Disk" queue.filename="queue" queue.maxFileSize="64m"
                queue.syncQueueFiles="on" queue.checkpointInterval="4096""#;
            (files("in"), on_disk, String::new())
        }
        Job::Syslog(address) => {
            let (ip, port) = (address.ip(), address.port());
            let input = format!(
                r#"module(load="imptcp") input(type="imptcp" address="{ip}" port="{port}""#
            );
            (input, in_memory, String::new())
        }
    };
    // One worker keeps the lines in order.
    let config = format!(
        r#"global(workDirectory="$PWD")
        template(name="raw" type="string" string="%rawmsg%\n")
        ruleset(name="r" {queue} queue.size="100000" queue.dequeueBatchSize="4096"
                queue.workerThreads="1") {{
            {filter} action(type="omfile" file="$PWD/out/copy" template="raw" ioBufferSize="256k")
        }}
        {input} ruleset="r")"#
    );
    Some(Entrant::peer("rsyslog", "rsyslogd", "-n -f $PWD/config -i $PWD/pid", config))
}

fn fluent_bit<'a>(job: Job) -> Entrant<'a> {
    let files = |pattern: &str| {
        format!(
            "name tail\npath $PWD/../{pattern}\nread_from_head on\n\
             buffer_chunk_size 1M\nbuffer_max_size 1M"
        )
    };
    let mut sections = Vec::new();
    let (mut service, mut key) = ("flush 0.01\nlog_level error".to_owned(), "log");
    let input = match job {
        Job::Exec => {
            key = "exec";
            "name exec\ncommand cat ../in\noneshot on\nbuf_size 1M".to_owned()
        }
        Job::Tail(pattern) => files(pattern),
        Job::Filter(regex) => {
            sections.push(("FILTER", format!("name grep\nmatch *\nregex log {regex}")));
            files("in")
        }
        Job::Durable => {
            service += "\nstorage.path $PWD/buffer\nstorage.sync full";
            files("in") + "\nstorage.type filesystem"
        }
        Job::Syslog(address) => {
            service += "\nparsers_file $PWD/../parsers";
            let (ip, port) = (address.ip(), address.port());
            format!(
                "name syslog\nmode tcp\nlisten {ip}\nport {port}\nparser head\n\
                 buffer_chunk_size 1M\nbuffer_max_size 2M"
            )
        }
    };
    let output =
        format!("name file\nmatch *\npath out\nfile copy\nformat template\ntemplate {{{key}}}");
    sections.extend([("SERVICE", service), ("INPUT", input), ("OUTPUT", output)]);
    let section = |(name, keys): &(&str, String)| {
        format!("[{name}]\n{}", crate::support::prefixed("    ", keys))
    };
    Entrant::peer(
        "Fluent Bit",
        "fluent-bit",
        "-q -c config",
        sections.iter().map(section).collect(),
    )
}

/// Fluent Bit's parser for a syslog head, which it looks for in `../parsers`.
pub const PARSERS: &str = r"[PARSER]
    name head
    format regex
    regex ^(?<log><(?<priority>\d+)>(?<time>.{15}) (?<host>\S+).*)
    time_key time
    time_format %b %d %H:%M:%S
";
