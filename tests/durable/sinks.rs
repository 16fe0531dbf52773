//! Groups and serializers behind a file channel, with kills.

use std::time::Duration;

use crate::support::{Site, files_in, prefixed, wait_until};
use crate::{drain, file_site, lines, queue};

const LINES: usize = 100_000;

/// Queues the lines, adds `config`, and kills each run a random moment after it has finished a file.
fn deliver_with_kills(config: &str, before_run: impl Fn(&Site, usize)) -> Site {
    let site = file_site("maxFileSize = 1MB");
    queue(&site, &lines(0..LINES));
    let site = site.and(config);
    let mut rng = fastrand::Rng::with_seed(3);
    for run in 0..6 {
        before_run(&site, run);
        let (before, agent) = (files_in(&site.path("out")), site.start());
        wait_until("it has begun a second file", || {
            files_in(&site.path("out")).iter().filter(|file| !before.contains(file)).count() > 1
        });
        std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        agent.kill();
    }
    assert!(!site.run("channel inspect data").stdout.starts_with("0 events"));
    drain(&site).succeeded();
    site
}

/// Small writes, so that the backlog outlasts the kills.
fn slow_sink(name: &str, settings: &str) -> String {
    let slow = "type = file_roll\nchannel = c\nsink.batchSize = 2\nsink.rollInterval = 10ms";
    prefixed(&format!("a.sinks.{name}."), &format!("{slow}\n{settings}"))
}

#[test]
fn a_failover_group_gives_each_line_once() {
    let group = "a.sinks = k l\na.sinkgroups = g\na.sinkgroups.g.sinks = k l\n\
                 a.sinkgroups.g.processor.type = failover\n";
    let sinks = slow_sink("k", "") + &slow_sink("l", "sink.directory = out/spare");
    // In every other run the first sink cannot write.
    let site = deliver_with_kills(&format!("{sinks}{group}"), |site, run| {
        let folder = if run % 2 == 0 { "blocked/out" } else { "out/main" };
        let config = site.read("agent.conf");
        site.write("agent.conf", format!("{config}\na.sinks.k.sink.directory = {folder}\n"));
    });
    assert!(!files_in(&site.path("out/spare")).is_empty());
    let mut written = site.lines();
    written.sort();
    assert!(written.iter().eq(lines(0..LINES).lines()), "{} lines", written.len());
}

#[cfg(feature = "avro")]
#[test]
#[ignore = "needs Python's fastavro"]
fn avro_files_are_whole_and_hold_each_line_once() {
    const READ: &str = "import fastavro, sys
for path in sys.argv[1:]:
    for record in fastavro.reader(open(path, 'rb')):
        print(record['body'].decode())";
    let site = deliver_with_kills(&slow_sink("k", "sink.serializer = avro_event"), |_, _| {});
    let mut python = site.program("python3");
    python.args(["-c", READ]).args(files_in(&site.path("out")));
    assert!(site.spawn(&mut python).wait().succeeded().stdout == lines(0..LINES));
}
