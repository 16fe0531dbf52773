//! The examples do what they say. `cargo test` builds them beside the binary.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use crate::support::{Running, Site, wait_until};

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
fn custom_binary() {
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/custom_binary.conf");
    assert_eq!(
        printed_by("custom_binary", &["agent", "-f", config, "--exit-when-done"]),
        "HELLO!!!\n"
    );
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
    wait_until("it listens", || service.printed().ends_with("/events\n"));
    let address = service.printed().split('/').nth(2).unwrap().to_owned();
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
