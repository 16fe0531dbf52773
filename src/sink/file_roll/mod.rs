//! The `file_roll` sink.
//!
//! Behind a durable channel, the sink's cursor holds the name of its open file and the committed
//! length. The name is committed before the file is created, and cleared when the file is finished.
//! After a crash the file is truncated to the cursor, and the channel delivers the rest again.
//! Behind any other channel, only a write that a kill left unfinished is truncated.
//!
//! Other programs may rename, edit or delete the file. The cursor therefore also holds the file's
//! signature, and no file is truncated unless that fits.

mod cursor;
mod names;
mod output;

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio::time::Instant;

use self::cursor::FileCursor;
use self::names::{Names, PathManager};
use self::output::OutputFile;
use super::{BoxSink, Serializer, Sink, SinkContext, SinkOptions, Syncing};
use crate::codec::Encoder;
use crate::config::{self, Build, Seconds, Validator};
use crate::event::{Batch, BoxError, Cursor};
use crate::metrics::{
    CONNECTIONS_CLOSED, CONNECTIONS_CREATED, CONNECTIONS_FAILED, FILES_ABANDONED,
};
use crate::storage::{self, LastWrite, Mount, PathContext};

/// Syncing without a pause costs a third of the throughput; once a second costs nothing.
const SYNC_DELAY: Duration = Duration::from_millis(900);

/// Writes events to files in one folder, and starts a new file at an interval.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FileRoll {
    /// The folder. It is created if it is missing.
    #[serde(rename = "sink.directory")]
    directory: PathBuf,
    /// How long a file stays open after its first event. If 0, until the agent stops.
    #[serde(rename = "sink.rollInterval")]
    #[serde_inline_default(Seconds::new(30))]
    roll_interval: Seconds,
    /// The most events in one write. If unset, a write is whatever one put brought.
    #[serde(rename = "sink.batchSize")]
    batch_size: Option<NonZeroUsize>,
    /// The form of the events in the file.
    #[serde(rename = "sink.serializer", default)]
    serializer: Serializer,
    /// How files are named.
    #[serde(rename = "sink.pathManager", default)]
    path_manager: PathManager,
    /// Text at the start of each name.
    #[serde(rename = "sink.pathManager.prefix", default)]
    prefix: String,
    /// Text at the end of each name, after a dot.
    #[serde(rename = "sink.pathManager.extension", default)]
    extension: String,
}

impl FileRoll {
    /// Writes one line for each event into `directory`, and starts a new file every 30 seconds.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), ..config::defaults(&[("sink.directory", ".")]) }
    }

    /// Sets how long a file stays open. If zero, until the agent stops.
    #[must_use]
    pub fn roll_interval(self, interval: Duration) -> Self {
        Self { roll_interval: Seconds(interval), ..self }
    }

    /// Sets the text at the start of each name.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets the text at the end of each name, after a dot.
    #[must_use]
    pub fn extension(self, extension: impl Into<String>) -> Self {
        Self { extension: extension.into(), ..self }
    }

    /// Sets the form of the events in the file.
    #[must_use]
    pub fn serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }
}

impl Build<BoxSink> for FileRoll {
    fn build(self, validator: &mut Validator<'_>) -> BoxSink {
        if self.directory.to_string_lossy().contains('%') {
            (validator.warning("sink.directory", "`file_roll` expands no `%` escapes"))
                .help("the `hdfs` sink does, and writes local files with a `file://` path");
        }
        let folder = self.directory.clone();
        validator.probe("sink.directory", move || storage::probe_folder(&folder));
        if self.serializer.avro_bodies().is_some() {
            validator.error("sink.serializer", "only the `hdfs` sink takes this serializer");
        }
        BoxSink::new(FileRollSink {
            names: Names::new(self.path_manager, &self.prefix, &self.extension),
            encoder: self.serializer.encoder(),
            settings: self,
            context: None,
            current: None,
            last_write: None,
            mount: None,
        })
    }
}

