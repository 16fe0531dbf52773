//! Decodes bytes into events, and encodes events as bytes. Nothing here does I/O.

pub(crate) mod assembler;
#[cfg(feature = "avro")]
pub(crate) mod avro;
mod charset;
mod compress;
mod convert;
mod framer;
#[cfg(any(feature = "http", feature = "tail"))]
pub(crate) mod gzip;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(test)]
mod invariants;
mod json_events;
mod json_fields;
mod line_ends;
mod lines;
mod multiline;
pub(crate) mod rpc;
mod sequence_file;
mod serializer;
pub(crate) mod syslog;
#[cfg(test)]
mod tests;
mod text;
pub(crate) mod thrift;

#[cfg(feature = "tail")]
pub(crate) use self::charset::MAX_MARK_BYTES;
pub(crate) use self::charset::{Charset, may_become_mark};
pub use self::compress::Codec;
#[cfg(feature = "tail")]
pub(crate) use self::convert::DecodeErrorPolicy;
pub(crate) use self::framer::{Framer, Frames, Framing, StreamSettings};
pub(crate) use self::json_events::JsonEvents;
pub(crate) use self::json_fields::{JsonFields, MAX_PATHS, is_json};
pub use self::line_ends::LineEnd;
pub(crate) use self::line_ends::LineEnds;
pub(crate) use self::lines::{Flush, is_continued, set_piece};
#[cfg(feature = "tail")]
pub(crate) use self::lines::{LineSettings, pieces_sent};
pub use self::multiline::Multiline;
pub(crate) use self::sequence_file::{SequenceFile, ValueClass};
pub use self::serializer::Serializer;
pub(crate) use self::serializer::{Encoder, write_json_fields};
pub(crate) use self::text::{JavaMap, Printable};
