//! The task that sends a sink's calls and reads the answers.
//!
//! When the sink fails, its channel rolls back whole writes, of which the peer may have stored some
//! calls. To avoid those duplicates, this task itself sends again what the peer refuses, fails on a
//! full peer only if that repeats nothing, and gives a peer that has disconnected time to
//! restart.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, WriteHalf};
use tokio::time::{Instant, sleep};

use super::handle::{Progress, TaskChannels};
use super::window::{Next, Window};
use crate::codec::rpc::{Reply, Requester};
use crate::event::BoxError;
use crate::metrics::{CALLS_REFUSED, CONNECTIONS_CLOSED, Counter};
use crate::net::{Dialer, Stream};
use crate::sink::SinkContext;

/// Calls are gathered up to this size for one system call.
const WRITE_BYTES: usize = 256 << 10;
/// A connection is replaced before its serial numbers overflow.
const MAX_CALLS: u32 = 1 << 30;
/// The pause before a peer that is full or has gone is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long to wait for a peer to restart. Meanwhile no other sink can take the waiting events.
const RESTART_WAIT: Duration = Duration::from_secs(300);
/// The same for a sink in a group, whose standby waits with it.
const RESTART_WAIT_IN_GROUP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct CallLimits {
    pub(super) batch_size: usize,
    /// The most calls in flight to a peer that has said that it keeps their order.
    pub(super) max_calls_ordered: usize,
    /// The most calls in flight to any other peer.
    pub(super) max_calls_unordered: usize,
    /// The largest call, unless the peer names a lower limit.
    pub(super) max_bytes: usize,
    /// How long an answer may take.
    pub(super) request_timeout: Duration,
    /// How long a connection is used before it is replaced. Zero means no limit.
    pub(super) max_connection_age: Duration,
}

pub(super) struct CallTask<R> {
    limits: CallLimits,
    dialer: Dialer,
    /// The initial state of the protocol, which is cloned for each connection.
    requester: R,
    context: SinkContext,
    channels: TaskChannels,
    window: Window,
    /// How many events were done when the peer last went, and when that was.
    outage: Option<(u64, Instant)>,
}

/// Why a connection ended, in the cases where the task can go on with a new one.
enum Disconnect {
    /// Every call was answered, except any behind a refused one.
    Clean,
    /// The peer named the largest call that it takes.
    Limit(usize),
    /// The peer refused a single event.
    Full(String),
    /// The peer closed the connection while calls were in flight.
    Lost(String),
}

/// The state of one connection.
struct Connection<R> {
    requester: R,
    max_bytes: usize,
    opened: Instant,
    answers: u32,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the stream has taken.
    written: usize,
}

impl<R: Requester + Clone> CallTask<R> {
    pub(super) fn new(
        limits: CallLimits,
        dialer: Dialer,
        requester: R,
        context: SinkContext,
        channels: TaskChannels,
    ) -> Self {
        let window = Window::new(limits.batch_size);
        Self { limits, dialer, requester, context, channels, window, outage: None }
    }

    pub(super) async fn run(mut self, stream: Stream) {
        let Err(failure) = self.deliver(stream).await;
        self.channels.progress.send_modify(|progress| progress.failure = Some(failure.to_string()));
    }

