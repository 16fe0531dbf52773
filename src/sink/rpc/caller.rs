//! The task that makes a sink's calls and reads the answers.
//!
//! A failure rolls back whole writes, of which the peer may have stored some calls. So the caller
//! itself sends again what the peer refuses, and gives up on a full peer only if that repeats
//! nothing. For the same reason it gives a peer that has gone a moment to restart.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, WriteHalf};
use tokio::time::{Instant, sleep};

use super::link::{Orders, Progress};
use super::window::{Next, Window};
use crate::codec::rpc::{Reply, Requester};
use crate::event::BoxError;
use crate::metrics::{CALLS_REFUSED, CONNECTIONS_CLOSED};
use crate::net::{Dialer, Stream};
use crate::sink::SinkContext;

/// Calls are gathered up to this size for one system call.
const WRITE_BYTES: usize = 256 << 10;
/// A connection is replaced before its serial numbers overflow.
const MAX_CALLS: u32 = 1 << 30;
/// The pause before a peer that is full or has gone is tried again.
const PAUSE: Duration = Duration::from_millis(500);
/// How long a peer that has gone is waited for. A standby waits that much longer to take over.
const RESTART_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) batch_size: usize,
    /// The most calls in flight to a peer that has said that it keeps their order.
    pub(super) max_calls_ordered: usize,
    /// The most calls in flight to any other peer.
    pub(super) max_calls_unordered: usize,
    /// The largest call, unless the peer names a lower limit.
    pub(super) max_bytes: usize,
    /// How long an answer may take.
    pub(super) patience: Duration,
    /// How long a connection is used. Zero is for ever.
    pub(super) lifetime: Duration,
}

pub(super) struct Caller<R> {
    rules: Rules,
    dialer: Dialer,
    /// As it is for a new connection.
    requester: R,
    context: SinkContext,
    orders: Orders,
    window: Window,
    /// How many events were done when the peer last went, and when that was.
    outage: Option<(u64, Instant)>,
}

/// Why a connection ended, when the caller can go on with another.
enum End {
    /// No call was left without an answer, but those behind a refused one.
    Quiet,
    /// The peer named the largest call that it takes.
    Limit(usize),
    /// The peer refused a single event.
    Full(String),
    /// The peer hung up on calls.
    Lost(String),
}

/// The state of one connection.
struct Line<R> {
    requester: R,
    max_bytes: usize,
    opened: Instant,
    answers: u32,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the stream has taken.
    written: usize,
}

impl<R: Requester + Clone> Caller<R> {
    pub(super) fn new(
        rules: Rules,
        dialer: Dialer,
        requester: R,
        context: SinkContext,
        orders: Orders,
    ) -> Self {
        let window = Window::new(rules.batch_size);
        Self { rules, dialer, requester, context, orders, window, outage: None }
    }

    pub(super) async fn run(mut self, stream: Stream) {
        let Err(failure) = self.deliver(stream).await;
        self.orders.progress.send_modify(|progress| progress.failure = Some(failure.to_string()));
    }

    async fn deliver(&mut self, mut stream: Stream) -> Result<Infallible, BoxError> {
        let mut max_bytes = self.rules.max_bytes;
        loop {
            let end = self.converse(stream, max_bytes).await;
            let end = end.map_err(|error| format!("{}: {error}", self.dialer))?;
            self.window.disconnected();
            match end {
                End::Quiet if self.window.has_refusals() => {}
                // A peer that has restarted may take more.
                End::Quiet => max_bytes = self.rules.max_bytes,
                End::Limit(limit) => max_bytes = limit,
                End::Full(reason) => {
                    let fault = format!("{}: {reason}", self.dialer);
                    if !self.would_repeat() {
                        return Err(fault.into());
                    }
                    self.context.monitor.fault(fault);
                    sleep(PAUSE).await;
                }
                End::Lost(reason) => {
                    self.await_restart(format!("{}: {reason}", self.dialer).into()).await?
                }
            }
            if !self.window.has_unsent() {
                self.window.add(self.orders.batches.recv().await.ok_or("the sink has closed")?);
            }
            stream = loop {
                match self.dialer.connect(&self.context.monitor).await {
                    Ok(stream) => break stream,
                    Err(error) => self.await_restart(error).await?,
                }
            };
        }
    }

    /// Whether a failure now would roll back events that the peer has.
    fn would_repeat(&self) -> bool {
        self.window.done() > self.orders.synced.load(Relaxed)
    }

    /// Pauses for another attempt, or else fails with `error`.
    async fn await_restart(&mut self, error: BoxError) -> Result<(), BoxError> {
        self.outage.take_if(|(done, _)| *done != self.window.done());
        let (_, since) = *self.outage.get_or_insert((self.window.done(), Instant::now()));
        if !self.would_repeat() || since.elapsed() >= RESTART_WAIT {
            return Err(error);
        }
        sleep(PAUSE).await;
        Ok(())
    }

    async fn converse(&mut self, stream: Stream, max_bytes: usize) -> Result<End, BoxError> {
        let closed = self.context.monitor.counter(CONNECTIONS_CLOSED);
        let _counted = OnDrop(|| closed.increment());
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut line = Line::new(self.requester.clone(), max_bytes);
        let mut deadline = std::pin::pin!(sleep(self.rules.patience));
        let mut has_moved = false;
        loop {
            let was_idle = !self.window.awaits_answers();
            if self.window.calls_made() < MAX_CALLS && !line.is_old(self.rules.lifetime) {
                self.make_calls(&mut line).await?;
            } else if was_idle {
                return Ok(End::Quiet);
            }
            self.report();
            // Each answer has its own deadline, and a slow peer is waited for while it reads.
            if std::mem::take(&mut has_moved) || was_idle {
                deadline.as_mut().reset(Instant::now() + self.rules.patience);
            }
            let unwritten = &line.outgoing[line.written..];
            tokio::select! {
                biased;
                read = reader.read_buf(&mut line.incoming) => {
                    let answers = line.answers;
                    let heard = self.hear(read, &mut line);
                    self.report();
                    if let Some(end) = heard? {
                        return Ok(end);
                    }
                    has_moved = line.answers > answers;
                }
                taken = push(&mut writer, unwritten), if !line.outgoing.is_empty() => {
                    has_moved = line.advance(taken);
                }
                Some(batch) = self.orders.batches.recv() => self.window.add(batch),
                () = &mut deadline, if self.window.awaits_answers() => {
                    return Err("no answer within `request-timeout`".into());
                }
            }
        }
    }

