//! The `avro` source.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rpc::{RequestLimits, Rpc};
use super::{Source, serve, settings_at};
use crate::codec::avro::rpc::Server;
use crate::config::{Build, Validator};
use crate::net::{Compression, IpFilter, Listen};

/// Receives events over Flume's Avro RPC, from an `avro` sink or a Flume client.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Avro {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "*listen")]
    pub(crate) listen: Listen,
    #[serde(rename = "*requests")]
    requests: RequestLimits,
    /// The compression, which must be that of the clients.
    #[serde(default, rename = "compression-type")]
    compression: Compression,
    /// Applies `ipFilterRules`.
    #[serde(default)]
    ip_filter: bool,
    /// Rules such as `allow:ip:10.1.*,allow:name:localhost,deny:ip:*`. The first that matches
    /// decides, and a client that matches none is allowed.
    #[schemars(with = "Option<String>")]
    ip_filter_rules: Option<IpFilter>,
    /// No effect: one thread serves all clients.
    #[serde(rename = "threads")]
    _threads: Option<u32>,
}

impl Avro {
    /// Listens on `address`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        settings_at(address)
    }

    /// Expects the clients to compress with deflate.
    #[must_use]
    pub fn deflate(self) -> Self {
        Self { compression: Compression::Deflate, ..self }
    }
}

impl Build<Source> for Avro {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        self.listen.address.require("bind", validator);
        match (self.ip_filter, &self.ip_filter_rules) {
            (true, None) => _ = validator.error("ipFilter", "this needs `ipFilterRules`"),
            (false, Some(_)) => {
                validator
                    .switched_off("ipFilterRules", &["ipFilter"], "the rules are off")
                    .help("set `ipFilter = true`");
            }
            _ => {}
        }
        let mut listener = self.listen.listener(&[self.port], validator);
        // Replies are a few bytes each.
        listener.deflate = self.compression.at_level(1);
        listener.filter = self.ip_filter_rules.filter(|_| self.ip_filter);
        let responder = Server::new(self.requests.max_size());
        serve(listener, Rpc { responder, requests: self.requests })
    }
}
