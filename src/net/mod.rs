//! What the network sources and sinks share: listening, connecting, TLS and limits.
//!
//! ```
//! use flumix::{Agent, channel::Memory, sink::Null, source::Netcat};
//!
//! # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
//! let source = Netcat::new(([127, 0, 0, 1], 0));
//! let bound = source.bound();
//! let agent = Agent::builder()
//!     .source("lines", source, "queue")
//!     .channel("queue", Memory::new())
//!     .sink("discard", Null::default(), "queue")
//!     .start()
//!     .await?;
//! assert_ne!(bound.address().await.port(), 0);
//! # Ok(()) }
//! ```

mod batch_sizer;
mod budget;
mod client_reader;
mod connect;
mod descriptors;
mod dial;
mod filter;
mod layers;
mod listen;
mod proxy;
mod read_limiter;
mod socket;
mod tls;
mod udp;
#[cfg(feature = "http")]
pub(crate) mod web;

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::batch_sizer::BatchSizer;
pub use self::budget::Limits;
#[cfg(feature = "http")]
pub(crate) use self::budget::{Budget, OverBudget, Reservation, STALL_TIMEOUT};
pub(crate) use self::client_reader::ClientReader;
pub(crate) use self::dial::Dialer;
#[cfg(feature = "avro")]
pub(crate) use self::filter::IpFilter;
#[cfg(feature = "avro")]
pub(crate) use self::layers::Compression;
pub use self::listen::Bound;
pub(crate) use self::listen::{Address, Connection, Listen, Listener};
#[cfg(feature = "http")]
pub(crate) use self::proxy::Proxy;
pub use self::tls::Tls;
#[cfg(feature = "kafka")]
pub(crate) use self::tls::{global as global_tls_setting, stores::Store};
pub(crate) use self::udp::Datagrams;
pub use crate::codec::thrift::ThriftProtocol;
use crate::event::BoxError;

/// A connection with whatever encrypts or compresses it.
pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Runs an async probe of `check --live` to its end, on the current thread.
fn run_probe<T>(probe: impl AsyncFnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(probe())
}

/// A setting that `Debug` does not show.
#[derive(Clone, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[cfg_attr(not(any(feature = "http", feature = "tls")), expect(dead_code))]
pub(crate) struct Secret(pub(crate) String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}
