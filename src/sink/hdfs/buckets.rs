//! The files that take events, and the rules by which they stop.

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
    rules: Rules,
    /// No bucket's time is up before this.
    due: Option<Instant>,
}

struct Rules {
    events: u64,
    body_bytes: u64,
    age: Duration,
    idleness: Duration,
    most_open: usize,
}

impl Rules {
    fn deadline(&self, bucket: &Bucket) -> Option<Instant> {
        let limits = [(bucket.opened, self.age), (bucket.used, self.idleness)].into_iter();
        limits.filter_map(|(from, span)| from.checked_add(span).filter(|_| !span.is_zero())).min()
    }
}

impl Buckets {
    pub(super) fn new(settings: &Hdfs) -> Self {
        let limit = |number| if number == 0 { u64::MAX } else { number };
        let rules = Rules {
            events: limit(settings.roll_count),
            body_bytes: limit(settings.roll_size.0),
            age: settings.roll_interval.0,
            idleness: settings.idle_timeout.0,
            most_open: settings.max_open_files.get(),
        };
        Self { open: HashMap::new(), rules, due: None }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Bucket> {
        self.open.get(key)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Adds a bucket, and returns the number of the one that had to make room.
    pub(super) fn insert(&mut self, key: Key, number: u64, format: Format) -> Option<u64> {
        let mut evicted = None;
        if self.open.len() >= self.rules.most_open {
            evicted = self.open.values().min_by_key(|it| it.used).map(|it| it.number);
            self.open.retain(|_, bucket| Some(bucket.number) != evicted);
        }
        let now = Instant::now();
        let bucket = Bucket { number, format, events: 0, body_bytes: 0, opened: now, used: now };
        self.due = self.due.into_iter().chain(self.rules.deadline(&bucket)).min();
        self.open.insert(key, bucket);
        evicted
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
        (bucket.events, bucket.used) = (bucket.events + count as u64, Instant::now());
        let full = bucket.events >= self.rules.events || bucket.body_bytes >= self.rules.body_bytes;
        if full {
            self.open.remove(key);
        }
        (events.split_to(count), full)
    }

    /// Removes the buckets whose time is up, and returns their numbers.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<u64> {
        let is_up = |bucket: &Bucket| self.rules.deadline(bucket).is_some_and(|due| due <= now);
        let expired = self.open.extract_if(|_, it| is_up(it)).map(|(_, it)| it.number).collect();
        self.due = self.open.values().filter_map(|bucket| self.rules.deadline(bucket)).min();
        expired
    }

    /// Removes all buckets, and returns their numbers.
    pub(super) fn clear(&mut self) -> Vec<u64> {
        self.due = None;
        self.open.drain().map(|(_, bucket)| bucket.number).collect()
    }
}
