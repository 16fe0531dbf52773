//! Those who wait for a channel to have events, or to have none.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::lifecycle::Wakeup;

#[derive(Debug, Default)]
pub(super) struct Wakers {
    sinks: Mutex<Vec<RunnerWakeup>>,
    pub(super) backlog_changed: Notify,
}

/// The two ways in which a channel wakes a runner.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunnerWakeup {
    pub(crate) now: Wakeup,
    /// For small puts that may follow one another closely, so that one poll can serve many.
    pub(crate) soon: Wakeup,
}

/// Keeps a sink's runner among those that a channel wakes.
pub(crate) struct SinkSubscription(Arc<Wakers>, Wakeup);

impl Wakers {
    pub(super) fn subscribe(self: &Arc<Self>, wakeup: RunnerWakeup) -> SinkSubscription {
        self.sinks.lock().push(wakeup.clone());
        SinkSubscription(self.clone(), wakeup.now)
    }

    pub(super) fn wake_sinks(&self, can_wait: bool) {
        for sink in &*self.sinks.lock() {
            if can_wait { &sink.soon } else { &sink.now }.wake();
        }
    }
}

impl Drop for SinkSubscription {
    fn drop(&mut self) {
        self.0.sinks.lock().retain(|sink| !sink.now.is(&self.1));
    }
}
