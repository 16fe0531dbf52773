//! Those who wait for a channel to have events, or to have none.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::lifecycle::Wakeup;

#[derive(Debug, Default)]
pub(super) struct Wakers {
    sinks: Mutex<Vec<Wakeup>>,
    pub(super) backlog_changed: Notify,
}

/// Keeps a sink's runner among those that a channel wakes.
pub(crate) struct SinkSubscription(Arc<Wakers>, Wakeup);

impl Wakers {
    pub(super) fn subscribe(self: &Arc<Self>, wakeup: Wakeup) -> SinkSubscription {
        self.sinks.lock().push(wakeup.clone());
        SinkSubscription(self.clone(), wakeup)
    }

    pub(super) fn wake_sinks(&self) {
        for sink in &*self.sinks.lock() {
            sink.wake();
        }
    }
}

impl Drop for SinkSubscription {
    fn drop(&mut self) {
        self.0.sinks.lock().retain(|sink| !sink.is(&self.1));
    }
}
