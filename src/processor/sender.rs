//! The ways to hand events to a processor from any thread.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix::{Addr, Recipient};
use tokio::sync::oneshot;

use super::ChannelProcessor;
use super::intake::Intake;
use super::request::{Claim, Outcome, Payload, Request, Tracking, Waiter};
use crate::event::{Batch, BatchBuilder, DeliveryError, Event, Mark, Receipt, Token};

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
    intake: Arc<Intake>,
}

impl EventSender {
    pub(super) fn new(processor: Addr<ChannelProcessor>, intake: Arc<Intake>) -> Self {
        Self { processor, intake }
    }

    /// Resolves when every required channel has committed the event, and waits while one is full.
    pub async fn send(&self, event: Event) -> Result<(), DeliveryError> {
        heard(self.request(Payload::Event(event)).await)
    }

    /// Like [`send`](Self::send), for events that are stored all together or not at all.
    pub async fn send_batch(&self, batch: impl Into<Batch>) -> Result<(), DeliveryError> {
        heard(self.request(Payload::Batch(batch.into())).await)
    }

    /// Resolves when the events are safe: synced in a durable channel, or made durable by the sinks
    /// of a volatile one, which then sync without their usual delay.
    pub async fn send_safe(&self, events: impl Into<Batch>) -> Result<(), DeliveryError> {
        self.put_for_receipt(events.into(), true).await?.safe().await
    }

    /// Like [`send_batch`](Self::send_batch), but waits at most `timeout` for room. After
    /// [`DeliveryError::Full`] none of the events is stored. It needs a tokio or actix runtime.
    pub async fn send_timeout(
        &self,
        events: impl Into<Batch>,
        timeout: Duration,
    ) -> Result<(), DeliveryError> {
        let (batch, timeout) = (events.into(), tokio::time::sleep(timeout));
        heard(self.track(batch, Token::default(), None, true, timeout).await?.await)
    }

    /// Resolves as soon as the channels have room for the events, so that the next ones can follow
    /// while these are being committed.
    pub async fn put(&self, events: impl Into<Batch>) -> Result<Receipt, DeliveryError> {
        self.put_for_receipt(events.into(), false).await
    }

    /// Accepts the event without waiting, or hands it back if a channel is full. An accepted event
    /// is stored, even if the agent is stopping.
    pub fn try_send(&self, event: Event) -> Result<(), TrySendError> {
        if self.intake.is_stalled() && !self.intake.is_closed() {
            return Err(TrySendError { event, cause: DeliveryError::Full });
        }
        self.offer(event)
    }

    /// Sends without waiting. While a channel is full, events past 8 MiB are dropped and counted in
    /// `events.dropped`.
    pub fn do_send(&self, event: Event) {
        if let Err(refused) = self.offer(event) {
            self.intake.count_dropped(1, &refused.cause);
        }
    }

    /// Counts events that were dropped on their way here.
    #[cfg(feature = "tracing-layer")]
    pub(crate) fn count_dropped(&self, events: usize) {
        self.intake.count_dropped(events, &DeliveryError::Full);
    }

    /// The actor behind this sender.
    pub fn processor(&self) -> &Addr<ChannelProcessor> {
        &self.processor
    }

    /// The processor as a recipient of events, for actors that need not know of flumix.
    pub fn recipient(&self) -> Recipient<Event> {
        self.processor.clone().recipient()
    }

    /// This sender as a [`futures::Sink`], whose flush resolves at the commit.
    pub fn into_sink(self) -> EventSink {
        EventSink { sender: self, gathered: BatchBuilder::default(), committing: None }
    }

    /// Waits for admission until `give_up`, and gives the reply that comes after the commit.
    ///
    /// This is for a source that reads a stream and cannot hand events back. A bad event that cannot
    /// be set aside is counted as dropped, and the rest of the batch goes on.
    pub(crate) async fn admit(
        &self,
        batch: Batch,
        token: Token,
        mark: Option<Mark>,
        give_up: impl Future<Output = ()>,
    ) -> Result<oneshot::Receiver<Outcome>, DeliveryError> {
        self.track(batch, token, mark, false, give_up).await
    }

    async fn track(
        &self,
        batch: Batch,
        token: Token,
        mark: Option<Mark>,
        whole: bool,
        give_up: impl Future<Output = ()>,
    ) -> Result<oneshot::Receiver<Outcome>, DeliveryError> {
        let ((admitted, mut admission), (committed, commit)) =
            (oneshot::channel(), oneshot::channel());
        let claim = Claim::default();
        let tracking =
            Box::new(Tracking { admitted, committed, token, mark, claim: claim.clone(), whole });
        self.post(Payload::Batch(batch), Waiter::Tracked(tracking));
        let outcome = tokio::select! {
            biased;
            outcome = &mut admission => outcome,
            () = give_up => if claim.take() { return Err(DeliveryError::Full) } else { admission.await },
        };
        heard(outcome).map(|()| commit)
    }

    async fn put_for_receipt(&self, batch: Batch, urgent: bool) -> Result<Receipt, DeliveryError> {
        let (token, safety) = Token::new(urgent);
        let admission = self.track(batch, token, None, true, std::future::pending());
        Ok(Receipt::new(admission.await?, safety))
    }

    fn offer(&self, event: Event) -> Result<(), TrySendError> {
        let held =
            event.check_size().and_then(|()| self.intake.hold(Payload::weight_of(&event), true));
        if let Err(cause) = held {
            return Err(TrySendError { event, cause });
        }
        self.post(Payload::Event(event), Waiter::Nobody);
        Ok(())
    }

    fn request(&self, payload: Payload) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        self.post(payload, Waiter::Commit(reply));
        outcome
    }

    fn post(&self, payload: Payload, waiter: Waiter) {
        self.processor.do_send(Request { payload, waiter });
    }
}

/// A reply that never came means that the processor is gone.
fn heard(reply: Result<Outcome, oneshot::error::RecvError>) -> Outcome {
    reply.unwrap_or(Err(DeliveryError::Closed))
}

impl fmt::Debug for EventSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventSender").field(self.intake.monitor.name()).finish()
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
#[derive(Debug)]
pub struct EventSink {
    sender: EventSender,
    gathered: BatchBuilder,
    committing: Option<oneshot::Receiver<Outcome>>,
}

impl EventSink {
    /// Waits for the last batch's commit, then sends what has been gathered since.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(commit) = &mut self.committing {
            let outcome = heard(ready!(Pin::new(commit).poll(context)));
            self.committing = None;
            outcome?;
        }
        if !self.gathered.is_empty() {
            self.committing = Some(self.sender.request(Payload::Batch(self.gathered.finish())));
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
