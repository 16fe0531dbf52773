//! Takes each file from the listing to its completion.
//!
//! One file is read at a time. Any number may wait for their events to become safe, or for their
//! writers to finish.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::content::{Content, is_compressed};
use super::folder::Tracked;
use super::writers::has_writer;
use super::{Deserializer, SpoolDir};
use crate::codec::{Framer, Frames};
use crate::event::{BoxError, Event, Mark};
use crate::policy::Backoff;
use crate::source::files::{
    Fingerprint, Loaded, Record, Stamp, Store, Stream, StreamId, Streams, Troubles, open,
};
use crate::source::{PollContext, PollableSource, Status};
use crate::storage::{PathContext, StateDir, sync_dir};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Listings that find nothing to read are this many times further apart than they take.
const PAUSE_FACTOR: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct SpoolDirSource {
    settings: SpoolDir,
    framer: Framer,
    run: Option<Run>,
}

struct Spooled {
    stream: Stream,
    stamp: Stamp,
    /// When the stamp last changed.
    changed: Instant,
    /// Whether all of the file, as stamped, has been put.
    read: bool,
}

impl From<Stream> for Spooled {
    fn from(stream: Stream) -> Self {
        Self { stream, stamp: Stamp::UNSEEN, changed: Instant::now(), read: false }
    }
}

struct Current {
    id: StreamId,
    content: Content,
    /// Whether its writer had finished before it was opened.
    finished: bool,
}

struct Run {
    store: Store,
    streams: Streams,
    troubles: Troubles,
    files: BTreeMap<StreamId, Spooled>,
    by_path: HashMap<PathBuf, StreamId>,
    /// Files that need no look until they change, each with its inode: tracked or malformed ones.
    passed: HashMap<PathBuf, (u64, Stamp)>,
    queue: VecDeque<PathBuf>,
    current: Option<Current>,
    /// Folders in which files have been completed since the last save.
    unsynced: BTreeSet<PathBuf>,
    dirty: bool,
    must_rewind: bool,
    next_listing: Instant,
    next_save: Instant,
}

impl SpoolDirSource {
    pub(super) fn new(settings: SpoolDir, framer: Framer) -> Self {
        Self { settings, framer, run: None }
    }
}

impl Run {
    fn add(&mut self, stream: Stream) -> StreamId {
        let id = stream.safe.id;
        self.by_path.insert(stream.safe.path.clone(), id);
        self.files.insert(id, stream.into());
        id
    }

    fn remove(&mut self, id: StreamId) {
        let Some(file) = self.files.remove(&id) else { return };
        if self.by_path.get(&file.stream.safe.path) == Some(&id) {
            self.by_path.remove(&file.stream.safe.path);
        }
        self.streams.end(id);
        self.dirty = true;
    }

    fn list(&mut self, settings: &mut SpoolDir) {
        let begun = Instant::now();
        let (listed, complete) = settings.list(&mut self.troubles);
        self.troubles.prune();
        let by_inode: HashMap<_, _> = listed.iter().map(|file| (file.1.ino(), file)).collect();
        let mut gone = Vec::new();
        for (id, file) in &mut self.files {
            let record = &mut file.stream.safe;
            if fs::metadata(&record.path).is_ok_and(|it| record.identity.matches(&it)) {
                continue;
            }
            match by_inode.get(&record.identity.inode).filter(|it| record.identity.matches(&it.1)) {
                Some((renamed, _)) => {
                    self.by_path.remove(&std::mem::replace(&mut record.path, renamed.clone()));
                    self.by_path.insert(renamed.clone(), *id);
                }
                None if complete && self.current.as_ref().is_none_or(|it| it.id != *id) => {
                    gone.push(*id)
                }
                None => {}
            }
        }
        gone.into_iter().for_each(|id| self.remove(id));
        let mut passed = std::mem::take(&mut self.passed);
        self.queue.clear();
        for (path, metadata) in listed {
            match passed.remove(&path) {
                Some(seen) if seen == (metadata.ino(), Stamp::of(&metadata)) => {
                    self.passed.insert(path, seen);
                }
                _ => self.queue.push_back(path),
            }
        }
        let factor = if self.queue.is_empty() { PAUSE_FACTOR } else { PAUSE_FACTOR / 10 };
        let pause = (begun.elapsed() * factor).min(LONGEST_PAUSE).max(settings.poll_delay.0);
        self.next_listing = begun + pause;
    }