struct FileRollSink {
    settings: FileRoll,
    names: Names,
    context: Option<SinkContext>,
    /// The open file and when it was opened. It is created at its first event, so that no file is
    /// empty.
    current: Option<(OutputFile, Instant)>,
    encoder: Encoder,
    /// The record of the latest write. It is kept if there is a state folder and the channel stores
    /// no cursor.
    last_write: Option<LastWrite>,
    /// The disk that the folder was last seen on.
    mount: Option<Mount>,
}

impl FileRollSink {
    fn context(&self) -> Result<&SinkContext, BoxError> {
        Ok(self.context.as_ref().ok_or("the sink is not open")?)
    }

    fn directory(&self) -> io::Result<PathBuf> {
        std::path::absolute(&self.settings.directory).cannot("find", &self.settings.directory)
    }

    /// Creates the folder if it is missing, unless its disk is.
    fn create_folder(&mut self) -> io::Result<()> {
        let directory = self.directory()?;
        self.mount.as_ref().map_or(Ok(()), |mount| mount.check(&directory))?;
        storage::create_dir(&directory)?;
        self.mount = Mount::of(&directory);
        Ok(())
    }

    async fn create_file(&mut self) -> Result<(), BoxError> {
        self.encoder = self.settings.serializer.encoder();
        self.create_folder()?;
        let reserved = self.names.reserve_next(&self.settings.directory)?;
        let context = self.context()?.clone();
        context.save_cursor(FileCursor::encode(reserved.path(), 0, None, None)?).await?;
        let file = OutputFile::create(reserved.path(), self.mount.clone());
        let outcome = if file.is_ok() { CONNECTIONS_CREATED } else { CONNECTIONS_FAILED };
        context.monitor.counter(outcome).increment();
        if file.is_err() {
            // The cursor is cleared, so that recovery does not remove another writer's file of
            // that name.
            context.save_cursor(Cursor::new("", 0)).await?;
        }
        let (file, _) = self.current.insert((file?, Instant::now()));
        context.save_cursor(file.cursor()?).await
    }

    /// Closes the open file, or the one that a crash left, at its committed length.
    async fn finish_file(&mut self) -> Result<(), BoxError> {
        let current = self.current.take();
        let context = self.context()?;
        let committed = context.cursor().map_or(Ok(None), |it| FileCursor::decode(&it))?;
        if let Some((file, _)) = current {
            context.monitor.counter(CONNECTIONS_CLOSED).increment();
            file.close(committed.as_ref())?;
            if let Some(last_write) = &self.last_write {
                cursor::forget_last_write(last_write);
            }
        } else if let Some(cursor) = &committed
            && !cursor.recover(&self.directory()?)?
        {
            let message = format_args!(
                "{:?} was moved, changed or deleted while in use, so it is not truncated; \
                 any events after its first {} bytes are written again",
                cursor.path, cursor.length
            );
            context.monitor.report(FILES_ABANDONED, 1, message);
        }
        if committed.is_some() {
            context.save_cursor(Cursor::new("", 0)).await?;
        }
        Ok(())
    }
}

impl Sink for FileRollSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        let last_write = context.state_dir().map(LastWrite::in_folder);
        if let Some(last_write) = &last_write {
            cursor::truncate_partial_write(last_write)?;
        }
        self.last_write = last_write.filter(|_| context.channel.checkpoints().is_none());
        self.finish_file().await?;
        Ok(self.create_folder()?)
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        if self.current.is_none() {
            self.create_file().await?;
        }
        let (file, _) = self.current.as_mut().ok_or("the sink has no file")?;
        Ok(file.append(self.encoder.encode(batch)?, self.last_write.as_ref())?)
    }

    fn sync(&mut self) -> Syncing {
        let synced = self.current.as_mut().map(|(file, _)| file.sync());
        Box::pin(async { Ok(futures::future::OptionFuture::from(synced).await.transpose()?) })
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().sync_delay(SYNC_DELAY).limited_to(self.settings.batch_size)
    }

    fn roll_due(&self) -> Option<Instant> {
        let (file, opened) = self.current.as_ref()?;
        // A start after a crash would not find a file that has left its folder.
        if file.is_moved() {
            return Some(*opened);
        }
        let interval =
            Some(self.settings.roll_interval.0).filter(|interval| !interval.is_zero())?;
        opened.checked_add(interval)
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.finish_file().await
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.finish_file().await
    }
}
