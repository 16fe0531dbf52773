//! Admission: a channel's limits, and the queue of puts that wait for them.

use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::event::Batch;

/// The limit in events of a channel that has no explicit `capacity`.
pub(super) const DEFAULT_EVENTS: u64 = 1_000_000;

/// How long a put holds out for half the room, before it takes whatever is enough for it.
const PATIENCE: Duration = Duration::from_millis(1);

/// How long a source that is ahead of its sinks gives them to catch up, before each large put.
const HEAD_START: Duration = Duration::from_millis(4);

/// A `capacity` setting, unless it is not above 0, which Flume reads as unset.
pub(super) fn explicit_capacity(setting: Option<i64>) -> Option<u64> {
    setting.filter(|&events| events > 0).map(i64::unsigned_abs)
}

/// An amount of events and of the bytes that they take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The number of events.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
}

impl Load {
    /// What `batch` takes in memory.
    pub fn of(batch: &Batch) -> Self {
        Self { events: batch.len() as u64, bytes: batch.weight() as u64 }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.events = self.events.saturating_sub(other.events);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// The space in a channel. Puts wait for it in the order in which they came, and one that is larger
/// than the limit is admitted when the room is empty.
#[derive(Debug)]
pub struct Room {
    space: Mutex<Space>,
    /// Held by the put that is next. Its queue is fair, so a large put is not starved.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
    /// Waking a source for each small take would cost its sink more than the take does.
    half_freed: Notify,
}

#[derive(Debug, Default)]
struct Space {
    limit: Load,
    used: Load,
    blocked: bool,
    /// Whether the limit in events is set aside for now.
    waived: bool,
}

impl Space {
    fn is_half_free(&self) -> bool {
        let few_events = self.waived || self.used.events <= self.limit.events / 2;
        few_events && self.used.bytes <= self.limit.bytes / 2
    }
}

impl Room {
    /// An empty room.
    pub fn new(limit: Load) -> Self {
        let space = Mutex::new(Space { limit, ..Space::default() });
        let (turn, freed, half_freed) = Default::default();
        Self { space, turn, freed, half_freed }
    }

    /// Gives space back.
    pub fn free(&self, load: Load) {
        self.change(|space| space.used -= load);
    }

    /// Takes space whatever the limit, for events that rolled back or were found at the start.
    pub fn occupy(&self, load: Load) {
        self.space.lock().used += load;
    }

    /// Holds all puts back, or lets them in again, for a reason of the channel's own.
    pub fn set_blocked(&self, blocked: bool) {
        self.change(|space| space.blocked = blocked);
    }

    /// Sets the limit in events aside, or applies it again. The limit in bytes stays.
    pub(super) fn waive_event_limit(&self, waived: bool) {
        self.change(|space| space.waived = waived);
    }

    pub(crate) fn set_limit(&self, limit: Load) {
        self.change(|space| space.limit = limit);
    }

    /// The limits.
    pub fn limit(&self) -> Load {
        self.space.lock().limit
    }

    /// The space in use or reserved.
    pub fn used(&self) -> Load {
        self.space.lock().used
    }

    pub(super) fn is_half_free(&self) -> bool {
        self.space.lock().is_half_free()
    }

    /// Waits a moment if the room is over half full. That holds a source to the pace of sinks that
    /// work, and leaves the other half unused until they stall.
    pub(crate) async fn let_sinks_catch_up(&self) {
        self.wait_until_half_free(HEAD_START).await;
    }

    async fn wait_until_half_free(&self, at_most: Duration) {
        let half_freed = self.half_freed.notified();
        if !self.is_half_free() {
            let _ = tokio::time::timeout(at_most, half_freed).await;
        }
    }

    pub(crate) async fn reserve(&self, load: Load) -> Reservation<'_> {
        let _turn = self.turn.lock().await;
        if let Some(reservation) = self.reserve_if_free(load) {
            return reservation;
        }
        self.wait_until_half_free(PATIENCE).await;
        loop {
            if let Some(reservation) = self.reserve_if_free(load) {
                return reservation;
            }
            self.freed.notified().await;
        }
    }

    /// Reserves if there is space now and nobody is waiting for it.
    pub(crate) fn try_reserve(&self, load: Load) -> Option<Reservation<'_>> {
        let _turn = self.turn.try_lock().ok()?;
        self.reserve_if_free(load)
    }

    /// Reserves whatever the limit, for the last events of a source that is stopping.
    pub(crate) fn overdraw(&self, load: Load) -> Reservation<'_> {
        self.occupy(load);
        Reservation { room: self, load }
    }

    /// Makes a change that may let the next put in.
    fn change(&self, change: impl FnOnce(&mut Space)) {
        let mut space = self.space.lock();
        change(&mut space);
        let is_half_free = space.is_half_free();
        drop(space);
        self.freed.notify_one();
        if is_half_free {
            self.half_freed.notify_waiters();
        }
    }

    fn reserve_if_free(&self, load: Load) -> Option<Reservation<'_>> {
        let fits = |used: u64, more: u64, limit: u64| {
            used == 0 || more == 0 || used.saturating_add(more) <= limit
        };
        let mut space = self.space.lock();
        let Space { limit, used, blocked, waived } = *space;
        let admitted = !blocked
            && (waived || fits(used.events, load.events, limit.events))
            && fits(used.bytes, load.bytes, limit.bytes);
        admitted.then(|| {
            space.used += load;
            Reservation { room: self, load }
        })
    }
}

/// Space that is freed again unless it is used for a put.
#[derive(Debug)]
pub(crate) struct Reservation<'a> {
    room: &'a Room,
    load: Load,
}

impl Reservation<'_> {
    /// Leaves the space occupied, for the channel to free.
    pub(crate) fn keep(mut self) -> Load {
        std::mem::take(&mut self.load)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.load != Load::default() {
            self.room.free(self.load);
        }
    }
}
