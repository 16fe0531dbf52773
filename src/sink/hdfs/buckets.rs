//! The open file of each bucket, and the rules by which it is rolled. A bucket is one expanded
//! path.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::format::Format;
use super::settings::Hdfs;
use crate::event::Batch;

/// What the events of one file have in common: the expanded path, and their Avro schema if any.
pub(super) type Key = (String, Option<Arc<str>>);

pub(super) struct Bucket {
    pub(super) number: u64,
    pub(super) format: Format,
    events: u64,
    body_bytes: u64,
    opened: Instant,
    used: Instant,
}

pub(super) struct Buckets {
    open: HashMap<Key, Bucket>,
    rules: RollRules,
    /// No bucket expires before this.
    due: Option<Instant>,
    /// A snapshot of the buckets for eviction, with the least recently used last. A bucket that has
    /// been used or added since is newer than all the unchanged ones, so one snapshot serves many
    /// evictions.
    eviction_order: Vec<(Instant, u64, Key)>,
}

struct RollRules {
    events: u64,
    body_bytes: u64,
    age: Duration,
    idle_timeout: Duration,
    max_open: usize,
}

impl RollRules {
    fn deadline(&self, bucket: &Bucket) -> Option<Instant> {
        let limits = [(bucket.opened, self.age), (bucket.used, self.idle_timeout)].into_iter();
        limits.filter_map(|(from, span)| from.checked_add(span).filter(|_| !span.is_zero())).min()
    }
}

impl Buckets {
    pub(super) fn new(settings: &Hdfs) -> Self {
        let limit = |number| if number == 0 { u64::MAX } else { number };
        let rules = RollRules {
            events: limit(settings.roll_count),
            body_bytes: limit(settings.roll_size.0),
            age: settings.roll_interval.0,
            idle_timeout: settings.idle_timeout.0,
            max_open: settings.max_open_files.get(),
        };
        Self { open: HashMap::new(), rules, due: None, eviction_order: Vec::new() }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Bucket> {
        self.open.get(key)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Adds a bucket, and returns the file number of any bucket that was evicted for it.
    pub(super) fn insert(&mut self, key: Key, number: u64, format: Format) -> Option<u64> {
        let evicted = if self.open.len() >= self.rules.max_open { self.evict() } else { None };
        let now = Instant::now();
        let bucket = Bucket { number, format, events: 0, body_bytes: 0, opened: now, used: now };
        self.due = self.due.into_iter().chain(self.rules.deadline(&bucket)).min();
        self.open.insert(key, bucket);
        evicted
    }

    fn evict(&mut self) -> Option<u64> {
        loop {
            if self.eviction_order.is_empty() {
                self.eviction_order
                    .extend(self.open.iter().map(|(key, it)| (it.used, it.number, key.clone())));
                self.eviction_order
                    .sort_unstable_by_key(|&(used, number, _)| Reverse((used, number)));
            }
            let (used, number, key) = self.eviction_order.pop()?;
            if self.open.get(&key).is_some_and(|it| (it.used, it.number) == (used, number)) {
                return self.open.remove(&key).map(|bucket| bucket.number);
            }
        }
    }

    /// Takes off the front of `events` as many as the bucket has room for, and tells whether they
    /// fill it. A full bucket is removed.
    pub(super) fn fill(&mut self, key: &Key, events: &mut Batch) -> (Batch, bool) {
        let Some(bucket) = self.open.get_mut(key) else { return (Batch::default(), true) };
        let mut count = (self.rules.events - bucket.events).min(events.len() as u64) as usize;
        let room = self.rules.body_bytes - bucket.body_bytes;
        match events.as_lines().map(|lines| (lines.len() - events.len()) as u64) {
            Some(bytes) if count == events.len() && bytes < room => bucket.body_bytes += bytes,
            _ => {
                let filling = events.iter().take(count).position(|event| {
                    bucket.body_bytes += event.body().len() as u64;
                    bucket.body_bytes >= self.rules.body_bytes
                });
                count = filling.map_or(count, |last| last + 1);
            }
        }
        bucket.events += count as u64;
        bucket.used = Instant::now();
        let full = bucket.events >= self.rules.events || bucket.body_bytes >= self.rules.body_bytes;
        if full {
            self.open.remove(key);
        }
        (events.split_to(count), full)
    }

    /// Removes the buckets that have expired, and returns their file numbers.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<u64> {
        let has_expired =
            |bucket: &Bucket| self.rules.deadline(bucket).is_some_and(|due| due <= now);
        let expired =
            self.open.extract_if(|_, it| has_expired(it)).map(|(_, it)| it.number).collect();
        self.due = self.open.values().filter_map(|bucket| self.rules.deadline(bucket)).min();
        expired
    }

    /// Removes the bucket whose file has this number, if there is one.
    pub(super) fn remove(&mut self, number: u64) {
        self.open.retain(|_, bucket| bucket.number != number);
    }

    /// Removes all buckets, and returns their numbers.
    pub(super) fn clear(&mut self) -> Vec<u64> {
        self.due = None;
        self.open.drain().map(|(_, bucket)| bucket.number).collect()
    }
}
