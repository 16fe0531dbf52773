//! Writes Avro's object container files, for any schema.

use std::io;

use apache_avro::Codec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::datum::{write_bytes, write_long};
use crate::config::ByteSize;

/// The schema of [`write_event`](super::datum::write_event)'s records.
pub(crate) const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},"#,
    r#"{"name":"body","type":"bytes"}]}"#
);
const SYNC_INTERVAL: ByteSize = ByteSize::new(2_048_000);

/// How the blocks of an Avro file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AvroCodec {
    /// Not at all.
    #[default]
    Null,
    /// With deflate.
    Deflate,
    /// With Snappy.
    Snappy,
    /// With bzip2.
    Bzip2,
    /// With Zstandard.
    Zstandard,
}

#[serde_inline_default]
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ContainerSettings {
    /// The size, before compression, at which a block ends. One also ends with each batch.
    #[serde_inline_default(SYNC_INTERVAL)]
    sync_interval_bytes: ByteSize,
    /// How blocks are compressed.
    #[serde(default)]
    compression_codec: AvroCodec,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct BodySettings {
    #[serde(rename = "*container")]
    container: ContainerSettings,
    /// A local or `hdfs://` file with the schema of events that have no
    /// `flume.avro.schema.literal` header.
    #[serde(rename = "schemaURL")]
    pub(crate) schema_url: Option<String>,
}

impl BodySettings {
    pub(crate) fn container(&self, schema: &str) -> Container {
        Container::new(schema, self.container)
    }
}

impl ContainerSettings {
    pub(crate) fn new(compression_codec: AvroCodec) -> Self {
        Self { sync_interval_bytes: SYNC_INTERVAL, compression_codec }
    }
}

/// Encodes one Avro container file.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    /// The file's header. It is empty once it has been written.
    header: Vec<u8>,
    marker: [u8; 16],
    codec: Codec,
    block_size: u64,
    block: Vec<u8>,
}

impl Container {
    pub(crate) fn new(schema: &str, settings: ContainerSettings) -> Self {
        let codec = match settings.compression_codec {
            AvroCodec::Null => Codec::Null,
            AvroCodec::Deflate => Codec::Deflate(Default::default()),
            AvroCodec::Snappy => Codec::Snappy,
            AvroCodec::Bzip2 => Codec::Bzip2(Default::default()),
            AvroCodec::Zstandard => Codec::Zstandard(Default::default()),
        };
        let mut header = b"Obj\x01".to_vec();
        let marker = fastrand::u128(..).to_le_bytes();
        write_long(&mut header, 2);
        for text in ["avro.schema", schema, "avro.codec", codec.into()] {
            write_bytes(&mut header, text.as_bytes());
        }
        write_long(&mut header, 0);
        header.extend(marker);
        Self {
            header,
            marker,
            codec,
            block_size: settings.sync_interval_bytes.0,
            block: Vec::new(),
        }
    }

    /// Appends whole blocks to `out`, after the header if these are the first.
    pub(crate) fn append<T>(
        &mut self,
        out: &mut Vec<u8>,
        records: impl Iterator<Item = T>,
        mut write_datum: impl FnMut(&mut Vec<u8>, T),
    ) -> io::Result<()> {
        out.append(&mut self.header);
        let mut records = records.peekable();
        let mut count = 0;
        self.block.clear();
        while let Some(record) = records.next() {
            write_datum(&mut self.block, record);
            count += 1;
            if self.block.len() as u64 >= self.block_size || records.peek().is_none() {
                self.codec.compress(&mut self.block).map_err(io::Error::other)?;
                write_long(out, std::mem::take(&mut count));
                write_bytes(out, &self.block);
                out.extend(self.marker);
                self.block.clear();
            }
        }
        Ok(())
    }
}
