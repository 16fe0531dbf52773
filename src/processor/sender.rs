//! The ways to hand events to a processor from any thread.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix::Addr;
use actix::dev::Request;
use tokio::sync::oneshot;

use super::inbox::{Shared, weight_of};
use super::{ChannelProcessor, Outcome, Reserved, Targets};
use crate::env::Env;
use crate::event::{Batch, BatchBuilder, DeliveryError, Event, Receipt, Replay, Ticket, Token};

/// Sends events into one source's channels.
///
/// It is cheap to clone, and works on any thread and under any executor. Events from one sender
/// keep their order, whichever methods sent them; single events from many senders are gathered into
/// batches. It does not keep the agent running.
///
/// # Cancellation
///
/// If a future from here is dropped before it resolves, its events are stored either whole and once
/// or not at all, and the caller cannot tell which. To give up and know, use
/// [`send_timeout`](Self::send_timeout).
#[derive(Clone)]
pub struct EventSender {
    processor: Addr<ChannelProcessor>,
    shared: Arc<Shared>,
}

impl EventSender {
    pub(super) fn new(processor: Addr<ChannelProcessor>, shared: Arc<Shared>) -> Self {
        Self { processor, shared }
    }

    /// Resolves when every required channel has committed the event, and waits while one is full.
    pub async fn send(&self, event: Event) -> Result<(), DeliveryError> {
        self.processor.send(event).await?
    }

    /// Like [`send`](Self::send), for events that are stored all together or not at all.
    pub async fn send_batch(&self, batch: impl Into<Batch>) -> Result<(), DeliveryError> {
        self.processor.send(batch.into()).await?
    }

    /// Resolves when the events are safe: synced in a durable channel, or made durable by the sinks
    /// of a volatile one, which then sync without their usual delay.
    pub async fn send_safe(&self, events: impl Into<Batch>) -> Result<(), DeliveryError> {
        self.put_for_receipt(events.into(), true, Ticket::default()).await?.safe().await
    }

    /// Like [`send_batch`](Self::send_batch), but waits at most `timeout` for room. After
    /// [`DeliveryError::Full`] none of the events is stored. It needs a tokio or actix runtime.
    pub async fn send_timeout(
        &self,
        events: impl Into<Batch>,
        timeout: Duration,
    ) -> Result<(), DeliveryError> {
        let (committed, commit) = oneshot::channel();
        let ticket = Ticket {
            committed: Some(committed),
            is_atomic: true,
            may_give_up: true,
            ..Ticket::default()
        };
        let mut admission = self.post(events.into(), ticket);
        match tokio::time::timeout(timeout, &mut admission).await {
            Ok(admitted) => heard(admitted)?,
            Err(_) => {
                // After the close, the processor either has admitted the events or no longer can.
                admission.close();
                admission.try_recv().unwrap_or(Err(DeliveryError::Full))?;
            }
        }
        heard(commit.await)
    }

    /// Resolves as soon as the channels have room for the events, so that the next ones can follow
    /// while these are being committed. With costly interceptors it resolves when a worker has them.
    pub async fn put(&self, events: impl Into<Batch>) -> Result<Receipt, DeliveryError> {
        self.put_for_receipt(events.into(), false, Ticket::default()).await
    }

    /// Accepts the event without waiting, or hands it back if a channel is full. An accepted event
    /// is stored, even if the agent is stopping.
    pub fn try_send(&self, event: Event) -> Result<(), TrySendError> {
        if self.shared.is_blocked() && !self.shared.is_closed() {
            return Err(TrySendError { event, cause: DeliveryError::Full });
        }
        self.offer(event)
    }

    /// Sends without waiting. Events past 8 MiB more than the channels have room for are dropped,
    /// and counted in `events.dropped`.
    pub fn do_send(&self, event: Event) {
        if let Err(refused) = self.offer(event) {
            self.shared.count_dropped(1, &refused.cause);
        }
    }

    /// Counts events that were dropped on their way here.
    #[cfg(feature = "tracing-layer")]
    pub(crate) fn count_dropped(&self, events: usize) {
        self.shared.count_dropped(events, &DeliveryError::Full);
    }

    /// The actor behind this sender, which also gives a `Recipient<Event>` or `Recipient<Batch>`.
    pub fn processor(&self) -> &Addr<ChannelProcessor> {
        &self.processor
    }

    /// This sender as a [`futures::Sink`], whose flush resolves at the commit.
    pub fn into_sink(self) -> EventSink {
        EventSink { sender: self, gathered: BatchBuilder::default(), committing: None }
    }

    pub(crate) fn env(&self) -> &Env {
        &self.shared.env
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.shared.is_closed()
    }

    /// If events are in asynchronous steps, a future that resolves when they are in the channels.
    pub(crate) fn work_in_steps(&self) -> Option<impl Future<Output = ()> + use<>> {
        let mut has_work = self.shared.has_work_in_steps.subscribe();
        let is_busy = *has_work.borrow();
        is_busy.then_some(async move { drop(has_work.wait_for(|has_work| !has_work).await) })
    }

