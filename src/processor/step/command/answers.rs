//! Reads a command's answers, one line for each event.

use crate::codec::JsonEvents;
use crate::event::{Batch, MAX_EVENT_BYTES};
use crate::process::Output;

const READ_SIZE: usize = 64 << 10;

pub(super) struct Answers {
    stdout: Output,
    /// The start of a line.
    buffer: Vec<u8>,
    events: JsonEvents,
    /// The answers since the last [`finish`](Self::finish), and the bytes that were read meanwhile.
    count: usize,
    bytes: usize,
}

/// Why no more answers can be read.
pub(super) enum Break {
    Closed,
    /// No answer has come in time.
    Silent,
    /// The answers so far are valid, and the next is not.
    Malformed(String),
    /// There are more lines than events, so none can be told to belong to its event.
    Surplus,
}

impl Answers {
    pub(super) fn new(stdout: Output) -> Self {
        Self { stdout, buffer: Vec::new(), events: JsonEvents::default(), count: 0, bytes: 0 }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Reads once. There may be up to `expected` answers in all. Cancel-safe.
    pub(super) async fn read(&mut self, expected: usize) -> Result<(), Break> {
        let scanned = self.buffer.len();
        self.buffer.reserve(READ_SIZE);
        match self.stdout.read(&mut self.buffer).await {
            Ok(0) | Err(_) => return Err(Break::Closed),
            Ok(count) => self.bytes += count,
        }
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.buffer[scanned..]).map(|end| scanned + end) {
            let line = &self.buffer[std::mem::replace(&mut start, end + 1)..end];
            let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            // The line is not shown, since it may hold what the step was to mask.
            let malformed = |error| {
                Break::Malformed(format!("a line that is no JSON array of events ({error})"))
            };
            self.events.read(line).map_err(malformed)?;
            self.count += 1;
            if self.count > expected {
                return Err(Break::Surplus);
            }
        }
        self.buffer.drain(..start);
        if self.bytes > MAX_EVENT_BYTES {
            return Err(Break::Malformed(format!("more than {} MiB", MAX_EVENT_BYTES >> 20)));
        }
        Ok(())
    }

    /// The events of the answers so far, and the number of those answers.
    pub(super) fn finish(&mut self) -> (Batch, usize) {
        self.bytes = 0;
        self.buffer.shrink_to(2 * READ_SIZE);
        (self.events.finish(), std::mem::take(&mut self.count))
    }
}
