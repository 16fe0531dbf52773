//! Knows which file is which, which have something to read, and which are open.
//!
//! `scan` finds files, `handles` keeps them open, `copies` and `gaps` follow content through a
//! truncation, `start` decides where a file is first read, and `turn` reads it.
//!
//! Whatever takes a system call for each file is a *chore*, done in steps between the turns.

mod copies;
mod gaps;
mod handles;
mod holder;
mod scan;
mod start;
mod turn;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::copies::CopyCandidate;
use self::gaps::{Gap, MAX_GAPS};
pub(super) use self::holder::FileHolder;
use self::scan::Scan;
use super::TailDir;
use super::fs_events::FsEvents;
use super::groups::Groups;
use crate::event::Mark;
use crate::lifecycle::Monitor;
use crate::metrics::{BYTES_LOST, FILES_FOLLOWED, FILES_OPEN, LAG_BYTES, WATCH_FAILURES};
use crate::source::PollContext;
use crate::source::files::{PathErrors, Record, Stamp, Stream, StreamId, Streams};

/// How long chores may keep a file waiting for its turn.
const CHORE_TIME: Duration = Duration::from_micros(200);
/// How often gauges are set and, at most, open files checked.
const TICK: Duration = Duration::from_secs(1);
/// How long a file that is deleted or missing gets before it is given up.
const GRACE: Duration = Duration::from_secs(1);

/// A device and an inode.
type Key = (u64, u64);

fn key_of(metadata: &Metadata) -> Key {
    (metadata.dev(), metadata.ino())
}

struct Tailed {
    stream: Stream,
    /// Unknown until a saved file is found again.
    key: Option<Key>,
    /// `None` if the config no longer wants it, so that only its position is kept.
    group: Option<usize>,
    stamp: Stamp,
    /// When the stamp last changed.
    changed: Instant,
    /// Whether it has had its turn since then, and there was no more to send.
    drained: bool,
    queued: bool,
    deleted: bool,
    /// The number of the last scan that saw it.
    seen: u32,
    /// Its place in `by_stem`.
    stem: u32,
    /// What followed the end of this copy in the original.
    rescued: Box<[u8]>,
}

impl Tailed {
    /// Boxed, because the nodes of a tree whose keys only rise stay half empty.
    fn new(stream: Stream, group: Option<usize>) -> Box<Self> {
        Box::new(Self {
            stream,
            key: None,
            group,
            stamp: Stamp::UNSEEN,
            changed: Instant::now(),
            drained: false,
            queued: false,
            deleted: false,
            seen: 0,
            stem: 0,
            rescued: Box::default(),
        })
    }

    /// Where its content ends.
    fn end(&self) -> u64 {
        self.stamp.size + self.rescued.len() as u64
    }

    fn unread(&self) -> u64 {
        self.group.map_or(0, |_| self.end().saturating_sub(self.stream.offset))
    }

    fn restamp(&mut self, metadata: &Metadata) {
        let stamp = Stamp::of(metadata);
        if self.stamp.size != stamp.size {
            self.rescued = Box::default();
        }
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            (self.changed, self.drained) = (Instant::now(), false);
        }
    }
}

