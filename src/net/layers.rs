//! TLS and compression around a socket.

use std::io;

use super::Stream;

/// Whether a stream is compressed. Both ends must agree.
#[cfg(feature = "avro")]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    #[default]
    None,
    Deflate,
}

/// Puts a layer around a stream, at a level of compression.
type Wrap = fn(Stream, u8) -> Stream;

/// One zlib stream in each direction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deflate {
    wrap: Wrap,
    level: u8,
}

#[cfg(feature = "avro")]
impl Compression {
    pub(crate) fn at_level(self, level: u8) -> Option<Deflate> {
        use async_compression::Level;
        use async_compression::tokio::{bufread::ZlibDecoder, write::ZlibEncoder};
        let wrap: Wrap = |stream, level| {
            let (reader, writer) = tokio::io::split(stream);
            let reader = ZlibDecoder::new(tokio::io::BufReader::new(reader));
            let writer = ZlibEncoder::with_quality(writer, Level::Precise(level.into()));
            Box::new(tokio::io::join(reader, writer))
        };
        (self == Self::Deflate).then_some(Deflate { wrap, level })
    }
}

/// Wraps the stream in TLS, which `secure` sets up, and in `deflate`. Flume 1.11 compresses the TLS
/// records, so its deflate layer is `next_to_socket`. Flume 1.9 compresses first and then encrypts.
pub(super) async fn stack(
    stream: Stream,
    deflate: Option<Deflate>,
    next_to_socket: bool,
    secure: impl AsyncFnOnce(Stream) -> io::Result<Stream>,
) -> io::Result<Stream> {
    match deflate {
        None => secure(stream).await,
        Some(Deflate { wrap, level }) if next_to_socket => secure(wrap(stream, level)).await,
        Some(Deflate { wrap, level }) => Ok(wrap(secure(stream).await?, level)),
    }
}
