//! Reads an Avro container file. Each event is a record's own bytes, which decoding and encoding
//! it again would not preserve.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use apache_avro::rabin::Rabin;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{Codec, Reader, Schema};

use super::SchemaType;
use super::content::Input;
use crate::codec::Frames;
use crate::event::{BatchBuilder, BoxError, MAX_EVENT_BYTES};

const HEADER: &str = r#"{"type": "map", "values": "bytes"}"#;

pub(super) struct Container {
    input: Input,
    schema: Schema,
    codec: Codec,
    sync: [u8; 16],
    /// The header that names the schema.
    schema_header: (&'static str, String),
    block: Vec<u8>,
    /// How much of the block is used, and how many records are left in it.
    used: usize,
    left: u64,
    /// The number of the next record.
    number: u64,
}

fn value(schema: &Schema, input: &mut impl Read) -> Result<Value, BoxError> {
    Ok(GenericDatumReader::builder(schema).build()?.read_value(input)?)
}

fn array<const N: usize>(input: &mut Input) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

impl Container {
    pub(super) fn open(input: Input, schema_type: SchemaType) -> io::Result<Self> {
        Self::read_header(input, schema_type).map_err(io::Error::other)
    }

    /// The records from number `from` on, ending at `cut` at the latest. None at the end.
    pub(super) fn next(&mut self, from: u64, cut: Option<u64>) -> io::Result<Frames> {
        self.read_records(from, cut).map_err(io::Error::other)
    }

    fn read_header(mut input: Input, schema_type: SchemaType) -> Result<Self, BoxError> {
        if &array(&mut input)? != b"Obj\x01" {
            return Err("it is not an Avro container file".into());
        }
        let metadata = value(&Schema::parse_str(HEADER)?, &mut input)?;
        let text = |name: &str| match &metadata {
            Value::Map(entries) => match entries.get(name)? {
                Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
                _ => None,
            },
            _ => None,
        };
        let literal = text("avro.schema").ok_or("it has no schema")?;
        let schema = Schema::parse_str(literal)?;
        let codec = text("avro.codec").unwrap_or("null");
        let codec = codec.parse().map_err(|_| format!("the codec {codec:?} is not supported"))?;
        let schema_header = match schema_type {
            SchemaType::Hash => {
                ("flume.avro.schema.hash", schema.fingerprint::<Rabin>().to_string())
            }
            SchemaType::Literal => ("flume.avro.schema.literal", literal.to_owned()),
        };
        let sync = array(&mut input)?;
        let block = Vec::new();
        Ok(Self { input, schema, codec, sync, schema_header, block, used: 0, left: 0, number: 0 })
    }

    fn read_block(&mut self) -> Result<(), BoxError> {
        let mut long = || match value(&Schema::Long, &mut self.input)? {
            Value::Long(number @ 0..) => Ok::<_, BoxError>(number.unsigned_abs()),
            _ => Err("a block has a negative size".into()),
        };
        let records = long()?;
        let size = long()?;
        self.block.clear();
        (&mut self.input).take(size.min(MAX_EVENT_BYTES as u64)).read_to_end(&mut self.block)?;
        if array(&mut self.input)? != self.sync {
            return Err("a block is damaged or too large".into());
        }
        self.used = 0;
        self.left = records;
        Ok(self.codec.decompress(&mut self.block)?)
    }

    fn read_records(&mut self, from: u64, cut: Option<u64>) -> Result<Frames, BoxError> {
        let mut builder = BatchBuilder::default();
        while builder.is_empty() && (self.left > 0 || !self.input.fill_buf()?.is_empty()) {
            if self.left == 0 {
                self.read_block()?;
            }
            let reader = GenericDatumReader::builder(&self.schema).build()?;
            while self.left > 0 && !builder.is_full() && Some(self.number) != cut {
                let mut rest = &self.block[self.used..];
                reader.read_value(&mut rest)?;
                let end = self.block.len() - rest.len();
                if self.number >= from {
                    builder.push(&self.block[self.used..end]);
                }
                self.used = end;
                self.left -= 1;
                self.number += 1;
            }
        }
        let mut batch = builder.finish();
        batch.set_header(self.schema_header.0, &self.schema_header.1);
        Ok(Frames { batch, starts: (from..self.number).collect(), end: self.number })
    }
}

/// The file that Flume was reading, and how far it had come, if the file has not changed since.
pub(super) fn flume_progress(tracker: &Path) -> Option<(String, Metadata, u64)> {
    let reader = Reader::new(File::open(tracker).ok()?).ok()?;
    let path = String::from_utf8(reader.user_metadata().get("file")?.clone()).ok()?;
    let Value::Record(fields) = reader.map_while(Result::ok).last()? else { return None };
    let [(_, Value::Long(offset))] = fields[..] else { return None };
    let file = fs::metadata(&path).ok()?;
    let tracker = fs::metadata(tracker).ok()?;
    let offset = u64::try_from(offset).ok().filter(|&offset| offset <= file.len())?;
    (file.modified().ok().max(file.created().ok()) <= tracker.modified().ok())
        .then_some((path, file, offset))
}
