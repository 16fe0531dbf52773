//! Decides which file each event goes to, and when files are finished.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::buckets::{Buckets, Key};
use super::files::{FileWrite, Files, is_refusal};
use super::format::Format;
use super::journal::Journal;
use super::settings::Hdfs;
use super::store::{Destination, Store};
use super::{group, names};
use crate::event::{Batch, BoxError, Event};
use crate::metrics::{FILE_CLOSE_FAILURES, MISSING_TIMESTAMPS, STAGED};
use crate::pattern::Template;
use crate::sink::{SinkContext, Syncing};

/// The least time between rolls, each of which waits for a sync.
const ROLL_SPACING: Duration = Duration::from_millis(200);
/// With this many files waiting to be finished, a roll is due at once.
const MAX_WAITING_FILES: usize = 512;
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    settings: Hdfs,
    template: Template,
    context: SinkContext,
    destination: Destination,
    /// The length of the constant folders at the start of every expanded path.
    root_length: usize,
    #[cfg(feature = "avro")]
    schemas: Option<super::schemas::Schemas>,
    buckets: Buckets,
    files: Files,
    /// A folder that the last write reached.
    writable_folder: Option<String>,
    /// How many finished files were still staged after the last upload.
    undelivered: usize,
    last_roll: Instant,
    /// How many files the last roll could not finish.
    stuck_files: usize,
    /// The pause before those files are tried again.
    retry_pause: Duration,
}

impl Writer {
    pub(super) async fn new(
        settings: Hdfs,
        template: Template,
        context: &SinkContext,
        acknowledged: bool,
    ) -> Result<Self, BoxError> {
        let root = names::root(&template);
        let (destination, store) = Destination::connect(&settings, root, context)?;
        let root_length = root.len();
        let local_root = matches!(store, Store::Local).then(|| destination.working_folder().into());
        let journal = Journal::new(context.clone(), store.name().into(), local_root, acknowledged);
        Ok(Self {
            #[cfg(feature = "avro")]
            schemas: match settings.serializer.avro_bodies() {
                Some(_) if settings.file_type == super::settings::FileType::SequenceFile => None,
                Some(bodies) => Some(super::schemas::Schemas::new(match &bodies.schema_url {
                    Some(url) => Some(super::store::read_url(url, &settings).await?),
                    None => None,
                })?),
                None => None,
            },
            buckets: Buckets::new(&settings),
            files: Files::recover(store, journal, context.monitor.clone())?,
            settings,
            template,
            context: context.clone(),
            destination,
            root_length,
            writable_folder: None,
            undelivered: 0,
            last_roll: Instant::now(),
            stuck_files: 0,
            retry_pause: Duration::ZERO,
        })
    }

    pub(super) async fn open(&mut self) -> Result<(), BoxError> {
        self.roll_back()?;
        self.roll().await?;
        Ok(self.files.make_root(self.destination.working_folder()).await?)
    }

