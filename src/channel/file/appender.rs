//! Appends puts to the log, with one sync for each group of puts (group commit).

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkpoint_file::CheckpointFile;
use super::frame::{FrameHeader, FrameKind};
use super::log::{Log, PendingPut};
use super::positions::{Boundary, MarkChange};
use super::queue::RETRY_INTERVAL;
use super::segment::Segment;
use crate::event::EventId;
use crate::metrics::{BYTES_STORED, Counter, SYNCS};
use crate::storage::DiskFile;

/// The largest frame of several events, and so the most that one corrupt byte can lose.
const FRAME_BYTES: usize = 512 << 10;
const WRITE_BYTES: usize = 128 << 10;
/// The most that one sync covers. It is less than the channel allows to be unsynced, so that
/// sources can keep putting during the sync.
const GROUP_BYTES: u64 = 4 << 20;
/// How often the files are checked while they hold events, apart from the check after each sync.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Appender {
    log: Arc<Log>,
    checkpoint: CheckpointFile,
    /// The serial of the next segment, and the number of the next event.
    tail: Boundary,
    /// An event that this appender stores has this id plus its number.
    id_base: EventId,
    active: Option<ActiveSegment>,
    /// Puts stay here until a sync has covered them.
    pending: VecDeque<PendingPut>,
    buffer: Vec<u8>,
    blocked: bool,
    /// The first of consecutive faults. It is reported in place of the later ones, which name
    /// other files and so would each be logged.
    fault: Option<String>,
    next_check: Instant,
    /// The undelivered events whose files the last check did not find.
    missing_events: u64,
    syncs: Counter,
    stored: Counter,
}

struct ActiveSegment {
    file: Box<dyn DiskFile>,
    segment: Segment,
}

impl Appender {
    pub(super) fn new(log: Arc<Log>, checkpoint: CheckpointFile, tail: Boundary) -> Self {
        let monitor = log.context.monitor();
        let mut appender = Self {
            syncs: monitor.counter(SYNCS),
            stored: monitor.counter(BYTES_STORED),
            log,
            checkpoint,
            tail,
            id_base: EventId::random(),
            active: None,
            pending: VecDeque::new(),
            buffer: Vec::new(),
            blocked: false,
            fault: None,
            next_check: Instant::now() + CHECK_INTERVAL,
            missing_events: 0,
        };
        appender.update_backpressure(None);
        appender
    }

    /// Runs until the log is closed. Fails if some puts could not be stored by then.
    pub(super) fn run(mut self) -> io::Result<()> {
        let log = self.log.clone();
        let mut failures_since_close = 0;
        loop {
            let closed = log.state.lock().closed;
            let outcome = self.step();
            failures_since_close =
                if closed && outcome.is_err() { failures_since_close + 1 } else { 0 };
            // A failed write gets one retry, because a new segment or a smaller group may work.
            if failures_since_close == 2 || closed && self.pending.is_empty() {
                self.active = None;
                // If sealing fails, the next start replays the last segment instead.
                let _ = self.seal();
                return if self.pending.is_empty() { Ok(()) } else { outcome };
            }
            let mut state = log.state.lock();
            let idle =
                self.pending.is_empty() && state.puts.is_empty() && !state.segment_is_suspect;
            let has_events = state.end > state.takes.done.count() || self.missing_events > 0;
            if state.closed {
                continue;
            } else if outcome.is_err() {
                log.wake_appender.wait_while_for(&mut state, |state| !state.closed, RETRY_INTERVAL);
            } else if idle && self.blocked {
                log.wake_appender.wait_for(&mut state, RETRY_INTERVAL);
            } else if idle && has_events {
                log.wake_appender.wait_until(&mut state, self.next_check);
            } else if idle {
                log.wake_appender.wait(&mut state);
            }
        }
    }

