//! The three syslog sources.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::datagrams::{DatagramFormat, HostNames, SenderText, receive};
use super::syslog_format::{CustomFormat, FormatSettings};
use super::{
    Protocol, Source, SourceContext, put_unanswered, require_ascii_lines, serve, settings_at,
};
use crate::codec::Charset;
use crate::codec::syslog::{Format, Frame, Framer, KeepFields, Message, Parser};
use crate::config::{self, Build, ByteSize, Validator};
use crate::event::{Batch, BatchBuilder, BoxError};
use crate::host;
use crate::metrics::MARKED;
use crate::net::{Address, Bound, ClientReader, Connection, Datagrams, Listen};
use crate::pattern::Zone;

/// How messages become events.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MessageSettings {
    /// What stays in the body: `none` (the default), `all`, or some of `priority`, `version`,
    /// `timestamp` and `hostname`.
    #[serde(default)]
    #[schemars(with = "Option<String>", !default)]
    keep_fields: KeepFields,
    /// The longest message over TCP. A longer one is delivered in pieces, which are marked.
    #[serde_inline_default(ByteSize::new(1 << 20))]
    event_size: ByteSize,
    /// The zone of timestamps that name none, such as `Europe/Oslo`. If unset, the machine's.
    #[schemars(with = "Option<String>")]
    time_zone: Option<Zone>,
    /// The name of a header that holds the sender's address.
    #[serde(rename = "clientIPHeader")]
    client_ip_header: Option<String>,
    /// The name of a header that holds the sender's host name.
    client_hostname_header: Option<String>,
    #[serde(rename = "*format")]
    format: FormatSettings,
}

impl MessageSettings {
    fn into_decoder(self, multiport: bool, validator: &mut Validator<'_>) -> SyslogDecoder {
        let custom = CustomFormat::new(&self.format, validator).map(Mutex::new);
        let zone = Zone::or_system(self.time_zone.as_ref());
        let format = Format { keep: self.keep_fields, zone, multiport };
        SyslogDecoder {
            format,
            custom,
            messages: self,
            port_header: None,
            charsets: Charsets::default(),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
struct Charsets {
    /// The character set of messages, which become UTF-8. By default bytes pass unchanged.
    #[serde(default, rename = "charset.default")]
    #[schemars(with = "String")]
    default: Charset,
    /// The character set for one port, as in `charset.port.10514 = GBK`.
    #[serde(default, rename = "charset.port")]
    #[schemars(with = "BTreeMap<String, String>")]
    by_port: BTreeMap<String, Charset>,
}

/// Turns syslog messages into events, for TCP and UDP alike.
struct SyslogDecoder {
    format: Format,
    /// The lock is never contended, since one thread serves all clients.
    custom: Option<Mutex<CustomFormat>>,
    messages: MessageSettings,
    port_header: Option<String>,
    charsets: Charsets,
}

fn report_marked(marked: usize, peer: SocketAddr, context: &SourceContext) {
    if marked > 0 {
        let message = format_args!("{peer} sent what is not syslog or is over `eventSize`");
        context.monitor.report(MARKED, marked, message);
    }
}

impl SyslogDecoder {
    #[inline]
    fn read_custom<'a>(&self, text: &'a [u8], now: Timestamp) -> Option<Message<'a>> {
        self.custom.as_ref()?.lock().read(text, &self.format.zone, now)
    }

    async fn headers_of(&self, peer: IpAddr, port: u16) -> Vec<(&str, String)> {
        let mut headers: Vec<(&str, String)> = Vec::new();
        if let Some(name) = &self.port_header {
            headers.push((name, port.to_string()));
        }
        if let Some(name) = &self.messages.client_ip_header {
            headers.push((name, peer.to_string()));
        }
        if let Some(name) = &self.messages.client_hostname_header {
            headers.push((name, host::reverse_lookup(peer).await));
        }
        headers
    }

    /// Parses the complete messages that have been read, and counts those marked as invalid or incomplete.
    /// The first `seen` bytes were already there at the last call.
    fn split(
        &self,
        reader: &mut ClientReader,
        seen: usize,
        framer: &mut Framer,
        charset: &Charset,
        is_stopping: bool,
    ) -> (Batch, usize) {
        let now = Timestamp::now();
        let mut input = reader.bytes();
        let mut parser = Parser::new(&self.format, now);
        let mut batch = Parser::builder_for(input.len(), &input[seen..]);
        let mut push = |frame: Frame<'_>| {
            let text = &*charset.to_utf8(frame.text);
            parser.push(Frame { text, ..frame }, self.read_custom(text, now), &mut batch);
        };
        while let Some(frame) = framer.next(&mut input, false) {
            push(frame);
        }
        // A last message without an LF is whole only if the client ended it.
        let is_whole = reader.has_ended_cleanly() && !is_stopping;
        while reader.has_ended()
            && let Some(frame) = framer.next(&mut input, true)
        {
            push(Frame { ends: frame.ends && is_whole, ..frame });
        }
        reader.consume_all_but(input.len());
        (batch.finish(), parser.marked)
    }
}

