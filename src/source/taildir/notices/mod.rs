//! Hears of changes in folders, on systems that tell of them.

#[cfg(target_os = "linux")]
mod inotify;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub(super) use self::inotify::Notices;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) paths: BTreeSet<OsString>,
    /// Those of the paths that are new files, oldest first.
    pub(super) created: Vec<PathBuf>,
    /// The first name of each file that was renamed, by its last.
    pub(super) renamed: BTreeMap<PathBuf, PathBuf>,
    /// Whether a name has gone away.
    pub(super) removed: bool,
    /// Whether some changes went untold.
    pub(super) incomplete: bool,
}

#[cfg(not(target_os = "linux"))]
pub(super) struct Notices;

#[cfg(not(target_os = "linux"))]
impl Notices {
    pub(super) fn new(_: crate::lifecycle::Wakeup) -> std::io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn watch(&mut self, _: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }

    pub(super) fn hurry(&self) {}

    pub(super) fn take(&mut self, _: bool) -> Changes {
        Changes::default()
    }
}
