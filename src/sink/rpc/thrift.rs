//! The `thrift` sink.

use schemars::JsonSchema;
use serde::Deserialize;

use super::PeerSettings;
use crate::config::{Build, Validator};
use crate::net::ThriftProtocol;
use crate::sink::BoxSink;

/// The largest frame that Thrift's libraries take by default.
const MAX_FRAME: usize = 16_384_000;

/// Sends events to a `thrift` source of flumix or Flume.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Thrift {
    #[serde(rename = "*peer")]
    pub(crate) peer: PeerSettings,
    /// The encoding, which must be that of the source.
    #[serde(default)]
    protocol: ThriftProtocol,
    /// Not supported: `true` is refused.
    #[serde(default)]
    kerberos: bool,
}

impl Thrift {
    /// Sets the encoding. By default it is compact.
    #[must_use]
    pub fn protocol(self, protocol: ThriftProtocol) -> Self {
        Self { protocol, ..self }
    }
}

impl Build<BoxSink> for Thrift {
    fn build(self, validator: &mut Validator<'_>) -> BoxSink {
        if self.kerberos {
            validator.error("kerberos", "flumix has no Kerberos").help("use TLS with a `keystore`");
        }
        let mut sink = self.peer.into_sink(self.protocol, MAX_FRAME, validator);
        // Thrift has no handshake in which a peer could say that it keeps calls in order.
        sink.limits.max_calls_ordered = sink.limits.max_calls_unordered;
        sink.dialer.probe(validator);
        BoxSink::new(sink)
    }
}
