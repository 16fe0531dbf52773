//! Knows which file is which, which have something to read, and which are open.
//!
//! `scan` finds files, `copies` follows content through a truncation, `start` decides where a file
//! is first read, and `turn` reads it.

mod copies;
mod scan;
mod start;
mod turn;

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use self::copies::Twin;
use super::TailDir;
use super::groups::Groups;
use super::notices::Notices;
use crate::event::Mark;
use crate::lifecycle::Monitor;
use crate::source::PollContext;
use crate::source::files::{Record, Stamp, Stream, StreamId, Streams, Troubles};

/// How often open files are checked and gauges set.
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
    missing_since: Option<Instant>,
    /// The number of the last scan that saw it.
    seen: u64,
    twin: Option<Twin>,
}

impl Tailed {
    fn new(stream: Stream, group: Option<usize>) -> Self {
        Self {
            stream,
            key: None,
            group,
            stamp: Stamp::UNSEEN,
            changed: Instant::now(),
            drained: false,
            queued: false,
            deleted: false,
            missing_since: None,
            seen: 0,
            twin: None,
        }
    }

    fn unread(&self) -> u64 {
        self.group.map_or(0, |_| self.stamp.size.saturating_sub(self.stream.offset))
    }

    fn restamp(&mut self, metadata: &Metadata) {
        let stamp = Stamp::of(metadata);
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            (self.changed, self.drained) = (Instant::now(), false);
        }
    }
}

pub(super) struct Tracker {
    settings: TailDir,
    groups: Groups,
    monitor: Monitor,
    pub(super) troubles: Troubles,
    pub(super) streams: Streams,
    /// Whether the records have changed since they were saved.
    pub(super) dirty: bool,
    /// Whether they hold a decision that must be saved before more is read.
    pub(super) urgent: bool,
    files: BTreeMap<StreamId, Tailed>,
    by_key: HashMap<Key, StreamId>,
    /// Saved files that have not been found again, by inode, oldest first.
    unbound: HashMap<u64, Vec<StreamId>>,
    /// The link that leads to each path.
    links: HashMap<PathBuf, PathBuf>,
    open: HashMap<StreamId, Arc<File>>,
    max_open: usize,
    ready: VecDeque<StreamId>,
    /// Files that get a turn at a set time.
    timers: HashMap<StreamId, Instant>,
    /// Files that are not read yet, since each may be a copy of another.
    newcomers: BTreeSet<StreamId>,
    /// Those of them that have content. Empty ones cost nothing until they do.
    candidates: BTreeSet<StreamId>,
    truncated: Vec<StreamId>,
    notices: Option<Notices>,
    /// The groups that have been reported as empty.
    empty_groups: BTreeSet<usize>,
    scans: u64,
    next_scan: Instant,
    /// The time before which even an urgent scan would cost too much.
    earliest_scan: Instant,
    next_tick: Instant,
}

