//! The sources that listen on a socket. Each has its settings, and a handler for one client.

#[cfg(feature = "avro")]
mod avro;
mod datagrams;
#[cfg(feature = "http")]
mod http;
mod netcat;
mod rpc;
mod syslog;
mod syslog_format;
mod thrift;

use std::net::SocketAddr;
use std::sync::Arc;

use serde::de::DeserializeOwned;

#[cfg(feature = "avro")]
pub use self::avro::Avro;
#[cfg(feature = "http")]
pub use self::http::{Http, HttpEndpoint, HttpHandler};
pub use self::netcat::{Netcat, NetcatUdp};
pub use self::syslog::{MultiportSyslogTcp, SyslogTcp, SyslogUdp};
pub use self::thrift::Thrift;
use super::{Call, EventDrivenSource, Source, SourceContext};
use crate::codec::Charset;
use crate::config::{self, Validator};
use crate::event::{Batch, BoxError, Token};
use crate::net::{Connection, Listener};

/// The default settings of a source at `address`.
fn settings_at<T: DeserializeOwned>(address: impl Into<SocketAddr>) -> T {
    let address = address.into();
    config::defaults(&[("bind", &address.ip().to_string()), ("port", &address.port().to_string())])
}

/// What a TCP source does with each client.
trait Protocol: Send + Sync + 'static {
    async fn handle(&self, client: Connection, context: &SourceContext) -> Result<(), BoxError>;
}

struct Server<P> {
    listener: Listener,
    protocol: Arc<P>,
}

fn serve(listener: Listener, protocol: impl Protocol) -> Source {
    Source::event_driven(Server { listener, protocol: Arc::new(protocol) })
}

impl<P: Protocol> EventDrivenSource for Server<P> {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        let protocol = self.protocol.clone();
        let for_clients = context.clone();
        let handle = async move |client| protocol.handle(client, &for_clients).await;
        Box::pin(
            async move { self.listener.serve(&context.monitor, &context.stopping, handle).await },
        )
    }
}

/// Puts events whose sender gets no answer. It waits for room but not for the commit.
async fn put_unanswered(batch: Batch, context: &SourceContext) {
    context.sender.feed(batch, Token::default()).await;
}

/// Lines are found before they are decoded, so an LF must be one byte.
fn require_ascii_lines(charset: &Charset, key: &str, validator: &mut Validator<'_>) {
    if *charset.to_utf8(b"\n") != *b"\n" {
        validator.error(key, "this source cannot read UTF-16").help("have the clients send UTF-8");
    }
}
