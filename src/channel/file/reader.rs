//! Hands out the oldest events that are neither done nor taken.
//!
//! No error says whether it will pass. So events that the disk keeps refusing are not given up but
//! *parked*: the reader holds them as takes of its own, and puts them back when they can be read.

use std::io;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::log::{Log, OpenTake, State};
use super::segment::{Place, Segment, SegmentReader};
use crate::channel::{Load, Take, TakeId};
use crate::event::Batch;

/// How long a refused read holds up the events behind it, for the sake of their order.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// The pause between looks at parked events. A bad sector can take seconds to answer.
pub(super) const REVISIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Reader {
    /// Every event before it is hidden, or in `frame`.
    place: Place,
    /// The file of `place`.
    file: Option<SegmentReader>,
    /// The frame that is being handed out, and where it begins.
    frame: Option<(Place, Batch)>,
    /// The event whose read fails, and since when.
    refused: Option<(u64, Instant)>,
    parked: Vec<(TakeId, Place)>,
    next_visit: Option<Instant>,
    failed: bool,
}

impl Reader {
    pub(super) fn take(&mut self, log: &Log, limit: usize) -> io::Result<Option<Take>> {
        if self.next_visit.is_some_and(|due| due <= Instant::now()) {
            self.visit_parked(log);
        }
        let take = self.read_on(log, limit);
        let failed = take.is_err() || !self.parked.is_empty();
        if std::mem::replace(&mut self.failed, failed) && !failed {
            log.context.monitor().recover();
        }
        take
    }

    pub(super) fn roll_back(&mut self, log: &Log, takes: impl IntoIterator<Item = TakeId>) {
        let mut state = log.state.lock();
        for take in takes {
            if let Some(take) = state.open.remove(&take) {
                log.room.occupy(Load { events: take.count(), bytes: 0 });
                state.hidden.remove(take.events);
                let from = self.frame.take().map_or(self.place, |(place, _)| place);
                (self.place, self.file) = (from.min(take.place), None);
            }
        }
    }

    fn read_on(&mut self, log: &Log, limit: usize) -> io::Result<Option<Take>> {
        loop {
            if let Some(take) = self.take_from_frame(log, limit) {
                return Ok(Some(take));
            }
            self.frame = None;
            let Some(segment) = self.unread_segment(log) else {
                // An open file would keep its space after it is deleted.
                self.file = None;
                return Ok(None);
            };
            let start = self.place;
            match self.read(log, &segment) {
                Ok(Some(batch)) => self.frame = Some((start, batch)),
                Ok(None) => give_up(log, &segment, start..self.place),
                Err(error) => self.pass_over(log, &segment, error)?,
            }
            self.refused.take_if(|(event, _)| (start.event..self.place.event).contains(event));
        }
    }

    fn read(&mut self, log: &Log, segment: &Segment) -> io::Result<Option<Batch>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SegmentReader::open(&*log.disk, segment)?),
        };
        file.read(segment, &mut self.place)
    }

    /// Parks the events that a read failed on, or gives the error back if it is too early for that.
    fn pass_over(&mut self, log: &Log, segment: &Segment, error: io::Error) -> io::Result<()> {
        let (start, now) = (self.place, Instant::now());
        // A handle can go stale where a new one works.
        self.file = None;
        let end = segment.next_readable(&*log.disk, start);
        let mut state = log.state.lock();
        let wanted: Vec<_> = state.hidden.gaps(start.event..end.event).collect();
        if let Some(first) = wanted.first() {
            let earlier = self.refused.filter(|(event, _)| *event == first.start);
            let (_, since) = *self.refused.insert(earlier.unwrap_or((first.start, now)));
            if now < since + PATIENCE {
                return Err(error);
            }
            self.parked
                .extend(wanted.into_iter().map(|run| (hold(log, &mut state, run, start), start)));
            self.next_visit.get_or_insert(now + REVISIT);
            drop(state);
            self.count_parked(log);
            let fault = format_args!("{error}; those events stay on disk, and later ones go first");
            log.context.monitor().fault(fault);
        }
        self.place = end;
        Ok(())
    }

    fn visit_parked(&mut self, log: &Log) {
        let is_readable = |&mut (_, mut place): &mut (TakeId, Place)| {
            let segment = log.state.lock().segments.get(&place.serial).cloned();
            segment.is_none_or(|segment| {
                let file = SegmentReader::open(&*log.disk, &segment);
                file.and_then(|mut file| file.read(&segment, &mut place)).is_ok()
            })
        };
        let readable: Vec<_> = self.parked.extract_if(.., is_readable).collect();
        self.roll_back(log, readable.into_iter().map(|(take, _)| take));
        self.next_visit = (!self.parked.is_empty()).then(|| Instant::now() + REVISIT);
        self.count_parked(log);
    }

    fn count_parked(&self, log: &Log) {
        let state = log.state.lock();
        let takes = self.parked.iter().filter_map(|(take, _)| state.open.get(take));
        log.context.monitor().counter("events.unreadable").set(takes.map(OpenTake::count).sum());
    }

    fn take_from_frame(&self, log: &Log, limit: usize) -> Option<Take> {
        let (place, batch) = self.frame.as_ref()?;
        let mut state = log.state.lock();
        let free = state.hidden.gaps(place.event..place.event + batch.len() as u64).next()?;
        let events = free.start..free.start + (free.end - free.start).min(limit.max(1) as u64);
        let id = hold(log, &mut state, events.clone(), *place);
        drop(state);
        Some(Take::new(id, place.slice(batch, events)))
    }

    /// Moves on to the first segment that has events past the place.
    fn unread_segment(&mut self, log: &Log) -> Option<Segment> {
        let state = log.state.lock();
        let mut segments = state.segments.range(self.place.serial..).map(|(_, segment)| segment);
        let segment = segments
            .find(|segment| segment.events.end > segment.events.start.max(self.place.event))?;
        if self.place < segment.start() {
            (self.place, self.file) = (segment.start(), None);
        }
        Some(segment.clone())
    }
}

/// Opens a take of `events`, which can be read from `place` on.
fn hold(log: &Log, state: &mut State, events: Range<u64>, place: Place) -> TakeId {
    let (id, take) = (TakeId(events.start), OpenTake { events, place, written: false });
    log.room.free(Load { events: take.count(), bytes: 0 });
    state.hidden.insert(take.events.clone());
    state.open.insert(id, take);
    id
}

/// Sets damaged bytes aside, and counts their events as done.
fn give_up(log: &Log, segment: &Segment, Range { start, end }: Range<Place>) {
    let lost: Vec<_> = log.state.lock().hidden.gaps(start.event..end.event).collect();
    if lost.is_empty() {
        return;
    }
    let copy = match segment.set_aside(&*log.disk, start.offset..end.offset) {
        Ok(path) => format!("what is left of them is in {path:?}"),
        Err(error) => format!("no copy was kept ({error})"),
    };
    let events = lost.iter().map(|range| range.end - range.start).sum();
    log.report_loss(events, &format!("{:?} is damaged, and {copy}", segment.path));
    log.room.free(Load { events, bytes: 0 });
    let mut state = log.state.lock();
    for range in lost {
        state.hidden.insert(range.clone());
        state.takes.done.insert(range);
    }
    log.call_committer(&mut state);
}
