//! The `journald` source, with the real `journalctl` on journal files.

use std::fs::{self, File};
use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Site, wait_until};
use crate::{FILE_CHANNEL, assert_same, kill_repeatedly};

const JOURNAL_REMOTE: &str = "/usr/lib/systemd/systemd-journal-remote";

fn site(settings: &str) -> Site {
    let command = "command = journalctl --directory=journal";
    let site = Site::with_source(&format!("type = journald\n{command}\n{settings}"));
    fs::create_dir(site.path("journal")).unwrap();
    site
}

/// An entry in the journal's export format, from the millisecond `number` on.
fn entry(number: usize, fields: &[(&str, &[u8])]) -> Vec<u8> {
    let (since_boot, boot) = (1000 * (number + 1), "0123456789abcdef0123456789abcdef");
    let time = 1_700_000_000_000_000 + 1000 * number;
    let mut entry = format!(
        "__REALTIME_TIMESTAMP={time}\n__MONOTONIC_TIMESTAMP={since_boot}\n_BOOT_ID={boot}\n"
    )
    .into_bytes();
    for (name, value) in fields {
        let length = (value.len() as u64).to_le_bytes();
        entry.extend([name.as_bytes(), b"\n", &length, value, b"\n"].concat());
    }
    entry.push(b'\n');
    entry
}

fn messages(numbers: Range<usize>) -> Vec<u8> {
    numbers.flat_map(|n| entry(n, &[("MESSAGE", format!("entry {n}").as_bytes())])).collect()
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("entry {number}\n")).collect()
}

/// Adds entries to the journal file `name`.
fn append(site: &Site, name: &str, entries: &[u8]) {
    site.write("export", entries);
    let mut remote = site.program(JOURNAL_REMOTE);
    remote.arg("--output").arg(site.path(&format!("journal/{name}.journal"))).arg("-");
    site.spawn(remote.stdin(File::open(site.path("export")).unwrap())).wait().succeeded();
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn each_entry_arrives_once_under_sigkill() {
    const ENTRIES: usize = 40_000;
    let site = site("").and(FILE_CHANNEL).and("a.channels.c.capacity = 500");
    append(&site, "a", &messages(0..ENTRIES));
    assert!(kill_repeatedly(&site, 8, lines(0..ENTRIES).len()) > 0);
    let agent = site.start();
    site.wait_for_lines(ENTRIES);
    append(&site, "a", &messages(ENTRIES..ENTRIES + 10));
    wait_until("it follows", || site.output().ends_with(b"entry 40009\n"));
    agent.stop().succeeded();
    assert_same(&site.output(), &lines(0..ENTRIES + 10));
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn no_entry_is_skipped_when_that_of_the_cursor_is_gone() {
    let site = site("follow = false");
    append(&site, "a", &messages(0..3));
    site.run_to_end().succeeded();
    fs::remove_file(site.path("journal/a.journal")).unwrap();
    append(&site, "b", &messages(3..6));
    for _ in 0..2 {
        site.run_to_end().succeeded();
        assert_same(&site.output(), &lines(0..6));
    }
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn only_the_first_start_skips_to_the_end() {
    let site = site("skipToEnd = true");
    append(&site, "a", &messages(0..20));
    let agent = site.start();
    // Nothing tells when `journalctl` has found the end.
    let mut next = 20;
    wait_until("it follows", || {
        append(&site, "a", &messages(next..next + 1));
        next += 1;
        !site.output().is_empty()
    });
    agent.stop().succeeded();
    let first: usize = site.lines()[0].strip_prefix("entry ").unwrap().parse().unwrap();
    assert!(first >= 20);

    append(&site, "a", &messages(next..next + 30));
    let agent = site.start();
    site.wait_for_lines(next + 30 - first);
    agent.stop().succeeded();
    assert_same(&site.output(), &lines(first..next + 30));
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn entries_are_chosen_by_unit_and_priority_and_have_headers() {
    let site = site("follow = false\nunits = web db\npriority = warning");
    let site = site.and("a.sinks.k.sink.serializer = json");
    let of = |number, unit: &str, priority: &str, message: &[u8]| {
        let fields = [
            ("MESSAGE", message),
            ("_SYSTEMD_UNIT", unit.as_bytes()),
            ("PRIORITY", priority.as_bytes()),
            ("_HOSTNAME", b"web01"),
            ("_PID", b"42"),
            ("SYSLOG_IDENTIFIER", b"app"),
            ("SYSLOG_FACILITY", b"3"),
        ];
        entry(number, &fields)
    };
    let long = "x".repeat(10_000);
    let entries = [
        of(0, "web.service", "3", b"two\n\"lines\""),
        of(1, "web.service", "6", b"too mild"),
        of(2, "mail.service", "3", b"another unit"),
        of(3, "db.service", "4", b"\x1b[31mred"),
        of(4, "db.service", "4", long.as_bytes()),
    ];
    append(&site, "a", &entries.concat());
    site.run_to_end().succeeded();
    let events: Vec<Value> =
        site.lines().iter().map(|it| serde_json::from_str(it).unwrap()).collect();
    let bodies = Vec::from_iter(events.iter().map(|event| event["body"].as_str().unwrap()));
    assert_eq!(bodies, ["two\n\"lines\"", "\x1b[31mred", &long]);
    let headers = json!({
        "timestamp": "1700000000003", "host": "web01", "unit": "db.service", "identifier": "app",
        "pid": "42", "Severity": "4", "Facility": "3",
    });
    assert_eq!(events[1]["headers"], headers);
}

#[test]
#[ignore = "needs journalctl and systemd-journal-remote"]
fn the_body_can_be_the_whole_entry() {
    let site = site("follow = false\njson = true");
    append(&site, "a", &entry(0, &[("MESSAGE", b"hello"), ("REQUEST", b"7")]));
    site.run_to_end().succeeded();
    let entry: Value = serde_json::from_slice(&site.output()).unwrap();
    assert_eq!([&entry["MESSAGE"], &entry["REQUEST"]], ["hello", "7"]);
}
