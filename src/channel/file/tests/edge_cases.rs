//! Reads that the disk refuses, a fault during the close, a deleted file, and many marks.

use std::sync::Arc;

use super::disk::{FakeDisk, Fault};
use super::{event, open};
use crate::channel::file::SEGMENT_BYTES;
use crate::channel::file::folders::Folders;
use crate::channel::file::log::{Layout, Log};
use crate::channel::file::positions::MarkChange;
use crate::channel::file::reader::{PARK_AFTER, PARKED_RETRY_INTERVAL};
use crate::channel::{Capacity, ChannelContext, CheckpointStore, Permit, Usage};
use crate::event::{Batch, Event, Mark, Token};
use crate::metrics::UNREADABLE;
use crate::storage::RealDisk;

const EVENTS: u64 = 20_000;

fn put_events(log: &Log) {
    for first in (0..EVENTS).step_by(100) {
        let batch = (first..first + 100).map(event).collect();
        drop(log.put(batch, MarkChange::None, Token::default(), Permit::default()));
    }
}

/// A stopped channel with a bad block in the middle of its events.
fn disk_with_a_bad_block() -> FakeDisk {
    let disk = FakeDisk(Arc::default());
    let (log, appender, _) = open(&disk, SEGMENT_BYTES).unwrap();
    put_events(&log);
    log.close();
    appender.run().unwrap();
    disk.0.lock().bad_bytes = 100_000..104_096;
    disk
}

/// Takes and commits until the channel is empty, which gives `true`, or fails.
fn deliver(log: &Log, delivered: &mut Vec<Event>) -> bool {
    loop {
        let Ok(take) = log.take(70) else { return false };
        let Some(take) = take else { return true };
        delivered.extend(take.batch.to_events());
        drop(log.commit("k", vec![take.id], None));
    }
}

#[actix::test]
async fn a_read_error_that_passes_keeps_the_order() {
    tokio::time::pause();
    let (disk, mut delivered) = (disk_with_a_bad_block(), Vec::new());
    let (log, ..) = open(&disk, SEGMENT_BYTES).unwrap();
    for _ in 0..3 {
        assert!(!deliver(&log, &mut delivered));
        tokio::time::advance(PARK_AFTER / 3).await;
    }
    disk.0.lock().bad_bytes = 0..0;
    assert!(deliver(&log, &mut delivered));
    assert!(delivered.into_iter().eq((0..EVENTS).map(event)));
}

#[actix::test]
async fn events_behind_a_lasting_read_error_go_first_and_none_is_given_up() {
    tokio::time::pause();
    for restart in [false, true] {
        let (disk, mut delivered) = (disk_with_a_bad_block(), Vec::new());
        let (mut log, _, mut committer) = open(&disk, SEGMENT_BYTES).unwrap();
        let first = log.take(1).unwrap().unwrap();
        assert!(!deliver(&log, &mut delivered));
        tokio::time::advance(PARK_AFTER).await;
        assert!(deliver(&log, &mut delivered));
        assert_eq!(delivered.last(), Some(&event(EVENTS - 1)));

        // Neither a rollback across the block nor a look at it holds the sinks up again.
        log.roll_back(vec![first.id]);
        tokio::time::advance(PARKED_RETRY_INTERVAL).await;
        assert!(deliver(&log, &mut delivered));
        let (status, parked) = (log.context.monitor().status(), EVENTS - delivered.len() as u64);
        assert!((1..EVENTS / 4).contains(&parked) && status.fault.is_some(), "{parked}");
        assert_eq!([status.counter(UNREADABLE), log.backlog()], [parked; 2]);
        assert_eq!(log.capacity.used().events, 0);
        committer.step().unwrap();

        disk.0.lock().bad_bytes = 0..0;
        if restart {
            log = open(&disk, SEGMENT_BYTES).unwrap().0;
        }
        tokio::time::advance(PARKED_RETRY_INTERVAL).await;
        assert!(deliver(&log, &mut delivered));
        assert_eq!((log.backlog(), log.context.monitor().status().fault), (0, None));
        let mut sent = Vec::from_iter((0..EVENTS).map(event));
        for events in [&mut delivered, &mut sent] {
            events.sort_by(|a, b| a.body().cmp(b.body()));
        }
        assert!(delivered == sent);
    }
}

#[test]
fn one_failed_write_during_the_close_loses_nothing() {
    let disk = FakeDisk(Arc::default());
    let (log, appender, _) = open(&disk, SEGMENT_BYTES).unwrap();
    put_events(&log);
    let steps = disk.0.lock().steps;
    disk.0.lock().fault = Some((steps + 3, Fault::Io));
    log.close();
    appender.run().unwrap();
    let mut delivered = Vec::new();
    assert!(deliver(&open(&disk, SEGMENT_BYTES).unwrap().0, &mut delivered));
    assert!(delivered.into_iter().eq((0..EVENTS).map(event)));
}

#[test]
fn events_of_a_deleted_file_that_is_still_open_are_not_given_up() {
    let folder = tempfile::tempdir().unwrap();
    let folders = vec![folder.path().to_owned()];
    let locked = Folders::lock(&folders).unwrap();
    let layout =
        Layout { folders, segment_bytes: SEGMENT_BYTES, max_bytes: u64::MAX, min_free_bytes: 0 };
    let context = ChannelContext::new(&crate::env::Env::channel("c"));
    let capacity = Capacity::new(Usage::default());
    let (log, mut appender, _) =
        Log::open(Arc::new(RealDisk), locked, layout, capacity, context).unwrap();
    put_events(&log);
    appender.step().unwrap();
    std::fs::remove_dir_all(folder.path()).unwrap();

    let mut delivered = Vec::new();
    assert!(deliver(&log, &mut delivered));
    assert_eq!((delivered.len(), log.backlog()), (0, EVENTS));
    appender.step().unwrap();
    assert!(deliver(&log, &mut delivered));
    assert!(delivered.into_iter().eq((0..EVENTS).map(event)));
}

#[test]
fn forgotten_marks_leave_nothing_behind() {
    const LIVE: u64 = 20_000;
    const FORGOTTEN: u64 = 100_000;
    let disk = FakeDisk(Arc::default());
    let (log, mut appender, mut committer) = open(&disk, 1 << 20).unwrap();
    for number in 0..LIVE + FORGOTTEN {
        let change = MarkChange::Mark("r".into(), Mark::new(number.to_string(), number));
        drop(log.put(Batch::default(), change, Token::default(), Permit::default()));
        if let Some(old) = number.checked_sub(LIVE) {
            log.forget("r", &old.to_string());
        }
        if number % 1000 == 999 {
            appender.step().and_then(|()| committer.step()).unwrap();
            assert!(log.state.lock().segments.len() <= 1);
        }
    }
    log.close();
    appender.run().unwrap();
    let marks = open(&disk, 1 << 20).unwrap().0.marks("r");
    let mut offsets = Vec::from_iter(marks.iter().map(|mark| mark.offset));
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq(FORGOTTEN..FORGOTTEN + LIVE));
}
