//! Lets a drain wait for events that a sink has committed and not yet handed on.
//!
//! Those are the files that are staged for S3, and what a command has read and still works on. A stop
//! has a deadline, which may not do for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Shared by a sink and its agent.
#[derive(Clone, Default)]
pub(crate) struct Completion(Arc<State>);

#[derive(Default)]
struct State {
    is_outstanding: AtomicBool,
    is_wanted: AtomicBool,
}

impl Completion {
    /// The sink says whether it has such events.
    pub(crate) fn set_outstanding(&self, is_outstanding: bool) {
        self.0.is_outstanding.store(is_outstanding, SeqCst);
    }

    pub(crate) fn is_outstanding(&self) -> bool {
        self.0.is_outstanding.load(SeqCst)
    }

    /// The agent says that no more events will come. Gives `true` the first time.
    pub(crate) fn want(&self) -> bool {
        !self.0.is_wanted.swap(true, SeqCst)
    }

    /// Whether the sink is to hand them on now.
    pub(super) fn is_due(&self) -> bool {
        self.0.is_wanted.load(SeqCst) && self.is_outstanding()
    }
}
