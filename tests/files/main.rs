//! TAILDIR and spooldir, and the framing that they share with exec.

#![cfg(all(feature = "tail", feature = "cli"))]
#![allow(clippy::unwrap_used)]

mod encodings;
mod exactly_once;
mod formats;
mod framing;
mod outage;
mod padding;
mod rewind;
mod spooldir;
#[path = "../support/mod.rs"]
mod support;
mod taildir;

use std::fs::File;
use std::io::Write;

use support::Site;

const TAILDIR: &str =
    "type = taildir\nfilegroups = g\nfilegroups.g = @in/.*\npositionFile = @saved/positions";
const SPOOLDIR: &str = "type = spooldir\nspoolDir = @in\ntrackerDir = @saved\nsettleTime = 0";

fn append(site: &Site, name: &str, content: impl AsRef<[u8]>) {
    let mut file = File::options().create(true).append(true).open(site.path(name)).unwrap();
    file.write_all(content.as_ref()).unwrap();
}

fn rename(site: &Site, from: &str, to: &str) {
    std::fs::rename(site.path(from), site.path(to)).unwrap();
}

/// Runs the agent until the output has `count` lines, and gives its log.
fn run_until(site: &Site, count: usize) -> String {
    let agent = site.start();
    site.wait_for_lines(count);
    agent.stop().succeeded().log
}

fn gzip(content: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(content.as_bytes()).unwrap();
    packer.finish().unwrap()
}

/// An Avro container with this metadata, and blocks of numbers below 64.
#[cfg(feature = "avro")]
fn container(metadata: &[(&str, &str)], blocks: &[&[u8]]) -> Vec<u8> {
    let long = |number: usize| match number * 2 {
        small @ ..128 => vec![small as u8],
        large => vec![large as u8 | 128, (large >> 7) as u8],
    };
    let (mut bytes, sync) = ([b"Obj\x01".to_vec(), long(metadata.len())].concat(), [7; 16]);
    for text in metadata.iter().flat_map(|(name, value)| [name, value]) {
        bytes.extend(long(text.len()).into_iter().chain(text.bytes()));
    }
    bytes.extend(long(0).into_iter().chain(sync));
    for block in blocks {
        bytes.extend(long(block.len()).repeat(2));
        bytes.extend(block.iter().map(|number| number * 2).chain(sync));
    }
    bytes
}

/// The source `r` with `settings`, in which `@` stands for the site's folder.
fn source_config(site: &Site, settings: &str) -> flumix::Config {
    let settings = settings.replace('@', site.path("").to_str().unwrap());
    let config = format!("a.sources = r\n{}", support::prefixed("a.sources.r.", &settings));
    flumix::Config::from_properties(&config).unwrap()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
