//! The `hdfs` sink on the local disk: time buckets beside `file_roll`, gzip beside the compressor.

use crate::input::{self, FULL_SIZE, log_lines};
use crate::race::{Bench, Course, Entrant};

/// Stamps each event, and sorts it into a folder for each ten minutes.
const BUCKETED: &str = "
a.sinks.k.type = hdfs
a.sinks.k.hdfs.path = file://$PWD/out/%Y-%m-%d/%H%M
a.sinks.k.hdfs.round = true
a.sinks.k.hdfs.roundUnit = minute
a.sinks.k.hdfs.roundValue = 10
a.sinks.k.hdfs.fileType = DataStream
a.sinks.k.hdfs.rollSize = 128MiB
a.sinks.k.hdfs.rollCount = 0
";

const STAMPED: &str = "
a.sources.r.type = exec
a.sources.r.command = cat ../in
a.sources.r.interceptors = time
a.sources.r.interceptors.time.type = timestamp
";

pub fn run(bench: &Bench) {
    let bucketed = |name, more| Entrant::flumix(name, &format!("{STAMPED}{BUCKETED}{more}"));
    for shape in [input::USUAL, input::SHORT] {
        let title = format!("hdfs, time buckets, {} lines", shape.name);
        if bench.wants(&title) {
            let lines = log_lines(shape, FULL_SIZE);
            bench.provide("in", &lines);
            let entrants = vec![
                Entrant::flumix("file_roll", STAMPED),
                bucketed("hdfs", ""),
                bucketed("hdfs, batchSize = 100", "a.sinks.k.hdfs.batchSize = 100"),
            ];
            bench.race(&title, &Course::copy_of(&lines), entrants);
        }
    }
    if bench.wants("hdfs, tiny files") {
        let lines = log_lines(input::USUAL, FULL_SIZE / 100);
        bench.provide("in", &lines);
        let entrants = vec![
            Entrant::tool("split, with no sync", "split -l 10 -a 5 ../in out/"),
            bucketed("hdfs, rollCount = 10", "a.sinks.k.hdfs.rollCount = 10"),
        ];
        bench.race("hdfs, tiny files", &Course::copy_of(&lines), entrants);
    }
    #[cfg(feature = "compression")]
    if bench.wants("hdfs, gzip") {
        gzip(bench);
    }
}

/// The size of the output is not known beforehand, so this times whole runs of the agent.
#[cfg(feature = "compression")]
fn gzip(bench: &Bench) {
    use std::io::{Read, Write};
    use std::process::Command;
    use std::time::Instant;

    use crate::race::{RUN_AGENT, TO_FILE, median, read_all};

    let lines = log_lines(input::USUAL, FULL_SIZE / 3);
    bench.provide("in", &lines);
    let rate = |begun: Instant| lines.len() as f64 / 1e6 / begun.elapsed().as_secs_f64();
    let lap = |_| {
        let begun = Instant::now();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(&lines).unwrap();
        let alone = (encoder.finish().unwrap().len(), rate(begun));

        let gzip = "a.sinks.k.hdfs.fileType = CompressedStream\na.sinks.k.hdfs.codeC = gzip";
        let folder = bench.folder(&format!("{TO_FILE}{STAMPED}{BUCKETED}{gzip}"));
        let mut agent = Command::new("/bin/sh");
        agent.args(["-c", &format!("{RUN_AGENT} --exit-when-done")]).current_dir(&folder);
        let begun = Instant::now();
        assert!(
            agent.env("FLUMIX", env!("CARGO_BIN_EXE_flumix")).output().unwrap().status.success()
        );
        let (rate, output) = (rate(begun), read_all(&folder.path().join("out")));
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(&output[..]).read_to_end(&mut plain).unwrap();
        assert!(plain == lines, "the gzip files hold the wrong output");
        [alone, (output.len(), rate)]
    };
    let laps = median((0..bench.runs).map(lap).collect(), |[alone, sink]| sink.1 / alone.1);
    println!("\n| hdfs, gzip | MB/s | ÷ first | MB written |\n|---|--:|--:|--:|");
    for (name, (size, rate)) in ["the compressor alone", "hdfs"].into_iter().zip(laps) {
        println!("| {name} | {rate:.0} | {:.2} | {:.1} |", rate / laps[0].1, size as f64 / 1e6);
    }
}
