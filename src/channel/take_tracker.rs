//! The bookkeeping of takes, for a volatile channel that is written outside this crate.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Commit, Put, Take, TakeId, committed};

/// Does a volatile [`Channel`](super::Channel)'s takes, commits and rollbacks, so that the channel
/// only stores its puts and says which is next.
///
/// It splits puts to a take's limit, remembers open takes, hands rolled-back ones out first, and at
/// the commit frees their space and reports them safe.
///
/// ```
/// use std::collections::VecDeque;
/// use std::sync::Mutex;
/// use flumix::channel::{Capacity, Channel, Commit, Put, Take, TakeId, TakeTracker, Usage, committed};
/// use flumix::{BoxError, event::Cursor};
///
/// struct Queue {
///     capacity: Capacity,
///     puts: Mutex<VecDeque<Put>>,
///     takes: TakeTracker,
/// }
///
/// impl Channel for Queue {
///     fn capacity(&self) -> &Capacity {
///         &self.capacity
///     }
///
///     fn put(&self, put: Put) -> Commit {
///         self.puts.lock().unwrap().push_back(put);
///         committed()
///     }
///
///     fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
///         Ok(self.takes.take(limit, || self.puts.lock().unwrap().pop_front()))
///     }
///
///     fn commit(&self, _: &str, takes: Vec<TakeId>, _: Option<Cursor>) -> Commit {
///         self.takes.commit(takes)
///     }
///
///     fn roll_back(&self, takes: Vec<TakeId>) {
///         self.takes.roll_back(takes);
///     }
/// }
///
/// # #[actix::main] async fn main() -> Result<(), BoxError> {
/// flumix::testkit::check_channel(|_| Queue {
///     capacity: Capacity::new(Usage { events: 1000, bytes: 1 << 20 }),
///     puts: Mutex::default(),
///     takes: TakeTracker::default(),
/// })
/// .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
pub struct TakeTracker(Mutex<State>);

/// Events are numbered as they leave the channel's store. A take's id is the number of its first
/// event, which gives a rollback its place.
#[derive(Debug, Default)]
struct State {
    open: BTreeMap<TakeId, Put>,
    /// What has rolled back, or was over a take's limit.
    waiting: BTreeMap<TakeId, Put>,
    next_event: u64,
}

impl TakeTracker {
    /// Opens a take of up to `limit` events. If none is left from earlier takes, it calls `next`,
    /// which removes a put from the channel's store.
    pub fn take(&self, limit: usize, next: impl FnOnce() -> Option<Put>) -> Option<Take> {
        let mut state = self.0.lock();
        let (id, mut put) = state.waiting.pop_first().or_else(|| {
            let (id, put) = (TakeId(state.next_event), next()?);
            state.next_event += put.batch.len() as u64;
            Some((id, put))
        })?;
        if put.batch.len() > limit.max(1) {
            let head = put.split_to(limit.max(1));
            let rest = std::mem::replace(&mut put, head);
            state.waiting.insert(TakeId(id.0 + put.batch.len() as u64), rest);
        }
        let take = Take::new(id, put.batch.clone()).urgent(put.token.is_urgent());
        state.open.insert(id, put);
        Some(take)
    }

    /// Removes takes for good.
    pub fn commit(&self, takes: Vec<TakeId>) -> Commit {
        let mut state = self.0.lock();
        for put in takes.iter().filter_map(|take| state.open.remove(take)) {
            put.token.release();
        }
        committed()
    }

    /// Returns takes to their places.
    pub fn roll_back(&self, takes: Vec<TakeId>) {
        let State { open, waiting, .. } = &mut *self.0.lock();
        waiting.extend(takes.iter().filter_map(|take| open.remove_entry(take)));
    }
}
