//! A bounded queue in front of stderr, so that a reader that stalls cannot block the agent.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

/// The most bytes that wait for the writer thread, which holds up to as many again.
const CAPACITY: usize = 8 << 20;
/// The most bytes in one write, so that a slow reader can be told from a stalled one.
const CHUNK: usize = 16 << 10;
/// A flush gives up once a single write has taken this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The target of the `logger` sink's lines.
const LOGGER_SINK: &str = "flumix::sink::logger";

static STATE: Mutex<State> = Mutex::new(State { queued: Vec::new(), dropped: 0, busy_since: None });
/// Notified when a line is queued, and when the writer thread has made progress.
static CHANGED: Condvar = Condvar::new();

struct State {
    queued: Vec<u8>,
    /// Lines that did not fit, and that the log has not mentioned yet.
    dropped: u64,
    /// When the writer thread began its current write, unless it is idle.
    busy_since: Option<Instant>,
}

/// Starts the thread that copies the queue to stderr.
pub(super) fn start_writer() -> io::Result<()> {
    thread::Builder::new().name("flumix-log".to_owned()).spawn(write_forever)?;
    Ok(())
}

/// Queues text even if the queue is full. This is for what is written once, such as a fatal error.
pub(super) fn push_unbounded(text: &[u8]) {
    STATE.lock().queued.extend_from_slice(text);
    CHANGED.notify_all();
}

fn push_or_drop(line: &[u8]) {
    let mut state = STATE.lock();
    // After one drop, shorter lines are dropped too, so that the count stands for a single gap.
    if state.dropped == 0 && state.queued.len() < CAPACITY {
        state.queued.extend_from_slice(line);
        CHANGED.notify_all();
    } else {
        state.dropped += 1;
    }
}

/// Waits until the queue is written, `timeout` has passed, or stderr has stalled.
pub(super) fn flush(timeout: Duration) {
    let began = Instant::now();
    let mut state = STATE.lock();
    while !state.queued.is_empty() || state.busy_since.is_some() {
        let in_write = state.busy_since.map_or(Duration::ZERO, |since| since.elapsed());
        let until_stalled = STALL_TIMEOUT.saturating_sub(in_write);
        let left = timeout.saturating_sub(began.elapsed()).min(until_stalled);
        if left.is_zero() {
            return;
        }
        CHANGED.wait_for(&mut state, left);
    }
}

fn write_forever() {
    loop {
        let (text, dropped) = take_queued();
        if dropped > 0 {
            tracing::error!(dropped, "stderr was not read fast enough, so log lines were dropped");
        }
        // The lock keeps the `logger` sink from writing into the middle of a line.
        let mut stderr = io::stderr().lock();
        for chunk in text.chunks(CHUNK) {
            // There is nowhere to report that stderr has failed.
            let _ = stderr.write_all(chunk);
            STATE.lock().busy_since = Some(Instant::now());
            CHANGED.notify_all();
        }
    }
}

/// Waits for text, and gives it with the number of lines that were dropped after it.
fn take_queued() -> (Vec<u8>, u64) {
    let mut state = STATE.lock();
    while state.queued.is_empty() {
        state.busy_since = None;
        CHANGED.notify_all();
        CHANGED.wait(&mut state);
    }
    state.busy_since = Some(Instant::now());
    (mem::take(&mut state.queued), mem::take(&mut state.dropped))
}

/// How a line reaches stderr. A `fmt` layer writes each line in one call.
#[derive(Clone, Copy)]
pub(super) enum LogWriter {
    /// Through the queue, or not at all if that is full.
    Queued,
    /// Through the queue, even if it is full: the count of dropped lines must not be dropped itself.
    Unbounded,
    /// By a blocking write. The `logger` sink counts an event as delivered once it is logged, so it
    /// must wait for stderr. It has a thread of its own, and its channel holds the backlog.
    Direct,
}

impl MakeWriter<'_> for LogWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Self {
        match line.target() {
            LOGGER_SINK => Self::Direct,
            module_path!() => Self::Unbounded,
            _ => *self,
        }
    }
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self {
            Self::Queued => push_or_drop(line),
            Self::Unbounded => push_unbounded(line),
            Self::Direct => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
