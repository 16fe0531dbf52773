//! Hands out the oldest events that are neither done nor taken.
//!
//! A read error does not say whether it is permanent, so events that keep failing to read are not
//! dropped but *parked*: the reader holds them as its own takes, and rolls those back once the
//! events can be read.

use std::io;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::log::{Log, OpenTake, State};
use super::segment::{Position, Segment, SegmentReader};
use crate::channel::{Take, TakeId, Usage};
use crate::event::Batch;
use crate::metrics::UNREADABLE;

/// How long a failing read is retried before its events are parked. Later events wait for that
/// long, so that a brief fault does not change the order.
pub(super) const PARK_AFTER: Duration = Duration::from_secs(30);
/// How often parked events are retried. It is long because reading a bad sector can take seconds.
pub(super) const PARKED_RETRY_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Reader {
    /// The read position. Every event before it is done, in an open take, or in `frame`.
    position: Position,
    /// The open segment that `position` points into.
    file: Option<SegmentReader>,
    /// The frame that is being handed out, and where it begins.
    frame: Option<(Position, Batch)>,
    /// The event whose read fails, and since when.
    failing_since: Option<(u64, Instant)>,
    parked: Vec<(TakeId, Position)>,
    next_parked_retry: Option<Instant>,
    failed: bool,
}

impl Reader {
    pub(super) fn take(&mut self, log: &Log, limit: usize) -> io::Result<Option<Take>> {
        if self.next_parked_retry.is_some_and(|due| due <= Instant::now()) {
            self.retry_parked(log);
        }
        let take = self.read_next(log, limit);
        let failed = take.is_err() || !self.parked.is_empty();
        if self.failed && !failed {
            log.context.monitor().recover();
        }
        self.failed = failed;
        take
    }

    pub(super) fn roll_back(&mut self, log: &Log, takes: impl IntoIterator<Item = TakeId>) {
        let mut state = log.state.lock();
        for take in takes {
            if let Some(take) = state.open.remove(&take) {
                state.queued.merge(log.capacity.overdraw(Usage::events(take.count())));
                state.unavailable.remove(take.events);
                let from = self.frame.take().map_or(self.position, |(position, _)| position);
                self.position = from.min(take.position);
                self.file = None;
            }
        }
    }

    fn read_next(&mut self, log: &Log, limit: usize) -> io::Result<Option<Take>> {
        loop {
            if let Some(take) = self.take_from_frame(log, limit) {
                return Ok(Some(take));
            }
            self.frame = None;
            let Some(segment) = self.unread_segment(log) else {
                // Holding the segment open would keep its disk space in use after it is deleted.
                self.file = None;
                return Ok(None);
            };
            let start = self.position;
            let mut read = self.read(log, &segment);
            if let Ok(None) = read {
                // Events are given up only if a second look, at a file that is in its place, fails.
                self.position = start;
                self.file = None;
                if ask_appender_to_restore(log, &segment) {
                    return Ok(None);
                }
                log.folders.restore()?;
                read = self.read(log, &segment);
            }
            match read {
                Ok(Some(mut batch)) => {
                    log.state.lock().takes.add_missing_ids(&mut batch, start.event);
                    self.frame = Some((start, batch));
                }
                Ok(None) => skip_damaged(log, &segment, start..self.position),
                Err(error) => self.park(log, &segment, error)?,
            }
            self.failing_since
                .take_if(|(event, _)| (start.event..self.position.event).contains(event));
        }
    }

