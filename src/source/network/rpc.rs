//! The connection handler that the `avro` and `thrift` sources share.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Protocol, SourceContext};
use crate::codec::rpc::{Call, Method, Responder};
use crate::config::{ByteSize, Millis};
use crate::event::{Batch, BatchBuilder, BoxError, DeliveryError, MAX_EVENT_BYTES};
use crate::metrics::{
    APPENDS_ACCEPTED, APPENDS_RECEIVED, BATCH_CALLS_ACCEPTED, BATCH_CALLS_RECEIVED, Counter,
};
use crate::net::Connection;
use crate::processor::EventSender;

/// The limits on one request, for the sources that answer each.
#[serde_inline_default]
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RequestLimits {
    /// The largest request, also after decompression. At most 256 MiB.
    #[serde_inline_default(ByteSize::new(32 << 20))]
    pub(super) max_request_size: ByteSize,
    /// How long a request waits for room in a full channel before it is refused.
    #[serde_inline_default(Millis::new(3000))]
    pub(super) put_timeout: Millis,
}

impl RequestLimits {
    pub(super) fn max_size(&self) -> usize {
        self.max_request_size.0.min(MAX_EVENT_BYTES as u64) as usize
    }

    /// Stores a request's events, and resolves when they are committed. After an error none is
    /// stored.
    pub(super) async fn store(
        &self,
        batch: Batch,
        sender: &EventSender,
    ) -> Result<(), DeliveryError> {
        if batch.is_empty() { Ok(()) } else { sender.send_timeout(batch, self.put_timeout.0).await }
    }
}

pub(super) struct Rpc<R> {
    /// The initial state of the protocol, which is cloned for each connection.
    pub(super) responder: R,
    pub(super) requests: RequestLimits,
}

impl<R: Responder + Clone + Send + Sync + 'static> Protocol for Rpc<R> {
    async fn handle(&self, client: Connection, context: &SourceContext) -> Result<(), BoxError> {
        let mut reader = client.into_reader();
        let mut responder = self.responder.clone();
        let counters = Counters::new(context);
        loop {
            reader.fill().await;
            // The calls that a client has pipelined are stored together.
            let mut input = reader.bytes();
            let capacity = input.len().min(2 * BatchBuilder::TARGET_SIZE);
            let mut batch = BatchBuilder::with_capacity(0, capacity);
            let mut calls = Vec::new();
            let mut events = 0;
            let fault: Option<BoxError> = loop {
                match responder.request(&mut input, &mut batch) {
                    Ok(Some(call)) => calls.push(call),
                    ended => break ended.err().map(Into::into),
                }
                events = batch.len();
            };
            reader.consume_all_but(input.len());
            // While a channel is full, each call must time out by itself and not wait for a read
            // permit first.
            reader.release_permit();
            let fault = fault.or(reader.failure().map(Into::into));

            let batch = batch.finish().split_to(events);
            let is_stored = if batch.is_empty() || reader.hold_decoded(batch.weight()).is_ok() {
                // Boxed, so that an idle connection is small.
                Box::pin(self.requests.store(batch, &context.sender)).await.is_ok()
            } else {
                drop(batch);
                false
            };
            let mut replies = Vec::new();
            for call in &calls {
                counters.count(call, is_stored);
                responder.reply(call, is_stored, &mut replies);
            }
            if let Some(fault) = &fault {
                responder.refuse(&fault.to_string(), &mut replies);
            }
            // Calls that were sent behind a refused one will be sent again, so they must not run.
            let has_sent_more = !is_stored && (reader.read_ready() || !reader.bytes().is_empty());
            if fault.is_some() || has_sent_more || reader.has_ended() {
                Box::pin(reader.close(&replies)).await;
                return fault.map_or(Ok(()), Err);
            }
            if !replies.is_empty() {
                reader.reply(&replies).await?;
            }
        }
    }
}

/// Calls received and calls accepted, for each method.
struct Counters([[Counter; 2]; 2]);

impl Counters {
    fn new(context: &SourceContext) -> Self {
        let metrics =
            [[APPENDS_RECEIVED, APPENDS_ACCEPTED], [BATCH_CALLS_RECEIVED, BATCH_CALLS_ACCEPTED]];
        Self(metrics.map(|pair| pair.map(|metric| context.monitor.counter(metric))))
    }

    fn count(&self, call: &Call, stored: bool) {
        if let Some(method) = call.method {
            let [received, accepted] = &self.0[usize::from(method == Method::AppendBatch)];
            received.increment();
            accepted.add(stored.into());
        }
    }
}
