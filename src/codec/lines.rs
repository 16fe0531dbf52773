//! Cuts a stream of bytes into lines, in place.
//!
//! The reader appends to the splitter's buffer, and that same buffer becomes the batch, so no line
//! is copied. The buffer grows while reads fill it and shrinks when they do not: a quiet stream
//! costs a few kilobytes, and a fast one is read in large pieces.

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::charset::{Charset, CodeUnits, may_become_mark};
use super::line_ends::{LineEnd, LineEnds};
use super::multiline::Grouper;
use crate::config::{ByteSize, Validator};
use crate::event::{
    Batch, BatchBuilder, EventRef, HeaderRows, HeaderWriter, MAX_EVENT_BYTES, Span,
};
use crate::lifecycle::Monitor;
use crate::metrics::LINES_SPLIT;

/// The header on each piece of a line that was too long. It holds the piece's number, from 1.
const PIECE_HEADER: &str = "flumix.piece";
/// The header on each piece of a line but the last.
const CONTINUES_HEADER: &str = "flumix.continues";

const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = BatchBuilder::TARGET_SIZE;

/// Marks an event as one piece of something that was too long.
pub(crate) fn set_piece(mut headers: HeaderWriter<'_>, number: u64, continues: bool) {
    headers.append(PIECE_HEADER, &number.to_string());
    if continues {
        headers.append(CONTINUES_HEADER, "true");
    }
}

/// Whether an event is a piece of a long line, and not the last.
pub(crate) fn is_continued(event: EventRef<'_>) -> bool {
    event.header(CONTINUES_HEADER).is_some()
}

/// The number of the last piece in `batch`, if its line continues in the next batch, or else 0.
#[cfg(feature = "tail")]
pub(crate) fn pieces_sent(batch: &Batch) -> u64 {
    let last = batch.len().checked_sub(1).and_then(|last| batch.get(last));
    let piece = last.filter(|event| is_continued(*event));
    piece.and_then(|event| event.header(PIECE_HEADER)?.parse().ok()).unwrap_or(0)
}

/// How a source cuts its input into events.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LineSettings {
    /// The longest line that is one event. A longer one is split into pieces, numbered in the header
    /// `flumix.piece`; all but the last also have `flumix.continues=true`.
    #[serde_inline_default(ByteSize::new(4 << 20))]
    pub(crate) max_line_length: ByteSize,
    /// The character set of the input. It says what a line end looks like, and by itself changes no
    /// byte. A byte order mark outranks it.
    #[serde(default)]
    #[schemars(with = "String")]
    pub(crate) charset: Charset,
    /// What ends a line.
    #[serde(default)]
    pub(crate) line_end: LineEnd,
}

impl LineSettings {
    pub(crate) fn validate(&self, validator: &mut Validator<'_>) {
        if !(4..=MAX_EVENT_BYTES as u64 / 2).contains(&self.max_line_length.0) {
            let message = format!("must be from 4 bytes to {} MiB", MAX_EVENT_BYTES >> 21);
            validator.error("maxLineLength", message);
        }
    }

    pub(crate) fn splitter(&self) -> LineSplitter {
        let splitter = LineSplitter::new(self.max_line_length.0 as usize, &self.charset);
        LineSplitter { line_end: self.line_end, ..splitter }
    }

    /// Counts and reports the lines that a splitter found too long.
    pub(crate) fn report_long(&self, lines: usize, monitor: &Monitor) {
        if lines > 0 {
            let limit = self.max_line_length.0;
            let message = format_args!("split a line of more than {limit} bytes into pieces");
            monitor.report(LINES_SPLIT, lines, message);
        }
    }
}

/// Which incomplete data a split also turns into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    Nothing,
    /// The multi-line record that waits for its next line.
    Record,
    /// Everything, because an earlier run ended a batch here, perhaps after a piece of a long line.
    #[cfg_attr(not(feature = "tail"), allow(dead_code, reason = "only files are read again"))]
    Cut,
    /// Everything, because the stream has ended.
    All,
}

/// Splits at each line end. A line longer than the limit becomes several marked events.
#[derive(Debug)]
pub(crate) struct LineSplitter {
    /// The open record and the unfinished line, followed by what was read since the last split.
    buffer: Vec<u8>,
    /// Where the unfinished line starts.
    line_start: usize,
    /// How much of the buffer is known to hold no line end.
    scanned: usize,
    read_size: usize,
    max_line: usize,
    /// The character set of a stream that has no byte order mark.
    expected: Charset,
    /// The character set of this stream, once `is_at_start` is over.
    charset: Charset,
    /// Whether the stream may still turn out to begin with a byte order mark.
    is_at_start: bool,
    line_end: LineEnd,
    /// Whether a CR that ends the buffer waits for the byte after it, which may be its LF.
    pub(super) keeps_crlf_whole: bool,
    /// Whether the last line ended at a CR, and nothing has been seen since.
    follows_cr: bool,
    pub(super) records: Option<Grouper>,
    /// The pieces of the unfinished line that have been sent.
    pieces: u64,
    long_lines: usize,
}

