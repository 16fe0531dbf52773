//! The takes that one sync of a sink will cover.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Channel, ChannelHandle, Store, Take, TakeId};
use crate::event::{Batch, Cursor};
use crate::lifecycle::Failure;

/// Batches under this weight are joined with those behind them, to save the sink a write for each.
const SMALL_BATCH: usize = 16 << 10;
/// Joining stops at this weight.
const JOINED_BATCH: usize = 128 << 10;

/// Open takes. Dropping the transaction rolls them back, also during a panic.
pub(crate) struct Transaction {
    channel: ChannelHandle,
    sink: Arc<str>,
    /// Takes that the sink has accepted.
    accepted: OpenTakes,
    events: usize,
    /// The takes behind the batch that the sink is writing now.
    pending: OpenTakes,
    urgent: bool,
    /// Its number among the channel's [`Transactions`], while it has takes.
    number: Option<u64>,
}

/// The transactions of one channel that have takes, numbered as they begin.
#[derive(Debug, Default)]
pub(super) struct Transactions(Mutex<Numbers>);

#[derive(Debug, Default)]
struct Numbers {
    open: BTreeSet<u64>,
    newest: u64,
    rollbacks: u64,
}

impl Transactions {
    pub(super) fn newest(&self) -> u64 {
        self.0.lock().newest
    }

    /// Whether all up to the number `newest` have committed or rolled back.
    pub(super) fn have_ended(&self, newest: u64) -> bool {
        self.0.lock().open.first().is_none_or(|&oldest| oldest > newest)
    }

    pub(super) fn rollbacks(&self) -> u64 {
        self.0.lock().rollbacks
    }

    fn begin(&self) -> u64 {
        let Numbers { open, newest, .. } = &mut *self.0.lock();
        *newest += 1;
        open.insert(*newest);
        *newest
    }
}

struct OpenTake {
    store: Arc<Store>,
    id: TakeId,
    events: usize,
}

/// Takes, in the order in which they were made.
#[derive(Default)]
struct OpenTakes(Vec<OpenTake>);

impl OpenTakes {
    /// Removes the takes of one store, and gives their ids.
    fn remove(&mut self, store: &Arc<Store>) -> Vec<TakeId> {
        self.0.extract_if(.., |take| Arc::ptr_eq(&take.store, store)).map(|take| take.id).collect()
    }

    /// Removes the takes of the store that gave the latest.
    fn pop(&mut self) -> Option<(Arc<Store>, Vec<TakeId>)> {
        let store = self.0.last()?.store.clone();
        let takes = self.remove(&store);
        Some((store, takes))
    }

    fn append(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    fn roll_back(&mut self) {
        while let Some((store, takes)) = self.pop() {
            store.guarded(|channel| channel.roll_back(takes));
            note_rollback(&store);
        }
    }
}

fn note_rollback(store: &Store) {
    store.context.transactions.0.lock().rollbacks += 1;
    store.context.wake_sinks();
}

impl Transaction {
    pub(crate) fn begin(channel: ChannelHandle, sink: Arc<str>) -> Self {
        let (accepted, pending) = Default::default();
        Self { channel, sink, accepted, events: 0, pending, urgent: false, number: None }
    }

    /// Hands over the accepted takes, and goes on as a new transaction.
    pub(crate) fn split_off(&mut self) -> Self {
        std::mem::replace(self, Self::begin(self.channel.clone(), self.sink.clone()))
    }

    /// Takes up to `limit` events, which must then be [accepted](Self::accept) or
    /// [put back](Self::put_back).
    pub(crate) fn take(&mut self, limit: usize) -> Result<Option<Batch>, Failure> {
        let (mut batches, mut events, mut weight) = (Vec::new(), 0, 0);
        while events < limit && weight < JOINED_BATCH {
            let Some((store, take)) = self.channel.take(limit - events)? else { break };
            let small = take.batch.weight() < SMALL_BATCH;
            self.hold(store, &take);
            self.urgent |= take.urgent;
            events += take.batch.len();
            weight += take.batch.weight();
            batches.push(take.batch);
            if !small {
                break;
            }
        }
        Ok(if batches.len() > 1 { Some(Batch::concat(&batches)) } else { batches.pop() })
    }

    /// Like [`take`](Self::take), from the channel's earlier stores alone.
    pub(super) fn take_earlier(&mut self) -> Result<Option<Batch>, Failure> {
        let Some((store, take)) = self.channel.take_earlier(usize::MAX)? else { return Ok(None) };
        self.hold(store, &take);
        Ok(Some(take.batch))
    }

    /// Keeps the last take for the commit. If it is `visible`, a volatile channel can free it.
    pub(crate) fn accept(&mut self, events: usize, visible: bool) {
        // An earlier store keeps its events until the commit, so that it is empty only when it can
        // be closed, and still has what a sink cuts back to its cursor.
        if visible {
            let current = self.channel.current();
            for take in self.pending.0.iter().filter(|take| Arc::ptr_eq(&take.store, current)) {
                current.guarded(|channel| channel.written(take.id));
            }
        }
        self.accepted.append(&mut self.pending);
        self.events += events;
    }

    /// Rolls back the last take alone.
    pub(crate) fn put_back(&mut self) {
        self.pending.roll_back();
        if self.accepted.0.is_empty() {
            self.end();
        }
    }

    /// Rolls back all but the first `events` that were accepted. If a channel cannot cut the take in
    /// which they end, that rolls back too.
    pub(crate) fn truncate(&mut self, events: usize) {
        self.events = 0;
        let mut kept = 0;
        for take in &mut self.accepted.0 {
            let wanted = take.events.min(events - self.events);
            let cut = |channel: &dyn Channel| channel.truncate(take.id, wanted);
            if wanted == 0 || wanted < take.events && !take.store.guarded(cut) {
                break;
            }
            if wanted < take.events {
                note_rollback(&take.store);
            }
            take.events = wanted;
            self.events += wanted;
            kept += 1;
        }
        OpenTakes(self.accepted.0.split_off(kept)).roll_back();
    }

    /// The number of accepted events.
    pub(crate) fn events(&self) -> usize {
        self.events
    }

    /// Whether a sender is held up until the commit.
    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Commits the cursor before the takes of earlier stores. A crash between the two then repeats
    /// those events, where the other order would cut them out of the sink's output.
    pub(crate) async fn commit(mut self, cursor: Option<Cursor>) -> Result<(), Failure> {
        let current = self.channel.current();
        let takes = self.accepted.remove(current);
        if !takes.is_empty() || cursor.is_some() {
            current.commit(&self.sink, takes, cursor).await?;
        }
        while let Some((store, takes)) = self.accepted.pop() {
            store.commit(&self.sink, takes, None).await?;
        }
        self.channel.count_taken(self.events);
        Ok(())
    }

    fn hold(&mut self, store: Arc<Store>, take: &Take) {
        self.number.get_or_insert_with(|| store.context.transactions.begin());
        self.pending.0.push(OpenTake { store, id: take.id, events: take.batch.len() });
    }

    fn end(&mut self) {
        if let Some(number) = self.number.take() {
            self.channel.context().transactions.0.lock().open.remove(&number);
            self.channel.context().backlog_changed();
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.accepted.append(&mut self.pending);
        self.accepted.roll_back();
        self.end();
    }
}
