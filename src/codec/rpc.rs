//! What Flume's Avro and Thrift services have in common: `append` and `appendBatch`, each answered
//! with a status.

use crate::event::{Batch, BatchBuilder};

/// The most events in one request.
pub(crate) const MAX_EVENTS: usize = 1 << 20;
/// The most headers that one event from outside may have.
pub(crate) const MAX_HEADERS: usize = 1024;

/// An error that ends a connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RpcError {
    #[error("a frame is over {0} bytes, or the ends differ in protocol, TLS or compression")]
    TooLarge(usize),
    #[error("malformed message: {0}")]
    Malformed(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Append,
    AppendBatch,
}

impl Method {
    pub(crate) fn named(name: &[u8]) -> Result<Self, RpcError> {
        let mut methods = [Self::Append, Self::AppendBatch].into_iter();
        methods.find(|method| method.name() == name).ok_or(RpcError::Malformed("no such method"))
    }

    pub(crate) fn name(self) -> &'static [u8] {
        match self {
            Self::Append => b"append",
            Self::AppendBatch => b"appendBatch",
        }
    }
}

/// A request that waits for its reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) serial: u32,
    /// `None` for a request that is only a handshake.
    pub(crate) method: Option<Method>,
    /// The handshake response that the reply begins with, if any.
    pub(crate) handshake: Vec<u8>,
}

/// The server's answer to one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    /// The serial number of the call. Flume answers pipelined calls in any order.
    pub(crate) serial: u32,
    pub(crate) stored: bool,
    /// The server's message, if it answered with an error in place of a status.
    pub(crate) error: Option<String>,
}

impl Reply {
    pub(super) fn status(serial: u32, stored: bool) -> Self {
        Self { serial, stored, error: None }
    }

    pub(super) fn error(serial: u32, message: &[u8]) -> Self {
        Self { serial, stored: false, error: Some(String::from_utf8_lossy(message).into_owned()) }
    }

    /// The limit that a flumix peer names when it refuses a call as [`RpcError::TooLarge`].
    /// The protocols have no field for it, so that message's first words must stay as they are.
    pub(crate) fn size_limit(&self) -> Option<usize> {
        let rest = self.error.as_ref()?.strip_prefix("a frame is over ")?;
        rest.split_once(" bytes")?.0.parse().ok()
    }
}

/// The server's side of one connection.
pub(crate) trait Responder {
    /// Takes a whole request off the front of `input`, if there is one, and adds its events to
    /// `batch`. After an error, some of them may have been added.
    fn request(
        &mut self,
        input: &mut &[u8],
        batch: &mut BatchBuilder,
    ) -> Result<Option<Call>, RpcError>;

    fn reply(&self, call: &Call, stored: bool, out: &mut Vec<u8>);

    /// Answers the request that was being read with an error.
    fn refuse(&self, reason: &str, out: &mut Vec<u8>);
}

/// The client's side of one connection. Calls are numbered from 1.
pub(crate) trait Requester {
    fn request(&self, serial: u32, batch: &Batch, out: &mut Vec<u8>);

    /// Takes a whole reply off the front of `input`, if there is one.
    fn reply(&mut self, input: &mut &[u8]) -> Result<Option<Reply>, RpcError>;

    /// Whether the server has said that it stores pipelined calls in order, and runs none behind a
    /// call that it has refused.
    fn server_keeps_order(&self) -> bool {
        false
    }
}

/// The largest reply, which may hold a protocol's text or a stack trace.
pub(super) const MAX_REPLY: usize = 1 << 20;

pub(super) fn u32_at(input: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*input.get(at..)?.first_chunk()?))
}

/// Writes the length of what `write` appends, and then that.
pub(super) fn length_prefixed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}
