//! Puts a command's events with marks, follows how far they are safe, and saves that position.

use std::future::pending;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::position::{Kind, Position, Tracker};
use crate::codec::Frames;
use crate::event::{Batch, BoxError, DeliveryError, Mark, Token};
use crate::lifecycle::Outage;
use crate::metrics::REWINDS;
use crate::source::positions::{Loaded, Saver, Store, decode, encode};
use crate::source::{PollContext, ResumePoint, SourceContext};

const FILE_NAME: &str = "cursor.json";
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a position that is not saved yet is looked at.
const SAVE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A place in the stream, as the position file and each mark's note hold it.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct Record {
    /// The nanosecond at which the stream began, so a later stream has a higher one.
    stream: u64,
    kind: Kind,
    /// The CRC-32 of the stream's first event.
    first: u32,
    /// The number of events so far.
    offset: u64,
    position: Position,
}

impl Record {
    /// The start of a stream that is later than the stream `after`.
    fn begin(kind: Kind, after: u64) -> Self {
        let now = UNIX_EPOCH.elapsed().map_or(0, |now| now.as_nanos() as u64);
        let stream = now.max(after.saturating_add(1));
        Self { stream, kind, first: 0, offset: 0, position: Position::default() }
    }

    fn order(&self) -> (u64, u64) {
        (self.stream, self.offset)
    }

    fn mark(&self) -> Mark {
        let note = encode(self).unwrap_or_default();
        Mark::new(format!("cursor-{}", self.stream), self.offset).with_note(note)
    }
}

/// What some durable channels already have of the events that are to be read next.
struct Lead {
    furthest: Record,
    /// The offsets at which a batch must end, so that those channels are skipped up to there.
    cuts: Vec<u64>,
}

/// The position that a source leaves to its successor, which may have no file to read it from.
#[derive(Default)]
struct Handover(Mutex<Option<Record>>);

pub(in crate::source::exec) struct Checkpoint {
    context: PollContext,
    kind: Kind,
    /// How far events have been put.
    head: Record,
    lead: Option<Lead>,
    /// How far they are safe.
    safe: Option<Record>,
    /// Counts the changes of `safe`.
    revision: usize,
    /// Unset without a state folder.
    saver: Option<Saver<Store>>,
    save_failure: Option<Outage>,
    /// Whether `head` can be trusted. It cannot before the first run, or after one that panicked.
    has_head: bool,
}

impl Checkpoint {
    /// Takes over the position of the source's name, once no predecessor can move it.
    pub(super) async fn open(kind: Kind, context: &SourceContext) -> Result<Self, BoxError> {
        context.predecessors_ended().await;
        let mut safe = context.sender.env().handover.get::<Handover>().0.lock().clone();
        let mut saver = None;
        if let Some(folder) = context.state_dir() {
            let (path, monitor) = (folder.join(FILE_NAME), context.monitor.clone());
            let load = move || {
                let store = Store::open(path)?;
                io::Result::Ok((store.load(&monitor)?, store))
            };
            let (loaded, store) = spawn_blocking(load).await??;
            if let Loaded::Good(saved) = loaded {
                safe = safe.into_iter().chain([saved]).max_by_key(Record::order);
            }
            saver = Some(Saver::new(store, SAVE_INTERVAL));
        }
        let context = PollContext::new(context.clone());
        context.adopt_marks();
        Ok(Self {
            context,
            kind,
            head: Record::begin(kind, 0),
            lead: None,
            safe,
            revision: 0,
            saver,
            save_failure: None,
            has_head: false,
        })
    }

    /// The position after the last event that was put, or the safe one if a put has failed since.
    pub(super) async fn begin_run(&mut self) -> Result<Position, BoxError> {
        self.advance();
        if !self.has_head || self.has_failed() {
            self.settle().await;
            self.advance();
            if self.has_failed() {
                self.context.monitor.counter(REWINDS).increment();
            }
            self.recover().map_err(|it| format!("cannot read its position in a channel: {it}"))?;
            self.context.progress.rewind();
            self.context.begin_epoch();
        }
        self.has_head = false;
        Ok(self.head.position.clone())
    }

    pub(super) fn end_run(&mut self) {
        self.has_head = true;
    }

    /// Whether some events did not become safe, so that the command has to print them again.
    fn has_failed(&self) -> bool {
        self.context.progress.is_broken()
    }

