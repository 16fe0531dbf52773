//! Finds how many events a peer takes in one request.
//!
//! Flume gives the same answer for a full channel as for a request over its `transactionCapacity`.
//! A request that is larger than any that the peer has stored is called a *trial*. After a refusal,
//! requests start again from one event and double, up to half of the last trial that was refused.
//! Only the refusal of a single event shows that the peer is full.

use std::time::Duration;

use tokio::time::Instant;

/// How long a refused trial limits the requests, since the peer may only have been nearly full.
const CEILING_TTL: Duration = Duration::from_secs(60);

pub(crate) struct BatchSizer {
    batch_size: usize,
    /// The size that requests have grown to.
    size: usize,
    /// The size that requests do not grow past, and when that limit expires.
    ceiling: Option<(usize, Instant)>,
    /// The largest request that the peer has stored since it last refused one.
    proven: usize,
}

impl BatchSizer {
    pub(crate) fn new(batch_size: usize) -> Self {
        Self { batch_size, size: batch_size, ceiling: None, proven: 0 }
    }

    /// The most events for the next request.
    pub(crate) fn limit(&mut self) -> usize {
        self.ceiling.take_if(|(_, until)| *until <= Instant::now());
        self.ceiling.map_or(self.batch_size, |(events, _)| events).min(self.size)
    }

    pub(crate) fn is_trial(&self, events: usize) -> bool {
        events > self.proven
    }

    pub(crate) fn stored(&mut self, events: usize) {
        self.proven = self.proven.max(events);
        self.size = self.size.max(2 * events);
    }

    pub(crate) fn refused(&mut self, events: usize, was_trial: bool) {
        if was_trial {
            self.ceiling = (events > 1).then(|| (events / 2, Instant::now() + CEILING_TTL));
        }
        self.proven = 0;
        self.size = 1;
    }

    /// Forgets which sizes the peer has stored, since the next connection may reach another peer.
    pub(crate) fn forget_proven(&mut self) {
        self.proven = 0;
    }
}
