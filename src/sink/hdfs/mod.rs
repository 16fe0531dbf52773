//! The `hdfs` sink: one bucketing writer over the local disk, HDFS and S3.
//!
//! A write groups its events into [`buckets`] by their expanded paths, and splits them among the
//! files of each bucket. A file is *in use* until it is *finished*, which gives it its final name.
//! A *claim* is the durable record that an in-use file belongs to this sink. Four rules make a
//! crash or a failure harmless:
//!
//! 1. A file is claimed in the [`journal`] before it is created, with one record for a whole write.
//!    Only claimed files are ever truncated, renamed or removed. A random tag in the in-use name
//!    ensures that a claim never names another agent's file.
//! 2. A sync commits the lengths of all in-use files at once.
//! 3. A file gets its final name only when all that it holds is committed, so one that fills in the
//!    middle of a write waits for the next roll, along with the others that do.
//! 4. After a failure or a crash, each file loses exactly what the channel delivers again. A local
//!    file is known by its signature, and loses nothing if another program has changed it.
//!
//! For S3 the files are staged on the local disk, and uploaded once they are finished.

mod buckets;
mod files;
mod format;
mod group;
mod journal;
mod location;
mod missing;
mod names;
#[cfg(feature = "avro")]
mod schemas;
mod settings;
mod store;
mod writer;

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use self::location::StoreKind;
pub use self::settings::Hdfs;
use self::writer::Writer;
use super::{Sink, SinkContext, SinkOptions, Syncing};
use crate::event::{Batch, BoxError};
use crate::pattern::Template;

/// Syncing a disk without a pause costs a third of the throughput.
const LOCAL_SYNC_DELAY: Duration = Duration::from_millis(900);
/// The folder of files that wait for their upload to S3, within the sink's state folder.
const STAGING_FOLDER: &str = "staged";

/// How many files are staged in a sink's state folder, finished or not.
pub(crate) fn staged_files(state_dir: &Path) -> usize {
    let entries = state_dir.join(STAGING_FOLDER).read_dir().into_iter().flatten().flatten();
    let is_ours = |path: &Path| path.extension().is_some_and(|it| it == "open" || it == "ready");
    entries.filter(|entry| is_ours(&entry.path())).count()
}

struct HdfsSink {
    settings: Hdfs,
    template: Template,
    /// The writer is kept after a close, since it knows the files that could not be finished.
    writer: Option<Writer>,
}

impl HdfsSink {
    fn new(settings: Hdfs, template: Template) -> Self {
        Self { settings, template, writer: None }
    }

    /// Whether a write may be lost until its sync, so that even a memory channel has to keep it.
    fn is_acknowledged(&self) -> bool {
        matches!(self.settings.location().store(), Ok(StoreKind::Hdfs | StoreKind::Default))
    }

    fn may_stage(&self) -> bool {
        matches!(self.settings.location().store(), Ok(StoreKind::S3 | StoreKind::Default))
    }

    fn writer(&mut self) -> Result<&mut Writer, BoxError> {
        Ok(self.writer.as_mut().ok_or("the sink is not open")?)
    }
}

impl Sink for HdfsSink {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        if self.writer.is_none() {
            let settings = self.settings.clone();
            let template = self.template.clone();
            self.writer =
                Some(Writer::new(settings, template, context, self.is_acknowledged()).await?);
        }
        self.writer()?.open().await
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.writer()?.write(batch).await
    }

    fn sync(&mut self) -> Syncing {
        self.writer().map_or_else(|error| Box::pin(async { Err(error) }) as Syncing, Writer::sync)
    }

    fn options(&self) -> SinkOptions {
        let options = match self.is_acknowledged() {
            true => SinkOptions::new().acknowledged(),
            false => SinkOptions::new().sync_delay(LOCAL_SYNC_DELAY),
        };
        SinkOptions { stages: self.may_stage(), ..options }
    }

    fn roll_due(&self) -> Option<Instant> {
        self.writer.as_ref()?.roll_due()
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.writer()?.roll().await
    }

    /// Files of an earlier run may be staged even if this one has not been able to open.
    async fn drain(&mut self, context: &SinkContext) -> Result<bool, BoxError> {
        if !self.may_stage() || context.state_dir().map_or(0, staged_files) == 0 {
            return Ok(true);
        }
        if self.writer.is_none() {
            self.open(context).await?;
        }
        self.writer()?.upload_all().await
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.writer()?.close().await
    }
}
