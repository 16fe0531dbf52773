//! Connects a sink to its peer.

use std::fmt;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::layers::{self, Deflate};
use super::proxy::{self, Proxy};
use super::tls::Connector;
use super::{Stream, Tls, connect, run_probe, socket};
use crate::config::Validator;
use crate::event::BoxError;
use crate::lifecycle::Monitor;
use crate::metrics::{CONNECTIONS_CREATED, CONNECTIONS_FAILED};

/// The most that is added to the runner's pause, so that a fleet does not come back all at once.
const JITTER_MILLIS: u64 = 500;
/// How long a probe waits for a server to reject the client's certificate. In TLS 1.3 the rejection
/// comes after the handshake.
const REJECTION_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Dialer {
    host: String,
    port: u16,
    timeout: Duration,
    tls: Tls,
    /// The TLS config. It is dropped after a failed connection, so that the stores are read again.
    connector: Option<Connector>,
    pub(crate) deflate: Option<Deflate>,
    pub(crate) deflate_next_to_socket: bool,
    /// The proxy to connect to. With TLS it is asked for a tunnel; without, it gets the requests.
    pub(crate) proxy: Option<Proxy>,
    has_opened: bool,
}

impl Dialer {
    pub(crate) fn new(
        (host, port): (&str, u16),
        timeout: Duration,
        tls: &Tls,
        validator: &mut Validator<'_>,
    ) -> Self {
        Self {
            host: host.trim().trim_matches(['[', ']']).to_owned(),
            port,
            timeout,
            tls: tls.for_client(validator),
            connector: None,
            deflate: None,
            deflate_next_to_socket: true,
            proxy: None,
            has_opened: false,
        }
    }

    /// Waits a random time, unless the sink opens for the first time.
    pub(crate) async fn jitter(&mut self) {
        if std::mem::replace(&mut self.has_opened, true) {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..JITTER_MILLIS))).await;
        }
    }

    /// Adds a probe for `check --live`, which connects, finishes the TLS handshake and sends
    /// nothing.
    pub(crate) fn probe(&self, validator: &mut Validator<'_>) {
        let mut dialer = self.clone();
        let probe = async move || {
            let mut stream = dialer.dial().await?;
            if dialer.tls.ssl
                && let Ok(Err(error)) = timeout(REJECTION_WAIT, stream.read_u8()).await
            {
                return Err(format!("{dialer} hung up after the TLS handshake: {error}").into());
            }
            let _ = stream.shutdown().await;
            Ok(format!("connected to {dialer}{}", if dialer.tls.ssl { " with TLS" } else { "" }))
        };
        validator.probe("", move || run_probe(probe));
    }

    pub(crate) async fn connect(&mut self, monitor: &Monitor) -> Result<Stream, BoxError> {
        let outcome = self.dial().await;
        let counter = if outcome.is_ok() { CONNECTIONS_CREATED } else { CONNECTIONS_FAILED };
        monitor.counter(counter).increment();
        outcome
    }

    /// Resolves the name anew, and connects to the first of its addresses that answers.
    async fn dial(&mut self) -> Result<Stream, BoxError> {
        let connector = self.connector.take().map_or_else(|| self.tls.connector(), Ok)?;
        let connect = async {
            let next_hop = match &self.proxy {
                Some(proxy) => (proxy.host.as_str(), proxy.port),
                None => (self.host.as_str(), self.port),
            };
            let mut tcp = connect::to_any(lookup_host(next_hop).await?).await?;
            socket::configure(&tcp)?;
            if self.proxy.is_some() && self.tls.ssl {
                proxy::tunnel(&mut tcp, &self.host, self.port).await?;
            }
            let secure = async |stream| connector.connect(&self.host, stream).await;
            layers::stack(Box::new(tcp), self.deflate, self.deflate_next_to_socket, secure).await
        };
        let outcome = timeout(self.timeout, connect).await;
        let outcome = outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        self.connector = outcome.is_ok().then_some(connector);
        outcome.map_err(|error| format!("cannot connect to {self}: {error}").into())
    }
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)?;
        match &self.proxy {
            Some(Proxy { host, port }) => write!(f, " through the proxy {host}:{port}"),
            None => Ok(()),
        }
    }
}
