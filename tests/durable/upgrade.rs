//! All that the binary of release 0.1.0 left in one folder opens whole.
//!
//! Its first run was stopped with a spill, dead letters and the positions of two file sources. Its
//! second was killed when two sinks had written ten lines each, and synced five. The paths lead
//! through `/proc/self/cwd`, so a copy works in any folder.

#![cfg(all(target_os = "linux", feature = "tail"))]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Site, files_in, read_all, wait_until};

fn restored() -> Site {
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/release-0.1.0");
    let site = Site::new("");
    for file in files_in(&recorded) {
        let name = file.strip_prefix(&recorded).unwrap().to_str().unwrap();
        site.write(name, fs::read(&file).unwrap());
    }
    // The copies have other inodes than the files that the records are about.
    let records = [
        ("state/sources/tail/taildir_position.json.flumix", "/state/streams/0", "logs/app.log"),
        ("spool/.flumespool/a.COMPLETED", "/state", "spool/a"),
    ];
    for (store, record, file) in records {
        let mut stored: Value = serde_json::from_str(&site.read(store)).unwrap();
        let inode = fs::metadata(site.path(file)).unwrap().ino();
        stored.pointer_mut(record).unwrap()["identity"] = json!({"inode": inode, "born": null});
        site.write(store, stored.to_string());
    }
    site
}

fn numbered(name: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{name} {number}")).collect()
}

#[test]
fn every_event_that_release_0_1_0_left_arrives_once() {
    let site = restored().and("a.sources.letters.selector.default = volatile");
    site.write("input", "");
    site.write("logs/app.log", "tailed before\ntailed after\n");
    site.write("spool/b", "spooled after\n");
    site.run("dead-letters resend --state-dir state").succeeded();

    let files = ["spooled after", "spooled before", "tailed after", "tailed before"];
    let expected = [
        ("durable", numbered("durable", 10)),
        ("spilled", numbered("spilled", 5)),
        ("bucketed", numbered("bucketed", 10)),
        ("volatile", [numbered("letters", 5), files.map(String::from).into()].concat()),
    ];
    let output = |sink: &str| {
        let text = String::from_utf8(read_all(&site.path("out").join(sink))).unwrap();
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        if sink == "volatile" {
            lines.sort();
        }
        lines
    };
    let agent = site.spawn(&mut site.command("agent -f agent.conf --state-dir state"));
    wait_until("all has arrived", || expected.iter().all(|(sink, lines)| output(sink) == *lines));
    agent.stop().succeeded().logged("finishing 1 in-use file(s)").never_logged("ERROR");
    for (sink, lines) in expected {
        assert_eq!(output(sink), lines);
    }
    assert_eq!(files_in(&site.path("out/durable")).len(), 2);
}
