//! The `avro` and `thrift` sinks.
//!
//! A write sends calls of `batch-size` events, and waits only while `max-in-flight` of them are
//! unanswered. A sync waits for the answers. Small calls suit a Flume peer, and many in flight
//! make up for their size.

#[cfg(feature = "avro")]
mod avro;
mod link;
mod thrift;

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

#[cfg(feature = "avro")]
pub use self::avro::Avro;
use self::link::Link;
pub use self::thrift::Thrift;
use super::{Pacing, Sink, SinkContext, Syncing};
use crate::codec::rpc::{MAX_EVENTS, MAX_HEADERS, Requester};
use crate::config::{self, ByteSize, Millis, Review, Seconds};
use crate::event::{Batch, BoxError};
use crate::net::{Dialer, Tls};

/// A call of several events is cut at this size, which is below any peer's usual limit.
const CALL_BYTES: usize = 4 << 20;
/// Calls are gathered up to this size for one system call.
const WRITE_BYTES: usize = 256 << 10;
/// A connection is replaced before its serial numbers overflow.
const MAX_CALLS: u32 = 1 << 30;

/// The settings that the two sinks share.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Peer {
    /// The host to send to. It is resolved anew for each connection.
    hostname: String,
    /// Its port.
    port: u16,
    /// The most events in one call. A Flume peer refuses more than its `transactionCapacity`.
    #[serde_inline_default(NonZeroUsize::new(100).expect("not zero"))]
    batch_size: NonZeroUsize,
    /// The most calls that are sent and not yet answered.
    #[serde_inline_default(NonZeroU16::new(64).expect("not zero"))]
    max_in_flight: NonZeroU16,
    /// The largest call that the peer takes. An event that needs more becomes a dead letter. If
    /// unset, 32 MiB for Avro and 16,384,000 bytes for Thrift. A flumix peer tells a lower one.
    max_request_size: Option<ByteSize>,
    /// How long to wait for a connection. Less than a second means the default, as in Flume.
    #[serde_inline_default(Peer::TIMEOUT)]
    connect_timeout: Millis,
    /// How long to wait for an answer. Less than a second means the default, as in Flume.
    #[serde_inline_default(Peer::TIMEOUT)]
    request_timeout: Millis,
    /// Connects anew this often, to spread the load behind a balancer. 0 never does.
    #[serde(default)]
    reset_connection_interval: Seconds,
    #[serde(rename = "*tls")]
    tls: Tls,
}

impl Peer {
    const TIMEOUT: Millis = Millis::new(20_000);

    fn timeout(given: Millis) -> Duration {
        if given < Millis::new(1000) { Self::TIMEOUT.0 } else { given.0 }
    }

    fn into_sink<R>(self, requester: R, usual_limit: usize, review: &mut Review<'_>) -> RpcSink<R> {
        let timeout = Self::timeout(self.connect_timeout);
        RpcSink {
            dialer: Dialer::new((&self.hostname, self.port), timeout, &self.tls, review),
            max_request: self.max_request_size.map_or(usual_limit, |size| size.0 as usize),
            peer_limit: None,
            peer: self,
            requester,
            context: None,
            link: None,
            outgoing: Vec::new(),
        }
    }
}

/// Adds the constructor and the builder methods that the two sinks share.
macro_rules! calls_a_peer {
    ($sink:ty) => {
        impl $sink {
            /// Sends to `host` at `port`.
            pub fn new(host: impl Into<String>, port: u16) -> Self {
                let mut sink: Self = super::config::defaults(&[("hostname", "-"), ("port", "0")]);
                (sink.peer.hostname, sink.peer.port) = (host.into(), port);
                sink
            }

            /// Connects with TLS.
            #[must_use]
            pub fn tls(mut self, tls: $crate::net::Tls) -> Self {
                self.peer.tls = tls;
                self
            }

            /// Sets the most events in one call. By default it is 100.
            #[must_use]
            pub fn batch_size(mut self, events: std::num::NonZeroUsize) -> Self {
                self.peer.batch_size = events;
                self
            }
        }
    };
}
use calls_a_peer;

struct RpcSink<R> {
    peer: Peer,
    dialer: Dialer,
    /// As it is for a new connection.
    requester: R,
    max_request: usize,
    /// The limit with which the peer ended the last connection. It holds for the next one alone,
    /// since a peer that has restarted may take more.
    peer_limit: Option<usize>,
    context: Option<SinkContext>,
    link: Option<Link>,
    outgoing: Vec<u8>,
}

