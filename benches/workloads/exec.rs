//! A command's output into a file: throughput, latency, and the cost of doing nothing.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::input::{self, FULL_SIZE, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{
    Bench, Course, Entrant, RUN_AGENT, TO_FILE, TUNED, TUTORIAL, files_in, read_all,
};

const CAT: &str = "a.sources.r.type = exec\na.sources.r.command = cat ../in\n";

pub fn run(bench: &Bench) {
    for shape in [input::USUAL, input::SHORT, input::LONG, input::NON_ASCII] {
        let title = format!("exec, {} lines", shape.name);
        if bench.wants(&title) {
            throughput(bench, &title, &log_lines(shape, FULL_SIZE));
        }
    }
    if bench.wants("exec, latency") {
        latency_and_idling(bench);
    }
}

fn throughput(bench: &Bench, title: &str, lines: &[u8]) {
    bench.provide("in", lines);
    let entrants = vec![
        Entrant::tool("cat \\| dd", "cat ../in | dd of=out/copy bs=128k"),
        Entrant::flumix("flumix, no settings", CAT),
        Entrant::flumix("flumix, tuned", &format!("{CAT}{TUNED}")),
        Entrant::flumix("flumix, tutorial settings", &format!("{CAT}{TUTORIAL}")),
    ];
    bench.race(title, &Course::copy_of(lines), entrants);
}

fn latency_and_idling(bench: &Bench) {
    let folder = bench.folder(&format!("{TO_FILE}{CAT}a.sources.r.command = cat pipe"));
    let (pipe, out) = (folder.path().join("pipe"), folder.path().join("out"));
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let mut pipe = File::options().read(true).write(true).open(pipe).unwrap();
    pipe.write_all(b"first\n").unwrap();

    let begun = Instant::now();
    let agent = Process::start(RUN_AGENT, folder.path());
    assert!(wait_until(Duration::from_secs(5), || read_all(&out) == b"first\n"));
    println!("\nexec: start to first event {:.1?}", begun.elapsed());
    lone_lines("exec", &out, |line| pipe.write_all(line).unwrap());

    std::thread::sleep(Duration::from_secs(2));
    let (before, idle) = (agent.cpu(), Duration::from_secs(6));
    std::thread::sleep(idle);
    let (used, resident) = (agent.cpu() - before, agent.status("VmRSS").unwrap() / 1024.0);
    let peak = agent.peak_mib().unwrap();
    println!(
        "exec: idle for {idle:?} used {used:.1?} of CPU, in {resident:.1} MiB (peak {peak:.1})"
    );
    agent.stop();
}

/// Sends lines one at a time, far apart, and prints how long each took to reach the file in `out`.
pub fn lone_lines(workload: &str, out: &Path, mut send: impl FnMut(&[u8])) {
    let (file, mut expected) = (files_in(out).remove(0), read_all(out));
    let mut delay = |number| {
        std::thread::sleep(Duration::from_millis(15));
        let (line, sent) = (format!("line {number}\n"), Instant::now());
        expected.extend(line.as_bytes());
        send(line.as_bytes());
        while fs::metadata(&file).unwrap().len() < expected.len() as u64 {
            assert!(sent.elapsed() < Duration::from_secs(10), "a line did not arrive");
            std::thread::yield_now();
        }
        sent.elapsed()
    };
    let mut delays: Vec<_> = (0..200).map(&mut delay).collect();
    delays.sort();
    assert_eq!(read_all(out), expected);
    println!(
        "{workload}: a lone line takes {:.2?} (median), {:.2?} (p99)",
        delays[100], delays[197]
    );
}