    /// Stores one group of puts, if there are any. After an error they are still pending.
    pub(super) fn step(&mut self) -> io::Result<()> {
        self.pending.extend(self.log.state.lock().puts.drain(..));
        if let Err(error) = self.check_files() {
            // The active segment stays open, since that may be all that is left of it.
            self.update_backpressure(Some(&error));
            return Err(error);
        }
        let outcome = self.seal().and_then(|()| self.append());
        self.update_backpressure(outcome.as_ref().err());
        if self.blocked && !self.log.state.lock().segment_is_suspect {
            // Ends the active segment, so that it can be deleted once it is drained.
            self.active = None;
        }
        // The reader may be waiting for the end of a segment that it cannot read.
        if self.active.is_none() && self.log.state.lock().appending.take().is_some() {
            self.log.context.wake_sinks();
        }
        outcome.and_then(|()| self.seal())
    }

    /// Restores the open files that have lost their paths, if a check is due or there is a reason.
    fn check_files(&mut self) -> io::Result<()> {
        let state = self.log.state.lock();
        let is_suspect = state.segment_is_suspect;
        let has_reason = is_suspect || state.closed || self.fault.is_some();
        drop(state);
        if !has_reason && Instant::now() < self.next_check {
            return Ok(());
        }
        self.log.folders.restore()?;
        if let Some(active) = &mut self.active
            && (self.log.restore(&mut *active.file)? || is_suspect)
        {
            // Nothing more is appended, since the reader may have the old file open.
            self.active = None;
        }
        self.checkpoint.restore(&self.log)?;
        self.report_missing_events()?;
        self.next_check = Instant::now() + CHECK_INTERVAL;

        let mut state = self.log.state.lock();
        state.segment_is_suspect &= !is_suspect;
        state.committer_must_check = true;
        self.log.wake_committer.notify_one();
        Ok(())
    }

    /// Such events are not given up until a sink reaches them, since their files may be put back.
    fn report_missing_events(&mut self) -> io::Result<()> {
        let events = self.log.missing_events()?;
        if events != std::mem::replace(&mut self.missing_events, events) {
            let monitor = self.log.context.monitor();
            let fault = (events > 0).then(|| format!("the files of {events} events are missing"));
            if let Some(fault) = &fault {
                monitor.error(fault);
            }
            monitor.set_standing_fault(fault);
        }
        Ok(())
    }

    /// Saves the `marks` checkpoint if a segment has ended. Only then may that segment be deleted.
    fn seal(&mut self) -> io::Result<()> {
        if self.active.is_none() && self.log.state.lock().sealed != self.tail {
            self.checkpoint.save(|out| self.tail.encode(&self.log.marks.lock(), out))?;
            self.checkpoint.restore(&self.log)?;
            let mut state = self.log.state.lock();
            state.sealed = self.tail;
            self.log.notify_committer(&mut state);
        }
        Ok(())
    }

    fn append(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut active = self.active.take().map_or_else(|| self.create_segment(), Ok)?;
        let synced_length = active.segment.length;
        // After an error the file is never written again: its cached pages may look clean without
        // being on the disk. The puts go into a new one.
        let count = self.write_group(&mut active).inspect_err(|_| {
            let _ = active.file.truncate(synced_length);
        })?;
        if !active.file.is_in_place() {
            // The next step restores the earlier puts, and writes these to a new segment.
            let _ = active.file.truncate(synced_length);
            self.active = Some(active);
            self.log.state.lock().segment_is_suspect = true;
            return Ok(());
        }
        self.publish(&active.segment, count);

        let ActiveSegment { file, segment } = &mut active;
        self.buffer.clear();
        self.buffer.shrink_to(2 * FRAME_BYTES);
        let header = FrameHeader::without_events(FrameKind::Synced, segment.events.end);
        header.write_frame((segment.serial, segment.length), &mut self.buffer, |_| {});
        if file.write(segment.length, &self.buffer).is_ok() {
            segment.length += self.buffer.len() as u64;
            if segment.length < self.log.layout.segment_bytes {
                self.active = Some(active);
            }
        }
        Ok(())
    }

