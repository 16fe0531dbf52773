//! Takes each file from the listing to its completion.
//!
//! One file is read at a time. Any number may wait for their events to be acknowledged, or for their
//! writers to finish.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SpoolDir;
use super::content::Content;
use super::folder::{ListedFile, Tracked};
use super::positions::Positions;
use crate::codec::{Framer, Frames};
use crate::event::{BoxError, Event, Mark};
use crate::policy::Backoff;
use crate::source::files::{
    Fingerprint, PathErrors, Record, Stamp, Stream, StreamId, Streams, open,
};
use crate::source::positions::Saver;
use crate::source::{PollContext, PollableSource, Status};
use crate::storage::{PathContext, has_writer, if_exists};

/// The file in `trackerDir` where Flume notes how far it has read.
const FLUME_TRACKER: &str = ".flumespool-main.meta";
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// After a listing that finds nothing to read, the pause is this many times the listing's duration.
const PAUSE_FACTOR: u32 = 100;
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct SpoolDirSource {
    settings: SpoolDir,
    framer: Framer,
    run: Option<Run>,
}

struct SpooledFile {
    stream: Stream,
    stamp: Stamp,
    /// When the stamp last changed.
    changed: Instant,
    /// Whether all of the file, as stamped, has been put.
    read: bool,
}

impl SpooledFile {
    fn new(stream: Stream) -> Box<Self> {
        Box::new(Self { stream, stamp: Stamp::UNSEEN, changed: Instant::now(), read: false })
    }
}

struct CurrentFile {
    id: StreamId,
    content: Content,
    /// Whether its writer had finished before it was opened.
    finished: bool,
}

