//! How a sender learns that its events are committed, and then that they are safe.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::MAX_EVENT_BYTES;

/// Why events were not delivered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeliveryError {
    /// The source or its agent has stopped. Nothing was stored.
    #[error("the source has stopped and takes no more events")]
    Closed,
    /// A channel is full, or the source is paused. Nothing was stored.
    #[error("a channel is full or the source is paused; send again later")]
    Full,
    /// The event is larger than [`MAX_EVENT_BYTES`]. Nothing was stored.
    #[error("the event is larger than {} MiB; split it", MAX_EVENT_BYTES >> 20)]
    TooLarge,
    /// The events were committed, but a sync failed or the agent stopped before they were safe.
    #[error("the events were committed but did not become safe; send them again")]
    Unsafe,
    /// An interceptor, a channel or a receiving actor failed.
    #[error("{0}")]
    Failed(Arc<str>),
    /// A sink has delivered nothing of a write, because it can never deliver one of the events. It
    /// is given smaller batches until that event is alone, and the event becomes a dead letter.
    #[error("{0}")]
    Rejected(Arc<str>),
    /// A sink has delivered a write, but for the events at these indexes, which it never can. They
    /// become dead letters, each with its reason.
    #[error("{} event(s) were rejected", .0.len())]
    RejectedEvents(Vec<(usize, String)>),
}

impl DeliveryError {
    /// The error with which an actor refuses events, so that they roll back.
    pub fn failed(reason: impl Display) -> Self {
        Self::Failed(reason.to_string().into())
    }

    /// The error with which a sink [rejects](Self::Rejected) an event for good.
    pub fn rejected(reason: impl Display) -> Self {
        Self::Rejected(reason.to_string().into())
    }

    /// The result of a write that has delivered all but [these events](Self::RejectedEvents), each
    /// given by its index and a reason. It is `Ok` if there are none.
    pub fn reject_events(events: Vec<(usize, String)>) -> Result<(), Self> {
        if events.is_empty() { Ok(()) } else { Err(Self::RejectedEvents(events)) }
    }
}

impl From<actix::MailboxError> for DeliveryError {
    fn from(_: actix::MailboxError) -> Self {
        Self::Closed
    }
}

/// Follows a batch that has been admitted to its channels.
///
/// Dropping a receipt does not affect the events.
#[derive(Debug)]
pub struct Receipt {
    committed: oneshot::Receiver<Result<(), DeliveryError>>,
    outcome: Option<Result<(), DeliveryError>>,
    safe: Safety,
}

impl Receipt {
    pub(crate) fn new(
        committed: oneshot::Receiver<Result<(), DeliveryError>>,
        safe: Safety,
    ) -> Self {
        Self { committed, outcome: None, safe }
    }

    /// Waits until every required channel has committed the events.
    pub async fn committed(&mut self) -> Result<(), DeliveryError> {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let outcome = (&mut self.committed).await.unwrap_or(Err(DeliveryError::Closed));
        self.outcome.insert(outcome).clone()
    }

    /// Waits until the events are synced in a durable channel, or made durable by the sinks of a
    /// volatile one.
    pub async fn safe(mut self) -> Result<(), DeliveryError> {
        self.committed().await?;
        self.safe.await
    }
}

/// One share of a batch's pending acknowledgement.
///
/// Every slice and every channel's copy of the batch holds a share. The batch is safe once all are
/// [released](Self::release). Dropping one instead means failure, so that no error path can report
/// events safe by accident. The default token has nobody waiting for it, and costs nothing.
#[derive(Debug, Default)]
#[must_use = "dropping a token reports its events as failed"]
pub struct Token(Vec<Arc<AckState>>);

/// The acknowledgement state of one batch. When its last share is gone, it tells the sender that the
/// batch is safe, unless a share has failed.
#[derive(Debug)]
struct AckState {
    urgent: bool,
    failed: AtomicBool,
    outcome: Option<oneshot::Sender<()>>,
}

impl Token {
    /// A batch's first share, and a future that resolves when its last share is gone. An `urgent` token
    /// asks the sinks to sync without their usual delay.
    pub(crate) fn new(urgent: bool) -> (Self, Safety) {
        let (sender, receiver) = oneshot::channel();
        let state = AckState { urgent, failed: AtomicBool::new(false), outcome: Some(sender) };
        (Self(vec![Arc::new(state)]), Safety(receiver))
    }

    /// Another share of the same acknowledgement, which must be released too.
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Takes over the shares of `other`, so that they are released or fail with this token.
    pub fn merge(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Reports this share's events safe.
    pub fn release(mut self) {
        self.0.clear();
    }

    /// Whether a sender is held up until the events are safe.
    pub fn is_urgent(&self) -> bool {
        self.0.iter().any(|state| state.urgent)
    }

    /// Whether nobody waits for this token.
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        for state in &self.0 {
            state.failed.store(true, Ordering::Relaxed);
        }
    }
}

impl Drop for AckState {
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome.take().filter(|_| !*self.failed.get_mut()) {
            let _ = outcome.send(());
        }
    }
}

/// Resolves when the last share of a [`Token`] is gone.
#[derive(Debug)]
pub(crate) struct Safety(oneshot::Receiver<()>);

impl Future for Safety {
    type Output = Result<(), DeliveryError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(|_| DeliveryError::Unsafe)
    }
}
