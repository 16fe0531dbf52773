//! Syslog, Avro and HTTP over loopback into a file, and the cost of idle connections.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::input::{self, FULL_SIZE, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{Bench, Course, Entrant, RUN_AGENT, TO_FILE, read_all};

pub fn run(bench: &Bench) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    type Workload = fn(&Bench, &str, SocketAddr);
    let workloads: [(&str, Workload); _] = [
        ("network, syslog over TCP", syslog),
        ("network, Avro between two agents", avro),
        ("network, small HTTP requests", http),
        ("network, idle connections", idle),
    ];
    for (title, workload) in workloads.into_iter().filter(|(title, _)| bench.wants(title)) {
        workload(bench, title, address);
    }
}

fn source(type_name: &str, address: SocketAddr) -> String {
    let port = address.port();
    format!(
        "a.sources.r.type = {type_name}\na.sources.r.bind = 127.0.0.1\na.sources.r.port = {port}\n"
    )
}

fn connect(address: SocketAddr) -> TcpStream {
    let mut stream = None;
    wait_until(Duration::from_secs(10), || {
        stream = TcpStream::connect(address).ok();
        stream.is_some()
    });
    stream.expect("nothing listens")
}

/// Each entrant parses the header and writes the whole message, so that all outputs are alike.
fn syslog(bench: &Bench, title: &str, address: SocketAddr) {
    let mut messages = Vec::new();
    let lines = log_lines(input::USUAL, FULL_SIZE * 4 / 5);
    for (number, line) in lines.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let (second, micros, host) = (number / 50_000 % 60, number % 50_000 * 20, number % 40);
        write!(
            messages,
            "<134>1 2026-03-05T10:00:{second:02}.{micros:06}Z web{host:02} app - - - "
        )
        .unwrap();
        messages.extend_from_slice(line);
    }
    let feed = |_: &Path| {
        let (mut stream, begun) = (connect(address), Instant::now());
        stream.write_all(&messages).unwrap();
        begun
    };
    let port = address.port();
    let rsyslog = format!(
        r#"global(workDirectory="$PWD") module(load="imptcp")
        input(type="imptcp" address="127.0.0.1" port="{port}")
        template(name="whole" type="string" string="%rawmsg%\n")
        main_queue(queue.workerThreads="1" queue.dequeueBatchSize="4096")
        action(type="omfile" file="$PWD/out/log" template="whole" ioBufferSize="256k")"#
    );
    let settings = format!("{}a.sources.r.keepFields = all", source("syslogtcp", address));
    let entrants = [
        Entrant::tool("plain socket copy", &format!("exec nc -dl 127.0.0.1 {port} > out/copy")),
        Entrant::flumix("flumix, no settings", &settings),
        Entrant::peer("rsyslogd", "-n -f config -i $PWD/pid", &rsyslog),
    ];
    bench.race(title, &Course::copy_of(&messages), entrants.map(|it| it.fed_by(feed)).into());
}

/// The CPU and the memory are the collector's.
fn avro(bench: &Bench, title: &str, address: SocketAddr) {
    let lines = log_lines(input::USUAL, FULL_SIZE);
    bench.provide("in", &lines);
    let senders = &std::cell::RefCell::new(Vec::new());
    let tiers = |name: &str, type_name: &str, settings: &str| {
        let sender = format!(
            "a.sources = r\na.channels = c\na.sinks = k\na.channels.c.type = memory
            a.sources.r.type = exec\na.sources.r.command = cat ../in\na.sources.r.channels = c
            a.sinks.k.type = {type_name}\na.sinks.k.channel = c
            a.sinks.k.hostname = 127.0.0.1\na.sinks.k.port = {}\n{settings}",
            address.port()
        );
        Entrant::flumix(name, &source(type_name, address)).fed_by(move |_| {
            drop(connect(address));
            let (folder, begun) = (bench.folder(&sender), Instant::now());
            *senders.borrow_mut() = vec![(Process::start(RUN_AGENT, folder.path()), folder)];
            begun
        })
    };
    let entrants = vec![
        Entrant::tool("cat \\| dd", "cat ../in | dd of=out/copy bs=128k"),
        tiers("flumix, no settings", "avro", ""),
        tiers("flumix, batch-size 1000", "avro", "a.sinks.k.batch-size = 1000"),
        tiers("flumix, Thrift", "thrift", ""),
    ];
    bench.race(title, &Course::copy_of(&lines), entrants);
}

fn http(bench: &Bench, title: &str, address: SocketAddr) {
    const CLIENTS: usize = 32;
    let text = String::from_utf8(log_lines(input::USUAL, 15_000_000)).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    let folder = bench.folder(&format!("{TO_FILE}{}", source("http", address)));
    let agent = Process::start(RUN_AGENT, folder.path());
    drop(connect(address));
    let post_each = |lines: &[&str]| {
        let (mut stream, mut reply) = (BufReader::new(connect(address)), String::new());
        for line in lines {
            let body = format!(r#"[{{"headers":{{"host":"web01"}},"body":"{line}"}}]"#);
            let head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length";
            let request = format!("{head}: {}\r\n\r\n{body}", body.len());
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            reply.clear();
            while stream.read_line(&mut reply).unwrap() > 2 {}
            assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        }
    };
    let begun = Instant::now();
    std::thread::scope(|scope| {
        for share in lines.chunks(lines.len().div_ceil(CLIENTS)) {
            scope.spawn(|| post_each(share));
        }
    });
    let (rate, peak) =
        (lines.len() as f64 / begun.elapsed().as_secs_f64(), agent.peak_mib().unwrap());
    let cpu = agent.stop() / lines.len() as u32;
    let output = String::from_utf8(read_all(&folder.path().join("out"))).unwrap();
    let mut written: Vec<_> = output.lines().collect();
    written.sort_unstable();
    lines.sort_unstable();
    assert!(written == lines, "flumix wrote the wrong output");
    println!(
        "\n{title}: {rate:.0} a second from {CLIENTS} clients, {cpu:.1?} of CPU each, in {peak:.0} MiB"
    );
}

fn idle(bench: &Bench, title: &str, address: SocketAddr) {
    const CONNECTIONS: usize = 5000;
    flumix::process::raise_descriptor_limit();
    let folder = bench.folder(&format!("{TO_FILE}{}", source("syslogtcp", address)));
    let agent = Process::start(RUN_AGENT, folder.path());
    let greet = |_| {
        let mut stream = connect(address);
        stream.write_all(b"<13>Jan  1 03:04:05 web01 hello\n").unwrap();
        stream
    };
    let _open: Vec<_> = (0..CONNECTIONS).map(greet).collect();
    let has_all = || read_all(&folder.path().join("out")) == b"hello\n".repeat(CONNECTIONS);
    assert!(
        wait_until(Duration::from_secs(15), has_all),
        "{:?}",
        fs::read_to_string(folder.path().join("log"))
    );
    println!("\n{title}: {CONNECTIONS} take {:.0} MiB", agent.peak_mib().unwrap());
    agent.stop();
}
