//! The Kafka channel's writer thread, which sends puts to the topic.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::{RETRY_PAUSE, Shared, dead_letters};
use crate::channel::{ChannelContext, Commit, Permit, Usage};
use crate::event::{Batch, BoxError, Token};
use crate::kafka::Producer;

/// How long a close waits for acknowledgements. The sources' stop has waited for them already.
const CLOSE_GRACE: Duration = Duration::from_millis(500);
const RESEND_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct QueuedPut {
    batch: Batch,
    token: Token,
    permit: Permit,
    committed: oneshot::Sender<()>,
    /// Whether the batch holds dead letters that are being sent again. They stay in their outbox
    /// until the commit.
    is_resent: bool,
}

/// Queues a batch for the writer.
pub(super) fn put(shared: &Shared, batch: Batch, token: Token, permit: Permit) -> Commit {
    queue(shared, batch, token, permit, false)
}

fn queue(shared: &Shared, batch: Batch, token: Token, permit: Permit, is_resent: bool) -> Commit {
    let (committed, outcome) = oneshot::channel();
    shared.unsent.fetch_add(permit.usage().events, Relaxed);
    let _ = shared.puts.send(QueuedPut { batch, token, permit, committed, is_resent });
    Box::pin(async { outcome.await.map_err(|_| "Kafka did not take the events".into()) })
}

impl QueuedPut {
    fn finish(self, shared: &Shared) {
        shared.unsent.fetch_sub(self.permit.usage().events, Relaxed);
        drop(self.permit);
        self.token.release();
        let _ = self.committed.send(());
    }
}

struct Writer<'a> {
    shared: &'a Shared,
    context: &'a ChannelContext,
    arriving: mpsc::UnboundedReceiver<QueuedPut>,
    held: VecDeque<QueuedPut>,
}

pub(super) async fn run(
    shared: &Shared,
    context: &ChannelContext,
    arriving: mpsc::UnboundedReceiver<QueuedPut>,
) -> Result<(), BoxError> {
    let mut writer = Writer { shared, context, arriving, held: VecDeque::new() };
    let closed = async {
        shared.closing.cancelled().await;
        if shared.unsent.load(Relaxed) > 0 {
            tokio::time::sleep(CLOSE_GRACE).await;
        }
    };
    tokio::select! {
        () = writer.send_with_retries() => {}
        () = resend_dead_letters(shared, context) => {}
        () = closed => {}
    }
    writer.set_rest_aside().await
}

/// Puts the channel's dead letters again, whenever an operator asks for that.
async fn resend_dead_letters(shared: &Shared, context: &ChannelContext) {
    let mut letters = dead_letters(context).resend();
    loop {
        match letters.next(usize::MAX).await {
            Some(batch) if batch.is_empty() => letters.confirm().await,
            Some(batch) => {
                let permit = shared.capacity.reserve(Usage::of(&batch)).await;
                if queue(shared, batch, Token::default(), permit, true).await.is_ok() {
                    letters.confirm().await;
                }
            }
            None => tokio::time::sleep(RESEND_POLL_INTERVAL).await,
        }
    }
}

impl Writer<'_> {
    async fn send_with_retries(&mut self) {
        while let Err(error) = self.send().await {
            self.context.monitor.fault(error);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Sends with one producer, until that fails.
    async fn send(&mut self) -> Result<(), BoxError> {
        let Shared { producer, encoding, .. } = self.shared;
        let monitor = &self.context.monitor;
        // An agent that only takes needs no producer.
        self.gather().await;
        let producer = Producer::new(producer, encoding.clone(), monitor)?;
        let letters = dead_letters(self.context);
        let held = RefCell::new(&mut self.held);
        let arriving = &mut self.arriving;
        let (sent, mut pending) = mpsc::unbounded_channel();
        // Acknowledgements are awaited concurrently with the sending, which stalls while Kafka is
        // unreachable.
        let sending = async {
            let earlier = Vec::from_iter(held.borrow().iter().map(|put| put.batch.clone()));
            for batch in earlier {
                let _ = sent.send(producer.send(batch).await);
            }
            while let Some(put) = arriving.recv().await {
                let batch = put.batch.clone();
                held.borrow_mut().push_back(put);
                let _ = sent.send(producer.send(batch).await);
            }
            Ok::<_, BoxError>(())
        };
        let acknowledging = async {
            while let Some(in_flight) = pending.recv().await {
                producer
                    .await_delivery(in_flight, async |batch, why| {
                        letters.set_aside(batch, why).await
                    })
                    .await?;
                let acknowledged = held.borrow_mut().pop_front();
                if let Some(put) = acknowledged {
                    put.finish(self.shared);
                }
                monitor.recover();
            }
            Ok(())
        };
        tokio::try_join!(sending, acknowledging).map(drop)
    }

    /// Waits until there is a put, and moves all that have arrived into `held`.
    async fn gather(&mut self) {
        if self.held.is_empty() {
            self.held.extend(self.arriving.recv().await);
        }
        self.held.extend(std::iter::from_fn(|| self.arriving.try_recv().ok()));
    }

    /// Stores the unacknowledged puts as dead letters. Not every source can send its events again,
    /// so a stop during an outage must keep them on disk.
    async fn set_rest_aside(mut self) -> Result<(), BoxError> {
        self.arriving.close();
        self.gather().await;
        let letters = dead_letters(self.context);
        for put in self.held {
            let reason = "the agent stopped before Kafka acknowledged it";
            if !put.is_resent {
                letters.set_aside(put.batch.clone(), reason).await?;
            }
            put.finish(self.shared);
        }
        Ok(())
    }
}
