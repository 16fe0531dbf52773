//! The `hdfs` sink on the local disk: time buckets beside `file_roll`, gzip beside the compressor.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use crate::harness::input::{FULL_SIZE, USUAL, log_lines};
use crate::harness::{
    Bench, CAT, Course, Entrant, HDFS_TEXT, MEMORY, Process, RUN_AGENT, flow, median, to_file,
    wait_until,
};
use crate::support::read_all;

const TIMESTAMP_INTERCEPTOR: &str = "\ninterceptors = time\ninterceptors.time.type = timestamp";

/// Stamps each event, and sorts it into a folder for each ten minutes.
fn bucketed(settings: &str) -> String {
    let buckets = "hdfs.path = file://$PWD/out/%Y-%m-%d/%H%M\nhdfs.round = true
        hdfs.roundUnit = minute\nhdfs.roundValue = 10\nhdfs.rollSize = 128MiB";
    flow(
        &format!("{CAT}{TIMESTAMP_INTERCEPTOR}"),
        MEMORY,
        &format!("{HDFS_TEXT}\n{buckets}\n{settings}"),
    )
}

pub fn run(bench: &Bench) {
    let [buckets, tiny] = ["hdfs, time buckets", "hdfs, tiny files"];
    if bench.wants(buckets) {
        let lines = log_lines(USUAL, FULL_SIZE);
        bench.provide("in", &lines);
        let entrants = vec![
            Entrant::flumix("file_roll", to_file(&format!("{CAT}{TIMESTAMP_INTERCEPTOR}"))),
            Entrant::flumix("hdfs", bucketed("")),
        ];
        bench.race(buckets, &Course::copy_of(&lines), entrants);
    }
    if bench.wants(tiny) {
        let lines = log_lines(USUAL, FULL_SIZE / 100);
        bench.provide("in", &lines);
        let entrants = vec![
            Entrant::tool("split, with no sync", "split -l 10 -a 5 ../in out/"),
            Entrant::flumix("hdfs, rollCount = 10", bucketed("hdfs.rollCount = 10")),
        ];
        bench.race(tiny, &Course::copy_of(&lines), entrants);
    }
    if bench.wants("hdfs, gzip") {
        gzip(bench);
    }
}

/// The size of the output is not known beforehand, so this times whole runs of the agent.
fn gzip(bench: &Bench) {
    let lines = log_lines(USUAL, FULL_SIZE / 3);
    bench.provide("in", &lines);
    let rate = |begun: Instant| lines.len() as f64 / 1e6 / begun.elapsed().as_secs_f64();
    let lap = |_| {
        let begun = Instant::now();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(&lines).unwrap();
        let alone = (encoder.finish().unwrap().len(), rate(begun));

        let folder = bench.folder(&bucketed("hdfs.fileType = CompressedStream\nhdfs.codeC = gzip"));
        let begun = Instant::now();
        let mut agent = Process::start(&format!("{RUN_AGENT} --exit-when-done"), folder.path());
        assert!(wait_until(Duration::from_secs(60), || agent.has_ended()));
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
