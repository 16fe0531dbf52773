//! The `netcat` and `netcatudp` sources.

use std::io::Write;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::datagrams::{Datagram, DatagramFormat, receive};
use super::{
    Protocol, Source, SourceContext, put_unanswered, require_ascii_lines, serve, settings_at,
};
use crate::codec::Charset;
use crate::config::{Build, ByteSize, Review};
use crate::event::{BatchBuilder, BoxError};
use crate::net::{Address, Bound, Connection, Inbox, Listen};

/// Makes an event of each line that TCP clients send.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Netcat {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    listen: Listen,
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
}

listens!(Netcat);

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

    /// Moves the whole lines into `batch`. `searched` bytes are known to hold no LF.
    fn split(
        &self,
        inbox: &mut Inbox,
        searched: usize,
        batch: &mut BatchBuilder,
    ) -> Result<(), BoxError> {
        let (limit, bytes, mut start) = (self.max_line_length.0 as usize, inbox.bytes(), 0);
        let too_long = || {
            format!("Event exceeds the maximum length ({limit} chars, including newline)").into()
        };
        let ends = memchr::memchr_iter(b'\n', &bytes[searched..]).map(|end| searched + end);
        let is_open = bytes.last().is_some_and(|last| *last != b'\n');
        for end in ends.chain((inbox.has_ended_well() && is_open).then_some(bytes.len())) {
            let line = self.encoding.to_utf8(&bytes[start..end]);
            if line.len() >= limit && String::from_utf8_lossy(&line).chars().count() >= limit {
                return Err(too_long());
            }
            batch.push(&line);
            start = end + 1;
        }
        let unread = bytes.len().saturating_sub(start);
        inbox.keep(unread);
        // No character has more than four bytes.
        if unread / 4 >= limit { Err(too_long()) } else { Ok(()) }
    }

    async fn take_lines(&self, inbox: &mut Inbox, context: &SourceContext) -> Result<(), BoxError> {
        let mut is_heard = true;
        while !inbox.has_ended() {
            let searched = inbox.bytes().len();
            inbox.fill().await;
            let mut batch = BatchBuilder::with_capacity(0, inbox.bytes().len() - searched);
            let split = self.split(inbox, searched, &mut batch);
            if !self.ack_every_event {
                put_unanswered(batch.finish(), context).await;
            } else if let lines @ 1.. = batch.len() {
                context.sender.send_batch(batch.finish()).await?;
                // A client that has stopped listening may still have lines on their way.
                is_heard = is_heard && inbox.reply(&b"OK\n".repeat(lines)).await.is_ok();
            }
            split?;
        }
        Ok(inbox.failure().map_or(Ok(()), Err)?)
    }
}

impl Protocol for Netcat {
    async fn converse(&self, client: Connection, context: &SourceContext) -> Result<(), BoxError> {
        let mut inbox = client.into_inbox();
        let outcome = self.take_lines(&mut inbox, context).await;
        let failure = outcome.as_ref().err().map(|error| format!("FAILED: {error}\n"));
        inbox.close(failure.unwrap_or_default().as_bytes()).await;
        outcome
    }
}

impl Build<Source> for Netcat {
    fn build(self, review: &mut Review<'_>) -> Source {
        self.listen.address.require("bind", review);
        require_ascii_lines(&self.encoding, "encoding", review);
        serve(self.listen.listener(&[self.port], review), self)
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
}

impl NetcatUdp {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Tells where the source listens, once it does.
    pub fn bound(&self) -> Bound {
        self.address.bound.clone()
    }
}

impl DatagramFormat for NetcatUdp {
    fn push(
        &self,
        Datagram { bytes, peer, .. }: Datagram<'_>,
        batch: &mut BatchBuilder,
        _: &SourceContext,
    ) {
        let mut text = std::io::Cursor::new([0; 64]);
        let header = self.remote_address.as_ref().and_then(|name| {
            write!(text, "/{peer}").ok()?;
            Some((name, str::from_utf8(&text.get_ref()[..text.position() as usize]).ok()?))
        });
        for line in bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|byte| *byte == b'\n') {
            batch
                .push(line)
                .append_all(header.map(|(name, peer)| (name.as_str(), peer)).into_iter());
        }
    }
}

impl Build<Source> for NetcatUdp {
    fn build(self, review: &mut Review<'_>) -> Source {
        receive(self.address.clone(), self.port, self, review)
    }
}
