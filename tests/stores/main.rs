//! The `hdfs` sink. The ignored tests run under `.ci/servers`.

#![cfg(all(feature = "cli", feature = "avro"))]
#![allow(clippy::unwrap_used)]

#[cfg(feature = "hdfs")]
mod cluster;
#[cfg(feature = "hdfs")]
mod failures;
mod formats;
#[cfg(feature = "hdfs")]
mod hadoop;
#[cfg(feature = "hdfs")]
mod hadoop_config;
#[cfg(feature = "hdfs")]
mod kerberos;
mod paths;
mod recovery;
mod rolling;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "s3")]
mod s3_requests;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod servers;
mod settings;
#[cfg(feature = "s3")]
mod staging;
mod stored;
#[path = "../support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use flumix::config::Config;
use flumix::{Agent, AgentBuilder, Event};
use support::{Running, Site, files_in, prefixed};

/// Plain lines, in files that only a stop closes.
const PLAIN: &str = "
hdfs.fileType = DataStream
hdfs.rollInterval = 0
hdfs.rollSize = 0
hdfs.rollCount = 0
";

const FILE_CHANNEL: &str = "
a.channels.c.type = file
a.channels.c.dataDirs = data
a.channels.c.minimumRequiredSpace = 1MiB
";

/// The file `in` goes to an `hdfs` sink with `settings`. `OUT` in them is the URL of `out`.
fn site(settings: &str) -> Site {
    let site = Site::new("");
    let settings = format!("type = hdfs\nchannel = c\nhdfs.path = OUT\n{PLAIN}{settings}")
        .replace("OUT", &format!("file://{}", site.path("out").display()));
    site.write("in", "");
    site.and(
        "a.sources = r\na.channels = c\na.sinks = k\na.channels.c.type = memory\n\
         a.sources.r.channels = c\na.sources.r.type = exec\na.sources.r.command = cat in",
    )
    .and(&prefixed("a.sinks.k.", &settings))
}

/// The site's agent in this process, with a source that takes events from the test.
fn embedded(site: &Site) -> AgentBuilder {
    let config = format!("{}a.sources.r.type = input", site.read("agent.conf"));
    let config = Config::from_properties(&config).unwrap();
    Agent::builder().config(config).state_dir(site.path("state"))
}

/// Sends each batch, waits until it is safe, and stops. Returns the sink's last status.
fn deliver(site: &Site, batches: &[Vec<Event>]) -> flumix::lifecycle::ComponentStatus {
    actix::System::new().block_on(async {
        let agent = embedded(site).start().await.unwrap();
        for batch in batches {
            let sender = agent.sender("r").unwrap();
            let sent = tokio::time::timeout(
                std::time::Duration::from_secs(60),
                sender.send_safe(batch.clone()),
            );
            sent.await.unwrap().unwrap();
        }
        let status = agent.status().components.into_iter().find(|it| it.name == "k").unwrap();
        agent.shutdown().await;
        status
    })
}

/// Starts the binary with a source that reads what the test writes to the pipe.
fn start_piped(site: &Site) -> (Running, File) {
    let path = site.path("in");
    fs::remove_file(&path).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    (site.start(), File::options().read(true).write(true).open(path).unwrap())
}

fn send(pipe: &mut File, numbers: Range<usize>) {
    pipe.write_all(lines(numbers).as_bytes()).unwrap();
}

/// Runs the binary with no input, until it has delivered what it had.
fn run_again(site: &Site) -> support::Ended {
    fs::remove_file(site.path("in")).unwrap();
    site.write("in", "");
    site.run_to_end().succeeded()
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("{number:09} {}\n", "x".repeat(number % 90))).collect()
}

fn sorted_lines(text: &[u8]) -> String {
    let mut lines = Vec::from_iter(str::from_utf8(text).unwrap().split_inclusive('\n'));
    lines.sort_unstable();
    lines.concat()
}

/// The path below `out` of each file, with `N` in place of its number and `TAG` of its tag.
fn names(site: &Site) -> Vec<String> {
    let name = |path: &std::path::PathBuf| {
        let name = path.strip_prefix(site.path("out")).unwrap().to_str().unwrap();
        let (folder, name) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        let is_number = |part: &str| part.len() == 13 && part.parse::<u64>().is_ok();
        let is_tag = |part: &str| part.len() == 8 && u32::from_str_radix(part, 16).is_ok();
        let parts = name.split('.').map(|part| match part {
            _ if is_number(part) => "N",
            _ if is_tag(part) => "TAG",
            _ => part,
        });
        format!("{folder}{}", Vec::from_iter(parts).join("."))
    };
    files_in(&site.path("out")).iter().map(name).collect()
}

fn contents(site: &Site) -> Vec<String> {
    files_in(&site.path("out")).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}