    async fn deliver(&mut self, mut stream: Stream) -> Result<Infallible, BoxError> {
        let mut max_bytes = self.limits.max_bytes;
        loop {
            let end = self.run_connection(stream, max_bytes).await;
            let end = end.map_err(|error| format!("{}: {error}", self.dialer))?;
            self.window.disconnected();
            match end {
                Disconnect::Clean if self.window.has_refusals() => {}
                // A peer that has restarted may take more.
                Disconnect::Clean => max_bytes = self.limits.max_bytes,
                Disconnect::Limit(limit) => max_bytes = limit,
                Disconnect::Full(reason) => {
                    let fault = format!("{}: {reason}", self.dialer);
                    if !self.would_repeat() {
                        return Err(fault.into());
                    }
                    self.context.monitor.fault(fault);
                    sleep(RETRY_PAUSE).await;
                }
                Disconnect::Lost(reason) => {
                    self.await_restart(format!("{}: {reason}", self.dialer).into()).await?
                }
            }
            if !self.window.has_unsent() {
                self.window.add(self.channels.batches.recv().await.ok_or("the sink has closed")?);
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
        self.window.done() > self.channels.synced.load(Relaxed)
    }

    /// Pauses before another attempt to connect. Fails with `error` instead if that repeats no
    /// events, or if the peer has been away for too long.
    async fn await_restart(&mut self, error: BoxError) -> Result<(), BoxError> {
        self.outage.take_if(|(done, _)| *done != self.window.done());
        let (_, since) = *self.outage.get_or_insert((self.window.done(), Instant::now()));
        let limit = if self.context.is_grouped { RESTART_WAIT_IN_GROUP } else { RESTART_WAIT };
        if !self.would_repeat() || since.elapsed() >= limit {
            return Err(error);
        }
        self.context.monitor.fault(error);
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    async fn run_connection(
        &mut self,
        stream: Stream,
        max_bytes: usize,
    ) -> Result<Disconnect, BoxError> {
        let closed = self.context.monitor.counter(CONNECTIONS_CLOSED);
        let _closed = CountOnDrop(closed);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut connection = Connection::new(self.requester.clone(), max_bytes);
        let mut deadline = std::pin::pin!(sleep(self.limits.request_timeout));
        let mut has_progressed = false;
        loop {
            let was_idle = !self.window.awaits_answers();
            if self.window.calls_made() < MAX_CALLS
                && !connection.is_expired(self.limits.max_connection_age)
            {
                self.make_calls(&mut connection).await?;
            } else if was_idle {
                return Ok(Disconnect::Clean);
            }
            self.publish_progress();
            // Each answer has its own deadline, and a slow peer is waited for while it reads.
            if std::mem::take(&mut has_progressed) || was_idle {
                deadline.as_mut().reset(Instant::now() + self.limits.request_timeout);
            }
            let unwritten = &connection.outgoing[connection.written..];
            tokio::select! {
                biased;
                read = reader.read_buf(&mut connection.incoming) => {
                    let answers = connection.answers;
                    let outcome = self.handle_read(read, &mut connection);
                    self.publish_progress();
                    if let Some(end) = outcome? {
                        return Ok(end);
                    }
                    has_progressed = connection.answers > answers;
                }
                taken = write_or_flush(&mut writer, unwritten), if !connection.outgoing.is_empty() => {
                    has_progressed = connection.advance(taken);
                }
                Some(batch) = self.channels.batches.recv() => self.window.add(batch),
                () = &mut deadline, if self.window.awaits_answers() => {
                    return Err("no answer within `request-timeout`".into());
                }
            }
        }
    }

    async fn make_calls(&mut self, connection: &mut Connection<R>) -> Result<(), BoxError> {
        let max_calls = if connection.requester.server_keeps_order() {
            self.limits.max_calls_ordered
        } else {
            self.limits.max_calls_unordered
        };
        while connection.outgoing.len() < WRITE_BYTES {
            match self.window.next(max_calls, connection.max_bytes) {
                None => break,
                Some(Next::Call(serial, events)) => {
                    connection.requester.request(serial, &events, &mut connection.outgoing);
                }
                Some(Next::Oversized(event)) => {
                    let limit = connection.max_bytes;
                    let reason = format!("over the {limit} bytes of a call, or over 1,024 headers");
                    self.context.set_aside(event, &reason).await?;
                }
            }
        }
        Ok(())
    }

    /// Handles the result of a read: every complete answer in it, or the end of the stream.
    fn handle_read(
        &mut self,
        read: io::Result<usize>,
        connection: &mut Connection<R>,
    ) -> Result<Option<Disconnect>, BoxError> {
        if !matches!(read, Ok(1..)) {
            // A flumix peer hangs up rather than run the calls behind one that it has refused.
            if !self.window.awaits_answers() || self.window.has_refusals() {
                return Ok(Some(Disconnect::Clean));
            }
            let closed =
                "the peer closed the connection; do both ends have the same TLS and compression?";
            return Ok(Some(Disconnect::Lost(
                read.err().map_or(closed.into(), |error| error.to_string()),
            )));
        }
        let mut input = &connection.incoming[..];
        while let Some(reply) = connection.requester.reply(&mut input)? {
            connection.answers += 1;
            if let Some(limit) = reply.size_limit().filter(|limit| *limit < connection.max_bytes) {
                return Ok(Some(Disconnect::Limit(limit)));
            }
            if reply.error.is_some() && !self.window.awaits_answers() {
                // A flumix peer says why it closes an idle connection.
                return Ok(Some(Disconnect::Clean));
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
                    return Ok(Some(Disconnect::Full(reason.into())));
                }
                (1, Some(error)) => {
                    let reason = format!("the peer answered with an error: {error:.300?}");
                    return Ok(Some(Disconnect::Full(reason)));
                }
                (_, Some(_)) => return Ok(Some(Disconnect::Clean)),
                (_, None) => {}
            }
        }
        connection.incoming.drain(..connection.incoming.len() - input.len());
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
        let events = self.window.refused(serial);
        let peer = &self.dialer;
        if events > 1 {
            let message = format_args!(
                "{peer} refused a call of {events} events, so smaller ones follow; its channel is \
                 full, or its `transactionCapacity` is below `batch-size`"
            );
            self.context.monitor.report(CALLS_REFUSED, 1, message);
        }
        events
    }

    fn publish_progress(&self) {
        self.channels.progress.send_if_modified(|progress| {
            let sent = if self.window.has_unsent() { progress.sent } else { self.window.added() };
            let now = Progress { sent, settled: self.window.settled(), failure: None };
            let has_changed = now != *progress;
            *progress = now;
            has_changed
        });
    }
}

impl<R> Connection<R> {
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

    fn is_expired(&self, max_connection_age: Duration) -> bool {
        !max_connection_age.is_zero() && self.opened.elapsed() >= max_connection_age
    }

    /// Records the result of [`write_or_flush`], and says whether the stream took some bytes but not all.
    fn advance(&mut self, taken: io::Result<usize>) -> bool {
        // A write error is left for the next read to report, since the peer may have answered
        // before it closed.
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

/// Writes some of `bytes`, or flushes if there are none. It is cancel-safe.
async fn write_or_flush(writer: &mut WriteHalf<Stream>, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}

/// Increments a counter when dropped, so that a connection counts as closed even if its task is
/// aborted.
struct CountOnDrop(Counter);

impl Drop for CountOnDrop {
    fn drop(&mut self) {
        self.0.increment();
    }
}
