//! Cuts a stream of bytes into lines, in place.
//!
//! The reader appends to the splitter's buffer, and that same buffer becomes the batch, so no line
//! is copied. The buffer grows while reads fill it and shrinks when they do not: a quiet stream
//! costs a few kilobytes, and a fast one is read in large pieces.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::charset::{Charset, Units};
use crate::config::{ByteSize, Review};
use crate::event::{Batch, BatchBuilder, HeaderRows, MAX_EVENT_BYTES, Span};
use crate::lifecycle::Monitor;

/// On each piece of a line that was too long: its number, from 1.
const PIECE_HEADER: &str = "flumix.piece";
/// On each piece but the last.
const CONTINUES_HEADER: &str = "flumix.continues";

const SMALLEST_READ: usize = 2 << 10;
const LARGEST_READ: usize = BatchBuilder::GOOD_SIZE;

/// How a source cuts its input into events.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LineSettings {
    /// The longest line that is one event. A longer one is split into pieces, numbered in the header
    /// `flumix.piece`; all but the last also have `flumix.continues=true`.
    #[serde_inline_default(ByteSize::new(4 << 20))]
    pub(crate) max_line_length: ByteSize,
    /// The character set of the input. It says what a line end looks like; the bytes pass unchanged.
    #[serde(default)]
    #[schemars(with = "String")]
    charset: Charset,
}

impl LineSettings {
    pub(crate) fn review(&self, review: &mut Review<'_>) {
        if !(4..=MAX_EVENT_BYTES as u64 / 2).contains(&self.max_line_length.0) {
            let message = format!("must be from 4 bytes to {} MiB", MAX_EVENT_BYTES >> 21);
            review.error("maxLineLength", message);
        }
    }

    pub(crate) fn splitter(&self) -> LineSplitter {
        LineSplitter::new(self.max_line_length.0 as usize, &self.charset)
    }

    /// Counts and reports the lines that a splitter found too long.
    pub(crate) fn report_long(&self, lines: usize, monitor: &Monitor) {
        if lines > 0 {
            let limit = self.max_line_length.0;
            let message = format_args!("split a line of more than {limit} bytes into pieces");
            monitor.report("lines.split", lines, message);
        }
    }
}

/// Splits at LF or CRLF. A line longer than the limit becomes several marked events.
#[derive(Debug)]
pub(crate) struct LineSplitter {
    /// The unfinished line, followed by what was read since the last split.
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no line end.
    scanned: usize,
    read_size: usize,
    max_line: usize,
    units: Units,
    /// The pieces of the unfinished line that have been sent.
    pieces: u64,
    long_lines: usize,
}

/// The events found in one pass over the buffer.
#[derive(Default)]
struct Found {
    spans: Vec<Span>,
    headers: HeaderRows,
}

impl LineSplitter {
    pub(super) fn new(max_line: usize, charset: &Charset) -> Self {
        Self {
            buffer: Vec::new(),
            scanned: 0,
            read_size: SMALLEST_READ,
            max_line,
            units: charset.units(),
            pieces: 0,
            long_lines: 0,
        }
    }

