//! Avro's binary encoding, and Flume's event in it.

pub(crate) mod container;
pub(crate) mod datum;
pub(crate) mod rpc;
pub(crate) mod schema_check;
