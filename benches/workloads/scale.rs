//! What ten times the job costs, and whether two pipelines use two cores.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::{FULL_SIZE, USUAL, lines_of, log_lines};
use crate::harness::{
    Bench, CAT, Course, Entrant, HDFS_TEXT, Lap, MEMORY, ON_DISK, ONE_FILE, Process, RUN_AGENT,
    TAIL, connect, empty_files_in, flow, free_address, listener, to_file, wait_until,
};
use crate::processing::TWO_GROUPS;
use crate::support::prefixed;

/// Runs a job of this many parts.
type Job = fn(&Bench, usize) -> Lap;

pub fn run(bench: &Bench) {
    let jobs: [(&str, usize, Job); _] = [
        ("tailed files of 150 kB", 200, tailed_files),
        ("tailed files of 1.5 kB", 2000, small_files),
        ("connections that send 30 kB", 500, connections),
        ("commands that print 150 kB", 100, commands),
        ("hdfs buckets of 150 kB", 100, buckets),
        ("MB of backlog on disk", 200, backlog),
    ];
    let wanted = jobs.iter().filter(|(name, ..)| bench.wants(&format!("scale, {name}")));
    for (number, (name, parts, job)) in wanted.enumerate() {
        if number == 0 {
            println!(
                "\n| scale, once → ten times | seconds | factor | peak MiB |\n|---|--:|--:|--:|"
            );
        }
        let laps = bench.in_turns(&[*parts, parts * 10], |&parts| job(bench, parts));
        let [(small, low), (large, high)] = [0, 1].map(|it| (laps[it].seconds, laps[it].peak_mib));
        let (more, factor) = (parts * 10, large / small);
        println!(
            "| {parts} → {more} {name} | {small:.3} → {large:.3} | {factor:.1} | {low:.0} → {high:.0} |"
        );
    }
    if bench.wants("scale, idle files") {
        idle_files(bench);
    }
    if bench.wants("scale, two pipelines") {
        two_pipelines(bench);
    }
}

/// A text of about `bytes` for each of `count` parts, and those parts.
fn parts(count: usize, bytes: usize) -> (Vec<u8>, Vec<Vec<u8>>) {
    let text = log_lines(USUAL, count * bytes);
    let lines: Vec<_> = lines_of(&text).collect();
    let bound = |part: usize| lines.len() * part / count;
    let parts = (0..count).map(|part| lines[bound(part)..bound(part + 1)].concat()).collect();
    (text, parts)
}

/// Writes the parts as files in `../many`, and returns their text.
fn provide_files(bench: &Bench, count: usize, bytes: usize) -> Vec<u8> {
    let (many, earlier) =
        (bench.provide("many/0", b"").with_file_name(""), bench.folder("").keep());
    empty_files_in(&many);
    fs::rename(many, earlier.join("many")).unwrap();
    let (text, parts) = parts(count, bytes);
    for (number, part) in parts.iter().enumerate() {
        bench.provide(&format!("many/{number}"), part);
    }
    text
}

fn tail_many() -> String {
    to_file(&format!("{TAIL}\nfilegroups.g = ../many/.*"))
}

fn tailed_files(bench: &Bench, count: usize) -> Lap {
    let text = provide_files(bench, count, 150_000);
    bench.lap(&Entrant::flumix("flumix", tail_many()), &Course::shuffle_of(&text))
}

fn small_files(bench: &Bench, count: usize) -> Lap {
    let text = provide_files(bench, count, 1500);
    bench.lap(&Entrant::flumix("flumix", tail_many()), &Course::shuffle_of(&text))
}

/// Sends over `count` connections, which are all open at once.
fn connections(bench: &Bench, count: usize) -> Lap {
    let ((text, parts), address) = (parts(count, 30_000), free_address());
    let feed = |_: &Path| {
        drop(connect(address));
        let begun = Instant::now();
        let mut streams = Vec::from_iter(parts.iter().map(|_| connect(address)));
        streams.iter_mut().zip(&parts).for_each(|(stream, part)| stream.write_all(part).unwrap());
        begun
    };
    let config = to_file(&format!("{}\nack-every-event = false", listener("netcat", address)));
    bench.lap(&Entrant::flumix("flumix", config).fed_by(feed), &Course::shuffle_of(&text))
}

