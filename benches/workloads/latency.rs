//! The time from a line's write until it is in the sink's file, and the cost of doing nothing.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::{USUAL, lines_of, log_lines};
use crate::harness::{
    Bench, Process, RUN_AGENT, TAIL, bytes_in, connect, free_address, listener, median, to_file,
    wait_until,
};
use crate::support::{files_in, read_all};

const PIPE: &str = "type = exec\ncommand = cat pipe";
const FIRST: &[u8] = b"first\n";

/// How the lines are spaced: so many in each write, with a pause between writes.
struct Load {
    name: &'static str,
    lines: usize,
    pause: Duration,
    writes: usize,
}

const LOADS: [Load; 2] = [
    Load { name: "100,000 a second", lines: 10, pause: Duration::from_micros(100), writes: 50_000 },
    Load { name: "lone lines", lines: 1, pause: Duration::from_millis(10), writes: 400 },
];

pub fn run(bench: &Bench) {
    if bench.wants("latency, lines") {
        let [busy, quiet] = LOADS.map(|load| load.name);
        println!("\n| latency in ms, median / p99 | {busy} | {quiet} |\n|---|--:|--:|");
        let address = free_address();
        let netcat = format!("{}\nack-every-event = false", listener("netcat", address));
        row(bench, "exec", PIPE, |site| Box::new(pipe_in(site)));
        row(bench, "TAILDIR", TAIL, |site| Box::new(File::create(site.join("../in")).unwrap()));
        row(bench, "netcat", &netcat, |_| {
            let stream = connect(address);
            stream.set_nodelay(true).unwrap();
            Box::new(stream)
        });
    }
    if bench.wants("latency, start and idling") {
        start_and_idling(bench);
    }
}

fn pipe_in(site: &Path) -> File {
    File::options().read(true).write(true).open(site.join("pipe")).unwrap()
}

fn site(bench: &Bench, source: &str) -> tempfile::TempDir {
    let site = bench.folder(&to_file(source));
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path().join("pipe"), rustix::fs::Mode::RWXU)
        .unwrap();
    site
}

fn row(bench: &Bench, name: &str, source: &str, open: impl Fn(&Path) -> Box<dyn Write + Send>) {
    let lap = |load: &Load| {
        bench.provide("in", b"");
        let site = site(bench, source);
        let _agent = Process::start(RUN_AGENT, site.path());
        delays(load, open(site.path()), &site.path().join("out"))
    };
    let cell = |load| {
        let (usual, p99) = median((0..bench.runs).map(|_| lap(load)).collect(), |(_, p99)| *p99);
        format!("{usual:.2} / {p99:.2}")
    };
    println!("| {name} | {} |", LOADS.each_ref().map(cell).join(" | "));
}

/// The median delay and the 99th percentile, in milliseconds. The output's size is looked at about
/// every 0.1 ms, which leaves the cores to the agent and errs on the long side.
fn delays(load: &Load, mut input: Box<dyn Write + Send>, out: &Path) -> (f64, f64) {
    input.write_all(FIRST).unwrap();
    assert!(wait_until(Duration::from_secs(10), || bytes_in(out) > 0));
    let output = File::open(files_in(out).remove(0)).unwrap();
    let text = log_lines(USUAL, load.lines * load.writes * USUAL.length);
    let writes: Vec<_> =
        Vec::from_iter(lines_of(&text)).chunks(load.lines).map(<[_]>::concat).collect();

    let begun = Instant::now();
    let (sent, arrived) = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let send = |(number, write): (usize, &Vec<u8>)| {
                std::thread::sleep((load.pause * number as u32).saturating_sub(begun.elapsed()));
                let sent = Instant::now();
                input.write_all(write).unwrap();
                sent
            };
            Vec::from_iter(writes.iter().enumerate().map(send))
        });
        let (mut end, mut size, mut seen) = (FIRST.len() as u64, 0, begun);
        let await_write = |write: &Vec<u8>| {
            end += write.len() as u64;
            while size < end {
                assert!(begun.elapsed() < Duration::from_secs(60), "a line did not arrive");
                std::thread::sleep(Duration::from_micros(50));
                (size, seen) = (output.metadata().unwrap().len(), Instant::now());
            }
            seen
        };
        let arrived = Vec::from_iter(writes.iter().map(await_write));
        (sender.join().unwrap(), arrived)
    });
    assert!(read_all(out) == [FIRST, &text].concat(), "flumix wrote the wrong output");
    let mut delays: Vec<_> =
        arrived.into_iter().zip(sent).map(|(end, start)| end - start).collect();
    delays.sort();
    let percentile = |percent: usize| delays[delays.len() * percent / 100].as_secs_f64() * 1000.0;
    (percentile(50), percentile(99))
}

fn start_and_idling(bench: &Bench) {
    const IDLE: Duration = Duration::from_secs(6);
    let site = site(bench, PIPE);
    let mut pipe = pipe_in(site.path());
    pipe.write_all(FIRST).unwrap();
    let begun = Instant::now();
    let agent = Process::start(RUN_AGENT, site.path());
    let out = site.path().join("out");
    assert!(wait_until(Duration::from_secs(5), || bytes_in(&out) > 0));
    println!("\nstart to first event: {:.1?}", begun.elapsed());
    assert_eq!(fs::read(&files_in(&out)[0]).unwrap(), FIRST);

    std::thread::sleep(Duration::from_secs(2));
    let share = agent.share_of_a_core(IDLE);
    let resident = agent.status("VmRSS").unwrap() / 1024.0;
    let anonymous = agent.memory().unwrap().anonymous_mib;
    println!(
        "idle: {:.2}% of a core, in {resident:.1} MiB ({anonymous:.1} anonymous)",
        share * 100.0
    );
}
