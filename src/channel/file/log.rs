//! What a channel's sources, sinks and two threads share.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::appender::Appender;
use super::committer::Committer;
use super::positions::{Change, Checkpoint, Marks, Takes};
use super::ranges::Ranges;
use super::reader::Reader;
use super::segment::{Place, Segment};
use super::survey::Survey;
use crate::channel::{ChannelContext, Commit, Ledger, Load, Room, Take, TakeId};
use crate::counters::{DROPPED, KEPT};
use crate::event::{Batch, BoxError, Cursor, Mark, Token};
use crate::lifecycle::Monitor;
use crate::storage::Disk;

/// Where a log lies, and how much of the disk it may take.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) folders: Vec<PathBuf>,
    pub(super) segment_bytes: u64,
    pub(super) most_bytes: u64,
    pub(super) least_free_bytes: u64,
}

pub(super) struct Log {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) layout: Layout,
    pub(super) context: ChannelContext,
    /// Counts events until they are taken, and their memory until they are synced.
    pub(super) room: Arc<Room>,
    /// Locked before `state`, and held while reading.
    reader: Mutex<Reader>,
    /// Never held during I/O.
    pub(super) state: Mutex<State>,
    /// Only those that are durable, since sources skip what lies before them.
    pub(super) marks: Mutex<Marks>,
    pub(super) wake_appender: Condvar,
    pub(super) wake_committer: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    /// Puts that the appender has not seen yet.
    pub(super) puts: Vec<Put>,
    /// Events that are put but not yet synced.
    pub(super) arriving: u64,
    /// The number after the last synced event.
    pub(super) end: u64,
    pub(super) segments: BTreeMap<u64, Segment>,
    pub(super) sealed: Checkpoint,
    /// Includes commits that are not saved yet. They are never undone, so a sink that cuts its
    /// file back to a cursor from here keeps all that a restart could count as delivered.
    pub(super) takes: Takes,
    /// Those who wait for `takes` to be saved.
    pub(super) commits: Vec<oneshot::Sender<()>>,
    pub(super) committer_has_work: bool,
    /// Events that are done, or in an open take.
    pub(super) hidden: Ranges,
    pub(super) open: BTreeMap<TakeId, OpenTake>,
    pub(super) closed: bool,
}

pub(super) struct Put {
    pub(super) batch: Batch,
    pub(super) change: Change,
    pub(super) token: Token,
    /// Its share of the room's bytes.
    pub(super) bytes: u64,
    pub(super) synced: oneshot::Sender<()>,
}

pub(super) struct OpenTake {
    pub(super) events: Range<u64>,
    /// Where to read it again after a rollback.
    pub(super) place: Place,
    pub(super) written: bool,
}

impl OpenTake {
    pub(super) fn count(&self) -> u64 {
        self.events.end - self.events.start
    }
}