    /// The stream that the file holds, or `None` if it is complete.
    fn identify(
        &mut self,
        path: &Path,
        handle: &File,
        metadata: &Metadata,
        settings: &SpoolDir,
    ) -> io::Result<Option<StreamId>> {
        if let Some(&id) = self.by_path.get(path) {
            let stream = &self.files[&id].stream;
            if stream.safe.identity.matches(metadata) && stream.print.fits(handle)? {
                return Ok(Some(id));
            }
            self.remove(id);
        }
        let record = match settings.tracked(path, metadata)? {
            Tracked::Complete => return Ok(None),
            Tracked::UpTo(record)
                if record.identity.matches(metadata) && record.print.fits(handle)? =>
            {
                if record.print.length == metadata.len() {
                    return Ok(None);
                }
                // Marks alone cannot say where a channel that has none is to begin.
                (self.dirty, self.next_save) = (true, Instant::now());
                let begun = self.streams.begin(path, metadata, record.print);
                Record { offset: record.offset, ..begun }
            }
            _ => self.streams.begin(path, metadata, Fingerprint::default()),
        };
        Ok(Some(self.add(record.into())))
    }

    /// Makes the file at `path` the current one, if there is something to read in it.
    fn visit(&mut self, path: &Path, settings: &SpoolDir, framer: &mut Framer) -> io::Result<()> {
        let handle = match open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other.cannot("read", path)?,
        };
        let metadata = handle.metadata().cannot("read", path)?;
        let stamp = Stamp::of(&metadata);
        let id = self.identify(path, &handle, &metadata, settings).cannot("read", path)?;
        let Some((id, file)) = id.and_then(|id| Some((id, self.files.get_mut(&id)?))) else {
            self.passed.insert(path.to_owned(), (metadata.ino(), stamp));
            return Ok(());
        };
        if std::mem::replace(&mut file.stamp, stamp) != stamp {
            (file.changed, file.read) = (Instant::now(), false);
        }
        if file.read {
            return self.complete(id, settings);
        }
        let quiet = file.changed.elapsed().max(stamp.modified.elapsed().unwrap_or_default());
        let finished = quiet >= settings.settle_time.0 && !has_writer(&handle);
        let is_text =
            matches!(settings.deserializer, Deserializer::Line {}) && !is_compressed(path);
        if let Some(print) = Fingerprint::take(&handle, stamp.size).cannot("read", path)?
            && (finished || is_text)
        {
            (file.stream.print, file.stream.safe.print) = (print, print);
            let content = Content::open(&handle, &file.stream, &settings.deserializer, framer);
            self.current = Some(Current { id, content: content.cannot("read", path)?, finished });
        }
        Ok(())
    }

    /// The next events of the current file.
    fn read(&mut self, settings: &SpoolDir, framer: &mut Framer) -> Option<(StreamId, Frames)> {
        let mut current = self.current.take()?;
        let (id, file) = (current.id, self.files.get_mut(&current.id)?);
        let path = file.stream.safe.path.clone();
        let frames = current.content.next(&file.stream, framer, current.finished);
        if frames.as_ref().is_err_and(|error| error.raw_os_error().is_none()) {
            self.passed.insert(path.clone(), (file.stream.safe.identity.inode, file.stamp));
        }
        let mut frames = self.troubles.check(&path, frames.cannot("read", &path))?;
        if !frames.batch.is_empty() {
            self.current = Some(current);
        } else if current.finished {
            file.read = true;
            if file.stream.is_untouched() {
                // As in Flume, so that the headers tell of every file.
                frames = Frames { batch: Event::new("").into(), ..Frames::default() };
            } else {
                let completed = self.complete(id, settings);
                self.troubles.check(&path, completed);
            }
        }
        settings.read.add_file_header(&mut frames.batch, &path);
        if let Some(name) = path.file_name().filter(|_| settings.basename_header) {
            frames.batch.set_header(&settings.basename_header_key, &name.to_string_lossy());
        }
        Some((id, frames))
    }

    /// Completes a file if all of it is safe, and it is still as it was read.
    fn complete(&mut self, id: StreamId, settings: &SpoolDir) -> io::Result<()> {
        let Some(file) = self.files.get(&id).filter(|file| file.read && file.stream.is_settled())
        else {
            return Ok(());
        };
        let record = &file.stream.safe;
        let unchanged =
            |now: Metadata| record.identity.matches(&now) && Stamp::of(&now) == file.stamp;
        if fs::metadata(&record.path).is_ok_and(unchanged) {
            settings.complete(&Record { print: file.stream.print, ..record.clone() })?;
            self.unsynced.extend(record.path.parent().map(Path::to_owned));
            self.remove(id);
        }
        Ok(())
    }

    fn save(&mut self, context: &PollContext) -> io::Result<()> {
        // A power cut could undo a rename, and the file's position would then be needed again.
        self.unsynced.iter().filter(|folder| folder.exists()).try_for_each(|it| sync_dir(it))?;
        self.unsynced.clear();
        self.store.save(Vec::from_iter(self.files.values().map(|file| &file.stream.safe)))?;
        self.streams.forget_ended(context);
        self.dirty = false;
        Ok(())
    }

    fn save_if_due(&mut self, context: &PollContext) {
        if self.dirty && Instant::now() >= self.next_save {
            let saved = self.save(context);
            self.troubles.check(self.store.path(), saved);
            self.next_save = Instant::now() + SAVE_INTERVAL;
        }
    }

    /// Resumes inside the file that Flume was reading.
    #[cfg(feature = "avro")]
    fn take_over(&mut self, settings: &SpoolDir) -> Option<()> {
        let tracker = settings.tracker_dir.join(".flumespool-main.meta");
        let (path, metadata, offset) = super::avro::flume_progress(&tracker)?;
        let path = Path::new(&path);
        let counts_bytes = !matches!(settings.deserializer, Deserializer::Avro { .. });
        let is_new = !self.by_path.contains_key(path)
            && matches!(settings.tracked(path, &metadata), Ok(Tracked::Nothing));
        if counts_bytes && is_new && !is_compressed(path) {
            let mut record = self.streams.begin(path, &metadata, Fingerprint::default());
            record.offset = offset;
            (self.dirty, self.next_save) = (true, Instant::now());
            self.add(record.into());
        }
        Some(())
    }
}

