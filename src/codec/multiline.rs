//! Joins lines into records. A record is a range of the read buffer, so nothing is copied
//! unless it has CRs to drop.

use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::charset::Charset;
use crate::config::{self, ByteSize, Millis, Validator};
use crate::event::{Batch, BatchBuilder, MAX_EVENT_BYTES};
use crate::lifecycle::Monitor;
use crate::metrics::RECORDS_SPLIT;
#[cfg(feature = "java-regex")]
use crate::pattern::Pattern;

/// Which lines belong together as one event. A CRLF inside a record becomes an LF.
///
/// Patterns are Java regular expressions that may match anywhere in the line. They need the
/// `java-regex` feature, and are checked when the agent is built.
///
/// ```
/// use flumix::source::{Exec, Multiline};
///
/// let server = Exec::shell("java -jar server.jar").multiline(Multiline::starting_at(r"^\d{4}-"));
/// ```
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Multiline {
    /// A line in which this Java regular expression is found starts a record, and any other line
    /// continues one.
    start_pattern: Option<String>,
    /// In place of `startPattern`: a line in which this is found continues a record, and any other
    /// line starts one.
    continue_pattern: Option<String>,
    /// How long a record waits for its next line.
    #[serde_inline_default(Millis::new(1000))]
    timeout: Millis,
    /// The longest record. The line that would pass this starts another event.
    #[serde_inline_default(ByteSize::new(1 << 20))]
    max_length: ByteSize,
}

impl Multiline {
    /// A record starts at each line in which `pattern` is found.
    pub fn starting_at(pattern: impl Into<String>) -> Self {
        Self { start_pattern: Some(pattern.into()), ..config::defaults(&[("timeout", "1s")]) }
    }

    /// A record goes on through the lines in which `pattern` is found.
    pub fn continued_by(pattern: impl Into<String>) -> Self {
        Self {
            start_pattern: None,
            continue_pattern: Some(pattern.into()),
            ..Self::starting_at("")
        }
    }

    /// Sets how long a record waits for its next line. The default is a second.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Millis(timeout), ..self }
    }

    /// Sets the longest record, in bytes. The default is 1 MiB.
    #[must_use]
    pub fn max_length(self, bytes: u64) -> Self {
        Self { max_length: ByteSize(bytes), ..self }
    }

    pub(super) fn validate(&self, validator: &mut Validator<'_>) {
        if let Some((key, message)) = self.pattern().err() {
            validator.error(key, message);
        }
        if !(1..=MAX_EVENT_BYTES as u64 / 4).contains(&self.max_length.0) {
            let message = format!("must be from 1 byte to {} MiB", MAX_EVENT_BYTES >> 22);
            validator.error("multiline.maxLength", message);
        }
    }

    fn pattern(&self) -> Result<Pattern, (&'static str, String)> {
        let (key, text) = match (&self.start_pattern, &self.continue_pattern) {
            (Some(text), None) => ("multiline.startPattern", text),
            (None, Some(text)) => ("multiline.continuePattern", text),
            _ => {
                return Err(("multiline", "set either `startPattern` or `continuePattern`".into()));
            }
        };
        Pattern::new(text).map_err(|error| (key, error.to_string()))
    }

    /// `None` if validation has refused the settings.
    pub(super) fn grouper(&self) -> Option<Grouper> {
        Some(Grouper {
            pattern: self.pattern().ok()?,
            match_continues: self.continue_pattern.is_some(),
            timeout: self.timeout.0.min(Duration::from_secs(u32::MAX.into())),
            max_length: self.max_length.0 as usize,
            has_crlf: false,
            text: String::new(),
            open: None,
            splits: 0,
        })
    }
}

#[derive(Debug)]
pub(super) struct Grouper {
    pattern: Pattern,
    match_continues: bool,
    pub(super) timeout: Duration,
    max_length: usize,
    /// Whether a record that has not left yet may have a CRLF inside.
    has_crlf: bool,
    /// The latest line, if it had to be decoded for the pattern.
    text: String,
    /// The record that may get more lines.
    open: Option<Range<usize>>,
    splits: usize,
}

impl Grouper {
    /// Adds the next line. If that starts a new record, gives the record before it.
    pub(super) fn add(
        &mut self,
        buffer: &[u8],
        line: Range<usize>,
        charset: &Charset,
    ) -> Option<Range<usize>> {
        if let Some(Range { start, end }) = self.open
            && self.continues(&buffer[line.clone()], charset)
        {
            if line.end - start <= self.max_length {
                self.has_crlf |= line.start - end > charset.unit_bytes();
                self.open = Some(start..line.end);
                return None;
            }
            self.splits += 1;
        }
        self.open.replace(line)
    }

    pub(super) fn close(&mut self) -> Option<Range<usize>> {
        self.open.take()
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Shifts the open record to offset 0, for a buffer that drops the bytes before it. Gives its
    /// old offset.
    pub(super) fn move_to_front(&mut self) -> Option<usize> {
        let open = self.open.as_mut()?;
        Some(std::mem::replace(open, 0..open.len()).start)
    }

    /// Makes an LF of each CRLF inside the records that have just been closed.
    pub(super) fn drop_inner_crs(&mut self, records: Batch, charset: &Charset) -> Batch {
        if !self.has_crlf {
            return records;
        }
        self.has_crlf = self.is_open();
        let mut crlf = Vec::new();
        charset.encode("\r\n", &mut crlf);
        let finder = memchr::memmem::Finder::new(&crlf);
        let unit = charset.unit_bytes();
        let mut cleaned = BatchBuilder::with_capacity(records.len(), records.size());
        for record in records.iter() {
            let write = |body: &mut Vec<u8>| {
                let mut start = 0;
                for cr in finder.find_iter(record.body()).filter(|at| at % unit == 0) {
                    body.extend_from_slice(&record.body()[start..cr]);
                    start = cr + unit;
                }
                body.extend_from_slice(&record.body()[start..]);
            };
            cleaned.push_with(write).append_all(record.headers());
        }
        cleaned.finish()
    }

    /// Counts and reports the records that were too long since the last call.
    pub(super) fn report(&mut self, monitor: &Monitor) {
        if let splits @ 1.. = std::mem::take(&mut self.splits) {
            let message = format_args!("split a record of more than {} bytes", self.max_length);
            monitor.report(RECORDS_SPLIT, splits, message);
        }
    }

    /// Whether a line continues the open record. One on which the pattern exceeds its budget does
    /// not.
    fn continues(&mut self, bytes: &[u8], charset: &Charset) -> bool {
        let mut line = bytes;
        if !charset.is_utf8() {
            charset.decode(line, Some(char::REPLACEMENT_CHARACTER), &mut self.text);
            line = self.text.as_bytes();
        }
        self.pattern.is_match(line).is_ok_and(|found| found == self.match_continues)
    }
}

/// Stands in for the engine that this build lacks.
#[cfg(not(feature = "java-regex"))]
#[derive(Debug)]
enum Pattern {}

#[cfg(not(feature = "java-regex"))]
impl Pattern {
    fn new(_: &str) -> Result<Self, &'static str> {
        Err("this build lacks the `java-regex` feature")
    }

    fn is_match(&self, _: &[u8]) -> Result<bool, ()> {
        match *self {}
    }
}
