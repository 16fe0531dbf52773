//! The examples do what they say. `cargo test` builds them beside the binary.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::support::{Running, Site, files_in, is_alive, wait_until};

fn start(site: &Site, example: &str, arguments: &[&str]) -> Running {
    let program = Path::new(env!("CARGO_BIN_EXE_flumix")).with_file_name("examples").join(example);
    assert!(program.exists(), "run `cargo build --examples` first");
    site.spawn(site.program(program).args(arguments))
}

fn printed_by(example: &str, arguments: &[&str]) -> String {
    let site = Site::new("");
    start(&site, example, arguments).wait().succeeded().stdout
}

#[test]
fn supervised_command() {
    let printed = printed_by("supervised_command", &[]);
    let place =
        |text: &str| printed.find(text).unwrap_or_else(|| panic!("{text} is not in {printed}"));
    assert!(place("run 2: working") < place("run 2 ended with status 1"));
    assert!(place("worker gave up") < place("3 events delivered"));
}

#[test]
fn hand_wired() {
    assert!(printed_by("hand_wired", &[]).starts_with("hello\ntick\n"));
}

#[test]
fn pollable_source() {
    assert!(printed_by("pollable_source", &[]).ends_with("{\"id\":5}\n6 events delivered\n"));
}

#[test]
fn actor_source() {
    let printed = printed_by("actor_source", &[]);
    assert!(printed.ends_with(&format!("{} events delivered\n", printed.matches("tick").count())));
}

#[test]
fn enrichment() {
    let printed = printed_by("enrichment", &[]);
    let lines = Vec::from_iter(printed.lines());
    assert!(lines[0].contains(r#""country":"GB""#) && lines[1].contains(r#""country":"US""#));
    assert_eq!(lines[2..], ["2 events delivered, 1 set aside"]);
}

#[test]
fn custom_binary() {
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/custom_binary.conf");
    assert_eq!(
        printed_by("custom_binary", &["agent", "-f", config, "--exit-when-done"]),
        "HELLO!!!\n"
    );
}

#[test]
fn reconnecting_source() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for number in 0..3 {
            writeln!(server.accept().unwrap().0, "connection {number}").unwrap();
        }
    });
    let printed = printed_by("reconnecting_source", &[&address]);
    assert_eq!(printed, "connection 0\nconnection 1\nconnection 2\n3 events delivered\n");
}

#[test]
fn paged_api_goes_on_where_its_last_run_ended() {
    let site = Site::new("");
    for (orders, delivered) in [("5", 5), ("8", 3), ("8", 0)] {
        let printed = start(&site, "paged_api", &[".", orders]).wait().succeeded().stdout;
        assert_eq!(printed, format!("{delivered} events delivered\n"));
    }
    assert_eq!(site.lines(), Vec::from_iter((0..8).map(|id| format!("order {id}"))));
}

#[test]
fn job_runner_serves_each_caller_while_another_does_not_read() {
    let site = Site::new("");
    let command = r#"case $TENANT in slow) echo $$ > pid; exec yes;; esac; seq 100000; exit 3"#;
    let service = start(&site, "job_runner", &["0", command]);
    let address = address_of(&service);
    let request = |tenant: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        write!(stream, "POST /jobs/{tenant} HTTP/1.0\r\nContent-Length: 0\r\n\r\n").unwrap();
        stream
    };
    let answer = |tenant: &str| std::io::read_to_string(request(tenant)).unwrap();
    let slow = request("slow");
    wait_until("the slow job runs", || site.read("pid").ends_with('\n'));
    assert!(answer("slow").contains(" 409 "));

    let lines = String::from_iter((1..=100_000).map(|number| format!("{number}\n")));
    let is_complete = |answer: String| {
        // The body's chunks alternate with their lengths.
        let chunks = answer.split_once("\r\n\r\n").unwrap().1.split("\r\n").skip(1).step_by(2);
        String::from_iter(chunks) == format!("{lines}ended with status 3\n")
    };
    assert!(is_complete(answer("acme")));
    wait_until("the tenant can run another job", || is_complete(answer("acme")));

    let pid = site.read("pid").trim().parse().unwrap();
    assert!(is_alive(pid));
    drop(slow);
    wait_until("the job of the caller that hung up ends", || !is_alive(pid));
    service.stop().succeeded();
}

