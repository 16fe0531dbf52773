//! The values of metrics, shared between a component and whoever watches it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Metric;

/// The value of one component's counter or gauge. Clones share it, and changing it takes no lock.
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

    /// Replaces the value, for a gauge.
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// The value now.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The counters of one component, by name.
#[derive(Debug, Default)]
pub(crate) struct CounterGroup(Mutex<BTreeMap<&'static str, (Metric, Counter)>>);

impl CounterGroup {
    /// The counter of `metric`, which starts at zero.
    pub(crate) fn counter(&self, metric: Metric) -> Counter {
        let mut counters = self.0.lock();
        let (known, counter) =
            counters.entry(metric.name()).or_insert_with(|| (metric, Counter::default()));
        // A use by name alone may come before the use of the declaration.
        if known.help().is_empty() && metric != Metric::counter(metric.name(), "") {
            *known = metric;
        }
        counter.clone()
    }

    pub(crate) fn snapshot(&self) -> Vec<(Metric, u64)> {
        self.0.lock().values().map(|(metric, counter)| (*metric, counter.get())).collect()
    }
}
