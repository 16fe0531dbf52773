//! The limits of a listener, and the count of the bytes that its connections hold.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use crate::config::{self, ByteSize, Millis};

/// How long a client may fall silent in the middle of a large message.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// What the clients of one source may use.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The most open connections. Further ones are closed at once.
    #[serde_inline_default(10_000)]
    pub(super) max_connections: usize,
    /// Closes a connection that has been silent for this long. 0 never does.
    #[serde_inline_default(Millis::new(24 * 3_600_000))]
    pub(super) idle_timeout: Millis,
    /// The most bytes of unfinished messages and unanswered requests, over all connections. Each may
    /// hold 16 KiB besides.
    #[serde_inline_default(ByteSize::new(128 << 20))]
    max_buffered_bytes: ByteSize,
}

impl Limits {
    /// Sets the most open connections.
    #[must_use]
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Sets how long a connection may be silent. Zero is for ever.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: Millis(timeout), ..self }
    }

    /// Sets the most bytes of unfinished messages, over all connections.
    #[must_use]
    pub fn max_buffered_bytes(self, bytes: u64) -> Self {
        Self { max_buffered_bytes: ByteSize(bytes), ..self }
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget { used: Arc::default(), limit: self.max_buffered_bytes.0 as usize }
    }
}

impl Default for Limits {
    fn default() -> Self {
        config::defaults(&[("maxConnections", "10000")])
    }
}

/// The memory that a listener's connections may use together for unfinished messages. Clones share
/// one count.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl Budget {
    pub(crate) fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the clients hold more than `maxBufferedBytes` in unfinished messages")]
pub(crate) struct OverBudget;

/// The bytes that one connection has reserved in a [`Budget`]. Dropping it frees them.
#[derive(Debug)]
pub(crate) struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Reservation {
    /// Each connection may hold this much outside the budget, so that large messages cannot shut
    /// out small ones.
    const UNCOUNTED_BYTES: usize = 16 << 10;

    pub(crate) fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let limit = self.budget.limit;
        self.resize_if(bytes, |others, own| others + own <= limit)
    }

    /// Counts a request that has been decoded, which can take many times the bytes that were sent.
    /// One that is over the whole budget passes if it is alone, or it could never be stored.
    pub(crate) fn resize_decoded(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let limit = self.budget.limit;
        self.resize_if(bytes, |others, own| others + own <= limit || others == 0)
    }

    /// `fits` is given the bytes of the other reservations, and the new size of this one.
    fn resize_if(
        &mut self,
        bytes: usize,
        fits: impl Fn(usize, usize) -> bool,
    ) -> Result<(), OverBudget> {
        let bytes = bytes.saturating_sub(Self::UNCOUNTED_BYTES);
        if bytes != self.bytes {
            let resized = |used| {
                let others = used - self.bytes;
                (bytes < self.bytes || fits(others, bytes)).then_some(others + bytes)
            };
            self.budget.used.try_update(Relaxed, Relaxed, resized).map_err(|_| OverBudget)?;
            self.bytes = bytes;
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
