//! Any actor as a sink.

use actix::{MailboxError, Recipient};

use super::{Sink, SinkOptions};
use crate::event::{Batch, BoxError, DeliveryError, Event};

/// The actor's reply commits the batch or rolls it back. If the actor has stopped, events stay in
/// the channel.
impl Sink for Recipient<Batch> {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        verdict(self.send(batch.clone()).await)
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
        SinkOptions::new().batch_size(1)
    }
}

fn verdict(reply: Result<Result<(), DeliveryError>, MailboxError>) -> Result<(), BoxError> {
    Ok(reply.map_err(|_| "the receiving actor has stopped")??)
}
