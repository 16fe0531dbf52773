//! Bytes to events and back. Nothing here does I/O.

#[cfg(feature = "avro")]
pub(crate) mod avro;
mod charset;
mod lines;
mod serializer;
#[cfg(test)]
mod tests;
mod text;

#[cfg(feature = "java-regex")]
pub(crate) use self::charset::Charset;
pub(crate) use self::lines::LineSettings;
pub use self::serializer::Serializer;
pub(crate) use self::serializer::{Encoder, write_json_fields};
pub(crate) use self::text::{JavaMap, Printable};
