//! Reads a pipe into a [`Framer`], in pieces that suit the load.

use std::mem::take;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::codec::{Flush, Framer};
use crate::event::BatchBuilder;
use crate::lifecycle::{Monitor, sleep_until};
use crate::metrics::READ_FAILURES;
use crate::process::Output;

/// A pipe that has been silent for this long keeps no buffer larger than that.
const IDLE_TIME: Duration = Duration::from_millis(20);
const IDLE_BUFFER: usize = 4 << 10;

/// The readers of the process that wait with lines which they have read.
static WAITING_READERS: AtomicUsize = AtomicUsize::new(0);

/// Counts a reader in [`WAITING_READERS`] for as long as it lives.
pub(super) struct Waiting;

impl Waiting {
    pub(super) fn begin() -> Self {
        WAITING_READERS.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING_READERS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct LineReader {
    output: Output,
    pub(super) framer: Framer,
    is_closing: bool,
}

impl LineReader {
    pub(super) fn new(output: Output, framer: Framer) -> Self {
        Self { output, framer, is_closing: false }
    }

    /// Waits until the framer may have events, and says what to flush with them. [`Flush::All`]
    /// means the end, which after `closing` comes when what the pipe holds is read. Cancel-safe.
    pub(super) async fn fill(&mut self, closing: &CancellationToken, monitor: &Monitor) -> Flush {
        let Self { output, framer, is_closing } = self;
        let mut has_rested = false;
        loop {
            let readers = WAITING_READERS.load(Ordering::Relaxed) + 1;
            framer.limit_read(BatchBuilder::read_size_among(readers));
            let may_rest = !take(&mut has_rested) && framer.buffer().capacity() > IDLE_BUFFER;
            let record_due = framer.record_timeout().map(|timeout| Instant::now() + timeout);
            tokio::select! {
                biased;
                () = closing.cancelled(), if !*is_closing => {
                    output.close_after_buffered();
                    *is_closing = true;
                }
                read = output.read(framer.buffer()) => return match read {
                    Ok(1..) => Flush::Nothing,
                    Ok(0) => Flush::All,
                    Err(error) => {
                        monitor.report(READ_FAILURES, 1, format_args!("cannot read its input: {error}"));
                        Flush::All
                    }
                },
                () = sleep_until(record_due) => return Flush::Record,
                () = sleep(IDLE_TIME), if may_rest => {
                    framer.limit_read(IDLE_BUFFER / 2);
                    has_rested = true;
                }
            }
        }
    }
}
