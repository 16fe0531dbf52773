//! The `stdin` source.

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::line_reader::{LineReader, Waiting};
use super::{Call, EventDrivenSource, LineEnd, Multiline, Source, SourceContext};
use crate::codec::{Flush, StreamSettings};
use crate::config::{self, Build, Validator};
use crate::event::Token;
use crate::process::Output;

/// Held by the source that reads, since two would each get parts of lines.
static READER: Mutex<()> = Mutex::const_new(());

/// Makes an event of each line on the agent's own standard input, and ends with it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Stdin {
    #[serde(rename = "*stream")]
    stream: StreamSettings,
}

impl Stdin {
    /// Reads lines that end at LF or CRLF.
    pub fn new() -> Self {
        config::defaults(&[("lineEnd", "lf")])
    }

    /// Sets what ends a line.
    #[must_use]
    pub fn line_end(mut self, line_end: LineEnd) -> Self {
        self.stream.lines.line_end = line_end;
        self
    }

    /// Joins lines into records, such as a stack trace.
    #[must_use]
    pub fn multiline(mut self, multiline: Multiline) -> Self {
        self.stream.multiline = Some(multiline);
        self
    }
}

impl Default for Stdin {
    fn default() -> Self {
        Self::new()
    }
}

impl Build<Source> for Stdin {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        let framing = self.stream.framing();
        framing.validate(validator);
        Source::event_driven(self).framed_by(framing)
    }
}

impl EventDrivenSource for Stdin {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let _reader = READER.try_lock().map_err(|_| "another source is reading stdin")?;
            let input = Output::stdin().map_err(|error| format!("cannot read stdin: {error}"))?;
            let mut reader = LineReader::new(input, self.stream.framing().framer());
            context.monitor.recover();
            loop {
                let flush = reader.fill(&context.stopping, &context.monitor).await;
                let lines = reader.framer.split(flush);
                reader.framer.report(&context.monitor);
                let _waiting = Waiting::begin();
                context.sender.feed(lines, Token::default()).await;
                if flush == Flush::All {
                    return Ok(());
                }
            }
        })
    }
}
