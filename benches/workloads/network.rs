//! Many small HTTP requests, and the cost of idle connections.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::{USUAL, log_lines};
use crate::harness::{
    Bench, Course, Entrant, Process, RUN_AGENT, connect, free_address, listener, to_file,
    wait_until,
};
use crate::support::read_all;

pub fn run(bench: &Bench) {
    let [requests, connections] = ["network, small HTTP requests", "network, idle connections"];
    if bench.wants(requests) {
        http(bench, requests, free_address());
    }
    if bench.wants(connections) {
        idle(bench, connections, free_address());
    }
}

fn http(bench: &Bench, title: &str, address: SocketAddr) {
    const CLIENTS: usize = 32;
    let text = String::from_utf8(log_lines(USUAL, 15_000_000)).unwrap();
    let lines: Vec<_> = text.lines().collect();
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
    let feed = |_: &Path| {
        drop(connect(address));
        let begun = Instant::now();
        std::thread::scope(|scope| {
            for share in lines.chunks(lines.len().div_ceil(CLIENTS)) {
                scope.spawn(|| post_each(share));
            }
        });
        begun
    };
    let entrant = Entrant::flumix("flumix", to_file(&listener("http", address))).fed_by(feed);
    let course = Course::shuffle_of(text.as_bytes());
    let lap = bench.in_turns(&[entrant], |entrant| bench.lap(entrant, &course))[0];
    let (rate, peak) = (lines.len() as f64 / lap.seconds, lap.peak_mib);
    println!("\n{title}: {rate:.0} a second from {CLIENTS} clients, in {peak:.0} MiB");
}

fn idle(bench: &Bench, title: &str, address: SocketAddr) {
    const CONNECTIONS: usize = 5000;
    let folder = bench.folder(&to_file(&listener("syslogtcp", address)));
    let agent = Process::start(RUN_AGENT, folder.path());
    let greet = |_| {
        let mut stream = connect(address);
        stream.write_all(b"<13>Jan  1 03:04:05 web01 hello\n").unwrap();
        stream
    };
    let _open: Vec<_> = (0..CONNECTIONS).map(greet).collect();
    let has_all = || read_all(&folder.path().join("out")) == b"hello\n".repeat(CONNECTIONS);
    assert!(wait_until(Duration::from_secs(15), has_all));
    println!("\n{title}: {CONNECTIONS} take {:.0} MiB", agent.peak_mib().unwrap());
}
