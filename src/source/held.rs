//! Open files that pass from a waiting source to whichever of its name starts next.
//!
//! A reload may replace a source that still waits after the last one. Its files could not be opened
//! again if they have been deleted meanwhile.

#![cfg_attr(not(feature = "tail"), expect(dead_code))]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

/// Shared by the sources that have one name in turn.
pub(crate) type HeldFiles = Arc<Mutex<Vec<HeldFile>>>;

pub(crate) struct HeldFile {
    pub(super) handle: Arc<File>,
    /// The last name under which it matched, and where it was last seen.
    pub(super) path: Arc<Path>,
    pub(super) location: Arc<Path>,
    /// When its holder began to wait.
    pub(super) since: SystemTime,
}
