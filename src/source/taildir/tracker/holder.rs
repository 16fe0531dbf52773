//! Holds files open while a reload keeps the source from reading them.
//!
//! The wait lasts as long as a sink is dead or a disk is full. A log that is deleted or rotated out of
//! its group in that time could not be found afterwards.

use std::collections::HashSet;
use std::time::SystemTime;

use super::handles::link_to;
use super::{Tracker, key_of};
use crate::source::held::{HeldFile, HeldFiles};

/// A tracker that looks and never reads. It knows no positions, and saves none. When it is dropped, its
/// files stay open in `held`.
pub(crate) struct FileHolder {
    pub(in crate::source::taildir) tracker: Tracker,
    held: HeldFiles,
    since: SystemTime,
}

impl FileHolder {
    pub(in crate::source::taildir) fn new(tracker: Tracker, held: HeldFiles) -> Self {
        Self { tracker, held, since: SystemTime::now() }
    }
}

impl Drop for FileHolder {
    fn drop(&mut self) {
        let open = self.tracker.files.iter().filter_map(|(id, file)| {
            let (handle, record) = (self.tracker.open.get(id)?.clone(), &file.stream.record);
            let (path, location) = (record.path.clone(), record.location().clone());
            Some(HeldFile { handle, path, location, since: self.since })
        });
        // One handle for each file, however many reloads come.
        let key = |file: &HeldFile| file.handle.metadata().ok().map(|it| key_of(&it));
        let mut held = self.held.lock();
        let known: HashSet<_> = held.iter().map(key).collect();
        held.extend(open.filter(|file| !known.contains(&key(file))));
    }
}

impl Tracker {
    /// Follows the files that lookouts have held and a scan has not found.
    pub(super) fn take_over(&mut self, held: &[HeldFile]) {
        for HeldFile { handle, path, location, .. } in held {
            if let Ok(metadata) = handle.metadata()
                && self.known(&metadata).is_none()
                && !self.adopt_held(handle, location)
                && let Some(id) = self.identify(&link_to(handle), path, &metadata)
            {
                self.update(id, &metadata);
            }
        }
    }
}
