//! The `logger` sink.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Sink, SinkOptions};
use crate::codec::{JavaMap, Printable};
use crate::event::{Batch, BoxError, EventRef};

const ROW_BYTES: usize = 16;

/// Logs each event at the level INFO, with the start of its body as a hex dump.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Logger {
    /// How much of each body is shown.
    #[serde_inline_default(ROW_BYTES)]
    max_bytes_to_log: usize,
}

impl Logger {
    /// A logger that shows this many bytes of each body.
    pub fn new(max_bytes_to_log: usize) -> Self {
        Self { max_bytes_to_log }
    }
}

impl Sink for Logger {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        for event in batch.iter() {
            tracing::info!("{}", Dump { event, max_bytes: self.max_bytes_to_log });
        }
        Ok(())
    }

    fn options(&self) -> SinkOptions {
        // Logging is slow, and a stop is noticed between writes.
        SinkOptions::new().batch_size(1000)
    }
}

/// Formats an event as Flume's logger sink does.
struct Dump<'a> {
    event: EventRef<'a>,
    max_bytes: usize,
}

impl Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers = JavaMap(self.event).to_string();
        write!(f, "Event: {{ headers:{} body:", Printable(headers.as_bytes()))?;
        let body = self.event.body();
        for (index, row) in body[..body.len().min(self.max_bytes)].chunks(ROW_BYTES).enumerate() {
            if index > 0 {
                write!(f, "\n{:08X}", index * ROW_BYTES)?;
            }
            f.write_str(&dump_row(row))?;
        }
        f.write_str(" }")
    }
}

/// One row of a hex dump: the bytes in hex, and then as ASCII with a dot for each unprintable one.
fn dump_row(row: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble)]);
    let mut text = String::with_capacity(4 * ROW_BYTES + 1);
    text.extend(row.iter().flat_map(|byte| [' ', digit(byte >> 4), digit(byte & 0xF)]));
    text.extend(std::iter::repeat_n(' ', 3 * (ROW_BYTES - row.len()) + 1));
    text.extend(
        row.iter().map(|&byte| if (0x20..0x7F).contains(&byte) { byte.into() } else { '.' }),
    );
    text
}
