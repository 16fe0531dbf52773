//! Reads the partitions that the consumer group assigns, and commits the offsets of events that are
//! durable or delivered.
//!
//! Marks name a *stream*, and a partition becomes a new stream each time that it is assigned or its
//! offsets go backwards. A stream starts at the group's committed offset, so events of the previous
//! one that were not yet committed are read again. A new stream name also keeps a durable channel
//! from discarding a replayed or recreated topic as duplicates.
//!
//! A client that is not polled is put out of its group. So while backpressure keeps the owner from
//! fetching, a keep-alive thread pauses the partitions and polls in its place.

mod callbacks;
mod reader;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;

use self::reader::{Fetched, Reader};
use super::{ClientSettings, Decoding};
use crate::dead_letter::DeadLetters;
use crate::event::{Batch, BoxError, Mark};
use crate::lifecycle::Monitor;

/// How long a close may take to commit and leave the group. Without brokers it takes far longer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest tick of the keep-alive thread. Other members wait for its answer to a rebalance.
const MAX_TICK: Duration = Duration::from_secs(1);

/// What to read, and how.
pub(crate) struct Subscription {
    pub(crate) settings: ClientSettings,
    /// Names, or patterns that start with `^`.
    pub(crate) topics: Vec<String>,
    pub(crate) decoding: Decoding,
}

/// Consecutive events of one partition. There may be none, if all its records were set aside.
pub(crate) struct PartitionBatch {
    pub(crate) batch: Batch,
    pub(crate) mark: Mark,
}

pub(crate) struct Consumer {
    reader: Arc<Mutex<Reader>>,
    /// Dropping this ends the keep-alive thread, which then closes the client. It is declared after
    /// `reader`, so that the thread is the last owner.
    keep_alive: mpsc::Sender<()>,
    closed: mpsc::Receiver<()>,
    /// What has been read, until its invalid records have been set aside.
    pending: Option<Fetched>,
    dead_letters: DeadLetters,
    monitor: Monitor,
}

impl Consumer {
    /// Joins the group in the background. `wake` is called when it is time to fetch.
    pub(crate) fn new(
        subscription: Arc<Subscription>,
        monitor: &Monitor,
        dead_letters: DeadLetters,
        wake: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let tick =
            MAX_TICK.min(subscription.settings.max_poll_interval() / (2 * reader::STALL_TICKS));
        let reader = Arc::new(Mutex::new(Reader::new(subscription, monitor, wake.clone())?));
        let (keep_alive, stop) = mpsc::channel();
        let (report_closed, closed) = mpsc::channel();
        let shared = reader.clone();
        std::thread::Builder::new().name("kafka-keepalive".into()).spawn(move || {
            while stop.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
                shared.lock().tick();
                // An owner that is only idle fetches now, and so is not taken for stalled.
                wake();
            }
            // Dropping the client commits and leaves the group, which can block for long.
            drop(shared);
            report_closed.send(())
        })?;
        let monitor = monitor.clone();
        Ok(Self { reader, keep_alive, closed, pending: None, dead_letters, monitor })
    }

    /// Whether the client has failed for good, and is to be replaced.
    pub(crate) fn is_broken(&self) -> bool {
        self.reader.lock().is_broken()
    }

    /// Gives what has arrived, without waiting for more. An error loses nothing.
    pub(crate) async fn fetch(&mut self) -> Result<Vec<PartitionBatch>, BoxError> {
        let invalid = match &mut self.pending {
            Some(fetched) => fetched.invalid.clone(),
            none => none.insert(self.reader.lock().fetch()?).invalid.clone(),
        };
        self.dead_letters.set_aside(invalid, "the record is not a Flume event").await?;
        Ok(self.pending.take().map(|fetched| fetched.batches).unwrap_or_default())
    }

    /// Stores the mark's offset for the client's next commit, unless its stream has ended.
    pub(crate) fn commit(&self, mark: &Mark) {
        self.reader.lock().commit(mark);
    }

    pub(crate) fn is_reading(&self, stream: &str) -> bool {
        self.reader.lock().is_reading(stream)
    }

    /// Commits and leaves the group. It blocks for a short time at most.
    pub(crate) fn close(self) {
        drop(self.reader);
        drop(self.keep_alive);
        if self.closed.recv_timeout(CLOSE_TIMEOUT).is_err() {
            self.monitor.warn("Kafka does not answer, so the last events may be read again");
        }
    }
}
