//! Hadoop's SequenceFile, version 6, with a time as each key and a body as each value.

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Codec;

/// Written in place of a record's length, to say that a sync marker follows.
const SYNC_ESCAPE: [u8; 4] = [0xFF; 4];
const KEY_LENGTH: u8 = 8;

/// The Java class of a SequenceFile's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum ValueClass {
    /// `BytesWritable`.
    #[default]
    Writable,
    /// `Text`.
    Text,
}

/// Encodes one SequenceFile. The file is valid after any whole [`append`](Self::append).
#[derive(Clone, Debug)]
pub(crate) struct SequenceFile {
    values: ValueClass,
    /// Compresses blocks of records.
    codec: Option<Codec>,
    marker: [u8; 16],
    begun: bool,
}

impl SequenceFile {
    pub(crate) fn new(values: ValueClass, codec: Option<Codec>) -> Self {
        Self { values, codec, marker: fastrand::u128(..).to_le_bytes(), begun: false }
    }

    /// Appends records to `out`, after the header if these are the first.
    pub(crate) fn append<'a>(
        &mut self,
        out: &mut Vec<u8>,
        records: impl ExactSizeIterator<Item = (i64, &'a [u8])>,
    ) -> io::Result<()> {
        self.write_header(out);
        let count = records.len();
        let Some(codec) = self.codec else {
            for (key, body) in records {
                let start = out.len();
                out.extend([0, 0, 0, 0, 0, 0, 0, KEY_LENGTH]);
                out.extend(key.to_be_bytes());
                let length = u32::from(KEY_LENGTH) + self.write_value(out, body) as u32;
                out[start..start + 4].copy_from_slice(&length.to_be_bytes());
            }
            self.write_marker(out);
            return Ok(());
        };
        let mut keys = Vec::new();
        let mut value_lengths = Vec::new();
        let mut values = Vec::new();
        for (key, body) in records {
            keys.extend(key.to_be_bytes());
            write_number(&mut value_lengths, self.write_value(&mut values, body));
        }
        self.write_marker(out);
        write_number(out, count);
        for column in [vec![KEY_LENGTH; count], keys, value_lengths, values] {
            let mut compressed = Vec::new();
            codec.compress(&column, &mut compressed)?;
            write_text(out, &compressed);
        }
        Ok(())
    }

    /// Appends the header, unless that has been done.
    pub(crate) fn write_header(&mut self, out: &mut Vec<u8>) {
        if std::mem::replace(&mut self.begun, true) {
            return;
        }
        out.extend(b"SEQ\x06");
        write_text(out, b"org.apache.hadoop.io.LongWritable");
        match self.values {
            ValueClass::Writable => write_text(out, b"org.apache.hadoop.io.BytesWritable"),
            ValueClass::Text => write_text(out, b"org.apache.hadoop.io.Text"),
        }
        // Two flags: whether the file is compressed, and whether in blocks.
        out.extend([u8::from(self.codec.is_some()); 2]);
        if let Some(codec) = self.codec {
            write_text(out, codec.class().as_bytes());
        }
        // No metadata.
        out.extend(0_u32.to_be_bytes());
        out.extend(self.marker);
    }

    fn write_marker(&self, out: &mut Vec<u8>) {
        out.extend(SYNC_ESCAPE);
        out.extend(self.marker);
    }

    /// Returns the number of bytes that it wrote.
    fn write_value(&self, out: &mut Vec<u8>, body: &[u8]) -> usize {
        let start = out.len();
        match self.values {
            ValueClass::Writable => out.extend((body.len() as u32).to_be_bytes()),
            ValueClass::Text => write_number(out, body.len()),
        }
        out.extend_from_slice(body);
        out.len() - start
    }
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    write_number(out, text.len());
    out.extend_from_slice(text);
}

/// Hadoop's variable-length integer: one byte up to 127, else a byte that tells how many follow.
fn write_number(out: &mut Vec<u8>, number: usize) {
    let bytes = number.to_be_bytes();
    let digits = &bytes[(number | 1).leading_zeros() as usize / 8..];
    if number > 127 {
        out.push(0x90 - digits.len() as u8);
    }
    out.extend_from_slice(digits);
}
