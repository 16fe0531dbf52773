//! Files into a file: one large, many at once, multi-line records, latency and idling.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use crate::exec::lone_lines;
use crate::input::{FULL_SIZE, USUAL, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{Bench, Course, Entrant, RUN_AGENT, TO_FILE, TUTORIAL, read_all};

const TRACES: &str = "tail, stack traces";

fn taildir(folder: &str) -> String {
    format!(
        "a.sources.r.type = TAILDIR\na.sources.r.filegroups = g\na.sources.r.filegroups.g = ../{folder}/.*\n"
    )
}

fn rsyslog<'a>(folder: &str) -> Entrant<'a> {
    let config = format!(
        r#"global(workDirectory="$PWD")
        module(load="imfile")
        template(name="raw" type="string" string="%rawmsg%\n")
        ruleset(name="r" queue.type="FixedArray" queue.size="100000" queue.dequeueBatchSize="4096") {{
            action(type="omfile" file="$PWD/out/copy" template="raw" ioBufferSize="256k")
        }}
        input(type="imfile" file="$PWD/../{folder}/*" tag="t" ruleset="r")"#
    );
    Entrant::peer("rsyslogd", "-n -f $PWD/config -i $PWD/pid", &config)
}

pub fn run(bench: &Bench) {
    let (one, records, many) = ("tail, one file", "tail, multi-line", "tail, 1,000 files");
    if [one, records, many].iter().any(|title| bench.wants(title)) {
        let lines = log_lines(USUAL, FULL_SIZE);
        let course = Course::copy_of(&lines);
        bench.provide("one/in", &lines);
        let dd = || Entrant::tool("dd", "exec dd if=../one/in of=out/copy bs=128k");
        let with = |name: &str, settings: &str| {
            Entrant::flumix(name, &format!("{}{settings}", taildir("one")))
        };
        if bench.wants(one) {
            let small = format!("{TUTORIAL}a.sources.r.batchSize = 100");
            let entrants = vec![
                dd(),
                with("flumix, no settings", ""),
                with("flumix, tutorial settings", &small),
                rsyslog("one"),
            ];
            bench.race(one, &course, entrants);
        }
        if bench.wants(records) {
            // The last record is sent after the timeout, which is not what is measured.
            let settings = "a.sources.r.multiline.startPattern = ^\\\\S+ (INFO|DEBUG)\n\
                            a.sources.r.multiline.timeout = 1";
            bench.race(
                records,
                &course,
                vec![with("flumix, lines", ""), with("flumix, records", settings)],
            );
        }
        if bench.wants(many) {
            let each = Vec::from_iter(lines.split_inclusive(|&byte| byte == b'\n'));
            for (number, part) in each.chunks(each.len().div_ceil(1000)).enumerate() {
                bench.provide(&format!("many/{number}"), &part.concat());
            }
            let all = Entrant::flumix("flumix, 1,000 files", &taildir("many"));
            let entrants = vec![with("flumix, one file", ""), all, rsyslog("many")];
            bench.race(many, &Course { any_order: true, ..course }, entrants);
        }
    }
    if bench.wants(TRACES) {
        stack_traces(bench);
    }
    if bench.wants("tail, idle files") {
        latency_and_idling(bench);
    }
}

/// Each error has twenty frames, and the pattern is the usual one for a date.
fn stack_traces(bench: &Bench) {
    let frames = "\tat com.example.billing.Worker.process(Worker.java:214)\n".repeat(20);
    let mut text = Vec::new();
    for line in log_lines(USUAL, FULL_SIZE).split_inclusive(|&byte| byte == b'\n') {
        text.extend(line);
        if memchr::memmem::find(line, b" ERROR ").is_some() {
            text.extend(frames.as_bytes());
        }
    }
    bench.provide("traces/in", &text);
    let source = taildir("traces");
    let records =
        "a.sources.r.multiline.startPattern = ^[0-9]{4}-\na.sources.r.multiline.timeout = 1";
    let entrants = vec![
        Entrant::flumix("flumix, lines", &source),
        Entrant::flumix("flumix, records", &format!("{source}{records}")),
    ];
    bench.race(TRACES, &Course::copy_of(&text), entrants);
}

fn latency_and_idling(bench: &Bench) {
    const FILES: usize = 20_000;
    let paths = Vec::from_iter((0..FILES).map(|it| bench.provide(&format!("idle/{it}"), b"x\n")));
    let folder = bench.folder(&format!("{TO_FILE}{}", taildir("idle")));
    let (agent, out) = (Process::start(RUN_AGENT, folder.path()), folder.path().join("out"));
    assert!(wait_until(Duration::from_secs(20), || read_all(&out).len() == 2 * FILES));
    let mut file = File::options().append(true).open(&paths[0]).unwrap();
    lone_lines("\ntail", &out, |line| file.write_all(line).unwrap());

    std::thread::sleep(Duration::from_secs(5));
    let (before, idle) = (agent.cpu(), Duration::from_secs(30));
    std::thread::sleep(idle);
    let percent = (agent.cpu() - before).div_duration_f64(idle) * 100.0;
    let resident = agent.peak_mib().unwrap();
    println!("tail: {FILES} idle files used {percent:.2}% of a core, in {resident:.1} MiB");
    agent.stop();
}
