//! Files that end in zeros: preallocated logs, and padded archives.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::encodings::utf16le;
use crate::support::{Site, wait_until};
use crate::taildir::tailing;
use crate::{gzip, run_until};

/// A log of 8 MiB that is filled from the front.
struct Preallocated {
    file: File,
    filled: u64,
}

impl Preallocated {
    fn create(site: &Site, name: &str) -> Self {
        site.write(name, "");
        let file = File::options().write(true).open(site.path(name)).unwrap();
        file.set_len(8 << 20).unwrap();
        Self { file, filled: 0 }
    }

    /// As with a write through `mmap`, the file's time stays the same.
    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let modified = self.file.metadata().unwrap().modified().unwrap();
        self.file.write_all_at(bytes.as_ref(), self.filled).unwrap();
        self.file.set_modified(modified).unwrap();
        self.filled += bytes.as_ref().len() as u64;
    }
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

#[test]
fn a_preallocated_log_is_read_as_it_fills_and_once() {
    let spooling = Site::with_source("type = spooldir\nspoolDir = logs\npollDelay = 50");
    for site in [tailing("logs/a", ""), spooling] {
        let mut log = Preallocated::create(&site, "logs/a");
        let agent = site.start();
        for end in [20, 40] {
            log.write(lines(end - 20..end));
            site.wait_for_lines(end as usize);
        }
        agent.stop().succeeded().never_logged("truncated");
        log.write(lines(40..50));
        let agent = site.start();
        site.wait_for_lines(50);
        log.write(lines(50..60));
        log.file.set_len(log.filled).unwrap();
        site.wait_for_lines(60);
        agent.stop().succeeded().never_logged("truncated");
        assert_eq!(site.output(), lines(0..60).as_bytes());
    }
}

#[test]
#[ignore = "needs python3"]
fn a_log_that_is_written_through_mmap_is_followed() {
    const WRITER: &str = "import mmap, os, time
log = open('logs/a', 'r+b'); log.truncate(8 << 20); mapped = mmap.mmap(log.fileno(), 0)
for number in range(60):
    mapped.write(b'line %d\\n' % number); time.sleep(0.01)
while not os.path.exists('trim'): time.sleep(0.01)
mapped.write(b'line 60\\n'); log.truncate(mapped.tell())";
    let site = tailing("logs/a", "");
    site.write("logs/a", "");
    let agent = site.start();
    let writer = site.spawn(site.program("python3").args(["-c", WRITER]));
    site.wait_for_lines(60);
    site.write("trim", "");
    writer.wait().succeeded();
    site.wait_for_lines(61);
    agent.stop().succeeded().never_logged("truncated");
    assert_eq!(site.output(), lines(0..61).as_bytes());
}

#[test]
fn skip_to_end_stops_at_the_padding() {
    let site = tailing("logs/a", "skipToEnd = true");
    let mut log = Preallocated::create(&site, "logs/a");
    log.write(utf16le("\u{FEFF}old\n"));
    let agent = site.start();
    wait_until("it has a position", || site.read("pos.json").contains("\"pos\":10,"));
    log.write(utf16le("new\n"));
    site.wait_for_lines(1);
    agent.stop().succeeded();
    assert_eq!(site.lines(), ["new"]);
}

#[test]
fn text_after_a_gap_of_nuls_is_not_lost() {
    let site = tailing("logs/a", "");
    let mut log = Preallocated::create(&site, "logs/a");
    log.write("1\n");
    let agent = site.start();
    site.wait_for_lines(1);
    log.write("2\n\0\0\0\0\0\0\0\0\0\n3\n");
    site.wait_for_lines(4);
    agent.stop().succeeded();
    assert_eq!(site.output(), b"1\n2\n\0\0\0\0\0\0\0\0\0\n3\n");
}

#[test]
fn spooldir_completes_padded_and_compressed_files() {
    let text = lines(0..3000);
    let (head, tail) = text.split_at(1000);
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(text.as_bytes()).unwrap();
    for (name, content) in [
        ("a", [text.as_bytes(), &[0; 512]].concat()),
        ("a.gz", [gzip(head), vec![0; 9000], gzip(tail), vec![0; 512]].concat()),
        ("a.bz2", bzip2.finish().unwrap()),
        ("a.zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
    ] {
        let site = Site::with_source("type = spooldir\nspoolDir = in\nsettleTime = 0");
        site.write(&format!("in/{name}"), content);
        let agent = site.start();
        wait_until("it is complete", || site.path(&format!("in/{name}.COMPLETED")).exists());
        agent.stop().succeeded();
        assert!(site.output() == text.as_bytes(), "{name}");
    }
}

#[test]
fn every_line_before_the_damage_in_an_archive_is_delivered() {
    let site = Site::with_source("type = spooldir\nspoolDir = in\nsettleTime = 0");
    site.write("in/a.gz", [gzip(&lines(0..3000)), b"this is not gzip".to_vec()].concat());
    run_until(&site, 3000);
    assert!(site.output() == lines(0..3000).as_bytes() && site.path("in/a.gz").exists());
}
