//! Holds files open while a reload keeps the source from reading them.
//!
//! The wait lasts as long as a sink is dead or a disk is full. A log that is deleted or rotated out of
//! its group in that time could not be found afterwards.

use std::collections::HashSet;
use std::fs::File;
use std::time::SystemTime;

use super::tracker::{Tracker, key_of};
use crate::source::taildir::held::{HeldFile, HeldFiles};

/// A tracker that finds and opens files, but reads none and has no positions.
///
/// Dropping it passes its open files to `held`, for the next source of the same name. That is done
/// on drop because a waiting source that a second reload replaces gets no other call.
pub(super) struct FileHolder {
    pub(super) tracker: Tracker,
    pub(super) held: HeldFiles,
    pub(super) since: SystemTime,
}

impl Drop for FileHolder {
    fn drop(&mut self) {
        let key = |handle: &File| handle.metadata().ok().map(|metadata| key_of(&metadata));
        let mut held = self.held.lock();
        // Each file is held once, however many reloads come.
        let known: HashSet<_> = held.iter().map(|file| key(&file.handle)).collect();
        let new =
            self.tracker.files.open_files().filter(|(handle, _)| !known.contains(&key(handle)));
        held.extend(new.map(|(handle, record)| HeldFile {
            handle: handle.clone(),
            path: record.path.clone(),
            location: record.location().clone(),
            since: self.since,
        }));
    }
}
