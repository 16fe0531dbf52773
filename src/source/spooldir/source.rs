//! Takes each file from the listing to its completion.
//!
//! One file is read at a time. Any number may wait for their events to become safe, or for their
//! writers to finish.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::content::{Content, is_compressed};
use super::folder::{Listed, Tracked};
use super::positions::Positions;
use super::{Deserializer, SpoolDir};
use crate::codec::{Framer, Frames};
use crate::event::{BoxError, Event, Mark};
use crate::policy::Backoff;
use crate::source::files::{
    Fingerprint, Record, Saver, Stamp, Stream, StreamId, Streams, Troubles, open,
};
use crate::source::{PollContext, PollableSource, Status};
use crate::storage::{PathContext, has_writer};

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

impl Spooled {
    fn new(stream: Stream) -> Box<Self> {
        Box::new(Self { stream, stamp: Stamp::UNSEEN, changed: Instant::now(), read: false })
    }
}

struct Current {
    id: StreamId,
    content: Content,
    /// Whether its writer had finished before it was opened.
    finished: bool,
}

struct Run {
    saver: Saver<Positions>,
    streams: Streams,
    troubles: Troubles,
    files: BTreeMap<StreamId, Box<Spooled>>,
    by_path: HashMap<Arc<Path>, StreamId>,
    /// Files that need no look until they change, each with its inode: tracked or malformed ones.
    passed: HashMap<PathBuf, (u64, Stamp)>,
    queue: VecDeque<PathBuf>,
    current: Option<Current>,
    /// What has been written in completing files since the last save.
    unsynced: BTreeSet<PathBuf>,
    dirty: bool,
    /// Whether a stream begins inside its file. Marks alone cannot tell that to a channel that has
    /// none, so it is saved before it is read.
    must_save: bool,
    must_rewind: bool,
    next_listing: Instant,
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
        self.files.insert(id, Spooled::new(stream));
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
        let by_inode: HashMap<_, _> = match self.files.is_empty() {
            true => HashMap::new(),
            false => listed.iter().map(|file| (file.identity.inode, file)).collect(),
        };
        let mut gone = Vec::new();
        for (id, file) in &mut self.files {
            let record = &mut file.stream.safe;
            if fs::metadata(&record.path).is_ok_and(|it| record.identity.matches(&it)) {
                continue;
            }
            match by_inode.get(&record.identity.inode).filter(|it| record.identity.is(it.identity))
            {
                Some(renamed) => {
                    self.by_path.remove(&record.path);
                    record.path = renamed.path.as_path().into();
                    self.by_path.insert(record.path.clone(), *id);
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
        for Listed { path, identity, stamp } in listed {
            match passed.remove(&path) {
                Some(seen) if seen == (identity.inode, stamp) => {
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
                self.must_save = true;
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
        let finished = quiet >= settings.settle_time.0 && has_writer(&handle) != Some(true);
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
            self.passed.insert(path.to_path_buf(), (file.stream.safe.identity.inode, file.stamp));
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
            let record = Record { print: file.stream.print, ..record.clone() };
            settings.complete(&record, &mut self.unsynced)?;
            self.remove(id);
        }
        Ok(())
    }

    /// The save of the positions as they are now.
    fn snapshot(&mut self) -> impl FnOnce(&mut Positions) -> io::Result<()> + use<> {
        let (records, unsynced) = (self.records(), std::mem::take(&mut self.unsynced));
        self.dirty = false;
        move |positions| positions.save(&records, unsynced)
    }

    fn records(&self) -> Vec<Record> {
        self.files.values().map(|file| file.stream.safe.clone()).collect()
    }

    fn save_now(&mut self) -> io::Result<()> {
        let save = self.snapshot();
        self.saver.save_now(&self.streams, save)
    }

    fn save_if_due(&mut self, context: &PollContext) {
        let saved = std::mem::take(&mut self.must_save).then(|| self.save_now());
        if let Some(saved) = saved.or_else(|| self.saver.outcome()) {
            self.dirty |= !self.troubles.check_save(saved);
            self.saver.forget_ended(&mut self.streams, context);
        }
        if self.dirty && self.saver.is_due() {
            let save = self.snapshot();
            self.saver.begin(&self.streams, save);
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
            self.must_save = true;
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
        let (positions, saved) = Positions::open(&self.settings.tracker_dir, monitor)?;
        let run = self.run.insert(Run {
            saver: Saver::new(positions, SAVE_INTERVAL),
            streams: Streams::default(),
            troubles: Troubles::new(monitor),
            files: BTreeMap::new(),
            by_path: HashMap::new(),
            passed: HashMap::new(),
            queue: VecDeque::new(),
            current: None,
            unsynced: BTreeSet::new(),
            dirty: false,
            must_save: false,
            must_rewind: false,
            next_listing: Instant::now(),
        });
        for stream in run.streams.recover(saved, context)? {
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
            let streams = run.streams.recover(run.records(), context)?;
            run.files = streams.map(|stream| (stream.safe.id, Spooled::new(stream))).collect();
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
        if let Some(mut run) = self.run.take() {
            run.save_now()?;
            run.saver.forget_ended(&mut run.streams, context);
        }
        Ok(())
    }

    fn backoff(&self) -> Backoff {
        let delay = self.settings.poll_delay.0.max(Duration::from_millis(10));
        Backoff::new(delay, delay)
    }
}
