//! The bytes that a client has sent and that are not yet events.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Stream;
use super::budget::{Hold, STALL_TIMEOUT};
use super::crowd::{Crowd, Reader};
use crate::event::BatchBuilder;

/// The read that an idle connection waits in.
const FIRST_READ: usize = 512;
/// How much more is read from a waiting client, to see whether it has closed.
const LAST_WORDS: usize = 4 << 10;
/// How long a refused client has to read why.
const LINGER: Duration = Duration::from_secs(1);

/// Reads one connection. It holds no buffer while the client is idle, and takes turns with the
/// other clients while it is busy.
pub(crate) struct Inbox {
    /// Gone once it is closed.
    stream: Option<Stream>,
    buffer: Vec<u8>,
    /// Whether bytes have been read since the last [`keep`](Self::keep).
    fresh: bool,
    ended: bool,
    /// Why it ended, unless the client just closed it.
    failure: Option<io::Error>,
    hold: Hold,
    crowd: Rc<Crowd>,
    busy: Option<Reader>,
}

impl Inbox {
    pub(super) fn new(stream: Stream, hold: Hold, crowd: Rc<Crowd>) -> Self {
        let stream = Some(stream);
        Self {
            stream,
            buffer: Vec::new(),
            fresh: false,
            ended: false,
            failure: None,
            hold,
            crowd,
            busy: None,
        }
    }

    /// Waits for more bytes, or for the end.
    pub(crate) async fn fill(&mut self) {
        if let Err(error) = self.hold.resize(self.buffer.len()) {
            return self.end(Some(io::Error::other(error)));
        }
        // So that one fast client does not keep the thread.
        tokio::task::coop::consume_budget().await;
        if self.ended || self.fresh || self.busy.is_some() && self.read_in_turn().await {
            return;
        }
        self.busy = None;
        self.buffer.shrink_to(2 * self.buffer.len());
        let before = self.buffer.len();
        if self.hold.is_empty() {
            self.read(FIRST_READ).await;
        } else if Box::pin(timeout(STALL_TIMEOUT, self.read(FIRST_READ))).await.is_err() {
            self.end(Some(io::Error::other("silent for a minute within a large message")));
        }
        // A client that has little to say needs no large buffer.
        if self.buffer.len() - before == FIRST_READ {
            self.read_in_turn().await;
        }
    }

    async fn read_in_turn(&mut self) -> bool {
        self.busy = None;
        self.busy = Some(self.crowd.join(|| self.buffer.shrink_to_fit()).await);
        self.read_ready()
    }

    /// Lets the next connection read, before a wait that is not for room in a channel.
    pub(crate) fn end_turn(&mut self) {
        self.busy.iter_mut().for_each(Reader::end_turn);
    }

    /// Reads this connection's share of what has arrived. Says whether anything had, or the end.
    pub(crate) fn read_ready(&mut self) -> bool {
        let wanted = self.buffer.len() + self.crowd.share();
        // TLS gives one record at a time.
        while !self.ended && self.buffer.len() < wanted {
            let read = self.read(wanted - self.buffer.len());
            if tokio::task::unconstrained(read).now_or_never().is_none() {
                break;
            }
        }
        self.ended || self.fresh
    }

    /// Closes the socket as soon as a client that has little more to say has closed its own.
    /// It is for the time that a full channel takes, and never resolves.
    pub(crate) async fn release_if_closed<T>(&mut self) -> T {
        tokio::time::sleep(LINGER).await;
        self.buffer.shrink_to_fit();
        let most = self.buffer.len() + LAST_WORDS;
        while !self.ended && self.buffer.len() < most {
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
    pub(crate) fn keep(&mut self, unread: usize) {
        self.buffer.drain(..self.buffer.len() - unread);
        self.buffer.shrink_to(2 * (unread + BatchBuilder::TARGET_SIZE));
        self.fresh = false;
    }

    /// Whether the connection has ended by the client's choice or the source's stop.
    pub(crate) fn has_ended_well(&self) -> bool {
        self.ended && self.failure.is_none()
    }

    /// Why the connection ended, if not well.
    pub(crate) fn failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    pub(crate) async fn reply(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        stream.write_all(bytes).await?;
        stream.flush().await
    }

    /// Says some last words and closes. A close with unread input could wipe them out, so the
    /// input is discarded for a moment first.
    pub(crate) async fn close(self, last_words: &[u8]) {
        let Some(mut stream) = self.stream else { return };
        drop((self.buffer, self.hold, self.busy));
        let part = async {
            stream.write_all(last_words).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, part).await;
    }

    async fn read(&mut self, most: usize) {
        let Some(stream) = &mut self.stream else { return };
        self.buffer.reserve(most);
        match stream.take(most as u64).read_buf(&mut self.buffer).await {
            Ok(1..) => self.fresh = true,
            Ok(0) => self.end(None),
            // Many clients leave without ending their TLS or zlib stream.
            Err(error) => self.end(Some(error).filter(|error| !is_hang_up(error))),
        }
    }

    fn end(&mut self, failure: Option<io::Error>) {
        (self.ended, self.failure) = (true, failure.or(self.failure.take()));
    }
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