pub(super) struct Tracker {
    settings: TailDir,
    groups: Groups,
    monitor: Monitor,
    pub(super) errors: PathErrors,
    pub(super) streams: Streams,
    /// Whether the records have changed since they were saved.
    pub(super) dirty: bool,
    /// The streams that have begun, moved or ended, which must be noted before more is read.
    pub(super) news: BTreeSet<StreamId>,
    files: BTreeMap<StreamId, Box<Tailed>>,
    by_key: HashMap<Key, StreamId>,
    /// The files that are being read, by a hash of what a copy's name would begin with.
    by_stem: BTreeSet<(u32, StreamId)>,
    /// Saved files that have not been found again, by inode.
    unbound: BTreeSet<(u64, StreamId)>,
    /// Files that scans have missed, and since when.
    missing: BTreeMap<StreamId, Instant>,
    /// The link that leads to each path, and the last scan that saw it.
    links: HashMap<PathBuf, (PathBuf, u32)>,
    open: HashMap<StreamId, Arc<File>>,
    max_open: usize,
    /// The open files that have no name.
    deleted: BTreeSet<StreamId>,
    /// The open files that the present round of checks has yet to reach.
    unchecked: Vec<StreamId>,
    check_wanted: bool,
    next_check: Instant,
    ready: VecDeque<StreamId>,
    /// Files that get a turn at a set time. None of those is before `next_timer`.
    timers: HashMap<StreamId, Instant>,
    next_timer: Option<Instant>,
    /// Files that are not read yet, since each may be a copy of another.
    newcomers: BTreeSet<StreamId>,
    /// Those of them that have content. Empty ones cost nothing until they do.
    candidates: BTreeMap<StreamId, Option<Box<CopyCandidate>>>,
    truncated: Vec<StreamId>,
    gaps: Vec<Gap>,
    /// The rescued bytes that files hold, or held at the last tick.
    rescued: usize,
    fs_events: Option<FsEvents>,
    /// The groups that have been reported as empty.
    empty_groups: BTreeSet<usize>,
    scan: Option<Scan>,
    scans: u32,
    next_scan: Instant,
    /// Whether to scan as soon as that does not cost too much, which is at `earliest_scan`.
    scan_wanted: bool,
    earliest_scan: Instant,
    next_tick: Instant,
}

impl Tracker {
    pub(super) fn new(settings: TailDir, groups: Groups, context: &PollContext) -> Self {
        let (monitor, now) = (context.monitor().clone(), Instant::now());
        let fs_events = FsEvents::new(context.wakeup().clone()).inspect_err(|error| {
            monitor.report(WATCH_FAILURES, 1, format_args!("can only poll for changes: {error}"));
        });
        let max_open = settings.max_open_files.map_or_else(handles::default_limit, Into::into);
        handles::make_room_for(max_open);
        Self {
            settings,
            groups,
            errors: PathErrors::new(&monitor),
            monitor,
            streams: Streams::default(),
            dirty: false,
            news: BTreeSet::new(),
            files: BTreeMap::new(),
            by_key: HashMap::new(),
            by_stem: BTreeSet::new(),
            unbound: BTreeSet::new(),
            missing: BTreeMap::new(),
            links: HashMap::new(),
            open: HashMap::new(),
            max_open,
            deleted: BTreeSet::new(),
            unchecked: Vec::new(),
            check_wanted: false,
            next_check: now,
            ready: VecDeque::new(),
            timers: HashMap::new(),
            next_timer: None,
            newcomers: BTreeSet::new(),
            candidates: BTreeMap::new(),
            truncated: Vec::new(),
            gaps: Vec::new(),
            rescued: 0,
            fs_events: fs_events.ok(),
            empty_groups: BTreeSet::new(),
            scan: None,
            scans: 0,
            next_scan: now,
            scan_wanted: false,
            earliest_scan: now,
            next_tick: now,
        }
    }

    pub(super) fn record(&self, id: StreamId) -> Option<&Record> {
        self.files.get(&id).map(|file| &file.stream.record)
    }

    pub(super) fn records(&self) -> Vec<Record> {
        self.files.values().map(|file| file.stream.record.clone()).collect()
    }

    pub(super) fn advance(&mut self, mark: &Mark) {
        if let Some(file) = mark.stream.parse().ok().and_then(|id| self.files.get_mut(&id)) {
            file.stream.advance(mark);
            self.dirty = true;
        }
    }

    /// Takes every file back to where its events are safe.
    pub(super) fn rewind(&mut self, context: &PollContext) -> io::Result<()> {
        for stream in self.streams.recover(self.records(), context)? {
            let id = stream.record.id;
            if let Some(file) = self.files.get_mut(&id) {
                (file.stream, file.drained) = (stream, false);
                self.enqueue(id);
            }
        }
        Ok(())
    }