    fn create_segment(&mut self) -> io::Result<ActiveSegment> {
        self.log.folders.restore()?;
        let folders = &self.log.layout.folders;
        let folder = &folders[self.tail.serial as usize % folders.len()];
        let segment = Segment::new(folder, self.tail.serial, self.tail.end);
        self.tail.serial += 1;
        self.log.state.lock().segments.insert(segment.serial, segment.clone());
        let file = self.log.disk.open_writable(&segment.path)?;
        self.log.disk.sync_folder(folder)?;
        Ok(ActiveSegment { file, segment })
    }

    /// Writes and syncs a group from the front of the pending puts. Returns how many puts it held.
    fn write_group(
        &mut self,
        ActiveSegment { file, segment }: &mut ActiveSegment,
    ) -> io::Result<usize> {
        // A disk that is nearly full may have space for one put but not for all.
        let budget = if self.fault.is_some() { 0 } else { GROUP_BYTES };
        let limit = self.log.layout.segment_bytes.min(segment.length + budget);
        let mut count = 0;
        let buffer = &mut self.buffer;
        buffer.clear();
        let flush = |buffer: &mut Vec<u8>, segment: &mut Segment| {
            file.write(segment.length, buffer)?;
            segment.length += buffer.len() as u64;
            buffer.clear();
            io::Result::Ok(())
        };
        for put in &self.pending {
            let mut rest = put.batch.clone();
            loop {
                let part = rest.split_to_size(FRAME_BYTES);
                let (kind, change) = match rest.is_empty() {
                    true => (FrameKind::Put, &put.change),
                    false => (FrameKind::Part, &MarkChange::None),
                };
                let header =
                    FrameHeader { kind, number: segment.events.end, events: part.len() as u32 };
                header.write_frame((segment.serial, segment.length), buffer, |out| {
                    change.encode(out);
                    part.encode(self.id_base.plus(header.number), out);
                });
                segment.events.end = header.end();
                if buffer.len() >= WRITE_BYTES {
                    flush(buffer, segment)?;
                }
                if kind == FrameKind::Put {
                    break;
                }
            }
            count += 1;
            if segment.length + buffer.len() as u64 >= limit {
                break;
            }
        }
        flush(buffer, segment)?;
        file.sync().map(|()| count)
    }

    /// Makes the first `count` pending puts visible to the sinks, and acknowledges them.
    fn publish(&mut self, segment: &Segment, count: usize) {
        self.syncs.increment();
        self.log.capacity.waive_event_limit(false);
        let mut state = self.log.state.lock();
        state.unsynced -= segment.events.end - self.tail.end;
        state.end = segment.events.end;
        state.appending = Some(segment.serial);
        self.tail.end = segment.events.end;
        state.segments.insert(segment.serial, segment.clone());
        self.log.count_kept(&state);
        drop(state);
        for put in self.pending.drain(..count) {
            self.log.marks.lock().apply(put.change);
            drop(put.permit);
            put.token.release();
            let _ = put.synced.send(());
        }
        self.log.context.wake_sinks();
    }

    /// Blocks the sources while the disk fails or is low on space, or `byteCapacity` is reached.
    fn update_backpressure(&mut self, error: Option<&io::Error>) {
        let earlier = self.fault.take();
        let fault = error.map(io::Error::to_string).or_else(|| self.low_space_fault());
        self.fault = fault.map(|fault| earlier.clone().unwrap_or(fault));
        let monitor = self.log.context.monitor();
        match &self.fault {
            Some(fault) => monitor.fault(format_args!("{fault}; sources are held back")),
            None if earlier.is_some() => monitor.recover(),
            None => {}
        }

        let state = self.log.state.lock();
        let stored = state.segments.values().map(|segment| segment.length).sum();
        self.stored.set(stored);
        self.blocked = self.fault.is_some() || stored >= self.log.layout.max_bytes;
        self.log.capacity.set_blocked(self.blocked);
    }

    fn low_space_fault(&self) -> Option<String> {
        let minimum = self.log.layout.min_free_bytes;
        let is_short = |folder| self.log.disk.free_bytes(folder).is_ok_and(|free| free < minimum);
        let folder = self.log.layout.folders.iter().find(|folder| is_short(folder))?;
        Some(format!("{folder:?} has less than `minimumRequiredSpace` ({minimum} bytes) free"))
    }
}