impl Log {
    /// Recovers from whatever happened last. The caller drives the appender and the committer.
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        layout: Layout,
        room: Arc<Room>,
        context: ChannelContext,
    ) -> io::Result<(Arc<Self>, Appender, Committer)> {
        let survey = Survey::of(&*disk, &layout.folders)?;
        settle_tail(&*disk, &survey, context.monitor())?;
        let Survey { segments, sealed, tail, marks, takes, .. } = survey;
        let registers = (survey.saved_marks.edit(&*disk)?, survey.saved_takes.edit(&*disk)?);
        survey.census.renew(&*disk, &layout.folders)?;
        layout.folders.iter().try_for_each(|folder| disk.sync_folder(folder))?;

        room.occupy(Load { events: takes.done.missing(0..tail.end), bytes: 0 });
        let (end, hidden) = (tail.end, takes.done.clone());
        let state = State { end, segments, sealed, takes, hidden, ..State::default() };
        let log = Arc::new(Self {
            disk,
            layout,
            context,
            room,
            reader: Mutex::default(),
            state: Mutex::new(State { committer_has_work: true, ..state }),
            marks: Mutex::new(marks),
            wake_appender: Condvar::new(),
            wake_committer: Condvar::new(),
        });
        log.report_loss(survey.vanished, "their files are missing");
        let appender = Appender::new(log.clone(), registers.0, tail);
        Ok((log.clone(), appender, Committer::new(log, registers.1)))
    }

    /// Queues a put whose events, and `bytes`, already occupy the room.
    pub(super) fn put(&self, batch: Batch, change: Change, token: Token, bytes: u64) -> Commit {
        let (synced, answer) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.closed {
            state.arriving += batch.len() as u64;
            state.puts.push(Put { batch, change, token, bytes, synced });
            self.wake_appender.notify_one();
        }
        answered(answer)
    }

    /// Puts, whatever the channel's capacity, and blocks until the sync. It is for a start.
    pub(super) fn store(&self, batch: Batch, change: Change) -> Result<(), BoxError> {
        /// How long the disk may fail.
        const PATIENCE: Duration = Duration::from_secs(60);
        const PAUSE: Duration = Duration::from_micros(500);
        self.room.occupy(Load { events: batch.len() as u64, bytes: 0 });
        let mut commit = self.put(batch, change, Token::default(), 0);
        for _ in 0..PATIENCE.div_duration_f32(PAUSE) as u32 {
            if let Some(outcome) = (&mut commit).now_or_never() {
                return outcome;
            }
            std::thread::sleep(PAUSE);
        }
        Err("cannot store the backlog that it takes over; free some space and start again".into())
    }

    pub(super) fn take(&self, limit: usize) -> io::Result<Option<Take>> {
        let take = self.reader.lock().take(self, limit);
        // A sink that finds nothing is waiting for a sync, which a small `capacity` must not keep small.
        self.room.waive_event_limit(matches!(take, Ok(None)));
        take
    }

    pub(super) fn written(&self, take: TakeId) {
        if let Some(take) = self.state.lock().open.get_mut(&take) {
            take.written = true;
        }
    }

    pub(super) fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        let (saved, answer) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.closed {
            for take in takes {
                if let Some(take) = state.open.remove(&take) {
                    state.takes.done.insert(take.events);
                }
            }
            state.takes.cursors.extend(cursor.map(|cursor| (sink.to_owned(), cursor)));
            state.commits.push(saved);
            self.call_committer(&mut state);
        }
        answered(answer)
    }

    pub(super) fn roll_back(&self, takes: Vec<TakeId>) {
        self.reader.lock().roll_back(self, takes);
    }

    pub(super) fn backlog(&self) -> u64 {
        let state = self.state.lock();
        let written = state.open.values().filter(|take| take.written && !state.closed);
        let gone = state.takes.done.count() + written.map(OpenTake::count).sum::<u64>();
        state.arriving + state.end - gone
    }

    /// Refuses further work, and lets the threads end once they have done what is queued.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.count_kept(&state);
        self.wake_appender.notify_one();
        self.wake_committer.notify_one();
    }

    /// Tells the agent what is on disk, in case the close fails or does not end in time.
    pub(super) fn count_kept(&self, state: &State) {
        if state.closed {
            self.context.monitor().counter(KEPT).set(state.end - state.takes.done.count());
        }
    }

    pub(super) fn call_committer(&self, state: &mut State) {
        state.committer_has_work = true;
        self.wake_committer.notify_one();
    }

    pub(super) fn report_loss(&self, events: u64, cause: &str) {
        if events > 0 {
            let monitor = self.context.monitor();
            monitor.counter(DROPPED).add(events as usize);
            let message = format_args!("{events} events are lost: {cause}");
            monitor.report("events.damaged", events as usize, message);
        }
    }
}

impl Ledger for Log {
    fn marks(&self, source: &str) -> Vec<Mark> {
        let marks = self.marks.lock();
        marks.iter().filter(|(owner, _)| *owner == source).map(|(_, mark)| mark.clone()).collect()
    }

    fn offset(&self, source: &str, stream: &str) -> Option<u64> {
        self.marks.lock().get(source, stream).map(|mark| mark.offset)
    }

    fn forget(&self, source: &str, stream: &str) {
        let change = Change::Forget(source.into(), stream.into());
        // At once, or a new stream of the same name would be skipped.
        self.marks.lock().apply(change.clone());
        drop(self.put(Batch::default(), change, Token::default(), 0));
    }

    fn cursor(&self, sink: &str) -> Option<Cursor> {
        self.state.lock().takes.cursors.get(sink).cloned()
    }
}

fn answered(answer: oneshot::Receiver<()>) -> Commit {
    Box::pin(async { Ok(answer.await.map_err(|_| "the channel closed before it could write")?) })
}

/// Cuts a torn tail off the unsealed segment, and syncs what a killed process left unsynced.
fn settle_tail(disk: &dyn Disk, survey: &Survey, monitor: &Monitor) -> io::Result<()> {
    let Some((_, segment)) = survey.segments.range(survey.sealed.serial..).next_back() else {
        return Ok(());
    };
    let file = disk.edit(&segment.path)?;
    if !survey.torn.is_empty() {
        let bytes = survey.torn.end - survey.torn.start;
        // Nothing in it was acknowledged, so a disk too full for the copy is no reason to stop.
        let _ = segment.set_aside(disk, survey.torn.clone());
        file.truncate(segment.length)?;
        let message =
            format_args!("cut {bytes} bytes of an unfinished write off {:?}", segment.path);
        monitor.report("bytes.torn", bytes as usize, message);
    }
    file.sync()
}
