//! The `netcat` and `netcatudp` sources.

use std::net::SocketAddr;
use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::datagrams::{DatagramFormat, HostNames, SenderText, receive};
use super::{
    Protocol, Source, SourceContext, put_unanswered, require_ascii_lines, serve, settings_at,
};
use crate::codec::{Charset, LineEnd, LineEnds, set_piece};
use crate::config::{Build, ByteSize, Validator};
use crate::event::{Batch, BatchBuilder, BoxError};
use crate::net::{Address, Bound, ClientReader, Connection, Datagrams, Listen};

/// Makes an event of each line that TCP clients send.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Netcat {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    /// The longest line, in characters with its LF. A longer one ends the connection.
    #[serde_inline_default(ByteSize::new(1 << 20))]
    max_line_length: ByteSize,
    /// Answers `OK` for each line once it is committed.
    #[serde_inline_default(true)]
    ack_every_event: bool,
    /// The character set of the lines, which become UTF-8. By default bytes pass unchanged.
    #[serde(default)]
    #[schemars(with = "String")]
    encoding: Charset,
    /// What ends a line.
    #[serde(default, alias = "lineEnd")]
    line_end: LineEnd,
}

impl Netcat {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Sets whether each line is answered with `OK`. By default it is.
    #[must_use]
    pub fn acknowledge(self, ack_every_event: bool) -> Self {
        Self { ack_every_event, ..self }
    }

    /// Sets what ends a line.
    #[must_use]
    pub fn line_end(self, line_end: LineEnd) -> Self {
        Self { line_end, ..self }
    }

    /// Takes the complete lines out of what has been read, and says whether it stopped at one that is too
    /// long. The first `searched` bytes are known to hold no line end, and `last_end` is the
    /// byte of the latest one.
    fn split(
        &self,
        reader: &mut ClientReader,
        searched: usize,
        last_end: &mut u8,
        is_stopping: bool,
    ) -> (Batch, bool) {
        let limit = self.max_line_length.0 as usize;
        let bytes = reader.bytes();
        let mut start = 0;
        let fits = |line: &[u8]| {
            line.len() < limit || String::from_utf8_lossy(line).chars().count() < limit
        };
        let ends = LineEnds::of(&bytes[searched..], self.line_end);
        let capacity = if ends.count() == 0 { 0 } else { bytes.len() - ends.count() };
        let mut batch = BatchBuilder::with_capacity(ends.count(), capacity);
        let lines = ends.visit(|at| {
            let line = self.encoding.to_utf8(&bytes[start..searched + at]);
            if !fits(&line) {
                return ControlFlow::Break(());
            }
            if !completes_crlf(last_end, &line, bytes[searched + at]) {
                batch.push(&line);
            }
            start = searched + at + 1;
            ControlFlow::Continue(())
        });
        let rest = &bytes[start..];
        // No character has more than four bytes.
        let mut is_too_long = lines.is_break() || rest.len() / 4 >= limit;
        // A stop may have cut the last line. Its client sends it again if it misses the `OK`.
        let will_be_resent = is_stopping && self.ack_every_event;
        if !is_too_long && !rest.is_empty() && reader.has_ended_cleanly() && !will_be_resent {
            let last = self.encoding.to_utf8(rest);
            is_too_long = !fits(&last);
            if !is_too_long {
                let headers = batch.push(&last);
                if is_stopping {
                    set_piece(headers, 1, true);
                }
            }
        }
        reader.consume_all_but(rest.len());
        (batch.finish(), is_too_long)
    }

    async fn take_lines(
        &self,
        reader: &mut ClientReader,
        context: &SourceContext,
    ) -> Result<(), BoxError> {
        let mut can_reply = true;
        let mut last_end = 0;
        while !reader.has_ended() {
            let searched = reader.bytes().len();
            reader.fill().await;
            let (batch, is_too_long) =
                self.split(reader, searched, &mut last_end, context.is_stopping());
            // Boxed, so that an idle connection is small.
            if !self.ack_every_event {
                Box::pin(put_unanswered(batch, context)).await;
            } else if let lines @ 1.. = batch.len() {
                let mut receipt = Box::pin(context.sender.put(batch)).await?;
                reader.release_permit();
                receipt.committed().await?;
                // A failed reply does not end the reading: a client that has closed may still have
                // lines on their way.
                can_reply = can_reply && reader.reply(&b"OK\n".repeat(lines)).await.is_ok();
            }
            if is_too_long {
                let limit = self.max_line_length.0;
                let problem = "Event exceeds the maximum length";
                return Err(format!("{problem} ({limit} chars, including newline)").into());
            }
        }
        Ok(reader.failure().map_or(Ok(()), Err)?)
    }
}

/// Whether `end` is only the LF after a CR that has ended the line before. It becomes `last_end`.
fn completes_crlf(last_end: &mut u8, line: &[u8], end: u8) -> bool {
    [std::mem::replace(last_end, end), end] == *b"\r\n" && line.is_empty()
}

impl Protocol for Netcat {
    async fn handle(&self, client: Connection, context: &SourceContext) -> Result<(), BoxError> {
        let mut reader = client.into_reader();
        let outcome = self.take_lines(&mut reader, context).await;
        let failure = outcome.as_ref().err().map(|error| format!("FAILED: {error}\n"));
        Box::pin(reader.close(failure.unwrap_or_default().as_bytes())).await;
        outcome
    }
}

impl Build<Source> for Netcat {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        self.listen.address.require("bind", validator);
        require_ascii_lines(&self.encoding, "encoding", validator);
        serve(self.listen.listener(&[self.port], validator), self)
    }
}

/// Makes an event of each line in the datagrams that it receives.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetcatUdp {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*address")]
    address: Address,
    /// The name of a header that holds the sender, as `/10.0.0.1:5140`.
    #[serde(alias = "remoteAddressHeader")]
    remote_address: Option<String>,
    /// What ends a line.
    #[serde(default)]
    line_end: LineEnd,
}

impl NetcatUdp {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Sets what ends a line.
    #[must_use]
    pub fn line_end(self, line_end: LineEnd) -> Self {
        Self { line_end, ..self }
    }

    /// Tells where the source listens, once it does.
    pub fn bound(&self) -> Bound {
        self.address.bound.clone()
    }
}

impl DatagramFormat for NetcatUdp {
    fn push(
        &self,
        datagrams: &Datagrams,
        _: &HostNames,
        batch: &mut BatchBuilder,
        _: &SourceContext,
    ) {
        let mut sender = SenderText::new();
        for (bytes, peer) in datagrams.iter() {
            let mut push = |line: &[u8]| {
                let mut headers = batch.push(line);
                if let Some(name) = &self.remote_address {
                    headers.append(name, sender.of(peer, format_args!("/{peer}")));
                }
            };
            let (mut start, mut last_end) = (0, 0);
            let _ = LineEnds::of(bytes, self.line_end).visit(|end| {
                if !completes_crlf(&mut last_end, &bytes[start..end], bytes[end]) {
                    push(&bytes[start..end]);
                }
                start = end + 1;
                ControlFlow::<()>::Continue(())
            });
            if start < bytes.len() || bytes.is_empty() {
                push(&bytes[start..]);
            }
        }
    }
}

impl Build<Source> for NetcatUdp {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        receive(self.address.clone(), self.port, self, validator)
    }
}