struct Run {
    saver: Saver<Positions>,
    streams: Streams,
    errors: PathErrors,
    files: BTreeMap<StreamId, Box<SpooledFile>>,
    by_path: HashMap<Arc<Path>, StreamId>,
    /// Complete or malformed files, which are skipped until their inode or stamp changes.
    skipped: HashMap<PathBuf, (u64, Stamp)>,
    queue: VecDeque<PathBuf>,
    current: Option<CurrentFile>,
    /// The trackers and folders that completing files has changed since the last save.
    unsynced: BTreeSet<PathBuf>,
    dirty: bool,
    /// Whether a new stream begins past offset 0. Its record must be saved before it is read,
    /// because after a crash a channel with no mark for it would resume from 0.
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
        let id = stream.record.id;
        self.by_path.insert(stream.record.path.clone(), id);
        self.files.insert(id, SpooledFile::new(stream));
        id
    }

    fn remove(&mut self, id: StreamId) {
        let Some(file) = self.files.remove(&id) else { return };
        if self.by_path.get(&file.stream.record.path) == Some(&id) {
            self.by_path.remove(&file.stream.record.path);
        }
        self.streams.end(id);
        self.dirty = true;
    }

    fn list(&mut self, settings: &mut SpoolDir) {
        let begun = Instant::now();
        let (listed, complete) = settings.list(&mut self.errors);
        self.errors.prune();
        let by_inode: HashMap<_, _> = match self.files.is_empty() {
            true => HashMap::new(),
            false => listed.iter().map(|file| (file.identity.inode, file)).collect(),
        };
        let mut gone = Vec::new();
        for (id, file) in &mut self.files {
            let record = &mut file.stream.record;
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
        for id in gone {
            self.remove(id);
        }
        let mut skipped = std::mem::take(&mut self.skipped);
        self.queue.clear();
        for ListedFile { path, identity, stamp } in listed {
            match skipped.remove(&path) {
                Some(seen) if seen == (identity.inode, stamp) => {
                    self.skipped.insert(path, seen);
                }
                _ => self.queue.push_back(path),
            }
        }
        let factor = if self.queue.is_empty() { PAUSE_FACTOR } else { PAUSE_FACTOR / 10 };
        let pause = (begun.elapsed() * factor).min(MAX_PAUSE).max(settings.poll_delay.0);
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
            if stream.record.identity.matches(metadata) && stream.fingerprint.matches(handle)? {
                return Ok(Some(id));
            }
            self.remove(id);
        }
        let record = match settings.tracked(path, metadata)? {
            Tracked::Complete => return Ok(None),
            Tracked::UpTo(record)
                if record.identity.matches(metadata) && record.fingerprint.matches(handle)? =>
            {
                if record.fingerprint.length >= settings.content_length(path, handle, metadata)? {
                    return Ok(None);
                }
                self.must_save = true;
                let begun = self.streams.begin(path, metadata, record.fingerprint);
                Record { offset: record.offset, ..begun }
            }
            _ => self.streams.begin(path, metadata, Fingerprint::default()),
        };
        Ok(Some(self.add(record.into())))
    }

    /// Makes the file at `path` the current one, if there is something to read in it.
    fn visit(&mut self, path: &Path, settings: &SpoolDir, framer: &mut Framer) -> io::Result<()> {
        let Some(handle) = if_exists(open(path)).cannot("read", path)? else { return Ok(()) };
        let metadata = handle.metadata().cannot("read", path)?;
        let stamp = Stamp::of(&metadata);
        let id = self.identify(path, &handle, &metadata, settings).cannot("read", path)?;
        let Some((id, file)) = id.and_then(|id| Some((id, self.files.get_mut(&id)?))) else {
            self.skipped.insert(path.to_owned(), (metadata.ino(), stamp));
            return Ok(());
        };
        if file.stamp != stamp {
            file.stamp = stamp;
            file.changed = Instant::now();
            file.read = false;
        }
        if file.read {
            return self.complete(id, settings);
        }
        let quiet = file.changed.elapsed().max(stamp.modified.elapsed().unwrap_or_default());
        let finished = quiet >= settings.settle_time.0 && has_writer(&handle) != Some(true);
        let is_text = settings.deserializer.reads_as_text(path);
        let length = settings.content_length(path, &handle, &metadata).cannot("read", path)?;
        if let Some(fingerprint) = Fingerprint::take(&handle, length).cannot("read", path)?
            && (finished || is_text)
        {
            file.stream.set_fingerprint(fingerprint);
            let content = Content::open(&handle, &file.stream, &settings.deserializer, framer);
            self.current =
                Some(CurrentFile { id, content: content.cannot("read", path)?, finished });
        }
        Ok(())
    }

    /// The next events of the current file.
    fn read(&mut self, settings: &SpoolDir, framer: &mut Framer) -> Option<(StreamId, Frames)> {
        let mut current = self.current.take()?;
        let id = current.id;
        let file = self.files.get_mut(&id)?;
        let path = file.stream.record.path.clone();
        let frames = current.content.next(&file.stream, framer, current.finished);
        if frames.as_ref().is_err_and(|error| error.raw_os_error().is_none()) {
            self.skipped
                .insert(path.to_path_buf(), (file.stream.record.identity.inode, file.stamp));
        }
        let mut frames = self.errors.check(&path, frames.cannot("read", &path))?;
        if !frames.batch.is_empty() {
            self.current = Some(current);
        } else if current.finished {
            file.read = true;
            if file.stream.is_unsent() {
                // As in Flume, an empty file makes one empty event, whose headers can name it.
                frames = Frames { batch: Event::new("").into(), ..Frames::default() };
            } else {
                let completed = self.complete(id, settings);
                self.errors.check(&path, completed);
            }
        }
        settings.read.add_file_header(&mut frames.batch, &path);
        if let Some(name) = path.file_name().filter(|_| settings.basename_header) {
            frames.batch.set_header(&settings.basename_header_key, &name.to_string_lossy());
        }
        Some((id, frames))
    }

    /// Completes a file if all of its events are acknowledged, and it has not changed since.
    fn complete(&mut self, id: StreamId, settings: &SpoolDir) -> io::Result<()> {
        let Some(file) = self.files.get(&id).filter(|file| file.read && file.stream.is_acked())
        else {
            return Ok(());
        };
        let record = &file.stream.record;
        let unchanged =
            |now: Metadata| record.identity.matches(&now) && Stamp::of(&now) == file.stamp;
        if fs::metadata(&record.path).is_ok_and(unchanged) {
            let record = Record { fingerprint: file.stream.fingerprint, ..record.clone() };
            settings.complete(&record, &mut self.unsynced)?;
            self.remove(id);
        }
        Ok(())
    }

    /// Captures the positions as they are now, and returns the function that saves them.
    fn snapshot(&mut self) -> impl FnOnce(&mut Positions) -> io::Result<()> + use<> {
        let records = self.records();
        let unsynced = std::mem::take(&mut self.unsynced);
        self.dirty = false;
        move |positions| positions.save(&records, unsynced)
    }

    fn records(&self) -> Vec<Record> {
        self.files.values().map(|file| file.stream.record.clone()).collect()
    }

    fn save_now(&mut self) -> io::Result<()> {
        let save = self.snapshot();
        self.saver.save_now(self.streams.ended(), save)
    }

    fn save_if_due(&mut self, context: &PollContext) {
        let must_save = std::mem::take(&mut self.must_save);
        let saved = if must_save { Some(self.save_now()) } else { self.saver.outcome() };
        if let Some(saved) = saved {
            self.dirty |= !self.errors.check_save(saved);
            self.streams.forget(self.saver.saved_revision(), context);
        }
        if self.dirty && self.saver.is_due() {
            let save = self.snapshot();
            self.saver.begin(self.streams.ended(), save);
        }
    }

    /// Resumes inside the file that Flume was reading.
    #[cfg(feature = "avro")]
    fn import_flume_position(&mut self, tracker: &Path, settings: &SpoolDir) -> Option<()> {
        use super::Deserializer;
        let (path, metadata, offset) = super::avro::flume_progress(tracker)?;
        let path = Path::new(&path);
        // Flume counts an Avro file's blocks, and the packed bytes of a compressed one.
        let counts_content = match settings.deserializer {
            Deserializer::Line {} => settings.deserializer.reads_as_text(path),
            Deserializer::Blob { .. } => !super::content::is_gzip(path),
            Deserializer::Avro { .. } => false,
        };
        let is_new = !self.by_path.contains_key(path)
            && matches!(settings.tracked(path, &metadata), Ok(Tracked::Nothing));
        if counts_content && is_new {
            let mut record = self.streams.begin(path, &metadata, Fingerprint::default());
            record.offset = offset;
            self.add(record.into());
        }
        Some(())
    }
}

