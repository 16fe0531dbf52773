//! The log's state, which the sources, the sinks, the appender and the committer share.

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
use super::folders::Folders;
use super::positions::{Boundary, MarkChange, Marks, Takes};
use super::ranges::Ranges;
use super::reader::Reader;
use super::recovery::Recovery;
use super::segment::{Position, Segment};
use crate::channel::{
    Capacity, ChannelContext, CheckpointStore, Commit, Permit, Take, TakeId, Usage,
};
use crate::event::{Batch, BoxError, Cursor, EventId, Mark, Token};
use crate::lifecycle::Monitor;
use crate::metrics::{BYTES_TORN, DAMAGED, DROPPED, FILES_RESTORED, KEPT};
use crate::storage::{Disk, DiskFile};

/// A log's folders, and its limits on disk space.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) folders: Vec<PathBuf>,
    pub(super) segment_bytes: u64,
    pub(super) max_bytes: u64,
    pub(super) min_free_bytes: u64,
}

pub(super) struct Log {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) folders: Folders,
    pub(super) layout: Layout,
    pub(super) context: ChannelContext,
    /// Counts events until they are taken, and their memory until they are synced.
    pub(super) capacity: Capacity,
    /// Locked before `state`, and held while reading.
    reader: Mutex<Reader>,
    /// Never held during I/O.
    pub(super) state: Mutex<State>,
    /// Holds only marks that are synced, because a source skips everything before its mark.
    pub(super) marks: Mutex<Marks>,
    pub(super) wake_appender: Condvar,
    pub(super) wake_committer: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    /// Puts that the appender has not seen yet.
    pub(super) puts: Vec<PendingPut>,
    /// The events' share of the capacity, from their put until their take.
    pub(super) queued: Permit,
    /// Events that are put but not yet synced.
    pub(super) unsynced: u64,
    /// The number after the last synced event.
    pub(super) end: u64,
    pub(super) segments: BTreeMap<u64, Segment>,
    pub(super) sealed: Boundary,
    /// The serial of the segment that the appender has open, or had until its last step.
    pub(super) appending: Option<u64>,
    /// Set if that segment may have lost its path. The appender then restores and ends it.
    pub(super) segment_is_suspect: bool,
    /// Includes commits that are not saved yet. They are never undone, so a sink that truncates
    /// its file to a cursor from here keeps all that a restart could count as delivered.
    pub(super) takes: Takes,
    /// The commits to acknowledge when `takes` is next saved.
    pub(super) commits: Vec<oneshot::Sender<()>>,
    pub(super) committer_has_work: bool,
    /// Asks the committer to see that its files are in place, which takes no save.
    pub(super) committer_must_check: bool,
    /// Events that are done, or in an open take.
    pub(super) unavailable: Ranges,
    pub(super) open: BTreeMap<TakeId, OpenTake>,
    pub(super) closed: bool,
}

pub(super) struct PendingPut {
    pub(super) batch: Batch,
    pub(super) change: MarkChange,
    pub(super) token: Token,
    /// The bytes of the channel's capacity that the put holds until it is synced.
    pub(super) permit: Permit,
    pub(super) synced: oneshot::Sender<()>,
}

pub(super) struct OpenTake {
    pub(super) events: Range<u64>,
    /// Where to read the events again after a rollback.
    pub(super) position: Position,
    pub(super) written: bool,
}

impl OpenTake {
    pub(super) fn count(&self) -> u64 {
        self.events.end - self.events.start
    }
}

