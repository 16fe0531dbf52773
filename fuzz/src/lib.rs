//! The network decoders, compiled from their own files because flumix keeps them private.
//!
//! Run one with `cargo fuzz run syslog`, `avro`, `thrift` or `http`.

#![allow(dead_code, unused_imports, reason = "only the decoders are called")]

#[path = "../../src/event/mod.rs"]
mod event;

#[path = "../../src/pattern"]
mod pattern {
    pub(crate) mod local_time;
}

#[path = "../../src/codec"]
mod codec {
    pub(crate) mod avro {
        pub(crate) mod datum;
        pub(crate) mod rpc;
    }
    mod assembler;
    pub(crate) mod http;
    pub(crate) mod invariants;
    pub(crate) mod rpc;
    mod serializer {
        pub(crate) mod json;
    }
    pub(crate) mod syslog;
    pub(crate) mod thrift;

    use self::serializer::json::write_json_fields;
}

macro_rules! targets {
    ($($name:ident)*) => {$(
        pub fn $name(bytes: &[u8]) {
            codec::invariants::$name(bytes);
        }
    )*};
}

targets!(avro http syslog thrift);