impl PollableSource for SpoolDirSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.run = None;
        let folder = &self.settings.spool_dir;
        let monitor = context.monitor();
        fs::read_dir(folder).cannot("list", folder)?;
        let (positions, saved) = Positions::open(&self.settings.tracker_dir, monitor)?;
        let run = self.run.insert(Run {
            saver: Saver::new(positions, SAVE_INTERVAL),
            streams: Streams::default(),
            errors: PathErrors::new(monitor),
            files: BTreeMap::new(),
            by_path: HashMap::new(),
            skipped: HashMap::new(),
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
            let earlier = run.by_path.get(&stream.record.path).copied();
            let inode = |id: &StreamId| run.files[id].stream.record.identity.inode;
            if let Some(earlier) = earlier.filter(|id| inode(id) == stream.record.identity.inode) {
                run.remove(earlier);
            }
            run.add(stream);
        }
        let flume_tracker = self.settings.tracker_dir.join(FLUME_TRACKER);
        if flume_tracker.exists() {
            #[cfg(feature = "avro")]
            run.import_flume_position(&flume_tracker, &self.settings);
            // Were Flume to come back, it would apply its offset to any later file of that name.
            let removed = run.save_now().and_then(|()| {
                if_exists(fs::remove_file(&flume_tracker)).cannot("delete", &flume_tracker)
            });
            run.must_save = run.errors.check(&flume_tracker, removed).is_none();
        }
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let run = self.run.as_mut().ok_or("the source has not started")?;
        if std::mem::take(&mut run.must_rewind) {
            let streams = run.streams.recover(run.records(), context)?;
            run.files =
                streams.map(|stream| (stream.record.id, SpooledFile::new(stream))).collect();
            run.current = None;
            run.next_listing = Instant::now();
        }
        run.save_if_due(context);
        if run.current.is_none() {
            if run.queue.is_empty() && Instant::now() >= run.next_listing {
                run.list(&mut self.settings);
            }
            let Some(path) = run.queue.pop_front() else { return Ok(Status::Backoff) };
            let visited = run.visit(&path, &self.settings, &mut self.framer);
            run.errors.check(&path, visited);
            run.save_if_due(context);
        }
        if let Some((id, frames)) = run.read(&self.settings, &mut self.framer)
            && let Some(file) = run.files.get_mut(&id)
        {
            self.framer.report(context.monitor());
            if let Some((batch, mark)) = file.stream.mark(frames) {
                context.put_marked(batch, mark).await?;
            }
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
                let path = file.stream.record.path.clone();
                let completed = run.complete(id, &self.settings);
                run.errors.check(&path, completed);
            }
        }
        Ok(())
    }

    fn rewind(&mut self) {
        if let Some(run) = &mut self.run {
            run.must_rewind = true;
        }
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        if let Some(mut run) = self.run.take() {
            run.save_now()?;
            run.streams.forget(run.saver.saved_revision(), context);
        }
        Ok(())
    }

    fn backoff(&self) -> Backoff {
        let delay = self.settings.poll_delay.0.max(Duration::from_millis(10));
        Backoff::new(delay, delay)
    }
}