impl Log {
    /// Opens the log, recovering from a crash if need be. The caller runs the appender and the
    /// committer.
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        folders: Folders,
        layout: Layout,
        capacity: Capacity,
        context: ChannelContext,
    ) -> io::Result<(Arc<Self>, Appender, Committer)> {
        let recovery = Recovery::scan(&*disk, &layout.folders)?;
        repair_tail(&*disk, &recovery, context.monitor())?;
        let Recovery { segments, sealed, tail, marks, mut takes, .. } = recovery;
        let marks_file = recovery.saved_marks.open_writable(&*disk)?;
        let mut takes_file = recovery.saved_takes.open_writable(&*disk)?;
        recovery.dir_markers.update(&*disk, &layout.folders)?;
        for folder in &layout.folders {
            disk.sync_folder(folder)?;
        }
        if takes.id_base.is_none() {
            takes.id_base = Some(EventId::random());
            // An id must be durable before a sink sees it.
            if !segments.is_empty() {
                takes_file.save(|out| takes.encode(out))?;
            }
        }

        let queued = capacity.overdraw(Usage::events(takes.done.missing(0..tail.end)));
        let unavailable = takes.done.clone();
        let state = State {
            end: tail.end,
            segments,
            sealed,
            takes,
            unavailable,
            queued,
            ..State::default()
        };
        let log = Arc::new(Self {
            disk,
            folders,
            layout,
            context,
            capacity,
            reader: Mutex::default(),
            state: Mutex::new(State { committer_has_work: true, ..state }),
            marks: Mutex::new(marks),
            wake_appender: Condvar::new(),
            wake_committer: Condvar::new(),
        });
        log.report_loss(recovery.vanished, "their files are missing");
        let appender = Appender::new(log.clone(), marks_file, tail);
        Ok((log.clone(), appender, Committer::new(log, takes_file)))
    }

    /// Queues a put for the appender.
    pub(super) fn put(
        &self,
        batch: Batch,
        change: MarkChange,
        token: Token,
        mut permit: Permit,
    ) -> Commit {
        let (synced, ack) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.closed {
            state.unsynced += batch.len() as u64;
            state.queued.merge(permit.split(Usage::events(batch.len() as u64)));
            state.puts.push(PendingPut { batch, change, token, permit, synced });
            self.wake_appender.notify_one();
        }
        wait_for_ack(ack)
    }

    /// Puts a batch regardless of capacity, and blocks until it is synced. Imports use it while
    /// the channel opens.
    pub(super) fn store(&self, batch: Batch, change: MarkChange) -> Result<(), BoxError> {
        /// How long the disk may keep failing before the import gives up.
        const SYNC_TIMEOUT: Duration = Duration::from_secs(60);
        const POLL_INTERVAL: Duration = Duration::from_micros(500);
        let permit = self.capacity.overdraw(Usage::events(batch.len() as u64));
        let mut commit = self.put(batch, change, Token::default(), permit);
        for _ in 0..SYNC_TIMEOUT.div_duration_f32(POLL_INTERVAL) as u32 {
            if let Some(outcome) = (&mut commit).now_or_never() {
                return outcome;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err("cannot store the backlog that it takes over; free some space and start again".into())
    }

    pub(super) fn take(&self, limit: usize) -> io::Result<Option<Take>> {
        let take = self.reader.lock().take(self, limit);
        // A sink that finds nothing is waiting for the next sync. `capacity` is waived meanwhile,
        // or a small one would limit each sync to a few events.
        self.capacity.waive_event_limit(matches!(take, Ok(None)));
        take
    }

    pub(super) fn written(&self, take: TakeId) {
        if let Some(take) = self.state.lock().open.get_mut(&take) {
            take.written = true;
        }
    }

    pub(super) fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        let (saved, ack) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.closed {
            for take in takes {
                if let Some(take) = state.open.remove(&take) {
                    state.takes.done.insert(take.events);
                }
            }
            state.takes.cursors.extend(cursor.map(|cursor| (sink.to_owned(), cursor)));
            state.commits.push(saved);
            self.notify_committer(&mut state);
        }
        wait_for_ack(ack)
    }

    pub(super) fn roll_back(&self, takes: Vec<TakeId>) {
        self.reader.lock().roll_back(self, takes);
    }

    pub(super) fn truncate(&self, take: TakeId, events: u64) -> bool {
        let mut state = self.state.lock();
        let Some(head) = state.open.get_mut(&take) else { return false };
        let middle = head.events.start + events;
        let rest = OpenTake { events: middle..head.events.end, ..*head };
        head.events.end = middle;
        state.open.insert(TakeId(middle), rest);
        drop(state);
        self.roll_back(vec![TakeId(middle)]);
        true
    }

    pub(super) fn backlog(&self) -> u64 {
        let state = self.state.lock();
        let written = state.open.values().filter(|take| take.written && !state.closed);
        let gone = state.takes.done.count() + written.map(OpenTake::count).sum::<u64>();
        state.unsynced + state.end - gone
    }

    /// Refuses further work, and lets the threads end once they have done what is queued.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.count_kept(&state);
        self.wake_appender.notify_one();
        self.wake_committer.notify_one();
    }

    /// While closing, publishes how many events are on disk, in case the close fails or times out.
    pub(super) fn count_kept(&self, state: &State) {
        if state.closed {
            self.context.monitor().counter(KEPT).set(state.end - state.takes.done.count());
        }
    }

    /// After the close, fails if events are not where the next start will look for them, and takes
    /// them off the count of those that are kept.
    pub(super) fn verify_kept(&self) -> io::Result<()> {
        let kept = self.context.monitor().counter(KEPT);
        let missing = self.folders.restore().and_then(|()| self.missing_events());
        let state = self.state.lock();
        let stored = state.end - state.takes.done.count();
        match missing {
            Ok(0) => Ok(()),
            Ok(events) => {
                kept.set(stored - events);
                Err(io::Error::other(format!("the files of {events} events have been deleted")))
            }
            Err(_) if stored == 0 => Ok(()),
            Err(error) => {
                kept.set(0);
                Err(error)
            }
        }
    }

    /// How many undelivered events are in segments that their folders no longer hold.
    pub(super) fn missing_events(&self) -> io::Result<u64> {
        let mut segments = self.state.lock().segments.clone();
        for folder in &self.layout.folders {
            for found in self.disk.list(folder)?.iter().filter_map(|it| Segment::from_path(it)) {
                segments.remove(&found.serial);
            }
        }
        let state = self.state.lock();
        Ok(segments.into_values().map(|segment| state.takes.done.missing(segment.events)).sum())
    }

    /// Copies an open file back to its path if it is no longer there, and says whether it did.
    pub(super) fn restore(&self, file: &mut dyn DiskFile) -> io::Result<bool> {
        if file.is_in_place() {
            return Ok(false);
        }
        self.folders.restore()?;
        // Its folder may have been away and come back.
        if file.is_in_place() {
            return Ok(false);
        }
        file.copy_back()?;
        let message = format_args!("{:?} was deleted or replaced, and is restored", file.path());
        self.context.monitor().report(FILES_RESTORED, 1, message);
        Ok(true)
    }

    pub(super) fn notify_committer(&self, state: &mut State) {
        state.committer_has_work = true;
        self.wake_committer.notify_one();
    }

    pub(super) fn report_loss(&self, events: u64, cause: &str) {
        if events > 0 {
            let monitor = self.context.monitor();
            monitor.counter(DROPPED).add(events as usize);
            let message = format_args!("{events} events are lost: {cause}");
            monitor.report(DAMAGED, events as usize, message);
        }
    }
}