    fn read(&mut self, log: &Log, segment: &Segment) -> io::Result<Option<Batch>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SegmentReader::open(&*log.disk, segment)?),
        };
        file.read(segment, &mut self.position)
    }

    /// Parks the events that a read failed on, or returns the error until [`PARK_AFTER`] has passed.
    fn park(&mut self, log: &Log, segment: &Segment, error: io::Error) -> io::Result<()> {
        let start = self.position;
        let now = Instant::now();
        // The next read reopens the segment, in case the file handle has gone stale.
        self.file = None;
        let end = segment.next_readable(&*log.disk, start);
        let mut state = log.state.lock();
        let wanted: Vec<_> = state.unavailable.gaps(start.event..end.event).collect();
        if let Some(first) = wanted.first() {
            let earlier = self.failing_since.filter(|(event, _)| *event == first.start);
            let (_, since) = *self.failing_since.insert(earlier.unwrap_or((first.start, now)));
            if now < since + PARK_AFTER {
                return Err(error);
            }
            for events in wanted {
                self.parked.push((open_take(&mut state, events, start), start));
            }
            self.next_parked_retry.get_or_insert(now + PARKED_RETRY_INTERVAL);
            drop(state);
            self.count_parked(log);
            let fault = format_args!("{error}; those events stay on disk, and later ones go first");
            log.context.monitor().fault(fault);
        }
        self.position = end;
        Ok(())
    }

    fn retry_parked(&mut self, log: &Log) {
        let is_readable = |&mut (_, mut position): &mut (TakeId, Position)| {
            let segment = log.state.lock().segments.get(&position.serial).cloned();
            segment.is_none_or(|segment| {
                let file = SegmentReader::open(&*log.disk, &segment);
                file.and_then(|mut file| file.read(&segment, &mut position)).is_ok()
            })
        };
        let readable: Vec<_> = self.parked.extract_if(.., is_readable).collect();
        self.roll_back(log, readable.into_iter().map(|(take, _)| take));
        self.next_parked_retry =
            (!self.parked.is_empty()).then(|| Instant::now() + PARKED_RETRY_INTERVAL);
        self.count_parked(log);
    }

    fn count_parked(&self, log: &Log) {
        let state = log.state.lock();
        let takes = self.parked.iter().filter_map(|(take, _)| state.open.get(take));
        log.context.monitor().counter(UNREADABLE).set(takes.map(OpenTake::count).sum());
    }

    fn take_from_frame(&self, log: &Log, limit: usize) -> Option<Take> {
        let (position, batch) = self.frame.as_ref()?;
        let mut state = log.state.lock();
        let free =
            state.unavailable.gaps(position.event..position.event + batch.len() as u64).next()?;
        let events = free.start..free.start + (free.end - free.start).min(limit.max(1) as u64);
        let id = open_take(&mut state, events.clone(), *position);
        drop(state);
        Some(Take::new(id, position.slice(batch, events)))
    }

    /// Moves on to the first segment that has events past the read position.
    fn unread_segment(&mut self, log: &Log) -> Option<Segment> {
        let state = log.state.lock();
        let mut segments = state.segments.range(self.position.serial..).map(|(_, segment)| segment);
        let segment = segments
            .find(|segment| segment.events.end > segment.events.start.max(self.position.event))?;
        if self.position < segment.start() {
            self.position = segment.start();
            self.file = None;
        }
        Some(segment.clone())
    }
}

/// If the appender has `segment` open, asks it to restore and end it, which wakes the sinks.
fn ask_appender_to_restore(log: &Log, segment: &Segment) -> bool {
    let mut state = log.state.lock();
    let is_open = state.appending == Some(segment.serial) && !state.closed;
    if is_open {
        state.segment_is_suspect = true;
        log.wake_appender.notify_one();
    }
    is_open
}

/// Opens a take of `events`, which can be read from `position` on.
fn open_take(state: &mut State, events: Range<u64>, position: Position) -> TakeId {
    let id = TakeId(events.start);
    let take = OpenTake { events, position, written: false };
    state.queued.release(Usage::events(take.count()));
    state.unavailable.insert(take.events.clone());
    state.open.insert(id, take);
    id
}

/// Keeps a copy of damaged bytes, reports their events as lost, and marks them as done.
fn skip_damaged(log: &Log, segment: &Segment, Range { start, end }: Range<Position>) {
    let lost: Vec<_> = log.state.lock().unavailable.gaps(start.event..end.event).collect();
    if lost.is_empty() {
        return;
    }
    let copy = match segment.copy_damaged(&*log.disk, start.offset..end.offset) {
        Ok(path) => format!("what is left of them is in {path:?}"),
        Err(error) => format!("no copy was kept ({error})"),
    };
    let events = lost.iter().map(|range| range.end - range.start).sum();
    log.report_loss(events, &format!("{:?} is damaged, and {copy}", segment.path));
    let mut state = log.state.lock();
    state.queued.release(Usage::events(events));
    for range in lost {
        state.unavailable.insert(range.clone());
        state.takes.done.insert(range);
    }
    log.notify_committer(&mut state);
}
