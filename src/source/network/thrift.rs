//! The `thrift` source.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rpc::{RequestLimits, Rpc};
use super::{Source, serve, settings_at};
use crate::codec::thrift::{Server, ThriftProtocol};
use crate::config::{Build, Validator};
use crate::net::Listen;

/// Receives events over Flume's Thrift RPC, from a `thrift` sink or any generated client.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Thrift {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    #[serde(rename = "*requests")]
    requests: RequestLimits,
    /// The encoding, which must be that of the clients.
    #[serde(default)]
    protocol: ThriftProtocol,
    /// Not supported: `true` is refused.
    #[serde(default)]
    kerberos: bool,
    /// No effect: one thread serves all clients.
    #[serde(rename = "threads")]
    _threads: Option<u32>,
}

impl Thrift {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Sets the encoding. By default it is compact.
    #[must_use]
    pub fn protocol(self, protocol: ThriftProtocol) -> Self {
        Self { protocol, ..self }
    }
}

impl Build<Source> for Thrift {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        self.listen.address.require("bind", validator);
        if self.kerberos {
            validator
                .error("kerberos", "flumix has no Kerberos")
                .help("use TLS with `client-auth`");
        }
        let responder = Server::new(self.protocol, self.requests.max_size());
        let listener = self.listen.listener(&[self.port], validator);
        serve(listener, Rpc { responder, requests: self.requests })
    }
}
