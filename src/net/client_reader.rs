//! The bytes that a client has sent and that are not yet events.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Stream;
use super::budget::{OverBudget, Reservation, STALL_TIMEOUT};
use super::read_limiter::{ActiveReader, ReadLimiter};
use crate::event::BatchBuilder;

/// The size of the read in which an idle connection waits.
const FIRST_READ: usize = 512;
/// The most that is read from a client during backpressure, to see whether it has closed.
const CLOSE_CHECK_BYTES: usize = 4 << 10;
/// How long a refused client has to read the reply before its socket is closed.
const LINGER: Duration = Duration::from_secs(1);

/// Reads one connection. It holds no buffer while the client is idle, and reads under a permit from
/// the [`ReadLimiter`] while the client is busy.
pub(crate) struct ClientReader {
    /// `None` once [`release_if_closed`](Self::release_if_closed) has closed the socket.
    stream: Option<Stream>,
    buffer: Vec<u8>,
    /// Whether bytes have been read since the last [`consume_all_but`](Self::consume_all_but).
    has_new_bytes: bool,
    ended: bool,
    /// The error that ended the connection. A client that just closes it causes none.
    failure: Option<io::Error>,
    reservation: Reservation,
    limiter: Rc<ReadLimiter>,
    active_reader: Option<ActiveReader>,
}

impl ClientReader {
    pub(super) fn new(stream: Stream, reservation: Reservation, limiter: Rc<ReadLimiter>) -> Self {
        let stream = Some(stream);
        Self {
            stream,
            buffer: Vec::new(),
            has_new_bytes: false,
            ended: false,
            failure: None,
            reservation,
            limiter,
            active_reader: None,
        }
    }

    /// Waits for more bytes, or for the end.
    pub(crate) async fn fill(&mut self) {
        if let Err(error) = self.reservation.resize(self.buffer.len()) {
            return self.end(Some(io::Error::other(error)));
        }
        // Yields now and then, so that one fast client does not keep the thread.
        tokio::task::coop::consume_budget().await;
        if self.ended
            || self.has_new_bytes
            || self.active_reader.is_some() && self.read_with_permit().await
        {
            return;
        }
        self.active_reader = None;
        self.buffer.shrink_to(2 * self.buffer.len());
        let before = self.buffer.len();
        if self.reservation.is_empty() {
            self.read(FIRST_READ).await;
        } else if Box::pin(timeout(STALL_TIMEOUT, self.read(FIRST_READ))).await.is_err() {
            self.end(Some(io::Error::other("silent for a minute within a large message")));
        }
        // Only a client that filled the first read gets a permit and a large buffer.
        if self.buffer.len() - before == FIRST_READ {
            self.read_with_permit().await;
        }
    }

    async fn read_with_permit(&mut self) -> bool {
        self.active_reader = None;
        self.active_reader = Some(self.limiter.acquire(|| self.buffer.shrink_to_fit()).await);
        self.read_ready()
    }

    /// Lets the next connection read. Call this before any wait that is not for room in a channel.
    pub(crate) fn release_permit(&mut self) {
        if let Some(reader) = &mut self.active_reader {
            reader.release_permit();
        }
    }

    /// Reads what has arrived, up to the limiter's read size, without waiting. Gives `true` if
    /// there are new bytes or the connection has ended.
    pub(crate) fn read_ready(&mut self) -> bool {
        let wanted = self.buffer.len() + self.limiter.read_size();
        // TLS gives one record at a time.
        while !self.ended && self.buffer.len() < wanted {
            let read = self.read(wanted - self.buffer.len());
            if tokio::task::unconstrained(read).now_or_never().is_none() {
                break;
            }
        }
        self.ended || self.has_new_bytes
    }

    /// Closes the socket once the client has closed its end, unless much of its input is unread.
    /// Run this while waiting for a full channel, so that departed clients hold no descriptors. It
    /// never resolves.
    pub(crate) async fn release_if_closed<T>(&mut self) -> T {
        tokio::time::sleep(LINGER).await;
        self.buffer.shrink_to_fit();
        let max_bytes = self.buffer.len() + CLOSE_CHECK_BYTES;
        while !self.ended && self.buffer.len() < max_bytes {
            self.read(FIRST_READ).await;
        }
        self.stream.take_if(|_| self.ended);
        std::future::pending().await
    }

    /// What has been read and not consumed.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// Whether no more bytes will come.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Consumes all but the last `unread` bytes.
    pub(crate) fn consume_all_but(&mut self, unread: usize) {
        self.buffer.drain(..self.buffer.len() - unread);
        self.buffer.shrink_to(2 * (unread + BatchBuilder::TARGET_SIZE));
        self.has_new_bytes = false;
    }

    /// Counts `bytes` of decoded requests against the budget, until the next [`fill`](Self::fill).
    pub(crate) fn hold_decoded(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.reservation.resize_decoded(self.buffer.len() + bytes)
    }

    /// Whether the connection has ended by the client's choice or the source's stop.
    pub(crate) fn has_ended_cleanly(&self) -> bool {
        self.ended && self.failure.is_none()
    }

    /// Takes the error that ended the connection, if there was one.
    pub(crate) fn failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    pub(crate) async fn reply(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        stream.write_all(bytes).await?;
        stream.flush().await
    }

    /// Sends `final_reply` and closes the connection. Closing with unread input resets the
    /// connection and can discard the reply, so the input is first drained for up to [`LINGER`].
    pub(crate) async fn close(self, final_reply: &[u8]) {
        let Some(mut stream) = self.stream else { return };
        // The other clients need not wait for this one's memory and permit.
        drop(self.buffer);
        drop(self.reservation);
        drop(self.active_reader);
        let reply_and_drain = async {
            stream.write_all(final_reply).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, reply_and_drain).await;
    }

    async fn read(&mut self, max_bytes: usize) {
        let Some(stream) = &mut self.stream else { return };
        self.buffer.reserve(max_bytes);
        match stream.take(max_bytes as u64).read_buf(&mut self.buffer).await {
            Ok(1..) => self.has_new_bytes = true,
            Ok(0) => self.end(None),
            // Many clients leave without ending their TLS or zlib stream.
            Err(error) => self.end(Some(error).filter(|error| !is_hang_up(error))),
        }
    }

    fn end(&mut self, failure: Option<io::Error>) {
        self.ended = true;
        if failure.is_some() {
            self.failure = failure;
        }
    }
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
