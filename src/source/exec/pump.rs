//! Moves the lines of one pipe into the channels, or into the log.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::mem::take;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Exec;
use crate::codec::{Flush, Printable};
use crate::event::{Batch, BatchBuilder, EventRef, Token};
use crate::lifecycle::sleep_until;
use crate::metrics::READ_FAILURES;
use crate::process::{Output, StderrTail};
use crate::source::SourceContext;

/// A command that has been silent for this long keeps no buffer larger than that.
const IDLE_TIME: Duration = Duration::from_millis(20);
const IDLE_BUFFER: usize = 4 << 10;

/// The pumps of the process that wait with lines which they have read.
static WAITING_PUMPS: AtomicUsize = AtomicUsize::new(0);

/// Counts a pump in [`WAITING_PUMPS`] for as long as it lives.
struct Waiting;

impl Waiting {
    fn begin() -> Self {
        WAITING_PUMPS.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING_PUMPS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Pump<'a> {
    pub(super) settings: &'a Exec,
    pub(super) context: &'a SourceContext,
    pub(super) run: u64,
    pub(super) token: &'a Token,
    pub(super) activity: &'a Activity,
    pub(super) stderr: &'a RefCell<StderrTail>,
    /// Cancelled once no process of the run is left.
    pub(super) gone: &'a CancellationToken,
}

impl Pump<'_> {
    /// Reads to the end. Nothing is read while a put waits, so a full channel pauses the command.
    pub(super) async fn run(&self, mut output: Output, stream: Stream) {
        let (mut framer, monitor) = (self.settings.framing().framer(), &self.context.monitor);
        let (mut gone, mut has_rested) = (false, false);
        loop {
            framer.limit_read(BatchBuilder::read_size_among(
                WAITING_PUMPS.load(Ordering::Relaxed) + 1,
            ));
            let may_rest = !take(&mut has_rested) && framer.buffer().capacity() > IDLE_BUFFER;
            let record_due = framer.record_timeout().map(|timeout| Instant::now() + timeout);
            let flush = tokio::select! {
                biased;
                () = self.gone.cancelled(), if !gone => {
                    output.close_after_buffered();
                    gone = true;
                    continue;
                }
                read = output.read(framer.buffer()) => match read {
                    Ok(1..) => Flush::Nothing,
                    Ok(0) => Flush::All,
                    Err(error) => {
                        let message = format_args!("cannot read the command's output: {error}");
                        monitor.report(READ_FAILURES, 1, message);
                        Flush::All
                    }
                },
                () = sleep_until(record_due) => Flush::Record,
                () = sleep(IDLE_TIME), if may_rest => {
                    framer.limit_read(IDLE_BUFFER / 2);
                    has_rested = true;
                    continue;
                }
            };
            let lines = framer.split(flush);
            if stream == Stream::Stdout || self.settings.stderr_events {
                framer.report(monitor);
            }
            self.deliver(lines, stream).await;
            if flush == Flush::All {
                break;
            }
        }
        if stream == Stream::Stdout {
            self.activity.ended.cancel();
        }
    }

    async fn deliver(&self, mut lines: Batch, stream: Stream) {
        let SourceContext { monitor, sender, .. } = self.context;
        if stream == Stream::Stderr {
            self.stderr.borrow_mut().extend(lines.iter().map(EventRef::body));
            for line in lines.iter().filter(|_| self.settings.log_std_err) {
                monitor.info(format_args!("stderr: {}", Printable(line.body())));
            }
            if !self.settings.stderr_events {
                // A flood on stderr must leave turns for everything else.
                return tokio::task::yield_now().await;
            }
            lines.set_header("stream", "stderr");
        }
        if let Some(name) = &self.settings.run_header {
            lines.set_header(name, &self.run.to_string());
        }
        let _waiting = Waiting::begin();
        self.activity.begin_put();
        sender.feed(lines, self.token.share()).await;
        self.activity.end_put();
    }
}

/// Measures how long a run has kept its source waiting. Time spent on a put does not count, since
/// then it is the command that waits.
pub(super) struct Activity {
    /// When the last put ended, or the run began.
    idle_since: Cell<Instant>,
    puts: Cell<usize>,
    /// The waits before that.
    waited: Cell<Duration>,
    /// Cancelled at the end of stdout.
    ended: CancellationToken,
}

impl Activity {
    pub(super) fn new() -> Self {
        let (puts, waited, ended) = Default::default();
        Self { idle_since: Cell::new(Instant::now()), puts, waited, ended }
    }

    /// Resolves once there has been no output for `limit`.
    pub(super) async fn silence(&self, limit: Option<Duration>) {
        match limit {
            Some(limit) => reaches(limit, || self.idle()).await,
            None => pending().await,
        }
    }

    /// Whether stdout ends before the waits for it add up to `limit`.
    pub(super) async fn ends_within(&self, limit: Duration) -> bool {
        let waited = || self.waited.get() + self.idle();
        let limit = reaches(waited().saturating_add(limit), waited);
        self.ended.run_until_cancelled(limit).await.is_none()
    }

    fn idle(&self) -> Duration {
        if self.puts.get() == 0 { self.idle_since.get().elapsed() } else { Duration::ZERO }
    }

    fn begin_put(&self) {
        self.waited.set(self.waited.get() + self.idle());
        self.puts.update(|puts| puts + 1);
    }

    fn end_put(&self) {
        self.puts.update(|puts| puts - 1);
        self.idle_since.set(Instant::now());
    }
}

/// Resolves when `measure`, which grows no faster than the clock, is at `limit`.
async fn reaches(limit: Duration, measure: impl Fn() -> Duration) {
    while let Some(left) = limit.checked_sub(measure()).filter(|left| !left.is_zero()) {
        sleep(left.max(Duration::from_millis(10))).await;
    }
}