    pub(crate) fn targets(&self) -> Arc<Targets> {
        self.shared.targets.read().clone()
    }

    /// Like [`put`](Self::put), for a source that reads a stream and can tell nobody of a failure.
    /// The events are the processor's from the first poll on, and it counts any that it drops.
    pub(crate) async fn feed(&self, batch: Batch, token: Token) {
        let events = batch.len();
        if events == 0 {
            return token.release();
        }
        if self.post(batch, Ticket { token, ..Ticket::default() }).await.is_err() {
            self.shared.count_dropped(events, &DeliveryError::Closed);
        }
    }

    /// Like [`put`](Self::put), for a source that reads the batch again if `token` fails.
    pub(crate) async fn put_replayable(
        &self,
        batch: Batch,
        token: Token,
        replay: Replay,
    ) -> Outcome {
        heard(self.post(batch, Ticket { token, replay: Some(replay), ..Ticket::default() }).await)
    }

    /// Like [`put`](Self::put), but sinks sync the events without their usual delay, and nothing is
    /// stored if the future is dropped while it waits for room.
    pub(crate) async fn forward(&self, batch: Batch) -> Result<Receipt, DeliveryError> {
        self.put_for_receipt(batch, true, Ticket { may_give_up: true, ..Ticket::default() }).await
    }

    /// Like [`send_safe`](Self::send_safe), for dead letters that have `passed` some interceptors.
    pub(crate) async fn resend(&self, letters: Batch, passed: Vec<String>) -> Outcome {
        let ticket = Ticket { passed, ..Ticket::default() };
        self.put_for_receipt(letters, true, ticket).await?.safe().await
    }

    async fn put_for_receipt(
        &self,
        batch: Batch,
        urgent: bool,
        ticket: Ticket,
    ) -> Result<Receipt, DeliveryError> {
        let (token, safety) = Token::new(urgent);
        let (committed, commit) = oneshot::channel();
        let ticket = Ticket { committed: Some(committed), token, is_atomic: true, ..ticket };
        heard(self.post(batch, ticket).await)?;
        Ok(Receipt::new(commit, safety))
    }

    /// Sends the batch with a ticket, and gives the reply that comes when it is admitted.
    fn post(&self, mut batch: Batch, ticket: Ticket) -> oneshot::Receiver<Outcome> {
        let (admitted, admission) = oneshot::channel();
        batch.ticket.0 = Some(Box::new(Ticket { admitted: Some(admitted), ..ticket }));
        self.processor.do_send(batch);
        admission
    }

    fn offer(&self, event: Event) -> Result<(), TrySendError> {
        match event.check_size().and_then(|()| self.shared.reserve(weight_of(&event))) {
            Ok(permit) => self.processor.do_send(Reserved(event, permit)),
            Err(cause) => return Err(TrySendError { event, cause }),
        }
        Ok(())
    }
}

/// A reply that never came means that the processor is gone.
fn heard(reply: Result<Outcome, oneshot::error::RecvError>) -> Outcome {
    reply.unwrap_or(Err(DeliveryError::Closed))
}

impl fmt::Debug for EventSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventSender").field(self.shared.env.monitor.name()).finish()
    }
}

/// An event that [`EventSender::try_send`] did not accept.
#[derive(thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct TrySendError {
    /// The event, unchanged.
    pub event: Event,
    /// Why it was refused.
    pub cause: DeliveryError,
}

/// Leaves the event out, because errors end up in logs.
impl fmt::Debug for TrySendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrySendError").field("cause", &self.cause).finish_non_exhaustive()
    }
}

/// A [`futures::Sink`] of events, from [`EventSender::into_sink`].
///
/// It gathers events until it is flushed or has a full batch.
pub struct EventSink {
    sender: EventSender,
    gathered: BatchBuilder,
    committing: Option<Pin<Box<Request<ChannelProcessor, Batch>>>>,
}

impl fmt::Debug for EventSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventSink").field("sender", &self.sender).finish_non_exhaustive()
    }
}

impl EventSink {
    /// Waits for the last batch's commit, then sends what has been gathered since.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(commit) = &mut self.committing {
            let outcome = ready!(commit.as_mut().poll(context));
            self.committing = None;
            outcome??;
        }
        if !self.gathered.is_empty() {
            self.committing = Some(Box::pin(self.sender.processor.send(self.gathered.finish())));
        }
        Poll::Ready(Ok(()))
    }
}

impl futures::Sink<Event> for EventSink {
    type Error = DeliveryError;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        if self.gathered.is_full() { self.poll_send(context) } else { Poll::Ready(Ok(())) }
    }

    fn start_send(mut self: Pin<&mut Self>, event: Event) -> Outcome {
        event.check_size()?;
        self.gathered.push_event(&event);
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        while self.committing.is_some() || !self.gathered.is_empty() {
            ready!(self.poll_send(context))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_flush(context)
    }
}