    /// The buffer to append to, with spare capacity for the next read.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
            self.buffer.reserve_exact(self.read_size.max(self.buffer.len() / 2));
        }
        &mut self.buffer
    }

    /// Takes out the lines that are complete.
    pub(crate) fn split(&mut self) -> Batch {
        self.adapt_read_size();
        let mut found = Found::default();
        let end = self.find_lines(&mut found);
        self.hand_over(found, end)
    }

    /// Takes out all that is left at the end of the stream, an unterminated line too.
    pub(crate) fn finish(&mut self) -> Batch {
        let mut found = Found::default();
        let (start, end) = (self.find_lines(&mut found), self.buffer.len());
        if start < end {
            self.push_line(&mut found, start..end);
        }
        self.hand_over(found, end)
    }

    /// How many lines have been found too long since the last call.
    pub(crate) fn take_long_lines(&mut self) -> usize {
        std::mem::take(&mut self.long_lines)
    }

    fn adapt_read_size(&mut self) {
        if self.buffer.len() == self.buffer.capacity() {
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        } else if self.buffer.len() - self.scanned < self.read_size / 16 {
            self.read_size = (self.read_size / 2).max(SMALLEST_READ);
        }
    }

    /// Returns where the unfinished line starts.
    fn find_lines(&mut self, found: &mut Found) -> usize {
        let buffer = std::mem::take(&mut self.buffer);
        let mut start = match self.units {
            Units::Bytes => self.find_narrow_lines(&buffer, found),
            _ => self.find_wide_lines(&buffer, found),
        };
        // The slack is for a CR that may yet turn out to end a line of exactly the limit.
        while buffer.len() - start > self.max_line + 3 {
            start = self.push_piece(&buffer, found, start);
        }
        self.buffer = buffer;
        start
    }

    fn find_narrow_lines(&mut self, buffer: &[u8], found: &mut Found) -> usize {
        let (mut start, scanned) = (0, self.scanned);
        let fresh = &buffer[scanned..];
        found.spans.reserve_exact(memchr::memchr_iter(b'\n', fresh).count());
        for lf in memchr::memchr_iter(b'\n', fresh).map(|at| at + scanned) {
            let end = lf - usize::from(lf > start && buffer[lf - 1] == b'\r');
            self.push_line_of(buffer, found, start..end);
            start = lf + 1;
        }
        start
    }

    fn find_wide_lines(&mut self, buffer: &[u8], found: &mut Found) -> usize {
        let mut start = 0;
        if self.units == Units::ByMark {
            (self.units, start) = match buffer {
                [] | [_] => return 0,
                [0xFF, 0xFE, ..] => (Units::LittleEndian, 2),
                [0xFE, 0xFF, ..] => (Units::BigEndian, 2),
                _ => (Units::BigEndian, 0),
            };
        }
        let unit = if self.units == Units::BigEndian { u16::to_be_bytes } else { u16::to_le_bytes };
        let (lf, cr) = (unit(0x0A), unit(0x0D));
        for at in (self.scanned & !1..buffer.len() & !1).step_by(2) {
            if buffer[at..at + 2] == lf {
                let end = if buffer[start..at].ends_with(&cr) { at - 2 } else { at };
                self.push_line_of(buffer, found, start..end);
                start = at + 2;
            }
        }
        start
    }

    fn push_line(&mut self, found: &mut Found, line: Range<usize>) {
        let buffer = std::mem::take(&mut self.buffer);
        self.push_line_of(&buffer, found, line);
        self.buffer = buffer;
    }

    #[inline]
    fn push_line_of(&mut self, buffer: &[u8], found: &mut Found, mut line: Range<usize>) {
        while line.len() > self.max_line {
            line.start = self.push_piece(buffer, found, line.start);
        }
        if self.pieces > 0 {
            let number = std::mem::take(&mut self.pieces) + 1;
            found.headers.writer(found.spans.len()).append(PIECE_HEADER, &number.to_string());
        }
        found.spans.push(Span::new(line));
    }

    /// Cuts one piece off the long line at `start`, and returns where the rest begins.
    #[cold]
    fn push_piece(&mut self, buffer: &[u8], found: &mut Found, start: usize) -> usize {
        let limit = start + self.max_line;
        let end = match self.units {
            // Between UTF-8 characters, if that is what the bytes are.
            Units::Bytes => (limit - 3..=limit).rfind(|&at| buffer[at] & 0xC0 != 0x80),
            _ => Some(limit & !1),
        };
        let end = end.unwrap_or(limit);
        self.long_lines += usize::from(self.pieces == 0);
        self.pieces += 1;
        (found.headers.writer(found.spans.len()))
            .append(PIECE_HEADER, &self.pieces.to_string())
            .append(CONTINUES_HEADER, "true");
        found.spans.push(Span::new(start..end));
        end
    }

    /// Makes a batch of the buffer up to `end`, and keeps the rest.
    fn hand_over(&mut self, found: Found, end: usize) -> Batch {
        let bodies = if end > self.buffer.capacity() / 4 {
            let mut next = Vec::with_capacity(self.read_size);
            next.extend_from_slice(&self.buffer[end..]);
            std::mem::replace(&mut self.buffer, next)
        } else {
            // A few lines are copied, so that they do not keep a large buffer alive.
            let bodies = self.buffer[..end].to_vec();
            self.buffer.drain(..end);
            if self.buffer.len() < self.read_size / 2 {
                self.buffer.shrink_to(self.read_size);
            }
            bodies
        };
        self.scanned = self.buffer.len();
        Batch::from_spans(bodies, found.spans, found.headers)
    }
}
