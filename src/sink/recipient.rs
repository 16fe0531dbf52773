//! An actor that is running already, as a sink.

use actix::{MailboxError, Recipient};
use serde::de::DeserializeOwned;

use super::typed::write_records;
use super::{Records, Sink, SinkOptions};
use crate::event::{Batch, BoxError, DeliveryError, Event};

/// The actor's reply commits the batch, rolls it back or rejects events. If the actor has stopped,
/// events stay in the channel; [`actor`](super::actor()) makes a sink whose actor is restarted.
impl Sink for Recipient<Batch> {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        verdict(self.send(batch.clone()).await)
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().never_blocks()
    }
}

/// Like a `Recipient<Batch>`, one event at a time. An event is sent when the last is answered.
impl Sink for Recipient<Event> {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        for event in batch.iter() {
            verdict(self.send(event.to_event()).await)?;
        }
        Ok(())
    }

    fn options(&self) -> SinkOptions {
        // So that a refusal repeats no event that the actor has accepted.
        SinkOptions::new().never_blocks().batch_size(1)
    }
}

/// Like a `Recipient<Batch>`, for the events that parse as `T`. The others become dead letters.
impl<T: DeserializeOwned + Send + 'static> Sink for Recipient<Records<T>> {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        write_records(batch, async |records| verdict(self.send(records).await)).await
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().never_blocks()
    }
}

/// The error of a write that its actor did not answer.
#[derive(Debug, thiserror::Error)]
#[error("the receiving actor has stopped")]
pub(super) struct NoReply;

fn verdict(reply: Result<Result<(), DeliveryError>, MailboxError>) -> Result<(), BoxError> {
    Ok(reply.map_err(|_| NoReply)??)
}
