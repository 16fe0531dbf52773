//! Finds events and positions that an agent of the same name left under another config path.

use std::path::{Path, PathBuf};

use crate::channel::Backlog;

/// Warns of undelivered events in the state folders beside `state_dir`, and of sources' positions
/// there if `state_dir` is new. Folders of running agents are skipped.
pub(super) fn warn(state_dir: &Path) {
    let siblings = state_dir.parent().into_iter().flat_map(children);
    for sibling in siblings.filter(|sibling| sibling != state_dir && !is_in_use(sibling)) {
        let backlogs = children(&sibling.join("channels")).flat_map(|path| Backlog::open(&[path]));
        let events: u64 = backlogs.map(|backlog| backlog.events()).sum();
        if events > 0 {
            tracing::warn!(
                "an agent of this name with another config path left {events} undelivered events; \
                 to deliver them, run with --state-dir {sibling:?}"
            );
        } else if !state_dir.exists() && sibling.join("sources").exists() {
            tracing::warn!(
                "an agent of this name with another config path left its sources' positions; \
                 to go on from them, run with --state-dir {sibling:?}"
            );
        }
    }
}

fn is_in_use(state_dir: &Path) -> bool {
    std::fs::File::open(state_dir.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
