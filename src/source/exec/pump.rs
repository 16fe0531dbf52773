//! Moves the lines of one pipe into the channels, or into the log.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Exec;
use super::resume::Resumption;
use crate::codec::{Flush, Frames, Printable};
use crate::event::{Batch, DeliveryError, EventRef, Token};
use crate::metrics::EXEC_UNPLACED;
use crate::process::{Output, StderrTail};
use crate::source::SourceContext;
use crate::source::line_reader::{LineReader, Waiting};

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
    pub(super) async fn run(&self, output: Output, stream: Stream) {
        let monitor = &self.context.monitor;
        let mut reader = LineReader::new(output, self.settings.stream.framing().framer());
        loop {
            let flush = reader.fill(self.gone, monitor).await;
            let lines = reader.framer.split(flush);
            if stream == Stream::Stdout || self.settings.stderr_events {
                reader.framer.report(monitor);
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

    /// Like [`run`](Self::run), for the stdout of a command that resumes. It fails as soon as a
    /// batch has, since all that follows is read again.
    pub(super) async fn run_resuming(
        &self,
        stdout: Output,
        resumption: &mut Resumption,
    ) -> Result<(), DeliveryError> {
        let monitor = &self.context.monitor;
        let mut reader = LineReader::new(stdout, self.settings.stream.framing().framer());
        if resumption.tracker.counts_bytes() {
            reader.framer.keep_crlf_whole();
        }
        loop {
            let flush = tokio::select! {
                biased;
                () = resumption.checkpoint.maintain() => return Err(DeliveryError::Unsafe),
                flush = reader.fill(self.gone, monitor) => flush,
            };
            if flush == Flush::All {
                self.activity.ended.cancel();
                self.gone.cancelled().await;
                // What is left is a half line or record, which the next run prints whole.
                if !self.activity.has_completed.get() {
                    return Ok(());
                }
            }
            let frames = reader.framer.split_frames(flush);
            reader.framer.report(monitor);
            self.deliver_new(frames, resumption).await?;
            if flush == Flush::All {
                return Ok(());
            }
        }
    }

    /// Puts the events that no earlier run has put.
    async fn deliver_new(
        &self,
        frames: Frames,
        Resumption { checkpoint, tracker }: &mut Resumption,
    ) -> Result<(), DeliveryError> {
        let monitor = &self.context.monitor;
        let opening = tracker.open(&frames.batch);
        let mut start = opening.first_new();
        if opening.may_have_gap {
            monitor.warn(
                "lines shared the last position, and the command went on after it, so some may be \
                 missing; set `cursor.stepBack = true`",
            );
        }
        if let unplaced @ 1.. = opening.unplaced.len() {
            let message = "the command began with lines that have no position, and so may repeat";
            monitor.report(EXEC_UNPLACED, unplaced, message);
            self.deliver(opening.unplaced, Stream::Stdout).await;
        }
        let _waiting = Waiting::begin();
        while let Some((lines, mark)) = checkpoint.next_batch(tracker, &frames, start) {
            start += lines.len();
            let events = self.events_of(lines, Stream::Stdout);
            self.activity.during_put(checkpoint.put(events, mark, self.token.share())).await?;
        }
        Ok(())
    }

    async fn deliver(&self, lines: Batch, stream: Stream) {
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
        }
        let _waiting = Waiting::begin();
        self.activity
            .during_put(sender.feed(self.events_of(lines, stream), self.token.share()))
            .await;
    }

    fn events_of(&self, mut lines: Batch, stream: Stream) -> Batch {
        match (stream, self.settings.decode) {
            (Stream::Stderr, _) => lines.set_header("stream", "stderr"),
            (Stream::Stdout, Some(decode)) => lines = decode(&lines),
            (Stream::Stdout, None) => {}
        }
        if let Some(name) = &self.settings.run_header {
            lines.set_header(name, &self.run.to_string());
        }
        lines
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
    /// Cancelled when a command that resumes has to print its last lines again.
    pub(super) must_rewind: CancellationToken,
    /// Whether the command has exited by itself with success, and its output has ended.
    pub(super) has_completed: Cell<bool>,
}

impl Activity {
    pub(super) fn new() -> Self {
        let (puts, waited, ended, must_rewind, has_completed) = Default::default();
        Self {
            idle_since: Cell::new(Instant::now()),
            puts,
            waited,
            ended,
            must_rewind,
            has_completed,
        }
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

    async fn during_put<T>(&self, put: impl Future<Output = T>) -> T {
        self.waited.set(self.waited.get() + self.idle());
        self.puts.update(|puts| puts + 1);
        let outcome = put.await;
        self.puts.update(|puts| puts - 1);
        self.idle_since.set(Instant::now());
        outcome
    }
}

/// Resolves when `measure`, which grows no faster than the clock, is at `limit`.
async fn reaches(limit: Duration, measure: impl Fn() -> Duration) {
    while let Some(left) = limit.checked_sub(measure()).filter(|left| !left.is_zero()) {
        sleep(left.max(Duration::from_millis(10))).await;
    }
}
