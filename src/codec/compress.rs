//! Compression as Hadoop's codecs frame it.

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One of Hadoop's compression codecs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Codec {
    /// `.gz`.
    #[serde(alias = "GzipCodec", alias = "org.apache.hadoop.io.compress.GzipCodec")]
    Gzip,
    /// `.bz2`.
    #[serde(alias = "BZip2Codec", alias = "org.apache.hadoop.io.compress.BZip2Codec")]
    Bzip2,
    /// `.deflate`, which is zlib's format.
    #[serde(alias = "DeflateCodec", alias = "org.apache.hadoop.io.compress.DeflateCodec")]
    #[serde(alias = "DefaultCodec", alias = "org.apache.hadoop.io.compress.DefaultCodec")]
    #[serde(alias = "default")]
    Deflate,
    /// `.snappy`, in Hadoop's blocks.
    #[serde(alias = "SnappyCodec", alias = "org.apache.hadoop.io.compress.SnappyCodec")]
    Snappy,
    /// `.lz4`, in Hadoop's blocks.
    #[serde(alias = "Lz4Codec", alias = "org.apache.hadoop.io.compress.Lz4Codec")]
    Lz4,
    /// `.zst`.
    #[serde(alias = "ZStandardCodec", alias = "org.apache.hadoop.io.compress.ZStandardCodec")]
    #[serde(alias = "zstd")]
    Zstandard,
}

impl Codec {
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Deflate => ".deflate",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
            Self::Zstandard => ".zst",
        }
    }

    pub(super) fn class(self) -> String {
        let name = match self {
            Self::Gzip => "Gzip",
            Self::Bzip2 => "BZip2",
            Self::Deflate => "Deflate",
            Self::Snappy => "Snappy",
            Self::Lz4 => "Lz4",
            Self::Zstandard => "ZStandard",
        };
        format!("org.apache.hadoop.io.compress.{name}Codec")
    }

    /// Appends `bytes` as one complete compressed stream. Readers treat concatenated streams as
    /// one.
    #[cfg(feature = "compression")]
    pub(crate) fn compress(self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        use std::io::Read;

        use flate2::bufread::{GzEncoder, ZlibEncoder};

        match self {
            Self::Gzip => GzEncoder::new(bytes, Default::default()).read_to_end(out).map(drop),
            Self::Deflate => ZlibEncoder::new(bytes, Default::default()).read_to_end(out).map(drop),
            Self::Bzip2 => {
                // bzip2's level is its block size in 100 kB, and a larger block than needed only
                // costs memory and time. Its first pass can make the input a quarter longer, and a
                // block keeps some bytes free.
                let block = bytes.len() + bytes.len() / 4 + 100;
                let level = bzip2::Compression::new((block / 100_000 + 1).min(9) as u32);
                bzip2::bufread::BzEncoder::new(bytes, level).read_to_end(out).map(drop)
            }
            Self::Snappy => {
                let mut encoder = snap::raw::Encoder::new();
                in_blocks(bytes, out, |block| Ok(encoder.compress_vec(block)?))
            }
            Self::Lz4 => in_blocks(bytes, out, |block| Ok(lz4_flex::block::compress(block))),
            Self::Zstandard => zstd::bulk::compress(bytes, 0).map(|frame| out.extend(frame)),
        }
    }

    #[cfg(not(feature = "compression"))]
    pub(crate) fn compress(self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Compresses in Hadoop's block format: each block is its plain length, its compressed length and
/// its bytes.
#[cfg(feature = "compression")]
fn in_blocks(
    bytes: &[u8],
    out: &mut Vec<u8>,
    mut compress: impl FnMut(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    /// Hadoop reads a block into a buffer of 256 KiB, even one that compression has made larger.
    const BLOCK: usize = 192 << 10;

    for block in bytes.chunks(BLOCK) {
        let compressed = compress(block)?;
        out.extend((block.len() as u32).to_be_bytes());
        out.extend((compressed.len() as u32).to_be_bytes());
        out.extend(compressed);
    }
    Ok(())
}
