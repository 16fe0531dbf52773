//! The stdin source.

use std::fs::File;
use std::io::{Write, pipe};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::Signal;

use crate::support::Site;

const RUN: &str = "agent -f agent.conf --exit-when-done";

fn numbers() -> String {
    (0..100_000).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_pipe_is_read_to_its_end() {
    let site = Site::with_source("type = stdin");
    let (reader, mut writer) = pipe().unwrap();
    let agent = site.spawn(site.command(RUN).stdin(reader));
    writer.write_all((numbers() + "crlf\r\nunended").as_bytes()).unwrap();
    drop(writer);
    agent.wait().succeeded();
    assert!(site.output() == (numbers() + "crlf\nunended\n").as_bytes());
}

#[test]
fn a_file_or_nothing_may_be_the_input() {
    let site = Site::with_source("type = stdin");
    site.run(RUN).succeeded().logged("0 events delivered");
    site.write("in", numbers());
    site.spawn(site.command(RUN).stdin(File::open(site.path("in")).unwrap())).wait().succeeded();
    assert!(site.output() == numbers().as_bytes());
}

#[test]
fn an_open_pipe_holds_up_neither_a_reload_nor_a_stop() {
    let site = Site::with_source("type = stdin");
    let (reader, mut writer) = pipe().unwrap();
    let agent = site.spawn(site.command(RUN).stdin(reader.try_clone().unwrap()));
    writer.write_all(b"one\ntw").unwrap();
    site.wait_for_lines(1);
    let site = site.and("a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = host");
    agent.signal(Signal::HUP);
    agent.wait_for_log("adjusted source r");
    writer.write_all(b"o\n").unwrap();
    site.wait_for_lines(2);
    agent.stop().succeeded().never_logged("in time");
    assert_eq!(site.lines(), ["one", "two"]);
    assert!(!fcntl_getfl(&reader).unwrap().contains(OFlags::NONBLOCK));
}
