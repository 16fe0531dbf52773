//! Turns the bytes of a command or a file into events: it splits lines, joins multi-line records,
//! and converts the character set.
//!
//! Conversion comes last, so every offset counts the stream's own bytes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::charset::Charset;
use super::convert::{Converter, DecodeErrorPolicy};
use super::lines::{Flush, LineSettings, LineSplitter};
use super::multiline::Multiline;
use crate::config::{self, Validator};
use crate::event::{Batch, MAX_EVENT_BYTES, Span};
use crate::lifecycle::Monitor;

/// How a source that reads a pipe makes events of it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StreamSettings {
    #[serde(rename = "*lines")]
    pub(crate) lines: LineSettings,
    /// Converts each event from `charset` to this character set. If unset, the bytes pass unchanged,
    /// but unexpected UTF-16 with a byte order mark becomes UTF-8.
    #[schemars(with = "Option<String>")]
    output_charset: Option<Charset>,
    /// What a conversion does with bytes that are not valid in `charset`.
    #[serde(default)]
    decode_error_policy: DecodeErrorPolicy,
    /// Joins lines into records, such as a stack trace.
    pub(crate) multiline: Option<Multiline>,
}

impl StreamSettings {
    pub(crate) fn framing(&self) -> Framing {
        Framing {
            lines: self.lines.clone(),
            output: self.output_charset.clone().map(|charset| (charset, self.decode_error_policy)),
            multiline: self.multiline.clone(),
        }
    }
}

/// All that decides where a stream's events begin and what their bodies are.
#[derive(Clone, Debug)]
pub(crate) struct Framing {
    pub(crate) lines: LineSettings,
    pub(crate) output: Option<(Charset, DecodeErrorPolicy)>,
    pub(crate) multiline: Option<Multiline>,
}

impl Framing {
    /// Lines as they are, with the default limit.
    pub(crate) fn of_lines() -> Self {
        let lines = config::defaults(&[("charset", "UTF-8")]);
        Self { lines, output: None, multiline: None }
    }

    pub(crate) fn validate(&self, validator: &mut Validator<'_>) {
        self.lines.validate(validator);
        if let Some(multiline) = &self.multiline {
            multiline.validate(validator);
        }
    }

    pub(crate) fn framer(&self) -> Framer {
        let mut lines = self.lines.clone();
        let converter = Converter::new(&self.lines.charset, self.output.as_ref());
        if converter.converts_all() {
            // Conversion can turn one byte into four, and the result must still fit in an event.
            lines.max_line_length.0 = lines.max_line_length.0.min(MAX_EVENT_BYTES as u64 / 4);
        }
        let mut splitter = lines.splitter();
        splitter.records = self.multiline.as_ref().and_then(Multiline::grouper);
        Framer { lines, splitter, converter, offset: 0 }
    }
}

/// Events, and where they lie in their stream.
#[derive(Debug, Default)]
pub(crate) struct Frames {
    pub(crate) batch: Batch,
    /// The offset of each event.
    pub(crate) starts: Vec<u64>,
    /// The offset of the event that will follow.
    pub(crate) end: u64,
}

#[derive(Debug)]
pub(crate) struct Framer {
    lines: LineSettings,
    splitter: LineSplitter,
    converter: Converter,
    /// Where the splitter's buffer starts in the stream.
    offset: u64,
}

impl Framer {
    /// Keeps the next read to about `bytes`.
    pub(crate) fn limit_read(&mut self, bytes: usize) {
        self.splitter.limit_read(bytes);
    }

    /// The buffer to append to, with spare capacity for the next read.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        self.splitter.buffer()
    }

    pub(crate) fn split(&mut self, flush: Flush) -> Batch {
        self.take(flush, |_, _| {})
    }

    /// Like [`split`](Self::split), with the events' offsets.
    pub(crate) fn split_frames(&mut self, flush: Flush) -> Frames {
        let mut starts = Vec::new();
        let mut end = self.offset;
        let batch = self.take(flush, |spans, length| {
            starts.extend(spans.iter().map(|span| end + span.range().start as u64));
            end += length as u64;
        });
        self.offset = end;
        Frames { batch, starts, end }
    }

    /// Keeps every offset from falling between a CR and its LF, for a stream that resumes at one.
    /// A line that ends at a lone CR then waits for the next byte.
    pub(crate) fn keep_crlf_whole(&mut self) {
        self.splitter.keeps_crlf_whole = true;
    }

    /// `observe` sees where the events lie in the buffer, and how many bytes they use up.
    fn take(&mut self, flush: Flush, observe: impl FnOnce(&[Span], usize)) -> Batch {
        let batch = self.splitter.take(flush, observe);
        self.converter.convert(batch, self.splitter.charset())
    }

    /// How long the open record may wait for its next line, if there is one.
    pub(crate) fn record_timeout(&self) -> Option<Duration> {
        let records = self.splitter.records.as_ref();
        records.filter(|records| records.is_open()).map(|records| records.timeout)
    }

    /// Counts and reports what was too long or did not convert.
    pub(crate) fn report(&mut self, monitor: &Monitor) {
        self.lines.report_long(self.splitter.take_long_lines(), monitor);
        if let Some(records) = &mut self.splitter.records {
            records.report(monitor);
        }
        self.converter.report(monitor);
    }
}

#[cfg(feature = "tail")]
impl Framer {
    /// Continues at the event at `offset`, and prepares to read about `expected_bytes`. `head` is
    /// the stream's first bytes, and `pieces` is how many pieces of that event's line were already
    /// sent. Returns the offset to read from.
    pub(crate) fn resume(
        &mut self,
        head: &[u8],
        offset: u64,
        pieces: u64,
        expected_bytes: u64,
    ) -> u64 {
        self.keep_crlf_whole();
        self.splitter.resume((offset > 0).then_some(head), pieces, expected_bytes);
        // A reader that took UTF-16LE for bytes has left its offset between the two bytes of an LF.
        self.offset = offset.next_multiple_of(self.splitter.charset().unit_bytes() as u64);
        self.offset
    }

    /// Reads until there are events, or gives none at the end of the input. No event extends past
    /// the offset `cut`. `read` appends up to a given number of bytes from an offset, and returns
    /// how many it appended.
    pub(crate) fn pull(
        &mut self,
        mut read: impl FnMut(&mut Vec<u8>, u64, usize) -> std::io::Result<usize>,
        cut: Option<u64>,
        mut at_end: impl FnMut(&Self) -> Flush,
    ) -> std::io::Result<Frames> {
        loop {
            let at = self.offset + self.splitter.held() as u64;
            let buffer = self.splitter.buffer();
            let room = (buffer.capacity() - buffer.len()) as u64;
            let limit = cut.map_or(room, |cut| room.min(cut - at));
            let count = read(buffer, at, limit as usize)?;
            let flush = match count {
                _ if cut == Some(at + count as u64) => Flush::Cut,
                0 => at_end(self),
                _ => Flush::Nothing,
            };
            let frames = self.split_frames(flush);
            if count == 0 || !frames.batch.is_empty() {
                return Ok(frames);
            }
        }
    }
}
