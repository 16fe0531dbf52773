//! The `avro` sink.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::PeerSettings;
use crate::codec::avro::rpc::Client;
use crate::config::{Build, Validator};
use crate::net::Compression;
use crate::sink::BoxSink;

/// Sends events to an `avro` source of flumix or Flume.
#[serde_inline_default]
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Avro {
    #[serde(rename = "*peer")]
    pub(crate) peer: PeerSettings,
    /// The compression, which must be that of the source.
    #[serde(default)]
    compression_type: Compression,
    /// From 0 (none) to 9 (smallest).
    #[serde_inline_default(6)]
    compression_level: u8,
    /// With TLS and deflate, compresses the events and not TLS's records, which gains nothing.
    /// Flume 1.9 needs this and 1.11 cannot read it. A flumix source takes either.
    #[serde(default)]
    compress_before_tls: bool,
    /// No effect: the sink has one thread.
    #[serde(rename = "maxIoWorkers")]
    _workers: Option<u32>,
}

impl Avro {
    /// Compresses with deflate, at a level from 0 to 9.
    #[must_use]
    pub fn deflate(self, compression_level: u8) -> Self {
        Self { compression_type: Compression::Deflate, compression_level, ..self }
    }
}

impl Build<BoxSink> for Avro {
    fn build(self, validator: &mut Validator<'_>) -> BoxSink {
        if self.compression_level > 9 {
            validator.error("compression-level", "the levels are 0 to 9");
        }
        let mut sink = self.peer.into_sink(Client::default(), 32 << 20, validator);
        sink.dialer.deflate = self.compression_type.at_level(self.compression_level);
        sink.dialer.deflate_next_to_socket = !self.compress_before_tls;
        sink.dialer.probe(validator);
        BoxSink::new(sink)
    }
}
