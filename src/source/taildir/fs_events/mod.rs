//! Watches folders for changes. Only Linux is supported; elsewhere the periodic scans find them.

#[cfg(target_os = "linux")]
mod inotify;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub(super) use self::inotify::FsEvents;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) paths: BTreeSet<OsString>,
    /// Those of the paths that are new files, oldest first.
    pub(super) created: Vec<PathBuf>,
    /// The first name of each file that was renamed, by its last.
    pub(super) renamed: BTreeMap<PathBuf, PathBuf>,
    /// Whether a file was deleted or renamed.
    pub(super) removed: bool,
    /// Whether the kernel's queue overflowed, so that some changes are missing.
    pub(super) overflowed: bool,
}

#[cfg(not(target_os = "linux"))]
pub(super) struct FsEvents;

#[cfg(not(target_os = "linux"))]
impl FsEvents {
    pub(super) fn new(_: crate::lifecycle::Wakeup) -> std::io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn watch(&mut self, _: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }

    pub(super) fn end_pause(&self) {}

    pub(super) fn take(&mut self, _: bool) -> Changes {
        Changes::default()
    }
}