    /// Takes the next batch to put, from the event `start` on, and moves the position past it.
    pub(in crate::source::exec) fn next_batch(
        &mut self,
        tracker: &mut Tracker,
        frames: &Frames,
        start: usize,
    ) -> Option<(Batch, Mark)> {
        let first = frames.batch.get(start)?;
        if self.head.offset == 0 {
            let first = crc32fast::hash(first.body());
            // Without a position a command may begin anywhere, and the channels' lead is then void.
            if self.lead.take_if(|lead| lead.furthest.first != first).is_some() {
                self.head = Record::begin(self.kind, self.head.stream);
            }
            self.head.first = first;
        }
        let mut end = frames.batch.len();
        if let Some(Lead { furthest, cuts }) = &self.lead {
            for index in start..frames.batch.len() {
                tracker.advance(frames, index..index + 1);
                self.head.offset += 1;
                // The command may have lost some of the lines before this one meanwhile.
                if *tracker.position() == furthest.position {
                    self.head.offset = furthest.offset;
                }
                if cuts.contains(&self.head.offset) {
                    end = index + 1;
                    break;
                }
            }
            self.lead.take_if(|lead| self.head.offset >= lead.furthest.offset);
        } else {
            tracker.advance(frames, start..end);
            self.head.offset += (end - start) as u64;
        }
        self.head.position.clone_from(tracker.position());
        let mut batch = frames.batch.clone().split_to(end);
        let _ = batch.split_to(start);
        Some((batch, self.head.mark()))
    }

    /// Resolves once the channels have room for the batch. `token` is released when it is safe.
    pub(in crate::source::exec) async fn put(
        &mut self,
        batch: Batch,
        mark: Mark,
        token: Token,
    ) -> Result<(), DeliveryError> {
        self.context.put_marked_with(batch, mark, token).await
    }

    /// Saves the position as it becomes safe, and resolves only if a batch fails. Cancel-safe.
    pub(in crate::source::exec) async fn maintain(&mut self) {
        loop {
            self.advance();
            let is_saved = self.save_if_due();
            if self.has_failed() {
                return;
            }
            tokio::select! {
                true = self.context.progress.settle_one() => {}
                () = sleep(SAVE_CHECK_INTERVAL), if !is_saved => {}
                else => pending().await,
            }
        }
    }

    /// Waits until each batch is safe, or has failed.
    pub(super) async fn settle(&mut self) {
        while self.context.progress.settle_one().await {}
    }

    /// Saves the position that is safe by now, and unlocks its file.
    pub(super) async fn close(&mut self) {
        self.advance();
        let (saver, revision) = (self.saver.take(), self.revision);
        let Some(safe) = self.safe.clone() else { return };
        *self.context.sender.env().handover.get::<Handover>().0.lock() = Some(safe.clone());
        let Some(mut saver) = saver else { return };
        let saved = spawn_blocking(move || saver.save_now(revision, |store| store.save(safe)));
        let saved = saved.await.unwrap_or_else(|panic| Err(panic.into()));
        self.note_save(saved);
    }

    fn advance(&mut self) {
        let marks = self.context.progress.take_reached();
        let records = marks.iter().filter_map(|mark| decode(&mark.note).ok()?);
        if let Some(record) = records.max_by_key(Record::order) {
            self.set_safe(record);
        }
    }

    fn set_safe(&mut self, record: Record) {
        self.safe = Some(record);
        self.revision += 1;
    }

    /// Begins a save if one is due, and says whether the file is up to date.
    fn save_if_due(&mut self) -> bool {
        if let Some(saved) = self.saver.as_mut().and_then(Saver::outcome) {
            self.note_save(saved);
        }
        let (Some(saver), Some(safe)) = (&mut self.saver, &self.safe) else { return true };
        let is_saved = saver.saved_revision() == self.revision;
        if !is_saved && saver.is_due() {
            let safe = safe.clone();
            saver.begin(self.revision, move |store| store.save(safe));
        }
        is_saved
    }

    fn note_save(&mut self, saved: io::Result<()>) {
        match (saved, self.save_failure.take()) {
            (Ok(()), Some(failure)) => failure.end(),
            (Ok(()), None) => {}
            (Err(error), failure) => {
                let fault = || format!("cannot save its position, so lines may repeat: {error}");
                self.save_failure = failure.or_else(|| Some(self.context.monitor.outage(fault())));
            }
        }
    }

    /// Goes back to the safe position, or forward to what all required channels have.
    fn recover(&mut self) -> io::Result<()> {
        let mut points: Vec<(Record, ResumePoint)> = Vec::new();
        for point in self.context.resume_points() {
            points.extend(decode(&point.mark.note)?.map(|furthest| (furthest, point)));
        }
        let records = || self.safe.iter().chain(points.iter().map(|(furthest, _)| furthest));
        let newest = records().max_by_key(|record| record.stream);
        let mut head = match newest {
            Some(newest) if newest.kind == self.kind => {
                let safe = self.safe.clone().filter(|safe| safe.stream == newest.stream);
                safe.unwrap_or(Record { offset: 0, position: Position::default(), ..*newest })
            }
            Some(newest) => {
                self.context.monitor.warn("starts over, since its cursor is now of another kind");
                Record::begin(self.kind, newest.stream)
            }
            None => Record::begin(self.kind, 0),
        };
        self.lead = None;
        for (furthest, point) in points {
            if furthest.stream != head.stream {
                self.context.forget(&point.mark.stream);
                continue;
            }
            if point.offset > head.offset
                && let Some(stored) = decode::<Record>(&point.note)?
            {
                head = stored.clone();
                self.set_safe(stored);
            }
            if furthest.offset > head.offset {
                self.lead = Some(Lead { furthest, cuts: point.cuts });
            }
        }
        self.head = head;
        Ok(())
    }
}
