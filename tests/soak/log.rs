//! One file, in which the agents' messages and the faults stand in the order of their time.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};

const PATH: &str = "soak.log";

pub fn appender() -> File {
    File::options().create(true).append(true).open(PATH).unwrap()
}

pub fn note(text: &str) {
    let line = format!("{:.6}  SOAK {text}\n", jiff::Timestamp::now());
    appender().write_all(line.as_bytes()).unwrap();
}

pub fn length() -> u64 {
    fs::metadata(PATH).map_or(0, |file| file.len())
}

/// What has been logged since the file had this length.
pub fn since(length: u64) -> String {
    let (mut file, mut bytes) = (File::open(PATH).unwrap(), Vec::new());
    file.seek(SeekFrom::Start(length)).and_then(|_| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
