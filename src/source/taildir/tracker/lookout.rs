//! Holds files open while a reload keeps the source from reading them.
//!
//! The wait lasts as long as a sink is dead or a disk is full. A log that is deleted or rotated out of
//! its group in that time could not be found afterwards.

use std::time::SystemTime;

use super::Tracker;
use super::handles::link_to;

/// A tracker that looks and never reads. It knows no positions, and saves none.
pub(crate) struct Lookout {
    pub(in crate::source::taildir) tracker: Tracker,
    pub(super) since: SystemTime,
}

impl Lookout {
    pub(in crate::source::taildir) fn new(tracker: Tracker) -> Self {
        Self { tracker, since: SystemTime::now() }
    }
}

impl Tracker {
    /// Follows the files that `lookout` holds and a scan has not found.
    pub(super) fn take_over_from(&mut self, lookout: &Lookout) {
        for (held, file) in &lookout.tracker.files {
            if let Some(handle) = lookout.tracker.open.get(held)
                && let Ok(metadata) = handle.metadata()
                && self.known(&metadata).is_none()
                && !self.adopt_held(handle, file.stream.safe.location())
                && let Some(id) = self.identify(&link_to(handle), &file.stream.safe.path, &metadata)
            {
                self.update(id, &metadata);
            }
        }
    }
}