/// The events found in one pass over the buffer.
#[derive(Default)]
struct FoundEvents {
    spans: Vec<Span>,
    headers: HeaderRows,
}

impl LineSplitter {
    pub(super) fn new(max_line: usize, charset: &Charset) -> Self {
        Self {
            buffer: Vec::new(),
            line_start: 0,
            scanned: 0,
            read_size: MIN_READ_BYTES,
            max_line,
            expected: charset.clone(),
            charset: charset.clone(),
            is_at_start: true,
            line_end: LineEnd::Lf,
            keeps_crlf_whole: false,
            follows_cr: false,
            records: None,
            pieces: 0,
            long_lines: 0,
        }
    }

    /// Keeps the next read to about `bytes`.
    pub(super) fn limit_read(&mut self, bytes: usize) {
        if bytes < self.read_size {
            self.read_size = bytes;
            // The buffer is copied, since shrinking it in place would fragment the heap.
            self.buffer = self.buffer.clone();
        }
    }

    /// The buffer to append to, with spare capacity for the next read.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
            self.buffer.reserve_exact(self.read_size.max(self.buffer.len() / 2));
        }
        &mut self.buffer
    }

    /// Takes events out, after showing `observe` where they lie and how many bytes they use up.
    pub(super) fn take(&mut self, flush: Flush, observe: impl FnOnce(&[Span], usize)) -> Batch {
        self.adapt_read_size();
        let mut found = FoundEvents::default();
        let line_start = self.find_lines(&mut found, flush);
        let end = self.records.as_mut().and_then(Grouper::move_to_front).unwrap_or(line_start);
        self.line_start = line_start - end;
        observe(&found.spans, end);
        let batch = self.split_off_batch(found, end);
        match &mut self.records {
            Some(records) => records.drop_inner_crs(batch, &self.charset),
            None => batch,
        }
    }

    /// Discards the buffer, to continue at the start of an event of whose line `pieces` were
    /// already sent. `head` is the stream's first bytes, or `None` if those are still to be read.
    #[cfg(feature = "tail")]
    pub(super) fn resume(&mut self, head: Option<&[u8]>, pieces: u64, expected_bytes: u64) {
        self.buffer.clear();
        if let Some(records) = &mut self.records {
            records.close();
        }
        self.line_start = 0;
        self.scanned = 0;
        self.follows_cr = false;
        self.pieces = pieces;
        self.read_size =
            expected_bytes.clamp(MIN_READ_BYTES as u64, MAX_READ_BYTES as u64) as usize;
        self.is_at_start = head.is_none();
        (self.charset, _) = self.expected.of_stream(head.unwrap_or_default());
    }

    /// The bytes that have been read and not taken out.
    #[cfg(feature = "tail")]
    pub(super) fn held(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn charset(&self) -> &Charset {
        &self.charset
    }

    /// How many lines have been found too long since the last call.
    pub(crate) fn take_long_lines(&mut self) -> usize {
        std::mem::take(&mut self.long_lines)
    }

    fn adapt_read_size(&mut self) {
        if self.buffer.len() == self.buffer.capacity() {
            self.read_size = (self.read_size * 4).min(MAX_READ_BYTES);
        } else if self.buffer.len() - self.scanned < self.read_size / 16 {
            self.read_size = (self.read_size / 2).max(MIN_READ_BYTES);
        }
    }

    /// Returns where the unfinished line starts.
    fn find_lines(&mut self, found: &mut FoundEvents, flush: Flush) -> usize {
        let takes_all = matches!(flush, Flush::Cut | Flush::All);
        if self.is_at_start {
            if self.buffer.is_empty() || may_become_mark(&self.buffer) && !takes_all {
                return 0;
            }
            (self.charset, self.line_start) = self.expected.of_stream(&self.buffer);
            self.scanned = self.line_start;
            self.is_at_start = false;
        }
        let buffer = std::mem::take(&mut self.buffer);
        let mut start = match (self.charset.units(), self.line_end) {
            (CodeUnits::Bytes, LineEnd::Lf | LineEnd::Nul) => {
                self.find_narrow_lines(&buffer, found)
            }
            (CodeUnits::Bytes, LineEnd::Cr) => {
                self.find_lines_by_unit(&buffer, found, takes_all, |byte| [byte])
            }
            (CodeUnits::LittleEndian, _) => {
                self.find_lines_by_unit(&buffer, found, takes_all, |byte| [byte, 0])
            }
            (CodeUnits::BigEndian | CodeUnits::ByBom, _) => {
                self.find_lines_by_unit(&buffer, found, takes_all, |byte| [0, byte])
            }
        };
        // The slack is for a CR that may yet turn out to end a line of exactly the limit.
        let slack = if takes_all { 0 } else { 3 };
        while buffer.len() - start > self.max_line + slack {
            start = self.cut_piece(&buffer, found, start);
        }
        if takes_all && start < buffer.len() {
            let rest = start..buffer.len();
            // A piece falls short of the limit by less than one character.
            match flush == Flush::Cut && rest.len() + 3 >= self.max_line {
                true => self.push_piece(found, rest),
                false => self.push_line(&buffer, found, rest),
            }
            start = buffer.len();
        }
        if flush != Flush::Nothing {
            self.close_record(found);
        }
        self.buffer = buffer;
        start
    }

    fn find_narrow_lines(&mut self, buffer: &[u8], found: &mut FoundEvents) -> usize {
        let mut start = self.line_start;
        let scanned = self.scanned;
        let drops_cr = self.line_end == LineEnd::Lf;
        let ends = LineEnds::of(&buffer[scanned..], self.line_end);
        found.spans.reserve_exact(ends.count());
        let ControlFlow::<Infallible>::Continue(()) = ends.visit(|at| {
            let lf = scanned + at;
            let end = lf - usize::from(lf > start && buffer[lf - 1] == b'\r' && drops_cr);
            self.push_line(buffer, found, start..end);
            start = lf + 1;
            ControlFlow::Continue(())
        });
        start
    }

    /// Looks at each code unit of `N` bytes. `unit` gives the one for an ASCII character.
    fn find_lines_by_unit<const N: usize>(
        &mut self,
        buffer: &[u8],
        found: &mut FoundEvents,
        takes_all: bool,
        unit: impl Fn(u8) -> [u8; N],
    ) -> usize {
        let (end, cr) = (unit(self.line_end.byte()), unit(b'\r'));
        let (units, _) = buffer.as_chunks::<N>();
        let mut start = self.line_start;
        // The last unit that was scanned may be a CR which has waited.
        let first = (self.scanned / N).saturating_sub(1).max(start / N);
        for (index, &unit) in units.iter().enumerate().skip(first) {
            let at = index * N;
            if std::mem::take(&mut self.follows_cr) && unit == end {
                start = at + N;
            } else if unit == end {
                let drops_cr = self.line_end == LineEnd::Lf && buffer[start..at].ends_with(&cr);
                self.push_line(buffer, found, start..if drops_cr { at - N } else { at });
                start = at + N;
            } else if unit == cr
                && self.line_end == LineEnd::Cr
                && (index + 1 < units.len() || takes_all || !self.keeps_crlf_whole)
            {
                self.push_line(buffer, found, start..at);
                start = at + N;
                self.follows_cr = true;
            }
        }
        start
    }

    #[inline(always)]
    fn push_line(&mut self, buffer: &[u8], found: &mut FoundEvents, mut line: Range<usize>) {
        while line.len() > self.max_line {
            line.start = self.cut_piece(buffer, found, line.start);
        }
        if self.pieces > 0 {
            let number = std::mem::take(&mut self.pieces) + 1;
            set_piece(found.headers.writer(found.spans.len()), number, false);
        } else if let Some(records) = &mut self.records {
            if let Some(record) = records.add(buffer, line, &self.charset) {
                found.spans.push(Span::new(record));
            }
            return;
        }
        found.spans.push(Span::new(line));
    }

    fn close_record(&mut self, found: &mut FoundEvents) {
        if let Some(record) = self.records.as_mut().and_then(Grouper::close) {
            found.spans.push(Span::new(record));
        }
    }

    /// Cuts one piece off the long line at `start`, and returns where the rest begins.
    #[cold]
    fn cut_piece(&mut self, buffer: &[u8], found: &mut FoundEvents, start: usize) -> usize {
        let end = start + self.charset.boundary(&buffer[start..], self.max_line);
        self.push_piece(found, start..end);
        end
    }

    fn push_piece(&mut self, found: &mut FoundEvents, piece: Range<usize>) {
        self.close_record(found);
        self.long_lines += usize::from(self.pieces == 0);
        self.pieces += 1;
        set_piece(found.headers.writer(found.spans.len()), self.pieces, true);
        found.spans.push(Span::new(piece));
    }

    /// Makes a batch of the buffer up to `end`, and keeps the rest.
    fn split_off_batch(&mut self, found: FoundEvents, end: usize) -> Batch {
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
