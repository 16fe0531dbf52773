//! Hands out the oldest events that are neither done nor taken.

use std::io;
use std::ops::Range;

use super::log::{Log, OpenTake};
use super::segment::{Place, Segment, SegmentReader};
use crate::channel::{Load, Take, TakeId};
use crate::event::Batch;

#[derive(Default)]
pub(super) struct Reader {
    /// Every event before it is hidden, or in `frame`.
    place: Place,
    /// The file of `place`.
    file: Option<SegmentReader>,
    /// The frame that is being handed out, and where it begins.
    frame: Option<(Place, Batch)>,
    failed: bool,
}

impl Reader {
    pub(super) fn take(&mut self, log: &Log, limit: usize) -> io::Result<Option<Take>> {
        let take = self.read_on(log, limit);
        if std::mem::replace(&mut self.failed, take.is_err()) && take.is_ok() {
            log.context.monitor().recover();
        }
        take
    }

    pub(super) fn rewind(&mut self, to: Place) {
        let from = self.frame.take().map_or(self.place, |(place, _)| place);
        (self.place, self.file) = (from.min(to), None);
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
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(SegmentReader::open(&*log.disk, &segment)?),
            };
            let start = self.place;
            match file.read(&segment, &mut self.place)? {
                Some(batch) => self.frame = Some((start, batch)),
                None => give_up(log, &segment, start..self.place),
            }
        }
    }

    fn take_from_frame(&self, log: &Log, limit: usize) -> Option<Take> {
        let (place, batch) = self.frame.as_ref()?;
        let mut state = log.state.lock();
        let free = state.hidden.gaps(place.event..place.event + batch.len() as u64).next()?;
        let count = (free.end - free.start).min(limit.max(1) as u64);
        let (id, events) = (TakeId(free.start), free.start..free.start + count);
        state.hidden.insert(events.clone());
        state.open.insert(id, OpenTake { events: events.clone(), place: *place, written: false });
        drop(state);
        log.room.free(Load { events: count, bytes: 0 });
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
