//! A channel's limits, and the permits that stand for its space.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::event::Batch;

/// The limit in events of a channel that has no explicit `capacity`.
pub(super) const DEFAULT_EVENTS: u64 = 1_000_000;

/// A `capacity` setting, unless it is not above 0, which Flume reads as unset.
pub(super) fn explicit_capacity(setting: Option<i64>) -> Option<u64> {
    setting.filter(|&events| events > 0).map(i64::unsigned_abs)
}

/// An amount of events and of the bytes that they take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of events.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
}

impl Usage {
    /// What `batch` takes in memory.
    pub fn of(batch: &Batch) -> Self {
        Self { events: batch.len() as u64, bytes: batch.weight() as u64 }
    }

    /// Events that take no memory.
    pub const fn events(events: u64) -> Self {
        Self { events, bytes: 0 }
    }

    /// Memory that counts as no event.
    pub const fn bytes(bytes: u64) -> Self {
        Self { events: 0, bytes }
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self { events: each(self.events, other.events), bytes: each(self.bytes, other.bytes) }
    }
}

/// The space in a channel. Clones share it.
///
/// Puts wait for space in the order in which they came. One that is larger than the limit is
/// admitted when nothing is in use.
#[derive(Clone, Debug)]
pub struct Capacity(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    /// Held by the put that is next. Its queue is fair, so a large put is not starved.
    turn: tokio::sync::Mutex<()>,
    /// Wakes the put that has the turn, once it fits.
    freed: Notify,
    half_freed: Notify,
}

#[derive(Debug, Default)]
struct State {
    limit: Usage,
    used: Usage,
    /// The number of puts that wait, and what the first of them needs.
    waiters: usize,
    wanted: Option<Usage>,
    is_blocked: bool,
    ignores_event_limit: bool,
}

impl State {
    fn fits(&self, usage: Usage) -> bool {
        let fits = |used: u64, more: u64, limit: u64| {
            used == 0 || more == 0 || used.saturating_add(more) <= limit
        };
        !self.is_blocked
            && (self.ignores_event_limit || fits(self.used.events, usage.events, self.limit.events))
            && fits(self.used.bytes, usage.bytes, self.limit.bytes)
    }

    fn is_half_free(&self) -> bool {
        let half = Usage { events: self.limit.events / 2, bytes: self.limit.bytes / 2 };
        self.used.combine(half, u64::min) == self.used
    }

    fn is_within_limit(&self) -> bool {
        !self.is_blocked
            && (self.ignores_event_limit || self.used.events <= self.limit.events)
            && self.used.bytes <= self.limit.bytes
    }
}

impl Capacity {
    /// Space with this limit, none of it in use.
    pub fn new(limit: Usage) -> Self {
        let state = Mutex::new(State { limit, ..State::default() });
        Self(Arc::new(Shared { state, ..Shared::default() }))
    }

    /// The limit.
    pub fn limit(&self) -> Usage {
        self.0.state.lock().limit
    }

    /// The space that permits hold.
    pub fn used(&self) -> Usage {
        self.0.state.lock().used
    }

    /// Takes space whatever the limit, such as for events that are found at the start.
    pub fn overdraw(&self, usage: Usage) -> Permit {
        self.reserve_if(usage, |_| true).unwrap_or_default()
    }

