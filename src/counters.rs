//! Named counters, shared between a component and whoever watches it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// Events that reached a source's channel processor.
pub(crate) const RECEIVED: &str = "EventReceivedCount";
/// Events that a source's channels committed, or that its interceptors filtered out.
pub(crate) const ACCEPTED: &str = "EventAcceptedCount";
/// Events that a sink made durable.
pub(crate) const DELIVERED: &str = "EventDrainSuccessCount";
/// Events that are gone, and whose sender could not be told.
pub(crate) const DROPPED: &str = "events.dropped";
/// Events that a channel has committed.
pub(crate) const PUT: &str = "EventPutSuccessCount";
/// Events that a channel holds, and its limit.
pub(crate) const BACKLOG: &str = "ChannelSize";
pub(crate) const CAPACITY: &str = "ChannelCapacity";
/// The bytes that those events take, and their limit.
pub(crate) const BYTES_USED: &str = "bytes.used";
pub(crate) const BYTE_CAPACITY: &str = "bytes.capacity";
/// How long the oldest of them has waited.
pub(crate) const OLDEST_AGE: &str = "oldestEventAge.ms";
/// Files that a sink has synced on this machine, and has yet to send on.
pub(crate) const STAGED: &str = "files.staged";

/// The counters that show a level. All others only rise.
#[cfg(feature = "http")]
pub(crate) const LEVELS: &[&str] = &[
    BACKLOG,
    CAPACITY,
    BYTES_USED,
    BYTE_CAPACITY,
    OLDEST_AGE,
    STAGED,
    "OpenConnectionCount",
    "bytes.stored",
    "deleted.bytes",
    "files.followed",
    "files.open",
    KEPT,
    "events.unreadable",
    "lag.bytes",
    "port",
    "runner.backoffs.consecutive",
];
/// Events that a closing channel has on disk, whatever becomes of the rest.
pub(crate) const KEPT: &str = "events.kept";

/// `appendBatch` calls received and accepted. The processor's own count is of the batches that it
/// routes, which may join several calls.
pub(crate) const BATCH_CALLS: [&str; 2] = ["batchCalls.received", "batchCalls.accepted"];

/// One number. Clones share it, and changing it takes no lock.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Adds one.
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Replaces the value, for a counter that shows a level.
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// The value now.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The counters of one component.
#[derive(Debug, Default)]
pub(crate) struct CounterGroup(Mutex<BTreeMap<&'static str, Counter>>);

impl CounterGroup {
    /// The counter called `name`, which starts at zero.
    pub(crate) fn counter(&self, name: &'static str) -> Counter {
        self.0.lock().entry(name).or_default().clone()
    }

    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, u64> {
        self.0.lock().iter().map(|(&name, counter)| (name, counter.get())).collect()
    }
}
