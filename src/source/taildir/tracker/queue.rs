//! The order in which files are read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use crate::source::files::StreamId;

/// A queue that holds each file at most once, and timers for files that are to be read later.
#[derive(Default)]
pub(super) struct ReadQueue {
    order: VecDeque<StreamId>,
    queued: HashSet<StreamId>,
    timers: HashMap<StreamId, Instant>,
    /// No timer expires before this.
    next_timer: Option<Instant>,
}

impl ReadQueue {
    pub(super) fn push(&mut self, id: StreamId) {
        if self.queued.insert(id) {
            self.order.push_back(id);
        }
    }

    pub(super) fn pop(&mut self) -> Option<StreamId> {
        let id = self.order.pop_front()?;
        self.queued.take(&id)
    }

    pub(super) fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&StreamId) -> K) {
        self.order.make_contiguous().sort_by_cached_key(key);
    }

    pub(super) fn set_timer(&mut self, id: StreamId, due: Instant) {
        self.timers.insert(id, due);
        self.next_timer = Some(self.next_timer.map_or(due, |next| next.min(due)));
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.next_timer
    }

    /// Removes the timers that have expired by `now`, and returns their files.
    pub(super) fn expired(&mut self, now: Instant) -> Vec<StreamId> {
        if self.next_timer.is_none_or(|next| next > now) {
            return Vec::new();
        }
        let expired = self.timers.extract_if(|_, due| *due <= now).map(|(id, _)| id).collect();
        self.next_timer = self.timers.values().min().copied();
        expired
    }
}
