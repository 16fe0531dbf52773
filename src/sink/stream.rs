//! A channel as a stream of batches to acknowledge.

use std::fmt::Display;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use tokio::sync::{mpsc, oneshot};

use super::{Sink, SinkOptions};
use crate::event::{Batch, BoxError, DeliveryError};

/// A sink, and the stream on which its batches arrive.
///
/// The next batch comes once the last is [acknowledged](Delivery::ack). One that is dropped instead
/// rolls back and comes again after a pause. The stream ends when the agent has stopped, or
/// soon after the sink is removed.
///
/// ```
/// use flumix::{Agent, channel::Memory, sink, source::Sequence};
/// use futures::StreamExt;
///
/// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
/// let (sink, mut deliveries) = sink::stream();
/// let agent = Agent::builder()
///     .source("numbers", Sequence::up_to(3), "queue")
///     .channel("queue", Memory::new())
///     .sink("app", sink, "queue")
///     .start()
///     .await?;
/// if let Some(delivery) = deliveries.next().await {
///     assert_eq!(delivery.len(), 3);
///     delivery.ack();
/// }
/// assert_eq!(agent.shutdown().await.delivered, 3);
/// # Ok(()) }
/// ```
pub fn stream() -> (StreamSink, Deliveries) {
    let (sender, receiver) = mpsc::channel(1);
    let options = SinkOptions::new().never_blocks();
    (StreamSink { deliveries: sender, options }, Deliveries(receiver))
}

/// The half of [`stream`] that goes into an agent.
#[derive(Debug)]
pub struct StreamSink {
    deliveries: mpsc::Sender<Delivery>,
    options: SinkOptions,
}

impl StreamSink {
    /// Sets the most events in one delivery.
    #[must_use]
    pub fn batch_size(self, events: usize) -> Self {
        Self { options: self.options.batch_size(events), ..self }
    }
}

impl Sink for StreamSink {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let (ack, acknowledged) = oneshot::channel();
        let delivery = Delivery { batch: batch.clone(), rejected: Vec::new(), ack };
        self.deliveries.send(delivery).await.map_err(|_| "the stream of deliveries was dropped")?;
        let rejected = acknowledged.await.map_err(|_| "a delivery was dropped without `ack`")?;
        Ok(DeliveryError::reject_events(rejected)?)
    }

    fn options(&self) -> SinkOptions {
        self.options
    }
}

/// The half of [`stream`] that your code reads.
#[derive(Debug)]
pub struct Deliveries(mpsc::Receiver<Delivery>);

impl Stream for Deliveries {
    type Item = Delivery;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.0.poll_recv(context)
    }
}

/// A [`Batch`] that stays in its channel until it is acknowledged.
#[derive(Debug)]
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    batch: Batch,
    rejected: Vec<(usize, String)>,
    ack: oneshot::Sender<Vec<(usize, String)>>,
}

impl Delivery {
    /// Rejects the event at `index` for good. At the [`ack`](Self::ack) it becomes a dead letter.
    pub fn reject(&mut self, index: usize, reason: impl Display) {
        self.rejected.push((index, reason.to_string()));
    }

    /// Commits the batch.
    pub fn ack(self) {
        let _ = self.ack.send(self.rejected);
    }
}

impl Deref for Delivery {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}
