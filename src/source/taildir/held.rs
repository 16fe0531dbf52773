//! Open files that pass from a waiting source to whichever of its name starts next.
//!
//! A reload may replace a source that still waits after the last one. Its files could not be opened
//! again if they have been deleted meanwhile.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::source::SourceContext;

/// Shared by the sources that have one name in turn.
pub(super) type HeldFiles = Arc<Mutex<Vec<HeldFile>>>;

pub(super) struct HeldFile {
    pub(super) handle: Arc<File>,
    /// The last name under which it matched, and where it was last seen.
    pub(super) path: Arc<Path>,
    pub(super) location: Arc<Path>,
    /// When its holder began to wait.
    pub(super) since: SystemTime,
}

/// The files that this source's predecessors have held, and that it can hold for its successors.
pub(super) fn held_files(context: &SourceContext) -> HeldFiles {
    context.sender.env().handover.get()
}
