//! Decides which file each event goes to, and when files are finished.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::buckets::{Buckets, Key};
use super::files::{Files, Piece};
use super::format::Format;
use super::journal::Journal;
use super::settings::Hdfs;
use super::store::Destination;
use super::{names, sort};
use crate::event::{Batch, BoxError};
use crate::metrics::{FILE_CLOSE_FAILURES, MISSING_TIMESTAMPS, STAGED};
use crate::pattern::Template;
use crate::sink::{SinkContext, Syncing};

/// A roll waits for a sync, so rolls are this far apart, unless this many files are waiting.
const ROLL_SPACING: Duration = Duration::from_millis(200);
const MOST_WAITING: usize = 512;
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    settings: Hdfs,
    template: Template,
    context: SinkContext,
    destination: Destination,
    /// The length of the folders that each expansion starts with.
    fixed: usize,
    #[cfg(feature = "avro")]
    schemas: Option<super::schemas::Schemas>,
    buckets: Buckets,
    files: Files,
    /// The finished files that the last delivery left.
    undelivered: usize,
    rolled: Instant,
    /// The number of files that the last roll could not finish, and the pause before the next try.
    stuck: (usize, Duration),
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
        let fixed = root.len();
        let journal = Journal::new(context.clone(), store.name().into(), acknowledged);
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
            fixed,
            undelivered: 0,
            rolled: Instant::now(),
            stuck: (0, Duration::ZERO),
        })
    }

    pub(super) async fn open(&mut self) -> Result<(), BoxError> {
        self.roll_back()?;
        self.roll().await?;
        Ok(self.files.make_folder(self.destination.working_folder()).await?)
    }

    pub(super) async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let (now_ms, mut pieces) = (Timestamp::now().as_millisecond(), Vec::new());
        self.count_missing_times(batch);
        for (schema, events) in self.by_schema(batch).await? {
            for (text, events) in sort::by_text(&mut self.template, &events, now_ms) {
                self.cut((text, schema.clone()), events, now_ms, &mut pieces).await?;
            }
        }
        self.count_staged();
        self.files.write(pieces, now_ms).await
    }

    pub(super) fn sync(&mut self) -> Syncing {
        self.files.sync()
    }

    pub(super) fn roll_due(&self) -> Option<Instant> {
        let (stuck, pause) = self.stuck;
        let waiting = self.files.done().saturating_sub(stuck);
        if waiting >= MOST_WAITING || stuck == 0 && self.must_upload_all() {
            return Some(self.rolled);
        }
        let retry = (stuck > 0).then(|| self.rolled + pause);
        let due = [(waiting > 0).then_some(self.rolled), retry, self.buckets.due()];
        Some(due.into_iter().flatten().min()?.max(self.rolled + ROLL_SPACING))
    }

    /// A file that cannot be finished is tried again later, and holds up no other. The sink is
    /// unhealthy meanwhile.
    pub(super) async fn roll(&mut self) -> Result<(), BoxError> {
        let all = self.must_upload_all();
        let over = if all { self.buckets.clear() } else { self.buckets.expire(Instant::now()) };
        self.files.mark_done(over);
        let finished = self.files.finish().await?;
        let longest = self.settings.retry_interval.0.clamp(FIRST_RETRY, Duration::from_hours(24));
        let pause = (self.stuck.1 * 2).clamp(FIRST_RETRY, longest);
        self.stuck = (self.files.done(), if finished.is_ok() { Duration::ZERO } else { pause });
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
        self.rolled = Instant::now();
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
        let (is_staged, files) =
            (self.destination.is_staged(), self.undelivered + self.files.in_use());
        self.context.completion.set_outstanding(is_staged && files > 0);
        if is_staged {
            self.context.monitor.counter(STAGED).set(files as u64);
        }
    }

    fn roll_back(&mut self) -> Result<(), BoxError> {
        self.buckets.clear();
        self.files.roll_back()
    }

    fn must_upload_all(&self) -> bool {
        let is_full = || self.files.bytes() >= self.settings.staging_limit.0.max(1);
        self.destination.is_staged() && (self.context.completion.is_due() || is_full())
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
            return schemas.sort(batch, &self.context).await;
        }
        Ok(vec![(None, batch.clone())])
    }

    /// Cuts the events of one bucket into a piece for each file that they take.
    async fn cut(
        &mut self,
        key: Key,
        mut events: Batch,
        now_ms: i64,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), BoxError> {
        let mut place = None;
        while !events.is_empty() {
            let (number, format, preamble) = match (self.buckets.get(&key), &place) {
                (Some(bucket), _) => (bucket.number, bucket.format.clone(), String::new()),
                (None, None) => {
                    place = self.make_place(&key.0[self.fixed..]).await?;
                    if place.is_none() {
                        let reason = "its path leads through a file that is not a folder";
                        return self.context.set_aside(events, reason).await;
                    }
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
            let (events, full) = self.buckets.fill(&key, &mut events);
            self.files.mark_done(full.then_some(number));
            pieces.push(Piece { number, events, format, preamble });
        }
        Ok(())
    }

    /// Creates the folder for `text`, and gives it with the start of the names in it. Gives nothing
    /// if a header has named a file as a folder.
    async fn make_place(&mut self, text: &str) -> Result<Option<(String, String)>, BoxError> {
        let (files, root) = (&mut self.files, self.destination.working_folder());
        let (folders, prefix) = names::confine(text, files.takes_colons());
        let below = if self.destination.is_staged() { "" } else { &folders };
        match files.make_folder(&format!("{root}{below}")).await {
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                files.make_folder(root).await?;
                Ok(None)
            }
            made => Ok(made.map(|()| Some((folders, prefix)))?),
        }
    }

    /// Claims a new file, and gives its number and the text that it starts with.
    async fn claim(
        &mut self,
        folders: &str,
        prefix: &str,
        now_ms: i64,
    ) -> Result<(u64, String), BoxError> {
        loop {
            let number = names::next_number(now_ms);
            let (claim, preamble) = self.destination.claim(number, folders, prefix, &self.settings);
            if self.files.claim(claim).await? {
                return Ok((number, preamble));
            }
        }
    }
}