/// Reads from `count` commands, which all go on running after their output.
fn commands(bench: &Bench, count: usize) -> Lap {
    let text = provide_files(bench, count, 150_000);
    let source = |number| {
        let settings =
            format!("type = exec\nchannels = c\ncommand = tail -n +1 -f ../many/{number}");
        prefixed(&format!("a.sources.s{number}."), &settings)
    };
    let (names, sources): (Vec<_>, String) =
        (0..count).map(|it| (format!("s{it}"), source(it))).unzip();
    let config = format!("{}a.sources = r {}\n{sources}", to_file("type = input"), names.join(" "));
    bench.lap(&Entrant::flumix("flumix", config), &Course::shuffle_of(&text))
}

/// Each file has a bucket, and all buckets stay open.
fn buckets(bench: &Bench, count: usize) -> Lap {
    let text = provide_files(bench, count, 150_000);
    let source = "type = spooldir\nspoolDir = ../many\nsettleTime = 0\nbasenameHeader = true";
    let sink = format!("{HDFS_TEXT}\nhdfs.path = file://$PWD/out\nhdfs.filePrefix = %{{basename}}");
    bench.lap(&Entrant::flumix("flumix", flow(source, MEMORY, &sink)), &Course::shuffle_of(&text))
}

/// Times an agent that was killed with this backlog, from its restart until all is delivered.
fn backlog(bench: &Bench, megabytes: usize) -> Lap {
    let text = log_lines(USUAL, megabytes * 1_000_000);
    let data = bench.provide("in", &text).with_file_name("data");
    let channel = format!("{ON_DISK}\ndataDirs = ../data\ncapacity = 1000000000");
    let stuck = "type = file_roll\nsink.directory = config";
    let site = bench.folder(&flow(CAT, &channel, stuck));
    let filler = Process::start(&format!("{RUN_AGENT} --admin 0"), site.path());
    let events = lines_of(&text).count();
    let events = format!("event_put_success_total{{name=\"c\",type=\"file\"}} {events}\n");
    let is_full = || {
        std::thread::sleep(Duration::from_millis(50));
        crate::admin::get(site.path(), "/metrics").is_ok_and(|page| page.contains(&events))
    };
    assert!(wait_until(Duration::from_secs(120), is_full));
    drop(filler);
    let entrant = Entrant::flumix("flumix", flow("type = input", &channel, ONE_FILE));
    let lap = bench.lap(&entrant, &Course::copy_of(&text));
    fs::remove_dir_all(data).unwrap();
    lap
}

fn idle_files(bench: &Bench) {
    const FILES: usize = 20_000;
    let text = provide_files(bench, FILES, 300);
    let site = bench.folder(&tail_many());
    let agent = Process::start(RUN_AGENT, site.path());
    let has_all = || crate::harness::bytes_in(&site.path().join("out")) == text.len() as u64;
    assert!(wait_until(Duration::from_secs(20), has_all));
    std::thread::sleep(Duration::from_secs(5));
    let percent = agent.share_of_a_core(Duration::from_secs(20)) * 100.0;
    let peak = agent.peak_mib().unwrap();
    println!("\n{FILES} idle files: {percent:.2}% of a core, in {peak:.0} MiB");
}

/// Compares two pipelines with one. Each has an interceptor, so that CPU is what limits it.
fn two_pipelines(bench: &Bench) {
    let text = log_lines(USUAL, FULL_SIZE);
    bench.provide("in", &text);
    let twice = text.repeat(2);
    println!("\n| pipelines with regex_extractor | MB/s | cores busy |\n|---|--:|--:|");
    for (name, source) in [("exec", CAT), ("TAILDIR", TAIL)] {
        let one = to_file(&format!("{source}\n{TWO_GROUPS}"));
        let other = [
            ("s.r.", "s.r2."),
            ("s.c.", "s.c2."),
            ("s.k.", "s.k2."),
            ("= c\n", "= c2\n"),
            ("= out", "= out/2"),
        ];
        let other = other.iter().fold(one.clone(), |config, (from, to)| config.replace(from, to));
        let both =
            "a.sources = r r2\na.channels = c c2\na.sinks = k k2\na.sinks.k.sink.directory = out/1";
        let contenders = [(one.clone(), &text), (format!("{one}{other}{both}"), &twice)];
        let laps = bench.in_turns(&contenders, |(config, text)| {
            bench.lap(&Entrant::flumix("flumix", config.clone()), &Course::copy_of(text))
        });
        for (count, lap) in ["one", "two"].into_iter().zip(laps) {
            let cores = lap.cpu_seconds_per_gigabyte * lap.megabytes_per_second / 1000.0;
            println!("| {name}, {count} | {:.0} | {cores:.1} |", lap.megabytes_per_second);
        }
    }
}
