//! Byte order marks and CRLF give the events of a clean file.

use std::os::unix::fs::MetadataExt;

use crate::support::{Site, wait_until};
use crate::taildir::tailing;
use crate::{append, gzip, run_until};

const CLEAN: &str = "2025-01 ਊ日\n at 1\n2025-02 é\n";
const DATED: &str = "multiline.startPattern = ^[0-9]{4}-\nmultiline.timeout = 50\n\
    interceptors = i\ninterceptors.i.type = regex_filter\ninterceptors.i.regex = ^[0-9]{4}-";

pub(crate) fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// `text` with a byte order mark and CRLF, in UTF-8 and in both kinds of UTF-16.
fn as_windows_writes(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let big_endian = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    [utf16le(&text), big_endian, text.into_bytes()]
}

#[test]
fn every_source_reads_them_as_a_clean_file() {
    for source in [
        "type = exec\ncommand = cat in/a",
        "type = spooldir\nspoolDir = in\nsettleTime = 0",
        "type = taildir\nfilegroups = g\nfilegroups.g = in/a\npositionFile = p",
    ] {
        for content in as_windows_writes(CLEAN) {
            let site = Site::with_source(&format!("{source}\n{DATED}"));
            site.write("in/a", &content);
            run_until(&site, 3);
            assert_eq!(site.output(), CLEAN.as_bytes(), "{source} {content:?}");
        }
    }
}

#[test]
fn a_mark_outranks_the_input_charset_and_is_found_inside_gzip() {
    let site =
        Site::with_source("type = spooldir\nspoolDir = in\nsettleTime = 0\ninputCharset = GBK");
    site.write("in/a.gz", gzip("\u{FEFF}日\r\n"));
    run_until(&site, 1);
    assert_eq!(site.lines(), ["日"]);
}

#[test]
fn a_restart_resumes_in_the_encoding_of_the_mark() {
    for source in [
        "type = spooldir\nspoolDir = in\nsettleTime = 1h",
        "type = taildir\nfilegroups = g\nfilegroups.g = in/a\npositionFile = p",
    ] {
        for (first, both) in as_windows_writes("日\n").iter().zip(as_windows_writes("日\n志\n"))
        {
            let site = Site::with_source(source);
            site.write("in/a", first);
            run_until(&site, 1);
            append(&site, "in/a", &both[first.len()..]);
            run_until(&site, 2);
            assert_eq!(site.lines(), ["日", "志"], "{source}");
        }
    }
}

#[test]
fn a_position_between_the_bytes_of_a_line_feed_garbles_nothing() {
    let site = tailing("logs/a", "");
    site.write("logs/a", utf16le("\u{FEFF}1\n2\n"));
    let path = site.path("logs/a");
    let inode = path.metadata().unwrap().ino();
    site.write("pos.json", format!(r#"[{{"inode":{inode},"pos":5,"file":{path:?}}}]"#));
    run_until(&site, 1);
    assert_eq!(site.lines(), ["2"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_deleted_file_that_holds_only_a_mark_is_closed() {
    let site = tailing("logs/a", "");
    site.write("logs/a", "\u{FEFF}");
    let agent = site.start();
    let is_open = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", agent.id())).unwrap().flatten();
        let mut targets = descriptors.flat_map(|entry| entry.path().read_link());
        targets.any(|target| target.to_string_lossy().contains("logs/a"))
    };
    wait_until("it is open", is_open);
    std::fs::remove_file(site.path("logs/a")).unwrap();
    wait_until("it is closed", || !is_open());
    agent.stop().succeeded().never_logged("gave up");
    assert_eq!(site.output(), b"");
}
