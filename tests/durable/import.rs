//! Takeovers that the recorded sample is too small for, from logs that are built here.

use std::fs;

use crate::support::{Site, wait_until};
use crate::{assert_output, drain, file_site, line, lines, segments};

const FOLDERS: [&str; 2] = ["data", "more"];
const TRANSACTION: usize = 100;
const PUT: u32 = 1;
const TAKE: u32 = 2;
const COMMIT: u32 = 4;

/// A short protobuf message with its length.
fn delimited(bytes: &[u8]) -> Vec<u8> {
    match bytes.len() {
        length @ ..128 => [&[length as u8], bytes].concat(),
        length => [&[length as u8 | 128, (length >> 7) as u8], bytes].concat(),
    }
}

fn fixed<const N: usize>(field: u8, value: [u8; N]) -> Vec<u8> {
    [&[field << 3 | if N == 4 { 5 } else { 1 }], &value[..]].concat()
}

/// One log in each folder. As in Flume, transactions go to them in turn.
#[derive(Default)]
struct Logs {
    files: [Vec<u8>; 2],
    transaction: u64,
    order: u64,
}

impl Logs {
    /// Gives the payload of a take that points to the new record.
    fn record(&mut self, kind: u32, payload: &[u8]) -> Vec<u8> {
        self.order += 1;
        let header = [
            fixed(1, kind.to_le_bytes()),
            fixed(2, self.transaction.to_le_bytes()),
            fixed(3, self.order.to_le_bytes()),
        ];
        let record = [delimited(&header.concat()), delimited(payload), delimited(&[])].concat();
        let index = self.transaction as u32 % 2;
        let file = &mut self.files[index as usize];
        let offset = file.len() as u32;
        file.extend([&[0x7F], &(record.len() as u32).to_be_bytes()[..], &record].concat());
        self.transaction += u64::from(kind == COMMIT);
        [fixed(1, (index + 1).to_le_bytes()), fixed(2, offset.to_le_bytes())].concat()
    }
}

/// Flume has had `count` lines, and has delivered the first 500.
fn site_after_flume(count: usize) -> Site {
    let (mut logs, mut puts) = (Logs::default(), Vec::new());
    for number in 0..count {
        let body = line(number).replace('\n', "");
        let event = [vec![2 << 3 | 2], delimited(body.as_bytes())].concat();
        puts.push(logs.record(PUT, &[vec![1 << 3 | 2], delimited(&event)].concat()));
        if number % TRANSACTION == TRANSACTION - 1 {
            logs.record(COMMIT, &[]);
        }
    }
    for takes in puts[..500].chunks(250) {
        takes.iter().for_each(|take| drop(logs.record(TAKE, take)));
        logs.record(COMMIT, &[]);
    }
    logs.record(TAKE, &puts[500]);
    let site = file_site("dataDirs = data, more");
    for (index, file) in logs.files.iter().enumerate() {
        site.write(&format!("{}/log-{}", FOLDERS[index], index + 1), file);
    }
    site
}

#[test]
fn an_import_from_two_folders_goes_on_after_kills() {
    const LINES: usize = 200_000;
    let site = site_after_flume(LINES);
    let stored = || -> u64 {
        let files = FOLDERS.iter().flat_map(|folder| segments(&site, folder));
        files.map(|file| fs::metadata(file).map_or(0, |file| file.len())).sum()
    };
    for _ in 0..2 {
        let (before, agent) = (stored(), site.start());
        wait_until("it imports", || stored() > before + (1 << 20));
        agent.kill().never_logged("took over");
    }
    drain(&site).succeeded();
    assert_output(&site, &lines(500..LINES));
}

#[test]
fn the_logs_of_two_channels_are_not_mixed() {
    let site = site_after_flume(1000);
    fs::rename(site.path("more/log-2"), site.path("more/log-1")).unwrap();
    drain(&site).with_status(1).logged("belong to different channels");
}
