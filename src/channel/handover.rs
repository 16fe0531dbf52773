//! Moves the events of a channel that a reload replaces into its successor.

use super::{ChannelHandle, Load, Parcel, Transaction};
use crate::event::Token;
use crate::lifecycle::Failure;

/// How much is moved past the successor's limits, if the rest can stay on disk.
const MOST_BYTES: u64 = 64 << 20;

impl ChannelHandle {
    /// Holds other puts into `successor` back from now on. The future moves this channel's events
    /// there and then lets those puts in, so that order is kept.
    pub(crate) fn hand_over_to(&self, successor: Self) -> impl Future<Output = ()> + use<> {
        // Far above any limit, and far below where a sum would saturate.
        let (this, held) = (self.clone(), Load { events: 1 << 62, bytes: 0 });
        successor.room().occupy(held);
        async move {
            if let Err(failure) = this.move_events(&successor).await {
                this.monitor().error(format_args!("cannot move its events: {failure}"));
            }
            successor.room().free(held);
        }
    }

    async fn move_events(&self, successor: &Self) -> Result<(), Failure> {
        let (source, mut moved) = (self.monitor().name(), 0);
        // Other agents go on delivering from a shared channel.
        while !self.is_shared() && (moved < MOST_BYTES || self.ledger().is_none()) {
            let mut transaction = Transaction::begin(self.clone(), source.clone());
            let Some(batch) = transaction.take(usize::MAX)? else { break };
            let load = successor.room().overdraw(Load::of(&batch)).keep();
            transaction.accept(batch.len(), false);
            let (token, source) = (Token::default(), source.clone());
            successor.put(Parcel { batch, token, source, mark: None, load }).await?;
            transaction.commit(None).await?;
            moved += load.bytes;
        }
        Ok(())
    }
}