impl CheckpointStore for Log {
    fn marks(&self, source: &str) -> Vec<Mark> {
        let marks = self.marks.lock();
        marks.iter().filter(|(owner, _)| *owner == source).map(|(_, mark)| mark.clone()).collect()
    }

    fn offset(&self, source: &str, stream: &str) -> Option<u64> {
        self.marks.lock().get(source, stream).map(|mark| mark.offset)
    }

    fn forget(&self, source: &str, stream: &str) {
        let change = MarkChange::Forget(source.into(), stream.into());
        // The mark is removed before the sync, or a new stream of the same name would be skipped.
        self.marks.lock().apply(change.clone());
        // The put is queued by the call itself. Nothing needs to wait for its sync.
        drop(self.put(Batch::default(), change, Token::default(), Permit::default()));
    }

    fn cursor(&self, sink: &str) -> Option<Cursor> {
        self.state.lock().takes.cursors.get(sink).cloned()
    }

    fn all_marks(&self) -> Vec<(Arc<str>, Mark)> {
        self.marks.lock().iter().map(|(source, mark)| (source.into(), mark.clone())).collect()
    }

    fn all_cursors(&self) -> Vec<(String, Cursor)> {
        self.state.lock().takes.cursors.clone().into_iter().collect()
    }
}

fn wait_for_ack(ack: oneshot::Receiver<()>) -> Commit {
    Box::pin(async { Ok(ack.await.map_err(|_| "the channel closed before it could write")?) })
}

/// Truncates a torn write off the unsealed segment, and syncs what a killed process left unsynced.
fn repair_tail(disk: &dyn Disk, recovery: &Recovery, monitor: &Monitor) -> io::Result<()> {
    let Some((_, segment)) = recovery.segments.range(recovery.sealed.serial..).next_back() else {
        return Ok(());
    };
    let file = disk.open_writable(&segment.path)?;
    if !recovery.torn.is_empty() {
        let bytes = recovery.torn.end - recovery.torn.start;
        // The torn bytes were never acknowledged, so failing to copy them is no reason to stop.
        let _ = segment.copy_damaged(disk, recovery.torn.clone());
        file.truncate(segment.length)?;
        let message =
            format_args!("cut {bytes} bytes of an unfinished write off {:?}", segment.path);
        monitor.report(BYTES_TORN, bytes as usize, message);
    }
    file.sync()
}
