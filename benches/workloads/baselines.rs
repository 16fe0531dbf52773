//! The five workloads on which collectors are compared, each beside its plain tool and the peers.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use crate::chart;
use crate::harness::input::{FULL_SIZE, USUAL, lines_of, log_lines, syslog_messages};
use crate::harness::{
    Bench, CAT, Course, Entrant, Lap, ON_DISK, ONE_FILE, TAIL, connect, flow, free_address,
    listener, to_file,
};
use crate::peers::{self, Job};

const FILTER: &str = "(WARN|ERROR) .*(retry|replica)";

type Workload = fn(&Bench, &str, &[u8]) -> Vec<(String, Lap)>;

pub fn run(bench: &Bench) {
    let all: [(&str, Workload); _] = [
        ("exec", exec),
        ("tail", tail),
        ("filter", filter),
        ("durable", durable),
        ("syslog", syslog),
    ];
    let title = |name: &str| format!("baseline, {name}");
    let wanted = Vec::from_iter(all.into_iter().filter(|(name, _)| bench.wants(&title(name))));
    if wanted.is_empty() {
        return;
    }
    let text = log_lines(USUAL, FULL_SIZE);
    bench.provide("in", &text);
    let race =
        |(name, workload): &(&'static str, Workload)| (*name, workload(bench, &title(name), &text));
    let results: Vec<_> = wanted.iter().map(race).collect();
    if results.len() == all.len() {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("throughput.svg");
        std::fs::write(&path, chart::bars(&results)).unwrap();
        println!("\nThe chart is in {}", path.display());
    }
}

/// The plain tool, flumix with no tuning, and the peers.
fn with_peers<'a>(tool: (&str, &str), config: String, job: Job) -> Vec<Entrant<'a>> {
    let ours = [Entrant::tool(tool.0, tool.1), Entrant::flumix("flumix", config)];
    ours.into_iter().chain(peers::entrants(job)).collect()
}

fn exec(bench: &Bench, title: &str, text: &[u8]) -> Vec<(String, Lap)> {
    let tool = ("cat into dd", "cat ../in | dd of=out/copy bs=128k");
    bench.race(title, &Course::copy_of(text), with_peers(tool, to_file(CAT), Job::Exec))
}

fn tail(bench: &Bench, title: &str, text: &[u8]) -> Vec<(String, Lap)> {
    let tool = ("dd", "exec dd if=../in of=out/copy bs=128k");
    bench.race(title, &Course::copy_of(text), with_peers(tool, to_file(TAIL), Job::Tail("in")))
}

fn filter(bench: &Bench, title: &str, text: &[u8]) -> Vec<(String, Lap)> {
    let is_kept = |line: &&[u8]| {
        let line = str::from_utf8(line).unwrap();
        let rest = line.split_once("WARN ").or(line.split_once("ERROR "));
        rest.is_some_and(|(_, rest)| rest.contains("retry") || rest.contains("replica"))
    };
    let kept = Vec::from_iter(lines_of(text).filter(is_kept)).concat();
    let grep = format!("exec grep -E '{FILTER}' ../in > out/kept");
    let source = format!(
        "{TAIL}\ninterceptors = i\ninterceptors.i.type = regex_filter\ninterceptors.i.regex = {FILTER}"
    );
    let entrants = with_peers(("grep -E", &grep), to_file(&source), Job::Filter(FILTER));
    bench.race(title, &Course::selection_of(text, &kept), entrants)
}

fn durable(bench: &Bench, title: &str, text: &[u8]) -> Vec<(String, Lap)> {
    let tool = ("synced dd", "exec dd if=../in of=out/copy bs=2M oflag=dsync");
    let entrants = with_peers(tool, flow(TAIL, ON_DISK, ONE_FILE), Job::Durable);
    bench.race(title, &Course::copy_of(text), entrants)
}

/// Each collector parses the head and writes the whole message, so that all outputs are alike.
fn syslog(bench: &Bench, title: &str, text: &[u8]) -> Vec<(String, Lap)> {
    let (messages, address) = (syslog_messages(text), free_address());
    bench.provide("parsers", peers::PARSERS.as_bytes());
    let feed = |_: &Path| {
        let (mut stream, begun) = (connect(address), Instant::now());
        stream.write_all(&messages).unwrap();
        begun
    };
    let netcat = format!("exec nc -dl {} {} > out/copy", address.ip(), address.port());
    let config = to_file(&format!("{}\nkeepFields = all", listener("syslogtcp", address)));
    let entrants = with_peers(("nc", &netcat), config, Job::Syslog(address));
    let entrants = entrants.into_iter().map(|entrant| entrant.fed_by(feed)).collect();
    bench.race(title, &Course::copy_of(&messages), entrants)
}