impl<R: Requester + Clone + Send + 'static> RpcSink<R> {
    fn disconnect(&mut self) {
        if let (Some(link), Some(context)) = (self.link.take(), &self.context) {
            self.peer_limit = link.peer_limit();
            context.monitor.counter("ConnectionClosedCount").increment();
        }
    }

    /// Replaces a connection that is old, or that the peer closed while it was idle.
    async fn connect(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        if let Some(link) = &mut self.link {
            let interval = self.peer.reset_connection_interval.0;
            let is_old = !interval.is_zero() && link.opened.elapsed() >= interval;
            if !is_old && !link.has_ended() && link.sent < MAX_CALLS {
                return Ok(());
            }
            let answered = link.replies.stored(link.sent).await;
            answered.map_err(|error| format!("{}: {error}", self.dialer))?;
            self.disconnect();
        }
        let stream = self.dialer.connect(&context.monitor).await?;
        let patience = Peer::timeout(self.peer.request_timeout);
        self.link = Some(Link::new(stream, self.requester.clone(), patience));
        Ok(())
    }

    async fn send(&mut self, batch: &Batch, context: &SinkContext) -> Result<(), BoxError> {
        let Self { link: Some(link), outgoing, peer, .. } = self else { return Ok(()) };
        let window = u32::from(peer.max_in_flight.get());
        let max_request = self.max_request.min(self.peer_limit.unwrap_or(usize::MAX));
        let (mut rest, mut calls) = (batch.clone(), 0);
        outgoing.clear();
        while !rest.is_empty() {
            let (count, fits) = next_call(&rest, peer.batch_size.get(), max_request);
            let call = rest.split_to(count);
            if fits {
                calls += 1;
                self.requester.request(link.sent + calls, &call, outgoing);
            } else {
                let reason =
                    format!("over the {max_request} bytes of a call, or over 1,024 headers");
                context.set_aside(call, &reason).await?;
            }
            if rest.is_empty() || outgoing.len() >= WRITE_BYTES || calls == window {
                link.replies.stored((link.sent + calls).saturating_sub(window)).await?;
                link.send(outgoing, std::mem::take(&mut calls)).await?;
                outgoing.clear();
                outgoing.shrink_to(2 * WRITE_BYTES);
            }
        }
        Ok(())
    }
}

/// How many events the next call takes, and whether the peer can accept it. One that it cannot
/// has a single event.
fn next_call(events: &Batch, batch_size: usize, max_request: usize) -> (usize, bool) {
    /// Enough for the lengths around an event or a header, and for a handshake.
    const EVENT_OVERHEAD: usize = 20;
    const CALL_OVERHEAD: usize = 768;
    let mut bytes = CALL_OVERHEAD;
    for (index, event) in events.iter().take(batch_size.min(MAX_EVENTS)).enumerate() {
        let mut headers = 0;
        bytes += EVENT_OVERHEAD + event.body().len();
        for (name, value) in event.headers() {
            (headers, bytes) = (headers + 1, bytes + EVENT_OVERHEAD + name.len() + value.len());
        }
        let fits = bytes <= max_request && headers <= MAX_HEADERS;
        if !fits || bytes > CALL_BYTES {
            return (index.max(1), fits || index > 0);
        }
    }
    (events.len().min(batch_size).min(MAX_EVENTS), true)
}

impl<R: Requester + Clone + Send + 'static> Sink for RpcSink<R> {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.context = Some(context.clone());
        self.dialer.jitter().await;
        self.connect(context).await
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let context = self.context.clone().ok_or("the sink is not open")?;
        self.connect(&context).await?;
        let sent = self.send(batch, &context).await;
        sent.map_err(|error| format!("{}: {error}", self.dialer).into())
    }

    fn sync(&mut self) -> Syncing {
        let awaited = self.link.as_ref().map(|link| (link.replies.clone(), link.sent));
        let peer = self.dialer.to_string();
        Box::pin(async move {
            if let Some((mut replies, sent)) = awaited {
                replies.stored(sent).await.map_err(|error| format!("{peer}: {error}"))?;
            }
            Ok(None)
        })
    }

    fn pacing(&self) -> Pacing {
        let calls = usize::from(self.peer.max_in_flight.get()).div_ceil(4);
        Pacing::new()
            .remote()
            .acknowledged()
            .batch_size(self.peer.batch_size.get().saturating_mul(calls))
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        self.disconnect();
        Ok(())
    }
}
