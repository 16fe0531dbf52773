//! The `memory` channel.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::capacity::{DEFAULT_EVENTS, explicit_capacity};
use super::{Capacity, Channel, ChannelHandle, Commit, Put, Take, TakeId, Usage, committed};
use crate::config::{Build, ByteSize, Seconds, Validator};
use crate::env::Env;
use crate::event::{Batch, BoxError, Cursor, Token};

const DEFAULT_BYTES: u64 = 16 << 20;
/// The byte budget for each event of an explicit `capacity`.
const BYTES_PER_EVENT: u64 = 1000;

/// Holds events in memory, bounded in events and in bytes. If the agent has a state folder, what
/// is left at a clean stop is written there, and delivered first after the next start.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    /// The most events that wait to be taken; 1,000,000 if unset or not above 0. A larger batch is
    /// admitted when the channel is empty.
    capacity: Option<i64>,
    /// The most memory that events take, headers included. If unset or 0: 16 MiB, or 1 kB for each
    /// event of an explicit `capacity` if that is more.
    byte_capacity: Option<ByteSize>,
    /// No effect: a transaction may be of any size.
    #[serde(rename = "transactionCapacity")]
    _transaction_capacity: Option<i64>,
    /// No effect: headers are counted, so no share is set aside for them.
    #[serde(rename = "byteCapacityBufferPercentage")]
    _buffer_percentage: Option<i64>,
    /// No effect: a put waits for as long as the channel is full.
    #[serde(rename = "keep-alive")]
    _keep_alive: Option<Seconds>,
}

impl Memory {
    /// A channel of 16 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most events that wait to be taken.
    #[must_use]
    pub fn capacity(self, events: u32) -> Self {
        Self { capacity: Some(events.into()), ..self }
    }

    /// Sets the most memory that events take.
    #[must_use]
    pub fn byte_capacity(self, bytes: u64) -> Self {
        Self { byte_capacity: Some(ByteSize(bytes)), ..self }
    }

    /// Opens the channel, for [runners](crate::runner) that you wire by hand. To give it a name or
    /// a state folder, use [`ChannelHandle::open`].
    pub fn open(self) -> Result<ChannelHandle, BoxError> {
        ChannelHandle::open(self, Env::channel("memory"))
    }

    fn limit(&self) -> Usage {
        let events = explicit_capacity(self.capacity);
        let implied = events.unwrap_or(0).saturating_mul(BYTES_PER_EVENT).max(DEFAULT_BYTES);
        let bytes = self.byte_capacity.map(|size| size.0).filter(|&bytes| bytes > 0);
        Usage { events: events.unwrap_or(DEFAULT_EVENTS), bytes: bytes.unwrap_or(implied) }
    }
}

impl Build<Box<dyn Channel>> for Memory {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Channel> {
        Box::new(MemoryChannel { capacity: Capacity::new(self.limit()), queue: Mutex::default() })
    }
}

/// An event counts against `capacity` until it is taken, and against the byte budget until it is
/// written.
struct MemoryChannel {
    capacity: Capacity,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// In the order of their ids.
    waiting: VecDeque<Entry>,
    taken: BTreeMap<TakeId, Entry>,
    /// All that is left of takes that are written but not synced.
    written: BTreeMap<TakeId, Token>,
    /// Events are numbered as they are put.
    next_event: u64,
    backlog: u64,
}

struct Entry {
    /// The number of the first event, which gives a rollback its place.
    id: TakeId,
    put: Put,
}

impl Entry {
    fn events(&self) -> u64 {
        self.put.batch.len() as u64
    }

    fn split_to(&mut self, count: usize) -> Self {
        let head = Self { id: self.id, put: self.put.split_to(count) };
        self.id.0 += head.events();
        head
    }
}

impl Queue {
    /// Frees the events of an open take, and gives their token.
    fn free(&mut self, take: TakeId) -> Option<Token> {
        let entry = self.taken.remove(&take)?;
        self.backlog -= entry.events();
        Some(entry.put.token)
    }
}

impl Channel for MemoryChannel {
    fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    fn put(&self, put: Put) -> Commit {
        let mut queue = self.queue.lock();
        let entry = Entry { id: TakeId(queue.next_event), put };
        queue.next_event += entry.events();
        queue.backlog += entry.events();
        queue.waiting.push_back(entry);
        committed()
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        let mut queue = self.queue.lock();
        let entry = match queue.waiting.front_mut() {
            Some(oldest) if oldest.put.batch.len() > limit => Some(oldest.split_to(limit)),
            _ => queue.waiting.pop_front(),
        };
        Ok(entry.map(|mut entry| {
            entry.put.permit.release(Usage::events(entry.events()));
            let take =
                Take::new(entry.id, entry.put.batch.clone()).urgent(entry.put.token.is_urgent());
            queue.taken.insert(entry.id, entry);
            take
        }))
    }

    fn written(&self, take: TakeId) {
        let mut queue = self.queue.lock();
        if let Some(token) = queue.free(take).filter(|token| !token.is_idle()) {
            queue.written.insert(take, token);
        }
    }

    fn commit(&self, _: &str, takes: Vec<TakeId>, _: Option<Cursor>) -> Commit {
        let mut queue = self.queue.lock();
        for take in takes {
            queue.free(take).or_else(|| queue.written.remove(&take)).unwrap_or_default().release();
        }
        committed()
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        let mut queue = self.queue.lock();
        for take in takes.into_iter().rev() {
            queue.written.remove(&take);
            if let Some(mut entry) = queue.taken.remove(&take) {
                entry.put.permit.merge(self.capacity.overdraw(Usage::events(entry.events())));
                let place = queue.waiting.partition_point(|other| other.id < take);
                queue.waiting.insert(place, entry);
            }
        }
    }

    fn truncate(&self, take: TakeId, events: usize) -> bool {
        let mut queue = self.queue.lock();
        let Some(mut rest) = queue.taken.remove(&take) else { return false };
        queue.taken.insert(take, rest.split_to(events));
        let rest_id = rest.id;
        queue.taken.insert(rest_id, rest);
        drop(queue);
        self.roll_back(vec![rest_id]);
        true
    }

    fn backlog(&self) -> u64 {
        self.queue.lock().backlog
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn spill(&self) -> Vec<(Batch, Token)> {
        let queue = std::mem::take(&mut *self.queue.lock());
        let mut entries = Vec::from_iter(queue.taken.into_values().chain(queue.waiting));
        entries.sort_by_key(|entry| entry.id);
        entries.into_iter().map(|entry| (entry.put.batch, entry.put.token)).collect()
    }

    /// Drops the tokens, which tells those who wait that their events did not become safe.
    fn close(&self) -> Result<(), BoxError> {
        let mut queue = self.queue.lock();
        *queue = Queue { backlog: queue.backlog, ..Queue::default() };
        Ok(())
    }
}