impl Protocol for SyslogDecoder {
    async fn handle(&self, client: Connection, context: &SourceContext) -> Result<(), BoxError> {
        let peer = client.peer;
        let port = client.port;
        let mut reader = client.into_reader();
        let headers = self.headers_of(peer.ip(), port).await;
        let charset =
            self.charsets.by_port.get(&port.to_string()).unwrap_or(&self.charsets.default);
        let mut framer = Framer::new(self.messages.event_size.0 as usize);
        loop {
            let seen = reader.bytes().len();
            reader.fill().await;
            let ended = reader.has_ended();
            let (mut batch, marked) =
                self.split(&mut reader, seen, &mut framer, charset, context.is_stopping());
            report_marked(marked, peer, context);
            for (name, value) in &headers {
                batch.set_header(name, value);
            }
            let put = async {
                tokio::select! {
                    biased;
                    () = put_unanswered(batch, context) => {}
                    never = reader.release_if_closed() => never,
                }
            };
            // Boxed, so that an idle connection is small.
            Box::pin(put).await;
            if ended {
                return Ok(reader.failure().map_or(Ok(()), Err)?);
            }
        }
    }
}

impl DatagramFormat for SyslogDecoder {
    fn push(
        &self,
        datagrams: &Datagrams,
        names: &HostNames,
        batch: &mut BatchBuilder,
        context: &SourceContext,
    ) {
        let now = Timestamp::now();
        let mut parser = Parser::new(&self.format, now);
        let mut address = SenderText::new();
        for (bytes, peer) in datagrams.iter() {
            let frame = Frame::whole(bytes);
            if let Some(mut headers) = parser.push(frame, self.read_custom(frame.text, now), batch)
            {
                if let Some(name) = &self.messages.client_ip_header {
                    headers.set(name, address.of(peer.ip(), peer.ip()));
                }
                if let Some(name) = &self.messages.client_hostname_header {
                    headers.set(name, names.get(&peer.ip()).map_or("", String::as_str));
                }
            }
            report_marked(std::mem::take(&mut parser.marked), peer, context);
        }
    }

    fn wants_names(&self) -> bool {
        self.messages.client_hostname_header.is_some()
    }
}

/// Receives syslog over TCP, framed by newlines, NULs or counts.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct SyslogTcp {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    #[serde(rename = "*messages")]
    messages: MessageSettings,
}

impl SyslogTcp {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Sets whether the body is the whole message, and not only what follows the host.
    #[must_use]
    pub fn keep_fields(mut self, all: bool) -> Self {
        self.messages.keep_fields = KeepFields::all(all);
        self
    }
}

impl Build<Source> for SyslogTcp {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        self.listen.address.require("host", validator);
        serve(
            self.listen.listener(&[self.port], validator),
            self.messages.into_decoder(false, validator),
        )
    }
}

/// Receives syslog over UDP, one message in each datagram.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct SyslogUdp {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*address")]
    address: Address,
    #[serde(rename = "*messages")]
    messages: MessageSettings,
}

impl SyslogUdp {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Tells where the source listens, once it does.
    pub fn bound(&self) -> Bound {
        self.address.bound.clone()
    }

    /// Sets whether the body is the whole message, and not only what follows the host.
    #[must_use]
    pub fn keep_fields(mut self, all: bool) -> Self {
        self.messages.keep_fields = KeepFields::all(all);
        self
    }
}

impl Build<Source> for SyslogUdp {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        let format = self.messages.into_decoder(false, validator);
        receive(self.address, self.port, format, validator)
    }
}

/// Receives syslog over TCP on several ports. It writes `Priority` and `Version` with capitals.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiportSyslogTcp {
    /// The ports to listen on.
    ports: Vec<u16>,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    #[serde(rename = "*messages")]
    messages: MessageSettings,
    /// The name of a header that holds the port.
    port_header: Option<String>,
    #[serde(rename = "*charsets")]
    charsets: Charsets,
    /// No effect: a put is whatever one read brought.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// No effect: one thread serves all clients.
    #[serde(rename = "numProcessors")]
    _processors: Option<u32>,
    /// No effect: reads follow the load.
    #[serde(rename = "readBufferBytes", alias = "readBufferSize")]
    _read_buffer: Option<ByteSize>,
}

impl MultiportSyslogTcp {
    /// Listens on each of `ports` at `address`.
    pub fn new(address: impl Into<IpAddr>, ports: impl IntoIterator<Item = u16>) -> Self {
        let source = config::defaults(&[("host", &address.into().to_string()), ("ports", "0")]);
        Self { ports: ports.into_iter().collect(), ..source }
    }

    /// Puts the port into a header of each event.
    #[must_use]
    pub fn port_header(self, name: impl Into<String>) -> Self {
        Self { port_header: Some(name.into()), ..self }
    }
}

impl Build<Source> for MultiportSyslogTcp {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        let Self { ports, listen, messages, port_header, charsets, .. } = self;
        if ports.is_empty() {
            validator.error("ports", "name at least one port");
        }
        require_ascii_lines(&charsets.default, "charset.default", validator);
        for (port, charset) in &charsets.by_port {
            require_ascii_lines(charset, &format!("charset.port.{port}"), validator);
        }
        let decoder =
            SyslogDecoder { port_header, charsets, ..messages.into_decoder(true, validator) };
        serve(listen.listener(&ports, validator), decoder)
    }
}