impl Tracker {
    pub(super) fn new(settings: TailDir, groups: Groups, context: &PollContext) -> Self {
        let (monitor, now) = (context.monitor().clone(), Instant::now());
        let notices = Notices::new(context.wakeup().clone()).inspect_err(|error| {
            monitor.report("watches.failed", 1, format_args!("can only poll for changes: {error}"));
        });
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            max_open: settings
                .max_open_files
                .map_or((limit / 4).clamp(1, 4096) as usize, Into::into),
            settings,
            groups,
            troubles: Troubles::new(&monitor),
            monitor,
            streams: Streams::default(),
            dirty: false,
            urgent: false,
            files: BTreeMap::new(),
            by_key: HashMap::new(),
            unbound: HashMap::new(),
            links: HashMap::new(),
            open: HashMap::new(),
            ready: VecDeque::new(),
            timers: HashMap::new(),
            newcomers: BTreeSet::new(),
            candidates: BTreeSet::new(),
            truncated: Vec::new(),
            notices: notices.ok(),
            empty_groups: BTreeSet::new(),
            scans: 0,
            next_scan: now,
            earliest_scan: now,
            next_tick: now,
        }
    }

    pub(super) fn records(&self) -> Vec<&Record> {
        self.files.values().map(|file| &file.stream.safe).collect()
    }

    pub(super) fn advance(&mut self, mark: &Mark) {
        if let Some(file) = mark.stream.parse().ok().and_then(|id| self.files.get_mut(&id)) {
            file.stream.advance(mark);
            self.dirty = true;
        }
    }

    /// Takes every file back to where its events are safe.
    pub(super) fn rewind(&mut self, context: &PollContext) -> io::Result<()> {
        let saved = self.records().into_iter().cloned().collect();
        for (id, stream) in self.streams.recover(saved, context)? {
            if let Some(file) = self.files.get_mut(&id) {
                (file.stream, file.drained) = (stream, false);
                self.enqueue(id);
            }
        }
        Ok(())
    }

    /// Catches up with what has happened on disk.
    pub(super) fn look(&mut self) {
        let changes = self.notices.as_mut().map(Notices::take).unwrap_or_default();
        for path in changes.paths {
            self.examine(&path);
        }
        if changes.incomplete {
            self.scan_soon();
        }
        let now = Instant::now();
        if changes.removed || now >= self.next_tick {
            self.check_open_files();
        }
        if now >= self.next_scan {
            self.scan();
        }
        self.follow_truncations();
        self.admit_newcomers();
        let due = Vec::from_iter(self.timers.extract_if(|_, due| *due <= now));
        due.into_iter().for_each(|(id, _)| self.enqueue(id));
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.set_gauges();
        }
    }

    /// When there is next something to do, if no notice comes.
    pub(super) fn next_look(&self) -> Instant {
        self.timers.values().copied().fold(self.next_tick.min(self.next_scan), Instant::min)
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
        file.missing_since = None;
        if file.stamp.size < file.stream.print.length {
            self.truncated.push(id);
        } else if self.newcomers.contains(&id) {
            self.candidates.extend((file.stamp.size > 0).then_some(id));
        } else if !file.drained {
            self.enqueue(id);
        }
    }

    /// Keeps `handle` open. At the limit, the quarter that seems least needed is closed first.
    fn hold(&mut self, id: StreamId, handle: Arc<File>) {
        if self.open.len() >= self.max_open {
            let files = self.open.keys().filter_map(|id| Some((*id, self.files.get(id)?)));
            let mut closable = Vec::from_iter(
                (files.filter(|(_, file)| !file.deleted))
                    .map(|(id, file)| (file.unread() > 0, file.stamp.modified, id)),
            );
            closable.sort_unstable();
            for (.., id) in closable.into_iter().take(self.max_open.div_ceil(4)) {
                self.open.remove(&id);
            }
        }
        self.open.insert(id, handle);
    }

    fn check_open_files(&mut self) {
        let open = Vec::from_iter(self.open.iter().map(|(id, handle)| (*id, handle.metadata())));
        let mut held = BinaryHeap::new();
        for (id, metadata) in open {
            let Ok(metadata) = metadata else {
                // A stale handle of a network file system.
                self.open.remove(&id);
                continue;
            };
            self.update(id, &metadata);
            let Some(file) = self.files.get_mut(&id) else { continue };
            let finished = file.unread() == 0 && file.stream.is_settled();
            let quiet = file.changed.elapsed();
            if metadata.nlink() == 0 {
                held.push((file.unread(), id));
                if finished && quiet >= GRACE {
                    self.remove(id);
                } else if !std::mem::replace(&mut file.deleted, true) {
                    self.enqueue(id);
                }
            } else if finished && quiet >= self.settings.idle_timeout.0 {
                self.open.remove(&id);
            }
        }
        let mut bytes: u64 = held.iter().map(|(unread, _)| unread).sum();
        while self.settings.max_deleted_bytes.is_some_and(|limit| bytes > limit.0)
            && let Some((unread, largest)) = held.pop()
        {
            bytes -= unread;
            self.remove(largest);
        }
        self.monitor.counter("deleted.bytes").set(bytes);
    }

    /// Where an open file is now, on systems that tell.
    fn whereabouts(&self, id: StreamId) -> Option<PathBuf> {
        fs::read_link(format!("/proc/self/fd/{}", self.open.get(&id)?.as_raw_fd())).ok()
    }

    fn set_gauges(&self) {
        self.monitor.counter("lag.bytes").set(self.files.values().map(Tailed::unread).sum());
        self.monitor.counter("files.followed").set(self.files.len() as u64);
        self.monitor.counter("files.open").set(self.open.len() as u64);
    }

    /// Ends a stream whose file's present size says nothing of what was lost.
    fn discard(&mut self, id: StreamId) {
        self.files.entry(id).and_modify(|file| file.stamp = Stamp::UNSEEN);
        self.remove(id);
    }

    /// Ends a stream whose content is gone, and reports what was not read of it.
    fn remove(&mut self, id: StreamId) {
        let Some(file) = self.files.remove(&id) else { return };
        if let unread @ 1.. = file.unread() {
            let message =
                format_args!("gave up {unread} unread bytes of {:?}", file.stream.safe.path);
            self.monitor.report("bytes.lost", unread as usize, message);
        }
        if let Some(key) = file.key.filter(|key| self.by_key.get(key) == Some(&id)) {
            self.by_key.remove(&key);
        }
        self.open.remove(&id);
        self.newcomers.remove(&id);
        self.streams.end(id);
        self.dirty = true;
    }
}
