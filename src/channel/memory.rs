//! The `memory` channel.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::Spill;
use super::room::{DEFAULT_EVENTS, explicit_capacity};
use super::{Channel, ChannelContext, Commit, Load, Parcel, Room, Take, TakeId, committed};
use crate::config::{Build, ByteSize, Seconds, Validator};
use crate::event::{Batch, BoxError, Cursor, Token};

const DEFAULT_BYTES: u64 = 16 << 20;
/// The byte budget for each event of an explicit `capacity`.
const BYTES_PER_EVENT: u64 = 1000;
/// Set in the ids of takes from the spill.
const SPILLED: u64 = 1 << 63;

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

    fn limit(&self) -> Load {
        let events = explicit_capacity(self.capacity);
        let implied = events.unwrap_or(0).saturating_mul(BYTES_PER_EVENT).max(DEFAULT_BYTES);
        let bytes = self.byte_capacity.map(|size| size.0).filter(|&bytes| bytes > 0);
        Load { events: events.unwrap_or(DEFAULT_EVENTS), bytes: bytes.unwrap_or(implied) }
    }
}

impl Build<Box<dyn Channel>> for Memory {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Channel> {
        Box::new(MemoryChannel {
            room: Room::new(self.limit()),
            queue: Mutex::default(),
            spill: None,
        })
    }
}

/// An event counts against `capacity` until it is taken, and against the byte budget until it is
/// written.
struct MemoryChannel {
    room: Room,
    queue: Mutex<Queue>,
    spill: Option<Spill>,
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
    batch: Batch,
    bytes: u64,
    token: Token,
}

impl Entry {
    fn events(&self) -> u64 {
        self.batch.len() as u64
    }

    fn split_to(&mut self, count: usize) -> Self {
        let bytes = self.bytes * count as u64 / self.events();
        let (batch, token) = (self.batch.split_to(count), self.token.share());
        let head = Self { id: self.id, batch, bytes, token };
        self.id.0 += head.events();
        self.bytes -= bytes;
        head
    }
}

/// The spill's own ids of those takes that came from it.
fn spilled(takes: &[TakeId]) -> Vec<TakeId> {
    takes.iter().filter_map(|take| take.0.checked_sub(SPILLED)).map(TakeId).collect()
}

impl MemoryChannel {
    /// The events of earlier runs. They stay on disk until they are committed, and take no room.
    fn earlier(&self) -> Option<&dyn Channel> {
        self.spill.as_ref()?.earlier()
    }

    /// Frees the events of an open take.
    fn free(&self, queue: &mut Queue, take: TakeId) -> Option<Entry> {
        let entry = queue.taken.remove(&take)?;
        queue.backlog -= entry.events();
        self.room.free(Load { events: 0, bytes: entry.bytes });
        Some(entry)
    }
}

impl Channel for MemoryChannel {
    fn open(&mut self, context: ChannelContext) -> Result<(), BoxError> {
        self.spill = Spill::find(context)?;
        Ok(())
    }

    fn room(&self) -> &Room {
        &self.room
    }

    fn put(&self, Parcel { batch, token, load, .. }: Parcel) -> Commit {
        let mut queue = self.queue.lock();
        let id = TakeId(queue.next_event);
        queue.next_event += load.events;
        queue.backlog += load.events;
        queue.waiting.push_back(Entry { id, batch, bytes: load.bytes, token });
        committed()
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        if let Some(earlier) = self.earlier()
            && let Some(take) = earlier.take(limit)?
        {
            return Ok(Some(Take::new(TakeId(take.id.0 + SPILLED), take.batch)));
        }
        let mut queue = self.queue.lock();
        let entry = match queue.waiting.front_mut() {
            Some(oldest) if oldest.batch.len() > limit => Some(oldest.split_to(limit)),
            _ => queue.waiting.pop_front(),
        };
        Ok(entry.map(|entry| {
            self.room.free(Load { events: entry.events(), bytes: 0 });
            let take = Take::new(entry.id, entry.batch.clone()).urgent(entry.token.is_urgent());
            queue.taken.insert(entry.id, entry);
            take
        }))
    }

    fn written(&self, take: TakeId) {
        if let Some((earlier, id)) = self.earlier().zip(take.0.checked_sub(SPILLED)) {
            return earlier.written(TakeId(id));
        }
        let mut queue = self.queue.lock();
        if let Some(entry) = self.free(&mut queue, take).filter(|entry| !entry.token.is_idle()) {
            queue.written.insert(take, entry.token);
        }
    }

    fn commit(&self, sink: &str, takes: Vec<TakeId>, _: Option<Cursor>) -> Commit {
        let spilled = spilled(&takes);
        let mut queue = self.queue.lock();
        for take in takes {
            let token = self.free(&mut queue, take).map(|entry| entry.token);
            token.or_else(|| queue.written.remove(&take)).unwrap_or_default().release();
        }
        let earlier = self.earlier().filter(|_| !spilled.is_empty());
        earlier.map_or_else(committed, |earlier| earlier.commit(sink, spilled, None))
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        if let Some(earlier) = self.earlier() {
            earlier.roll_back(spilled(&takes));
        }
        let mut queue = self.queue.lock();
        for take in takes.into_iter().rev() {
            queue.written.remove(&take);
            if let Some(entry) = queue.taken.remove(&take) {
                self.room.occupy(Load { events: entry.events(), bytes: 0 });
                let place = queue.waiting.partition_point(|other| other.id < take);
                queue.waiting.insert(place, entry);
            }
        }
    }

    fn backlog(&self) -> u64 {
        let in_memory = self.queue.lock().backlog;
        in_memory + self.earlier().map_or(0, Channel::backlog)
    }

    fn survives_stop(&self) -> bool {
        self.spill.is_some()
    }

    fn close(&self) -> Result<(), BoxError> {
        // Dropping the tokens tells those who wait that their events did not become safe.
        let mut queue = self.queue.lock();
        // Events that join an earlier spill are counted there.
        let backlog = if self.earlier().is_some() { 0 } else { queue.backlog };
        let left = std::mem::replace(&mut *queue, Queue { backlog, ..Queue::default() });
        drop(queue);
        let Some(spill) = &self.spill else { return Ok(()) };
        let mut entries: Vec<_> = left.taken.into_values().chain(left.waiting).collect();
        entries.sort_by_key(|entry| entry.id);
        spill.close(entries.into_iter().map(|entry| (entry.batch, entry.token)).collect())
    }
}