    /// Catches up with what has happened on disk.
    pub(super) fn refresh(&mut self) {
        // A file that a turn has found truncated may have a copy that only a notice tells of.
        let urgent = !self.truncated.is_empty();
        let changes = self.fs_events.as_mut().map(|it| it.take(urgent)).unwrap_or_default();
        for path in changes.created.iter().rev().take(MAX_GAPS) {
            self.suspect(path);
        }
        self.fill_gaps();
        for path in changes.paths {
            self.examine(Path::new(&path));
        }
        for (path, first_name) in changes.renamed {
            self.catch_renamed(&path, &first_name);
        }
        let now = Instant::now();
        self.scan_wanted |= changes.overflowed;
        self.check_wanted |= changes.removed || now >= self.next_check;
        let has_time = || now.elapsed() < CHORE_TIME;
        while self.check_step() && has_time() {}
        while self.scan_step(now) && has_time() {}
        self.follow_truncations();
        self.admit_newcomers();
        if self.next_timer.is_some_and(|next| next <= now) {
            let due = Vec::from_iter(self.timers.extract_if(|_, due| *due <= now));
            due.into_iter().for_each(|(id, _)| self.enqueue(id));
            self.next_timer = self.timers.values().min().copied();
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.take_stock();
        }
    }

    /// Whether another look would have something to do at once.
    pub(super) fn has_background_work(&self) -> bool {
        self.scan.is_some() || self.check_wanted || !self.unchecked.is_empty()
    }

    /// When there is next something to do, if no notice comes.
    pub(super) fn next_refresh(&self) -> Instant {
        let times =
            self.next_timer.into_iter().chain(self.has_background_work().then(Instant::now));
        times.fold(self.next_tick.min(self.next_check).min(self.scan_due()), Instant::min)
    }

    fn set_timer(&mut self, id: StreamId, due: Instant) {
        self.timers.insert(id, due);
        self.next_timer = Some(self.next_timer.map_or(due, |next| next.min(due)));
    }

    /// Says that a stream has begun, moved or ended.
    fn note(&mut self, id: StreamId) {
        self.news.insert(id);
        self.dirty = true;
    }

    fn enqueue(&mut self, id: StreamId) {
        if let Some(file) = self.files.get_mut(&id)
            && file.group.is_some()
            && !std::mem::replace(&mut file.queued, true)
        {
            self.ready.push_back(id);
        }
    }

    /// Takes note of a file's present size.
    fn update(&mut self, id: StreamId, metadata: &Metadata) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.restamp(metadata);
        self.missing.remove(&id);
        if file.stamp.size < file.stream.fingerprint.length {
            self.truncated.push(id);
        } else if self.newcomers.contains(&id) {
            if file.stamp.size > 0 {
                self.candidates.entry(id).or_default();
            }
        } else if !file.drained {
            self.enqueue(id);
        }
    }

    fn take_stock(&mut self) {
        let sum =
            |(lag, rescued), file: &Tailed| (lag + file.unread(), rescued + file.rescued.len());
        let (lag, rescued) = self.files.values().map(Box::as_ref).fold((0, 0), sum);
        self.rescued = rescued;
        self.monitor.counter(LAG_BYTES).set(lag);
        self.monitor.counter(FILES_FOLLOWED).set(self.files.len() as u64);
        self.monitor.counter(FILES_OPEN).set(self.open.len() as u64);
    }

    /// Ends a stream whose file's present size says nothing of what was lost.
    fn discard(&mut self, id: StreamId) {
        self.files.entry(id).and_modify(|file| file.group = None);
        self.remove(id);
    }

    /// Ends a stream whose content is gone, and reports what was not read of it.
    fn remove(&mut self, id: StreamId) {
        let Some(file) = self.files.remove(&id) else { return };
        if let unread @ 1.. = file.unread() {
            let message =
                format_args!("gave up {unread} unread bytes of {:?}", file.stream.record.path);
            self.monitor.report(BYTES_LOST, unread as usize, message);
        }
        if let Some(key) = file.key.filter(|key| self.by_key.get(key) == Some(&id)) {
            self.by_key.remove(&key);
        }
        self.open.remove(&id);
        self.by_stem.remove(&(file.stem, id));
        self.deleted.remove(&id);
        self.missing.remove(&id);
        self.newcomers.remove(&id);
        self.candidates.remove(&id);
        self.streams.end(id);
        self.note(id);
    }
}
