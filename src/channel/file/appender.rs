//! Writes puts to the log, many to a sync.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::frame::{Kind, Label};
use super::log::{Log, Put};
use super::positions::{Change, Checkpoint};
use super::queue::RETRY;
use super::register::Register;
use super::segment::Segment;
use crate::channel::Load;
use crate::counters::Counter;
use crate::storage::DiskFile;

/// The most that a frame of several events holds, and so the most that a flipped byte costs.
const FRAME_BYTES: usize = 512 << 10;
const WRITE_BYTES: usize = 128 << 10;
/// A part of the room, so that sources fill the rest during the sync.
const GROUP_BYTES: u64 = 4 << 20;

pub(super) struct Appender {
    log: Arc<Log>,
    register: Register,
    /// The serial of the next segment, and the number of the next event.
    tail: Checkpoint,
    active: Option<Active>,
    /// Puts stay here until a sync has covered them.
    pending: VecDeque<Put>,
    buffer: Vec<u8>,
    blocked: bool,
    /// The first of a run of faults. Later ones name other files, and would each be logged.
    fault: Option<String>,
    syncs: Counter,
    stored: Counter,
}

struct Active {
    file: Box<dyn DiskFile>,
    segment: Segment,
}

impl Appender {
    pub(super) fn new(log: Arc<Log>, register: Register, tail: Checkpoint) -> Self {
        let monitor = log.context.monitor();
        let mut appender = Self {
            syncs: monitor.counter("syncs"),
            stored: monitor.counter("bytes.stored"),
            log,
            register,
            tail,
            active: None,
            pending: VecDeque::new(),
            buffer: Vec::new(),
            blocked: false,
            fault: None,
        };
        appender.regulate(None);
        appender
    }

    /// Works until the log is closed. Fails if it had to give puts up.
    pub(super) fn run(mut self) -> io::Result<()> {
        let (log, mut failed) = (self.log.clone(), false);
        loop {
            let closed = log.state.lock().closed;
            let outcome = self.step();
            // After one failure, a new file or a smaller group may yet work.
            let hopeless = std::mem::replace(&mut failed, closed && outcome.is_err()) && failed;
            if hopeless || closed && self.pending.is_empty() {
                self.active = None;
                // Without the checkpoint, the next start reads the last segment.
                let _ = self.seal();
                return if self.pending.is_empty() { Ok(()) } else { outcome };
            }
            let mut state = log.state.lock();
            let idle = self.pending.is_empty() && state.puts.is_empty();
            if state.closed {
                continue;
            } else if outcome.is_err() {
                log.wake_appender.wait_while_for(&mut state, |state| !state.closed, RETRY);
            } else if idle && self.blocked {
                log.wake_appender.wait_for(&mut state, RETRY);
            } else if idle {
                log.wake_appender.wait(&mut state);
            }
        }
    }

    /// Stores one group of puts, if there are any. After an error they are still pending.
    pub(super) fn step(&mut self) -> io::Result<()> {
        self.pending.extend(self.log.state.lock().puts.drain(..));
        let outcome = self.seal().and_then(|()| self.append());
        self.regulate(outcome.as_ref().err());
        outcome.and_then(|()| self.seal())
    }

    /// Saves the marks of a segment that has ended, after which it may be deleted.
    fn seal(&mut self) -> io::Result<()> {
        if self.active.is_none() && self.log.state.lock().sealed != self.tail {
            self.register.save(|out| self.tail.encode(&self.log.marks.lock(), out))?;
            let mut state = self.log.state.lock();
            state.sealed = self.tail;
            self.log.call_committer(&mut state);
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
        self.publish(&active.segment, count);

        let Active { file, segment } = &mut active;
        self.buffer.clear();
        self.buffer.shrink_to(2 * FRAME_BYTES);
        let label = Label::without_events(Kind::Synced, segment.events.end);
        label.frame((segment.serial, segment.length), &mut self.buffer, |_| {});
        if file.write(segment.length, &self.buffer).is_ok() {
            segment.length += self.buffer.len() as u64;
            self.active = Some(active).filter(|a| a.segment.length < self.log.layout.segment_bytes);
        }
        Ok(())
    }

    fn create_segment(&mut self) -> io::Result<Active> {
        let folders = &self.log.layout.folders;
        let folder = &folders[self.tail.serial as usize % folders.len()];
        let segment = Segment::new(folder, self.tail.serial, self.tail.end);
        self.tail.serial += 1;
        self.log.state.lock().segments.insert(segment.serial, segment.clone());
        let file = self.log.disk.edit(&segment.path)?;
        self.log.disk.sync_folder(folder)?;
        Ok(Active { file, segment })
    }

    /// Writes and syncs the first of the pending puts, and says how many.
    fn write_group(&mut self, Active { file, segment }: &mut Active) -> io::Result<usize> {
        // A disk that is nearly full may have space for one put but not for all.
        let budget = if self.fault.is_some() { 0 } else { GROUP_BYTES };
        let limit = self.log.layout.segment_bytes.min(segment.length + budget);
        let (buffer, mut count) = (&mut self.buffer, 0);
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
                    true => (Kind::Put, &put.change),
                    false => (Kind::Part, &Change::None),
                };
                let label = Label { kind, number: segment.events.end, events: part.len() as u32 };
                label.frame((segment.serial, segment.length), buffer, |out| {
                    change.encode(out);
                    part.encode(out);
                });
                segment.events.end = label.end();
                if buffer.len() >= WRITE_BYTES {
                    flush(buffer, segment)?;
                }
                if kind == Kind::Put {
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

    /// Shows the first `count` pending puts to the sinks, and answers them.
    fn publish(&mut self, segment: &Segment, count: usize) {
        self.syncs.increment();
        self.log.room.waive_event_limit(false);
        let mut state = self.log.state.lock();
        state.arriving -= segment.events.end - self.tail.end;
        (state.end, self.tail.end) = (segment.events.end, segment.events.end);
        state.segments.insert(segment.serial, segment.clone());
        self.log.count_kept(&state);
        drop(state);
        let mut bytes = 0;
        for put in self.pending.drain(..count) {
            self.log.marks.lock().apply(put.change);
            bytes += put.bytes;
            put.token.release();
            let _ = put.synced.send(());
        }
        self.log.room.free(Load { events: 0, bytes });
        self.log.context.wake_sinks();
    }

    /// Holds the sources back while the disk fails or has no space for them.
    fn regulate(&mut self, error: Option<&io::Error>) {
        let earlier = self.fault.take();
        let fault = error.map(io::Error::to_string).or_else(|| self.shortage());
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
        self.blocked = self.fault.is_some() || stored >= self.log.layout.most_bytes;
        self.log.room.set_blocked(self.blocked);
        if self.blocked {
            // Only a segment that has ended can be deleted.
            self.active = None;
        }
    }

    fn shortage(&self) -> Option<String> {
        let least = self.log.layout.least_free_bytes;
        let is_short = |folder| self.log.disk.free_bytes(folder).is_ok_and(|free| free < least);
        let folder = self.log.layout.folders.iter().find(|folder| is_short(folder))?;
        Some(format!("{folder:?} has less than `minimumRequiredSpace` ({least} bytes) free"))
    }
}
