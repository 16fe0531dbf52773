//! The Kafka channel's reader thread, which fetches records from the topic for the sinks.

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};

use super::{BUFFER_BYTES, RETRY_PAUSE, Shared, dead_letters};
use crate::channel::{ChannelContext, Put, Usage};
use crate::event::{Batch, BoxError, Token};
use crate::kafka::{Consumer, PartitionBatch};
use crate::lifecycle::Wakeup;

pub(super) async fn run(shared: &Shared, context: &ChannelContext) -> Result<(), BoxError> {
    shared.closing.run_until_cancelled(shared.has_takers.cancelled()).await;
    let mut failing = false;
    while !shared.closing.is_cancelled() {
        let arrived = Wakeup::default();
        let wakeup = arrived.clone();
        let subscription = shared.subscription.clone();
        let wake = move || wakeup.wake();
        match Consumer::new(subscription, &context.monitor, dead_letters(context), wake) {
            Ok(mut consumer) => {
                read(shared, context, &mut consumer, &arrived, &mut failing).await;
                consumer.close();
            }
            Err(error) => {
                failing = true;
                pause_after(error, shared, context).await;
            }
        }
    }
    Ok(())
}

/// Reads until the channel closes or the consumer breaks.
async fn read(
    shared: &Shared,
    context: &ChannelContext,
    consumer: &mut Consumer,
    arrived: &Wakeup,
    failing: &mut bool,
) {
    // A future for each fetched batch, which gives its mark once the sinks have committed it. Marks
    // come out in order.
    let mut open = FuturesOrdered::new();
    arrived.wake();
    while !consumer.is_broken() {
        let wants_more = shared.fetched.capacity().used().bytes < BUFFER_BYTES
            && !context.draining.is_cancelled();
        tokio::select! {
            biased;
            Some(outcome) = open.next() => match outcome {
                Ok(mark) => consumer.commit(&mark),
                Err(_) => return,
            },
            () = shared.closing.cancelled() => return,
            () = context.draining.cancelled(), if wants_more => {}
            () = arrived.woken(), if wants_more => match consumer.fetch().await {
                Ok(batches) => {
                    if std::mem::take(failing) {
                        context.monitor.recover();
                    }
                    for PartitionBatch { batch, mark } in batches {
                        let (token, committed) = Token::new(is_filling(shared));
                        open.push_back(committed.map(|outcome| outcome.map(|()| mark)));
                        offer(batch, token, shared, context);
                        arrived.wake();
                    }
                }
                Err(error) => {
                    *failing = true;
                    pause_after(error, shared, context).await;
                    arrived.wake();
                }
            },
        }
    }
}

/// Whether the buffer is over half full. Events stay in it until they are committed, so a sink that
/// syncs rarely is then asked to sync at once.
fn is_filling(shared: &Shared) -> bool {
    shared.fetched.capacity().used().bytes > BUFFER_BYTES / 2
}

fn offer(batch: Batch, token: Token, shared: &Shared, context: &ChannelContext) {
    if batch.is_empty() {
        return token.release();
    }
    let permit = shared.fetched.capacity().overdraw(Usage::of(&batch));
    let source = context.monitor.name().clone();
    drop(shared.fetched.put(Put { batch, token, source, mark: None, permit }));
    context.wake_sinks();
}

async fn pause_after(error: BoxError, shared: &Shared, context: &ChannelContext) {
    context.monitor.fault(error);
    shared.closing.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
}
