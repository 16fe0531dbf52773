//! The names of rolled files, as Flume's path managers give them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use jiff::{Timestamp, Zoned};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::storage::{self, PathContext};

/// Names that a sink of this process has chosen and not yet created. Two sinks that share a folder
/// and start in the same millisecond would choose the same.
static RESERVED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum PathManager {
    /// The sink's start in epoch milliseconds, then a count: `1700000000000-1`.
    #[default]
    #[serde(alias = "org.apache.flume.formatter.output.DefaultPathManager$Builder")]
    Default,
    /// The local time of opening, then a count within that second: `20231114221320-1`.
    #[serde(alias = "org.apache.flume.formatter.output.RollTimePathManager$Builder")]
    RollTime,
}

pub(super) struct Names {
    manager: PathManager,
    prefix: String,
    suffix: String,
    series: String,
    count: u64,
}

impl Names {
    pub(super) fn new(manager: PathManager, prefix: &str, extension: &str) -> Self {
        let suffix = if extension.is_empty() { String::new() } else { format!(".{extension}") };
        let series = Timestamp::now().as_millisecond().to_string();
        Self { manager, prefix: prefix.to_owned(), suffix, series, count: 0 }
    }

    /// The next name that no file in `directory` has. The folder is created if it is missing.
    pub(super) fn reserve_next(&mut self, directory: &Path) -> io::Result<ReservedName> {
        if let PathManager::RollTime = self.manager {
            let second = Zoned::now().strftime("%Y%m%d%H%M%S").to_string();
            if second != self.series {
                self.series = second;
                self.count = 0;
            }
        }
        let directory = std::path::absolute(directory).cannot("find", directory)?;
        loop {
            let Self { prefix, suffix, series, count, .. } = &*self;
            // As in Flume, a prefix that starts with a slash stays inside the folder.
            let name = format!("{}{series}-{}{suffix}", prefix.trim_start_matches('/'), count + 1);
            let path = directory.join(name);
            storage::create_dir(path.parent().unwrap_or(&directory))?;
            self.count += 1;
            if RESERVED.lock().insert(path.clone()) {
                let reserved = ReservedName(path);
                if reserved.0.symlink_metadata().is_err() {
                    return Ok(reserved);
                }
            }
        }
    }
}

/// A file name that no other sink of this process chooses until this is dropped.
pub(super) struct ReservedName(PathBuf);

impl ReservedName {
    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ReservedName {
    fn drop(&mut self) {
        RESERVED.lock().remove(&self.0);
    }
}
