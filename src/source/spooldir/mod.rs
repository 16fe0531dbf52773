//! The `spooldir` source: its settings, and the checks on them.
//!
//! `folder` lists the spool and marks files complete, `content` reads one file, `positions` saves
//! how far, and `source` takes each file through those steps.

#[cfg(feature = "avro")]
mod avro;
mod content;
mod folder;
mod positions;
mod source;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use self::source::SpoolDirSource;
use super::Source;
use super::files::ReadSettings;
use crate::config::{self, Build, ByteSize, Millis, Validator};
use crate::pattern::Pattern;
use crate::storage::{PathContext, probe_folder};

/// Reads each file that is put into a folder, and marks it complete once its events are safe.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpoolDir {
    /// The folder to read from.
    spool_dir: PathBuf,
    /// What is added to the name of a complete file.
    #[serde_inline_default(".COMPLETED".to_owned())]
    file_suffix: String,
    /// Whether a complete file is deleted.
    #[serde(default)]
    delete_policy: DeletePolicy,
    /// How a complete file that is kept is marked.
    #[serde(default)]
    tracking_policy: TrackingPolicy,
    /// Where positions and trackers are kept, relative to `spoolDir`.
    #[serde_inline_default(".flumespool".into())]
    tracker_dir: PathBuf,
    /// Only files whose whole name matches this Java regular expression are read.
    include_pattern: Option<Pattern>,
    /// Files and folders whose whole name matches this are left alone.
    ignore_pattern: Option<Pattern>,
    /// Reads subfolders too.
    #[serde(default)]
    recursive_directory_search: bool,
    /// Which file is read next.
    #[serde(default)]
    consume_order: ConsumeOrder,
    /// How often the folder is listed. A very large one is listed less often.
    #[serde_inline_default(Millis::new(500))]
    poll_delay: Millis,
    /// How long a file must be unchanged before it counts as finished.
    #[serde_inline_default(Millis::new(2000))]
    settle_time: Millis,
    /// Puts the file's name into a header.
    #[serde(default)]
    basename_header: bool,
    /// The name of that header.
    #[serde_inline_default("basename".to_owned())]
    basename_header_key: String,
    /// How a file becomes events.
    #[serde_inline_default(Deserializer::Line {})]
    deserializer: Deserializer,
    #[serde(rename = "*read")]
    pub(crate) read: ReadSettings,
    /// An older name of `deserializer.maxLineLength`, which it overrides.
    buffer_max_line_length: Option<ByteSize>,
    /// No effect: a put waits for as long as the channel is full.
    #[serde(rename = "maxBackoff")]
    _max_backoff: Option<Millis>,
    /// No effect, as in Flume.
    #[serde(rename = "bufferMaxLines")]
    _buffer_max_lines: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DeletePolicy {
    #[default]
    Never,
    Immediate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TrackingPolicy {
    /// The file gets the suffix.
    #[default]
    Rename,
    /// The file stays as it is, and one with the suffix is made in `trackerDir`.
    TrackerDir,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConsumeOrder {
    #[default]
    Oldest,
    Youngest,
    /// In the order of the listing.
    Random,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE", rename_all_fields = "camelCase")]
enum Deserializer {
    /// An event for each line.
    #[serde(alias = "org.apache.flume.serialization.LineDeserializer$Builder")]
    Line {},
    /// An event for each record of an Avro container file, in Avro's binary encoding.
    #[serde(alias = "org.apache.flume.serialization.AvroEventDeserializer$Builder")]
    Avro {
        /// How each event names its schema.
        #[serde(default)]
        schema_type: SchemaType,
    },
    /// An event for each file.
    #[serde(alias = "org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder")]
    Blob {
        /// A larger file is split into pieces, as a long line is. If unset, 100 MB.
        max_blob_length: Option<ByteSize>,
    },
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum SchemaType {
    /// By its fingerprint, in the header `flume.avro.schema.hash`.
    #[default]
    Hash,
    /// In full, in the header `flume.avro.schema.literal`.
    Literal,
}

impl SpoolDir {
    /// Reads the lines of the files in `folder`, and then adds `.COMPLETED` to their names.
    ///
    /// ```
    /// let uploads = flumix::source::SpoolDir::new("/var/spool/uploads").delete_completed(true);
    /// ```
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { spool_dir: folder.into(), ..config::defaults(&[("spoolDir", ".")]) }
    }

    /// Sets whether a file is deleted once its events are safe.
    #[must_use]
    pub fn delete_completed(self, delete: bool) -> Self {
        let delete_policy = if delete { DeletePolicy::Immediate } else { DeletePolicy::Never };
        Self { delete_policy, ..self }
    }

    /// Sets whether subfolders are read too.
    #[must_use]
    pub fn recursive(self, recursive_directory_search: bool) -> Self {
        Self { recursive_directory_search, ..self }
    }
}

impl Build<Source> for SpoolDir {
    fn build(mut self, validator: &mut Validator<'_>) -> Source {
        if self.file_suffix.is_empty() || self.file_suffix.contains('/') {
            validator.error("fileSuffix", "must not be empty or hold a `/`");
        }
        if cfg!(not(feature = "avro")) && matches!(self.deserializer, Deserializer::Avro { .. }) {
            validator.error("deserializer", "this build lacks the `avro` feature");
        }
        match std::path::absolute(&self.spool_dir) {
            Ok(folder) => self.spool_dir = folder,
            Err(error) => _ = validator.error("spoolDir", error.to_string()),
        }
        self.tracker_dir = self.spool_dir.join(&self.tracker_dir);
        let spool = self.spool_dir.clone();
        let trackers = self.tracker_dir.clone();
        let only_read = self.uses_trackers();
        validator.probe("spoolDir", move || {
            std::fs::read_dir(&spool).cannot("list", &spool)?;
            probe_folder(if only_read { &trackers } else { &spool })
        });
        self.read.max_line_length =
            self.buffer_max_line_length.unwrap_or(self.read.max_line_length);
        let framing = self.read.framing(validator);
        Source::pollable(SpoolDirSource::new(self, framing.framer())).framed_by(framing)
    }
}