    pub(super) async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let now_ms = Timestamp::now().as_millisecond();
        let mut writes = Vec::new();
        let mut refused = Vec::new();
        self.count_missing_times(batch);
        for (schema, events) in self.by_schema(batch).await? {
            for (text, mut events) in group::by_expansion(&mut self.template, &events, now_ms) {
                let key = (text, schema.clone());
                match self.split_among_files(key, &mut events, now_ms, &mut writes).await {
                    Err(error) if is_refusal(&error) => refused.push((events, error)),
                    split => split?,
                }
            }
        }
        self.count_staged();
        let written = self.files.write(writes, now_ms).await?;
        if let Some(folder) = self.files.folder_of_any(&written) {
            self.writable_folder = Some(folder.to_owned());
        }
        let refused = refused.iter().map(|(events, error)| (events, error));
        let not_created = written.refused.iter().map(|(write, error)| (&write.events, error));
        self.set_aside(refused.chain(not_created).collect(), now_ms).await?;
        for (write, _) in &written.refused {
            self.buckets.remove(write.number);
        }
        self.files.accept(written);
        Ok(())
    }

    /// Sets aside the events of buckets that cannot be written, so that they hold up no others. If
    /// no other can be written either, it fails, and the channel keeps the events.
    async fn set_aside(
        &mut self,
        refused: Vec<(&Batch, &io::Error)>,
        now_ms: i64,
    ) -> Result<(), BoxError> {
        let Some((_, first)) = refused.first() else { return Ok(()) };
        if !self.can_write_elsewhere(now_ms).await {
            return Err(first.to_string().into());
        }
        let letters = refused.into_iter().map(|(events, error)| {
            let reason = match error.kind() {
                ErrorKind::NotADirectory => {
                    "its path leads through a file that is not a folder".into()
                }
                _ => error.to_string(),
            };
            (events.clone(), reason)
        });
        self.context.set_all_aside(letters.collect()).await
    }

    /// Whether other events have a folder that can be written. If only the time chooses the folder,
    /// that is the present one, since all new events go there.
    async fn can_write_elsewhere(&mut self, now_ms: i64) -> bool {
        let root = self.destination.working_folder().to_owned();
        let (path, _) = self.template.as_str().rsplit_once('/').unwrap_or_default();
        let folders = if path.contains("%{") {
            [self.writable_folder.clone(), Some(root)]
        } else {
            let mut text = String::new();
            if let Some(event) = Batch::from(Event::new("")).get(0) {
                self.template.expand(event, now_ms, &mut text);
            }
            [Some(self.locate(&text).0), None]
        };
        for folder in folders.iter().flatten() {
            if self.files.can_write_in(folder).await {
                return true;
            }
        }
        false
    }

    pub(super) fn sync(&mut self) -> Syncing {
        self.files.sync()
    }

    pub(super) fn roll_due(&self) -> Option<Instant> {
        let stuck = self.stuck_files;
        let waiting = self.files.done().saturating_sub(stuck);
        if waiting >= MAX_WAITING_FILES || stuck == 0 && self.must_upload_all() {
            return Some(self.last_roll);
        }
        let retry = (stuck > 0).then(|| self.last_roll + self.retry_pause);
        let due = [
            (waiting > 0).then_some(self.last_roll),
            retry,
            self.buckets.due(),
            self.files.search_due(),
        ];
        Some(due.into_iter().flatten().min()?.max(self.last_roll + ROLL_SPACING))
    }

    /// Finishes the files that are full or expired. One that cannot be finished is tried again
    /// later and holds up no other; the sink is unhealthy meanwhile.
    pub(super) async fn roll(&mut self) -> Result<(), BoxError> {
        self.finish_files(self.must_upload_all()).await
    }

    /// Finishes and uploads every staged file, and says whether none is left.
    pub(super) async fn upload_all(&mut self) -> Result<bool, BoxError> {
        if !self.destination.is_staged() {
            return Ok(true);
        }
        self.finish_files(true).await?;
        Ok(self.undelivered == 0)
    }

    async fn finish_files(&mut self, all: bool) -> Result<(), BoxError> {
        let expired = if all { self.buckets.clear() } else { self.buckets.expire(Instant::now()) };
        self.files.mark_done(expired);
        let finished = self.files.finish().await?;
        let longest = self.settings.retry_interval.0.clamp(FIRST_RETRY, Duration::from_hours(24));
        let pause = (self.retry_pause * 2).clamp(FIRST_RETRY, longest);
        self.stuck_files = self.files.done();
        self.retry_pause = if finished.is_ok() { Duration::ZERO } else { pause };
        self.context.monitor.set_standing_fault(finished.as_ref().err().map(ToString::to_string));
        match finished {
            Err(error) if all => return Err(error.into()),
            Err(error) => {
                let message = format_args!("{error}; this is tried again");
                self.context.monitor.report(FILE_CLOSE_FAILURES, 1, message);
            }
            Ok(()) => {}
        }
        self.deliver().await?;
        self.last_roll = Instant::now();
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<(), BoxError> {
        self.context.monitor.set_standing_fault(None);
        self.roll_back()?;
        let finished = self.files.finish().await?;
        self.deliver().await?;
        Ok(finished?)
    }

    async fn deliver(&mut self) -> Result<(), BoxError> {
        let delivered = self.destination.deliver().await;
        self.undelivered = self.destination.undelivered()?;
        self.count_staged();
        delivered
    }

    fn count_staged(&self) {
        if self.destination.is_staged() {
            let files = self.undelivered + self.files.in_use();
            self.context.monitor.counter(STAGED).set(files as u64);
        }
    }

    fn roll_back(&mut self) -> Result<(), BoxError> {
        self.buckets.clear();
        self.files.roll_back()
    }

    fn must_upload_all(&self) -> bool {
        self.destination.is_staged() && self.files.bytes() >= self.settings.staging_limit.0.max(1)
    }

    fn count_missing_times(&self, batch: &Batch) {
        let (events, each) =
            if batch.shares_headers() { (1, batch.len()) } else { (usize::MAX, 1) };
        let missing = self.template.missing_times(batch.iter().take(events)) * each;
        if missing > 0 {
            let message = "events have no `timestamp` header in epoch milliseconds, so their paths \
                take the time of writing; set `hdfs.useLocalTimeStamp = true` if that is meant";
            self.context.monitor.report(MISSING_TIMESTAMPS, missing, message);
        }
    }

    async fn by_schema(
        &mut self,
        batch: &Batch,
    ) -> Result<Vec<(Option<Arc<str>>, Batch)>, BoxError> {
        #[cfg(feature = "avro")]
        if let Some(schemas) = &mut self.schemas {
            return schemas.group(batch, &self.context).await;
        }
        Ok(vec![(None, batch.clone())])
    }

    /// Splits the events of one bucket among its files, and adds a write for each file to `writes`.
    /// After an error, `events` has those that are left.
    async fn split_among_files(
        &mut self,
        key: Key,
        events: &mut Batch,
        now_ms: i64,
        writes: &mut Vec<FileWrite>,
    ) -> io::Result<()> {
        let mut location = None;
        while !events.is_empty() {
            let (number, format, preamble) = match (self.buckets.get(&key), &location) {
                (Some(bucket), _) => (bucket.number, bucket.format.clone(), String::new()),
                (None, None) => {
                    let (in_use_folder, folders, prefix) = self.locate(&key.0);
                    self.files.make_folder(&in_use_folder).await?;
                    location = Some((folders, prefix));
                    continue;
                }
                (None, Some((folder, prefix))) => {
                    let (number, preamble) = self.claim(folder, prefix, now_ms).await?;
                    let format = Format::new(&self.settings, key.1.as_deref());
                    let evicted = self.buckets.insert(key.clone(), number, format.past_header()?);
                    self.files.mark_done(evicted);
                    (number, format, preamble)
                }
            };
            let (events, full) = self.buckets.fill(&key, events);
            self.files.mark_done(full.then_some(number));
            writes.push(FileWrite { number, events, format, preamble });
        }
        Ok(())
    }

    /// For the expanded path `text`: the folder that holds its in-use files, its folders below the
    /// root, and the prefix of its file names.
    fn locate(&self, text: &str) -> (String, String, String) {
        let root = self.destination.working_folder();
        let (folders, prefix) =
            names::sanitize(&text[self.root_length..], self.files.allows_colons());
        let below = if self.destination.is_staged() { "" } else { &folders };
        (format!("{root}{below}"), folders, prefix)
    }

    /// Claims a new file, and gives its number and the text that it starts with.
    async fn claim(
        &mut self,
        folders: &str,
        prefix: &str,
        now_ms: i64,
    ) -> io::Result<(u64, String)> {
        loop {
            let number = names::next_number(now_ms);
            let (claim, preamble) = self.destination.claim(number, folders, prefix, &self.settings);
            if self.files.claim(claim).await? {
                return Ok((number, preamble));
            }
        }
    }
}
