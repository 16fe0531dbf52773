//! The `avro` and `thrift` sinks.
//!
//! A write hands its events to a task, which sends them in calls of `batch-size` events with up to
//! `max-in-flight` unanswered. A sync waits for the answers.
//!
//! Flume stores pipelined calls out of order, so by default only a peer that says that it keeps the
//! order gets more than one at a time. Nor do calls grow past `batch-size` to make up for that: a
//! Flume source with two channels can store a call in the first and then refuse it, because it is
//! over the `transactionCapacity` of the second, and the first would get the events twice.

#[cfg(feature = "avro")]
mod avro;
mod handle;
mod task;
mod thrift;
mod window;

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

#[cfg(feature = "avro")]
pub use self::avro::Avro;
use self::handle::TaskHandle;
use self::task::{CallLimits, CallTask};
pub use self::thrift::Thrift;
use super::{Sink, SinkContext, SinkOptions, Syncing};
use crate::codec::rpc::Requester;
use crate::config::{ByteSize, Millis, Seconds, Validator};
use crate::event::{Batch, BoxError};
use crate::net::{Dialer, Tls};

/// The settings that the two sinks share.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PeerSettings {
    /// The host to send to. It is resolved anew for each connection.
    pub(crate) hostname: String,
    /// The port to send to.
    pub(crate) port: u16,
    /// The most events in one call. Calls shrink to fit a Flume peer's `transactionCapacity`.
    #[serde_inline_default(NonZeroUsize::new(100).expect("not zero"))]
    pub(crate) batch_size: NonZeroUsize,
    /// The most calls that are sent and not yet answered, up to 4 MiB of them. If unset, 64 to a
    /// flumix `avro` source and 1 to any other peer. With more than 1, Flume can reorder calls.
    pub(crate) max_in_flight: Option<NonZeroU16>,
    /// The largest call that the peer takes. An event that needs more becomes a dead letter. If
    /// unset, 32 MiB for Avro and 16,384,000 bytes for Thrift. A flumix peer tells a lower one.
    max_request_size: Option<ByteSize>,
    /// How long to wait for a connection. Less than a second means the default, as in Flume.
    #[serde_inline_default(PeerSettings::TIMEOUT)]
    connect_timeout: Millis,
    /// How long to wait for an answer. Less than a second means the default, as in Flume.
    #[serde_inline_default(PeerSettings::TIMEOUT)]
    request_timeout: Millis,
    /// Connects anew this often, to spread the load behind a balancer. 0 never does.
    #[serde(default)]
    reset_connection_interval: Seconds,
    #[serde(rename = "*tls")]
    pub(crate) tls: Tls,
}

impl PeerSettings {
    const TIMEOUT: Millis = Millis::new(20_000);
    /// The default `max-in-flight` for a peer that keeps calls in order.
    const PIPELINED_CALLS: usize = 64;

    fn timeout(given: Millis) -> Duration {
        if given < Millis::new(1000) { Self::TIMEOUT.0 } else { given.0 }
    }

    fn into_sink<R>(
        self,
        requester: R,
        default_max_bytes: usize,
        validator: &mut Validator<'_>,
    ) -> RpcSink<R> {
        let max_calls = self.max_in_flight.map(|calls| usize::from(calls.get()));
        let limits = CallLimits {
            batch_size: self.batch_size.get(),
            max_calls_ordered: max_calls.unwrap_or(Self::PIPELINED_CALLS),
            max_calls_unordered: max_calls.unwrap_or(1),
            max_bytes: self.max_request_size.map_or(default_max_bytes, |size| size.0 as usize),
            request_timeout: Self::timeout(self.request_timeout),
            max_connection_age: self.reset_connection_interval.0,
        };
        let timeout = Self::timeout(self.connect_timeout);
        let dialer = Dialer::new((&self.hostname, self.port), timeout, &self.tls, validator);
        RpcSink { limits, dialer, requester, handle: None }
    }
}

struct RpcSink<R> {
    limits: CallLimits,
    dialer: Dialer,
    /// The initial state of the protocol, which is cloned for each connection.
    requester: R,
    handle: Option<TaskHandle>,
}

impl<R: Requester + Clone + Send + 'static> Sink for RpcSink<R> {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.dialer.jitter().await;
        let stream = self.dialer.connect(&context.monitor).await?;
        let dialer = self.dialer.clone();
        let requester = self.requester.clone();
        let task =
            |channels| CallTask::new(self.limits, dialer, requester, context.clone(), channels);
        self.handle = Some(TaskHandle::new(stream, task));
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let window_events = self.limits.batch_size.saturating_mul(self.limits.max_calls_ordered);
        let handle = self.handle.as_mut().ok_or("the sink is not open")?;
        handle.write(batch, window_events as u64).await
    }

    fn sync(&mut self) -> Syncing {
        let stored = self.handle.as_ref().map(TaskHandle::sync);
        Box::pin(async move {
            if let Some(stored) = stored {
                stored.await?;
            }
            Ok(None)
        })
    }

    fn options(&self) -> SinkOptions {
        // The peer stores one half of the window while the other is written.
        let events =
            self.limits.batch_size.saturating_mul(self.limits.max_calls_ordered.div_ceil(2));
        SinkOptions::new().remote().acknowledged().batch_size(events)
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.handle = None;
        Ok(())
    }
}