    /// Holds all puts back, or lets them in again, for a reason of the channel's own.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.update(|state| state.is_blocked = is_blocked);
    }

    /// Sets the limit in events aside, or applies it again. The limit in bytes stays.
    pub(super) fn waive_event_limit(&self, is_waived: bool) {
        self.update(|state| state.ignores_event_limit = is_waived);
    }

    pub(crate) fn set_limit(&self, limit: Usage) {
        self.update(|state| state.limit = limit);
    }

    pub(crate) fn is_half_free(&self) -> bool {
        self.0.state.lock().is_half_free()
    }

    /// Resolves when at most half of the space is in use.
    pub(crate) async fn half_freed(&self) {
        let half_freed = self.0.half_freed.notified();
        if !self.is_half_free() {
            half_freed.await;
        }
    }

    /// The bytes that could be reserved now.
    pub(crate) fn free_bytes(&self) -> u64 {
        let state = self.0.state.lock();
        let is_open = state.waiters == 0 && state.fits(Usage::events(1));
        if is_open { state.limit.bytes.saturating_sub(state.used.bytes) } else { 0 }
    }

    /// Reserves if there is space now and nobody is waiting for it.
    pub(crate) fn try_reserve(&self, usage: Usage) -> Option<Permit> {
        self.reserve_if(usage, |state| state.waiters == 0 && state.fits(usage))
    }

    /// Reserves if the space in use stays within `extra_bytes` past the limit.
    pub(crate) fn try_overdraw(&self, usage: Usage, extra_bytes: u64) -> Option<Permit> {
        self.reserve_if(usage, |state| {
            let limit = state.limit.bytes.saturating_add(extra_bytes);
            !state.is_blocked && state.used.bytes.saturating_add(usage.bytes) <= limit
        })
    }

    pub(crate) async fn reserve(&self, usage: Usage) -> Permit {
        let _waiter = Waiter::join(self);
        let _turn = self.0.turn.lock().await;
        loop {
            let reserved = self.reserve_if(usage, |state| {
                state.wanted = Some(usage).filter(|&usage| !state.fits(usage));
                state.wanted.is_none()
            });
            match reserved {
                Some(permit) => return permit,
                None => self.0.freed.notified().await,
            }
        }
    }

    fn reserve_if(&self, usage: Usage, admits: impl FnOnce(&mut State) -> bool) -> Option<Permit> {
        let mut state = self.0.state.lock();
        admits(&mut state).then(|| {
            state.used = state.used.combine(usage, u64::saturating_add);
            Permit { capacity: Some(self.clone()), usage }
        })
    }

    /// Makes a change that may let the next put in.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        let was_half_free = state.is_half_free();
        change(&mut state);
        let has_half_freed = !was_half_free && state.is_half_free();
        let next_fits = state.wanted.is_some_and(|wanted| state.fits(wanted));
        if next_fits {
            state.wanted = None;
        }
        drop(state);
        if next_fits {
            self.0.freed.notify_one();
        }
        if has_half_freed {
            self.0.half_freed.notify_waiters();
        }
    }
}

/// Counts a put as waiting for as long as it lives.
struct Waiter<'a>(&'a Capacity);

impl<'a> Waiter<'a> {
    fn join(capacity: &'a Capacity) -> Self {
        capacity.0.state.lock().waiters += 1;
        Self(capacity)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.0.state.lock().waiters -= 1;
    }
}

/// Reserves space in several channels at once, and gives the permits in the same order.
///
/// It never waits while it holds a permit, so a full channel takes no space from the others. It
/// waits for one channel with nothing held, tries the rest, and starts over.
pub(crate) async fn reserve_all(wanted: Vec<(Capacity, Usage)>) -> Vec<Permit> {
    let mut has_queued = vec![false; wanted.len()];
    let mut granted: Option<(usize, Permit)> = None;
    loop {
        let attempt = wanted.iter().enumerate().map(|(index, (capacity, usage))| {
            let permit = match granted.take_if(|(at, _)| *at == index) {
                Some((_, permit)) => Some(permit),
                // Two channels that other sources keep full would never have space at the same
                // moment. So a put that has had its turn in one may pass its limit by one batch.
                None if has_queued[index] => capacity.reserve_if(*usage, |it| it.is_within_limit()),
                None => capacity.try_reserve(*usage),
            };
            permit.ok_or(index)
        });
        let full = match attempt.collect() {
            Ok(permits) => return permits,
            Err(index) => index,
        };
        drop(granted.take());
        let (capacity, usage) = &wanted[full];
        granted = Some((full, capacity.reserve(*usage).await));
        has_queued[full] = true;
    }
}

/// Space in a [`Capacity`], which is freed when the permit is dropped. The default holds none.
#[derive(Debug, Default)]
#[must_use = "dropping a permit frees its space"]
pub struct Permit {
    capacity: Option<Capacity>,
    usage: Usage,
}

impl Permit {
    /// The space that it holds.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Moves up to `usage` into a permit of its own.
    pub fn split(&mut self, usage: Usage) -> Self {
        let usage = usage.combine(self.usage, u64::min);
        self.usage = self.usage.combine(usage, u64::saturating_sub);
        Self { capacity: self.capacity.clone(), usage }
    }

    /// Frees up to `usage` now.
    pub fn release(&mut self, usage: Usage) {
        drop(self.split(usage));
    }

    /// Takes over the space of `other`.
    ///
    /// # Panics
    ///
    /// If the two belong to different capacities.
    pub fn merge(&mut self, mut other: Self) {
        let Some(theirs) = other.capacity.take() else { return };
        let ours = self.capacity.get_or_insert_with(|| theirs.clone());
        assert!(Arc::ptr_eq(&ours.0, &theirs.0), "the permits belong to different capacities");
        self.usage = self.usage.combine(other.usage, u64::saturating_add);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(capacity) = self.capacity.as_ref().filter(|_| self.usage != Usage::default()) {
            capacity
                .update(|state| state.used = state.used.combine(self.usage, u64::saturating_sub));
        }
    }
}
