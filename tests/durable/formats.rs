//! Stored files that every later release must open.

use std::fs;
use std::path::Path;

use crate::support::{Site, files_in, read_all};
use crate::{assert_output, drain, file_site, site};

fn install(site: &Site, folder: &str) {
    for file in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/channel-v1")) {
        site.write(
            &format!("{folder}/{}", file.file_name().unwrap().display()),
            fs::read(&file).unwrap(),
        );
    }
}

#[test]
fn version_1_opens_as_a_channel_and_as_a_spill() {
    for (site, folder) in [(file_site(""), "data"), (site(""), "kept/channels/c")] {
        install(&site, folder);
        let inspected = site.run(&format!("channel inspect {folder}")).succeeded().stdout;
        assert!(inspected.contains("source \"r\" is at 300 in \"app.log\""), "{inspected}");
        assert!(inspected.contains("sink \"old\" is at 10 in \"out/1\""), "{inspected}");
        let dumped = site.run(&format!("channel dump --json {folder}")).succeeded().stdout;
        assert!(dumped.contains(r#""headers":{"host":"web01","level":"warn"}"#), "{dumped}");
        drain(&site).succeeded();
        assert_output(&site, "second\nthird\nline\n\n");
    }
}

/// The agent was killed after it had written four lines and committed two. The cursor's path leads
/// through `/proc/self/cwd`, so a copy works in any folder.
#[cfg(target_os = "linux")]
#[test]
fn a_file_roll_cursor_of_version_1_truncates_its_file() {
    let site = file_site("");
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/file-roll-v1");
    for file in files_in(&recorded) {
        site.write(
            file.strip_prefix(&recorded).unwrap().to_str().unwrap(),
            fs::read(&file).unwrap(),
        );
    }
    drain(&site).succeeded();
    let mut files = Vec::from_iter(files_in(&site.path("out")).iter().flat_map(fs::read_to_string));
    files.sort();
    assert_eq!(files, ["one\ntwo\n", "three\nfour\n"]);
}

#[test]
fn a_newer_version_is_refused_untouched() {
    let site = file_site("");
    install(&site, "data");
    let mut bytes = fs::read(site.path("data/takes.0")).unwrap();
    bytes[4] = 2;
    let seal = crc32fast::hash(&[&bytes[..28], &[0; 16]].concat());
    bytes[28..32].copy_from_slice(&seal.to_le_bytes());
    site.write("data/takes.0", bytes);
    let before = read_all(&site.path("data"));
    drain(&site).with_status(1).logged("in format 2");
    assert!(before == read_all(&site.path("data")));
}
