//! The `taildir` source: its settings, and the checks on them.
//!
//! `groups` says which paths are wanted and `fs_events` which have changed. `tracker` follows and
//! reads the files, `positions` and `journal` save their records, and `source` drives them all.
//! `holder` keeps files open while a reload delays the start, and `flume_default` takes turns with
//! Flume at its default position file.

mod flume_default;
mod fs_events;
mod groups;
mod held;
mod holder;
mod journal;
mod positions;
mod source;
mod tracker;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use self::groups::{GLOB, Groups};
use self::source::TailDirSource;
use super::Source;
use super::files::ReadSettings;
use crate::config::{self, Build, ByteSize, Millis, Validator};

/// Follows files through their rotations, and makes an event of each line.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TailDir {
    /// The names of the groups to follow.
    filegroups: Vec<String>,
    #[serde(rename = "*patterns")]
    patterns: Patterns,
    /// `GROUP.NAME` is a header for the events of that group.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Globs of files to leave out. One with no `/` is matched against the file's name.
    #[serde(default)]
    exclude: Vec<String>,
    /// Where positions are saved, in Flume's format. If unset, in the agent's state folder.
    position_file: Option<PathBuf>,
    /// How often positions that have moved are saved.
    #[serde_inline_default(Millis::new(3000))]
    write_pos_interval: Millis,
    /// Leaves out what files held before the source first ran.
    #[serde(default)]
    skip_to_end: bool,
    /// Leaves out what a file holds if it is this old when it is first found.
    ignore_older_than: Option<Millis>,
    /// Closes a file that has not changed for this long. A rotated file's unterminated last line is
    /// sent then.
    #[serde_inline_default(Millis::new(120_000))]
    idle_timeout: Millis,
    /// Sends any file's unterminated last line after this long. If unset, it waits for its end.
    partial_line_timeout: Option<Millis>,
    /// The most files kept open. If unset, a quarter of the process's limit, up to 4,096.
    max_open_files: Option<NonZeroUsize>,
    /// The most unread bytes to hold on to in deleted files. If unset, there is no limit.
    max_deleted_bytes: Option<ByteSize>,
    /// Puts the offset of each event in its file into the header `byteoffset`.
    #[serde(default)]
    byte_offset_header: bool,
    #[serde(rename = "*read")]
    pub(crate) read: ReadSettings,
    /// No effect: files always take turns.
    #[serde(rename = "maxBatchCount")]
    _max_batch_count: Option<i64>,
    /// No effect: new files are always noticed.
    #[serde(rename = "cachePatternMatching")]
    _cache_pattern_matching: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
struct Patterns {
    /// A group's files: a folder followed by a Java regular expression for the whole name, or
    /// `glob:` followed by a glob, in which `**` stands for any subfolders.
    filegroups: BTreeMap<String, String>,
}

impl TailDir {
    /// Follows the files that match any of these globs, in which `**` stands for any subfolders.
    ///
    /// ```
    /// use flumix::source::TailDir;
    ///
    /// let logs = TailDir::new(["/var/log/app/**/*.log"]).position_file("/var/lib/app/tail.json");
    /// ```
    pub fn new(globs: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let groups = globs.into_iter().enumerate();
        let groups = groups.map(|(at, glob)| (at.to_string(), format!("{GLOB}{}", glob.as_ref())));
        let patterns = Patterns { filegroups: groups.collect() };
        let filegroups = patterns.filegroups.keys().cloned().collect();
        let required = [("filegroups", "it"), ("filegroups.it", "it")];
        Self { filegroups, patterns, ..config::defaults(&required) }
    }

    /// Leaves out the files that match a glob. One with no `/` is matched against the file's name.
    #[must_use]
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.exclude.push(glob.into());
        self
    }

    /// Sets where positions are saved. An agent with no state folder needs this.
    #[must_use]
    pub fn position_file(self, path: impl Into<PathBuf>) -> Self {
        Self { position_file: Some(path.into()), ..self }
    }

    /// Sets whether to leave out what files held before the source first ran.
    #[must_use]
    pub fn skip_to_end(self, skip_to_end: bool) -> Self {
        Self { skip_to_end, ..self }
    }

    /// Leaves out what a file holds if it is this old when it is first found.
    #[must_use]
    pub fn ignore_older_than(self, age: Duration) -> Self {
        Self { ignore_older_than: Some(Millis(age)), ..self }
    }
}

impl Build<Source> for TailDir {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        let groups = Groups::new(&self, validator);
        let framing = self.read.framing(validator);
        for group in groups.all.clone() {
            validator.probe(&format!("filegroups.{}", group.name), || group.probe());
        }
        let position_file = self.position_file.clone();
        validator.probe("positionFile", move || positions::probe(position_file.as_deref()));
        Source::pollable(TailDirSource::new(self, groups, framing.framer())).framed_by(framing)
    }
}