fn address_of(service: &Running) -> String {
    wait_until("it listens", || service.printed().ends_with("s\n"));
    service.printed().split('/').nth(2).unwrap().to_owned()
}

fn is_accepted(address: &str, body: &str) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(address)?;
    let head = format!("POST /events HTTP/1.1\r\nHost: {address}\r\nConnection: close");
    stream
        .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).map(|()| &status == b"HTTP/1.1 200")
}

#[test]
fn actix_web_ingest_loses_nothing_that_it_answered() {
    let site = Site::new("");
    let service = start(&site, "actix_web_ingest", &["0", "out"]);
    let address = address_of(&service);
    let answered: Vec<String> = std::thread::scope(|scope| {
        let client = |client: usize| {
            let bodies = (0..100_000).map(|number| format!("{client}\n{number}"));
            Vec::from_iter(bodies.take_while(|body| is_accepted(&address, body).unwrap_or(false)))
        };
        let clients: Vec<_> = (0..8).map(|number| scope.spawn(move || client(number))).collect();
        site.wait_for_lines(500);
        service.stop().succeeded();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let written = BTreeSet::from_iter(site.lines());
    assert!(
        answered.len() > 400
            && answered.iter().all(|body| written.contains(&body.replace('\n', " ")))
    );
}

#[test]
fn audit_to_sqlite_stores_what_it_answered_once_across_kills() {
    let (site, next) = (Site::new(""), AtomicI64::new(0));
    let mut answered = Vec::new();
    for round in 0..8 {
        let service = start(&site, "audit_to_sqlite", &["0", "audit"]);
        let address = address_of(&service);
        assert!(is_accepted(&address, &format!("malformed {round}")).unwrap());
        let client = || {
            let is_answered = |n: &i64| is_accepted(&address, &format!(r#"{{"n": {n}}}"#));
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            Vec::from_iter(numbers.take_while(|n| is_answered(n).unwrap_or(false)))
        };
        let enough = next.load(Relaxed) + 300;
        std::thread::scope(|scope| {
            let clients: Vec<_> = (0..8).map(|_| scope.spawn(client)).collect();
            wait_until("it is under load", || next.load(Relaxed) > enough);
            service.kill();
            answered.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
        });
    }
    // A kill between SQLite's commit and the channel's is a matter of chance. Restoring the channel
    // from before a run makes sure that events come again.
    let queue = files_in(&site.path("audit/queue")).into_iter();
    let backup = Vec::from_iter(queue.map(|file| (std::fs::read(&file).unwrap(), file)));
    for last in [-1, -2] {
        std::fs::remove_dir_all(site.path("audit/queue")).unwrap();
        std::fs::create_dir(site.path("audit/queue")).unwrap();
        for (bytes, file) in &backup {
            std::fs::write(file, bytes).unwrap();
        }
        let service = start(&site, "audit_to_sqlite", &["0", "audit"]);
        assert!(is_accepted(&address_of(&service), &format!(r#"{{"n": {last}}}"#)).unwrap());
        answered.push(last);
        wait_until("the last event is stored", || audited(&site).contains(&last));
        service.stop().succeeded();
    }
    let rows = audited(&site);
    let distinct = BTreeSet::from_iter(&rows);
    assert_eq!(rows.len(), distinct.len());
    assert!(answered.len() > 2000 && answered.iter().all(|n| distinct.contains(n)));
    let letters = site.read("audit/state/sinks/sqlite/dead-letters/letters.jsonl");
    assert!((0..8).all(|round| letters.contains(&format!("malformed {round}"))), "{letters}");
}

fn audited(site: &Site) -> Vec<i64> {
    let db = rusqlite::Connection::open(site.path("audit/audit.db")).unwrap();
    let Ok(mut select) = db.prepare("SELECT n FROM events") else { return Vec::new() };
    select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