    async fn make_calls(&mut self, line: &mut Line<R>) -> Result<(), BoxError> {
        let max_calls = if line.requester.server_keeps_order() {
            self.rules.max_calls_ordered
        } else {
            self.rules.max_calls_unordered
        };
        while line.outgoing.len() < WRITE_BYTES {
            match self.window.next(max_calls, line.max_bytes) {
                None => break,
                Some(Next::Call(serial, events)) => {
                    line.requester.request(serial, &events, &mut line.outgoing);
                }
                Some(Next::Oversized(event)) => {
                    let limit = line.max_bytes;
                    let reason = format!("over the {limit} bytes of a call, or over 1,024 headers");
                    self.context.set_aside(event, &reason).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes the answers that a read has brought.
    fn hear(
        &mut self,
        read: io::Result<usize>,
        line: &mut Line<R>,
    ) -> Result<Option<End>, BoxError> {
        if !matches!(read, Ok(1..)) {
            // A flumix peer hangs up rather than run the calls behind one that it has refused.
            if !self.window.awaits_answers() || self.window.has_refusals() {
                return Ok(Some(End::Quiet));
            }
            let closed =
                "the peer closed the connection; do both ends have the same TLS and compression?";
            return Ok(Some(End::Lost(
                read.err().map_or(closed.into(), |error| error.to_string()),
            )));
        }
        let mut input = &line.incoming[..];
        while let Some(reply) = line.requester.reply(&mut input)? {
            line.answers += 1;
            if let Some(limit) = reply.size_limit().filter(|limit| *limit < line.max_bytes) {
                return Ok(Some(End::Limit(limit)));
            }
            if reply.error.is_some() && !self.window.awaits_answers() {
                // A flumix peer says why it closes an idle connection.
                return Ok(Some(End::Quiet));
            }
            let serial = self.answered_call(&reply)?;
            if reply.stored {
                self.window.stored(serial);
                continue;
            }
            let events = self.note_refusal(serial);
            if self.window.awaits_answers() {
                // The peer may yet store the other calls, and must not get those again.
                continue;
            }
            match (events, reply.error) {
                (1, None) => {
                    let reason = "the peer refused a batch; its channel is full";
                    return Ok(Some(End::Full(reason.into())));
                }
                (1, Some(error)) => {
                    let reason = format!("the peer answered with an error: {error:.300?}");
                    return Ok(Some(End::Full(reason)));
                }
                (_, Some(_)) => return Ok(Some(End::Quiet)),
                (_, None) => {}
            }
        }
        line.incoming.drain(..line.incoming.len() - input.len());
        Ok(None)
    }

    /// The serial number of the call in flight that `reply` answers.
    fn answered_call(&self, reply: &Reply) -> Result<u32, BoxError> {
        if self.window.is_in_flight(reply.serial) {
            return Ok(reply.serial);
        }
        // A peer that fails before it has read a call's serial number cannot repeat that number.
        match self.window.oldest_call() {
            Some(oldest) if reply.error.is_some() => Ok(oldest),
            _ => Err("the peer answered a call that is not in flight".into()),
        }
    }

    /// Gives the number of events in the call that the peer has refused.
    fn note_refusal(&mut self, serial: u32) -> usize {
        let (events, peer) = (self.window.refused(serial), &self.dialer);
        if events > 1 {
            let message = format_args!(
                "{peer} refused a call of {events} events, so smaller ones follow; its channel is \
                 full, or its `transactionCapacity` is below `batch-size`"
            );
            self.context.monitor.report(CALLS_REFUSED, 1, message);
        }
        events
    }

    fn report(&self) {
        self.orders.progress.send_if_modified(|progress| {
            let sent = if self.window.has_unsent() { progress.sent } else { self.window.added() };
            let now = Progress { sent, settled: self.window.settled(), failure: None };
            std::mem::replace(progress, now) != *progress
        });
    }
}

impl<R> Line<R> {
    fn new(requester: R, max_bytes: usize) -> Self {
        Self {
            requester,
            max_bytes,
            opened: Instant::now(),
            answers: 0,
            incoming: Vec::with_capacity(4096),
            outgoing: Vec::new(),
            written: 0,
        }
    }

    fn is_old(&self, lifetime: Duration) -> bool {
        !lifetime.is_zero() && self.opened.elapsed() >= lifetime
    }

    /// Notes what a [`push`] has taken, and says whether the stream took only a part.
    fn advance(&mut self, taken: io::Result<usize>) -> bool {
        // After an error, reading tells why: the peer may have answered before it hung up.
        if let Ok(bytes @ 1..) = taken {
            self.written += bytes;
            return self.written < self.outgoing.len();
        }
        self.written = 0;
        self.outgoing.clear();
        self.outgoing.shrink_to(2 * WRITE_BYTES);
        false
    }
}

/// Writes some of `bytes`, or flushes if there are none. It can be cancelled.
async fn push(writer: &mut WriteHalf<Stream>, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
