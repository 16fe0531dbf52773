//! The takes that one sync of a sink will cover.

use std::sync::Arc;

use super::{ChannelHandle, TakeId};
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
    accepted: Vec<TakeId>,
    events: usize,
    /// The takes behind the batch that the sink is writing now.
    pending: Vec<TakeId>,
    urgent: bool,
}

impl Transaction {
    pub(crate) fn begin(channel: ChannelHandle, sink: Arc<str>) -> Self {
        let (accepted, pending) = Default::default();
        Self { channel, sink, accepted, events: 0, pending, urgent: false }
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
            let Some(take) = self.channel.take(limit - events)? else { break };
            let small = take.batch.weight() < SMALL_BATCH;
            self.pending.push(take.id);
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

    /// Keeps the last take for the commit. If it is `visible`, a volatile channel can free it.
    pub(crate) fn accept(&mut self, events: usize, visible: bool) {
        if visible {
            self.channel.written(&self.pending);
        }
        self.accepted.append(&mut self.pending);
        self.events += events;
    }

    /// Rolls back the last take alone.
    pub(crate) fn put_back(&mut self) {
        self.channel.roll_back(std::mem::take(&mut self.pending));
    }

    /// The number of accepted events.
    pub(crate) fn events(&self) -> usize {
        self.events
    }

    /// Whether a sender is held up until the commit.
    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub(crate) async fn commit(mut self, cursor: Option<Cursor>) -> Result<(), Failure> {
        let takes = std::mem::take(&mut self.accepted);
        self.channel.commit(&self.sink, takes, self.events, cursor).await
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.accepted.append(&mut self.pending);
        self.channel.roll_back(std::mem::take(&mut self.accepted));
    }
}