impl PollableSource for SpoolDirSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.run = None;
        let (folder, monitor) = (&self.settings.spool_dir, context.monitor());
        fs::read_dir(folder).cannot("list", folder)?;
        let name = format!(".flumix-{}.json", StateDir::escape(monitor.name()));
        let store = Store::open(self.settings.tracker_dir.join(name))?;
        let saved = match store.load(monitor)? {
            Loaded::Good(records) => records,
            Loaded::Missing | Loaded::Damaged => Vec::new(),
        };
        let run = self.run.insert(Run {
            store,
            streams: Streams::default(),
            troubles: Troubles::new(monitor),
            files: BTreeMap::new(),
            by_path: HashMap::new(),
            passed: HashMap::new(),
            queue: VecDeque::new(),
            current: None,
            unsynced: BTreeSet::new(),
            dirty: false,
            must_rewind: false,
            next_listing: Instant::now(),
            next_save: Instant::now() + SAVE_INTERVAL,
        });
        for stream in run.streams.recover(saved, context)?.into_values() {
            // Of two streams with one name, the later has replaced the earlier.
            let earlier = run.by_path.get(&stream.safe.path).copied();
            let inode = |id: &StreamId| run.files[id].stream.safe.identity.inode;
            if let Some(earlier) = earlier.filter(|id| inode(id) == stream.safe.identity.inode) {
                run.remove(earlier);
            }
            run.add(stream);
        }
        #[cfg(feature = "avro")]
        run.take_over(&self.settings);
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let run = self.run.as_mut().ok_or("the source has not started")?;
        if std::mem::take(&mut run.must_rewind) {
            let saved = run.files.values().map(|file| file.stream.safe.clone()).collect();
            let streams = run.streams.recover(saved, context)?;
            run.files = streams.into_iter().map(|(id, stream)| (id, stream.into())).collect();
            (run.current, run.next_listing) = (None, Instant::now());
        }
        run.save_if_due(context);
        if run.current.is_none() {
            if run.queue.is_empty() && Instant::now() >= run.next_listing {
                run.list(&mut self.settings);
            }
            let Some(path) = run.queue.pop_front() else { return Ok(Status::Backoff) };
            let visited = run.visit(&path, &self.settings, &mut self.framer);
            run.troubles.check(&path, visited);
            run.save_if_due(context);
        }
        if let Some((id, frames)) = run.read(&self.settings, &mut self.framer)
            && let Some(file) = run.files.get_mut(&id)
        {
            self.framer.report(context.monitor());
            context.put_parts(file.stream.mark(frames, self.settings.read.batch_size)).await?;
        }
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        if let Some((run, id)) = self.run.as_mut().zip(mark.stream.parse().ok())
            && let Some(file) = run.files.get_mut(&id)
        {
            file.stream.advance(mark);
            run.dirty = true;
            if file.read {
                let path = file.stream.safe.path.clone();
                let completed = run.complete(id, &self.settings);
                run.troubles.check(&path, completed);
            }
        }
        Ok(())
    }

    fn rewind(&mut self) {
        self.run.iter_mut().for_each(|run| run.must_rewind = true);
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        Ok(self.run.take().map_or(Ok(()), |mut run| run.save(context))?)
    }

    fn backoff(&self) -> Backoff {
        let delay = self.settings.poll_delay.0.max(Duration::from_millis(10));
        Backoff::new(delay, delay)
    }
}
