//! The `netcat` and `netcatudp` sources.

use std::net::SocketAddr;
use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::datagrams::{DatagramFormat, HostNames, SenderText, receive};
use super::{Protocol, Source, SourceContext, put_unanswered, serve, settings_at};
use crate::codec::{Charset, LineEnd, LineEnds, may_become_mark, set_piece};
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
    /// The character set of the lines, which become UTF-8. By default bytes pass unchanged. A byte
    /// order mark at the start of a connection outranks it.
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
    /// long. The first `searched` bytes are known to hold no whole line end. `cutter` is made once the
    /// connection's first bytes have shown whether they are a byte order mark.
    fn split(
        &self,
        reader: &mut ClientReader,
        searched: usize,
        cutter: &mut Option<LineCutter>,
        is_stopping: bool,
    ) -> (Batch, bool) {
        let limit = self.max_line_length.0 as usize;
        let bytes = reader.bytes();
        let mut start = 0;
        let cutter = match cutter {
            Some(cutter) => cutter,
            None if may_become_mark(bytes) && !reader.has_ended() => {
                reader.consume_all_but(bytes.len());
                return (Batch::default(), false);
            }
            None => {
                let new;
                (new, start) = LineCutter::new(&self.encoding, bytes);
                cutter.insert(new)
            }
        };
        // In UTF-16, the first byte of a line end may have come with the read before.
        let searched = searched.saturating_sub(1);
        let fits = |line: &[u8]| {
            line.len() < limit || String::from_utf8_lossy(line).chars().count() < limit
        };
        let ends = LineEnds::of(&bytes[searched..], self.line_end);
        let capacity = if ends.count() == 0 { 0 } else { bytes.len() - ends.count() };
        let mut batch = BatchBuilder::with_capacity(ends.count(), capacity);
        let lines = cutter.cut(bytes, &mut start, searched, ends, |line| {
            if !fits(line) {
                return ControlFlow::Break(());
            }
            batch.push(line);
            ControlFlow::Continue(())
        });
        let rest = &bytes[start..];
        // No character has more than four bytes.
        let mut is_too_long = lines.is_break() || rest.len() / 4 >= limit;
        // A stop may have cut the last line. Its client sends it again if it misses the `OK`.
        let will_be_resent = is_stopping && self.ack_every_event;
        if !is_too_long && !rest.is_empty() && reader.has_ended_cleanly() && !will_be_resent {
            let last = cutter.charset.to_utf8(rest);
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
        let mut cutter = None;
        while !reader.has_ended() {
            let searched = reader.bytes().len();
            reader.fill().await;
            let (batch, is_too_long) =
                self.split(reader, searched, &mut cutter, context.is_stopping());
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

/// Cuts the bytes of one connection or datagram into lines, which it gives as UTF-8.
struct LineCutter {
    charset: Charset,
    /// Whether the latest line ended at a CR, so that an LF right after it ends none.
    follows_cr: bool,
}

impl LineCutter {
    /// A cutter for the input that begins with `head`, and the length of its byte order mark.
    fn new(expected: &Charset, head: &[u8]) -> (Self, usize) {
        let (charset, mark) = expected.of_stream(head);
        (Self { charset, follows_cr: false }, mark)
    }

    /// Calls `take` with each line from `start` on until it breaks, and moves `start` past the
    /// others. `ends` are those of `bytes[searched..]`.
    #[inline(always)]
    fn cut(
        &mut self,
        bytes: &[u8],
        start: &mut usize,
        searched: usize,
        ends: LineEnds<'_>,
        mut take: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        ends.visit(|at| {
            let byte = bytes[searched + at];
            let end = self.charset.ascii_at(bytes, searched + at).filter(|end| end.start >= *start);
            let Some(end) = end else { return ControlFlow::Continue(()) };
            let line = self.charset.to_utf8(&bytes[*start..end.start]);
            let followed_cr = std::mem::replace(&mut self.follows_cr, byte == b'\r');
            match (&*line, byte) {
                ([], b'\n') if followed_cr => {}
                ([line @ .., b'\r'], b'\n') | (line, _) => take(line)?,
            }
            *start = end.end;
            ControlFlow::Continue(())
        })
    }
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
        let utf8 = Charset::default();
        for (bytes, peer) in datagrams.iter() {
            let mut push = |line: &[u8]| {
                let mut headers = batch.push(line);
                if let Some(name) = &self.remote_address {
                    headers.append(name, sender.of(peer, format_args!("/{peer}")));
                }
            };
            let (mut cutter, mark) = LineCutter::new(&utf8, bytes);
            let mut start = mark;
            let _ = cutter.cut(bytes, &mut start, 0, LineEnds::of(bytes, self.line_end), |line| {
                push(line);
                ControlFlow::Continue(())
            });
            if start < bytes.len() || start == mark {
                push(&cutter.charset.to_utf8(&bytes[start..]));
            }
        }
    }
}

impl Build<Source> for NetcatUdp {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        receive(self.address.clone(), self.port, self, validator)
    }
}
