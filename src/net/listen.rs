//! Binds ports, accepts within the limits, and gives each connection a task.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures::future::select_all;
use schemars::JsonSchema;
use serde::Deserialize;
use socket2::Type;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::client_reader::is_hang_up;
use super::filter::IpFilter;
use super::layers::{self, Deflate};
use super::read_limiter::ReadLimiter;
use super::socket::{self, Socket};
use super::tls::Acceptor;
use super::{ClientReader, Limits, Stream, Tls, descriptors, run_probe};
use crate::config::Validator;
use crate::event::BoxError;
use crate::host;
use crate::lifecycle::Monitor;
use crate::metrics::{CONNECTIONS_REFUSED, OPEN_CONNECTIONS, PANICS, PORT, TLS_RENEWAL_FAILURES};

const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a failed accept, whose usual cause is a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The first byte of a TLS handshake.
const TLS_HELLO: u8 = 0x16;

/// Tells where a source listens, which is the way to learn the port that 0 became.
///
/// A source that came from a config has its first port in the counter `port`.
#[derive(Clone, Debug, Default)]
pub struct Bound(watch::Sender<Vec<SocketAddr>>);

impl Bound {
    /// Waits until the source has bound its port, and gives the address.
    pub async fn address(&self) -> SocketAddr {
        self.addresses().await[0]
    }

    /// Like [`address`](Self::address), for a source with several ports.
    pub async fn addresses(&self) -> Vec<SocketAddr> {
        let _ = self.0.subscribe().wait_for(|addresses| !addresses.is_empty()).await;
        self.0.borrow().clone()
    }
}

/// The local address of a source.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct Address {
    /// The address or host name to listen on; `host` is another name for this key. `netcat`,
    /// `syslogtcp`, `avro` and `thrift` need it, and for the others it is `0.0.0.0` if unset. That
    /// takes IPv6 clients too, unless `-Djava.net.preferIPv4Stack=true` is given.
    #[serde(alias = "host")]
    bind: Option<String>,
    #[serde(skip)]
    ipv4_only: bool,
    #[serde(skip)]
    pub(crate) bound: Bound,
}

impl Address {
    pub(crate) fn require(&self, key: &str, validator: &mut Validator<'_>) {
        if self.bind.is_none() {
            (validator.error(key, "this key is required"))
                .help("127.0.0.1 serves this machine alone, and 0.0.0.0 everyone");
        }
    }

    /// Completes the address with the `-D` properties. Has `check --live` bind a socket to each
    /// port with `open`, and close it again.
    pub(crate) fn prepare<T: 'static>(
        &self,
        ports: &[u16],
        open: fn(SocketAddr) -> io::Result<(SocketAddr, T)>,
        validator: &mut Validator<'_>,
    ) -> Self {
        if self.bind.is_none() {
            let help = "set it: 127.0.0.1 serves this machine alone, and 0.0.0.0 everyone";
            validator.advise(
                "bind",
                "this is unset, so the source listens on all interfaces",
                help,
            );
        }
        let property = validator.property("java.net.preferIPv4Stack");
        let ipv4_only = property.is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let prepared = Self { ipv4_only, ..self.clone() };
        for &port in ports {
            let address = prepared.clone();
            let probe = async move || match address.open(port, open).await {
                Ok((bound, _)) => {
                    Ok(format!("can listen on {}", SocketAddr::new(bound.ip(), port)))
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    Err(format!("{error}; this is expected while Flume or flumix still runs")
                        .into())
                }
                Err(error) => Err(error.into()),
            };
            validator.probe("", move || run_probe(probe));
        }
        prepared
    }

    async fn open<T>(
        &self,
        port: u16,
        open: impl Fn(SocketAddr) -> io::Result<(SocketAddr, T)>,
    ) -> io::Result<(SocketAddr, T)> {
        let open = |address: SocketAddr| {
            // As in a JVM, 0.0.0.0 stands for IPv6 too, on a machine that has it.
            if address.ip() == Ipv4Addr::UNSPECIFIED
                && !self.ipv4_only
                && let Ok((bound, socket)) = open((Ipv6Addr::UNSPECIFIED, port).into())
            {
                return Ok((SocketAddr::new(address.ip(), bound.port()), socket));
            }
            open(address)
        };
        let name = self.bind.as_deref().unwrap_or("0.0.0.0").trim().trim_matches(['[', ']']);
        let found = tokio::net::lookup_host((name, port)).await;
        found
            .and_then(|found| open(host::preferred_address(found).ok_or(io::ErrorKind::NotFound)?))
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cannot listen on {name}:{port}: {error}"))
            })
    }

    /// Makes a socket for each port with `open`, and publishes the addresses in the log, the `port`
    /// counter and [`Bound`].
    pub(crate) async fn bind<T>(
        &self,
        ports: &[u16],
        monitor: &Monitor,
        open: impl Fn(SocketAddr) -> io::Result<(SocketAddr, T)>,
    ) -> Result<Vec<T>, BoxError> {
        let mut addresses = Vec::new();
        let mut sockets = Vec::new();
        for &port in ports {
            let (address, socket) = self.open(port, &open).await?;
            addresses.push(address);
            sockets.push(socket);
        }
        let listed = Vec::from_iter(addresses.iter().map(SocketAddr::to_string)).join(" ");
        monitor.recover();
        monitor.inform("listening", format_args!("listening on {listed}"));
        monitor.counter(PORT).set(addresses.first().map_or(0, |first| first.port().into()));
        self.bound.0.send_replace(addresses);
        Ok(sockets)
    }
}

/// The settings of every TCP source, but for its ports.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct Listen {
    #[serde(rename = "*address")]
    pub(crate) address: Address,
    #[serde(rename = "*limits")]
    pub(crate) limits: Limits,
    #[serde(rename = "*tls")]
    pub(crate) tls: Tls,
}

impl Listen {
    pub(crate) fn listener(&self, ports: &[u16], validator: &mut Validator<'_>) -> Listener {
        // The probe binds without listening, so that no client hands events to `check --live`.
        let address = self.address.prepare(ports, reserve, validator);
        let settings = Self { address, tls: self.tls.for_server(validator), ..self.clone() };
        Listener { settings, ports: ports.to_vec(), deflate: None, filter: None }
    }
}

/// The IP filter, TLS and decompression, which a socket passes before a protocol reads it.
struct ConnectionSetup {
    acceptor: RefCell<Acceptor>,
    deflate: Option<Deflate>,
    filter: Option<IpFilter>,
}

impl ConnectionSetup {
    async fn establish(&self, mut socket: Socket, peer: SocketAddr) -> io::Result<Stream> {
        if let Some(filter) = &self.filter
            && !filter.allows(peer.ip()).await
        {
            return Err(io::Error::other("denied by `ipFilterRules`"));
        }
        let next_to_socket = self.deflate.is_some() && socket.peek().await? != TLS_HELLO;
        let acceptor = self.acceptor.borrow().clone();
        let secure =
            async |stream| tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?;
        layers::stack(Box::new(socket), self.deflate, next_to_socket, secure).await
    }
}

/// A client that has passed the IP filter and the TLS handshake.
pub(crate) struct Connection {
    pub(crate) stream: Stream,
    pub(crate) peer: SocketAddr,
    /// The local port that the client connected to.
    pub(crate) port: u16,
    budget: Budget,
    limiter: Rc<ReadLimiter>,
}

impl Connection {
    pub(crate) fn into_reader(self) -> ClientReader {
        ClientReader::new(self.stream, self.budget.reserve(), self.limiter)
    }
}

pub(crate) struct Listener {
    settings: Listen,
    ports: Vec<u16>,
    pub(crate) deflate: Option<Deflate>,
    pub(crate) filter: Option<IpFilter>,
}

impl Listener {
    /// Runs `handle` for each client, on the current thread. Once `stopping` is cancelled, each
    /// connection ends after the bytes that have been received, and this resolves when all have
    /// ended.
    pub(crate) async fn serve(
        &self,
        monitor: &Monitor,
        stopping: &CancellationToken,
        handle: impl AsyncFn(Connection) -> Result<(), BoxError> + 'static,
    ) -> Result<(), BoxError> {
        let Listen { address, limits, tls } = &self.settings;
        let setup = ConnectionSetup {
            acceptor: tls.acceptor()?.into(),
            deflate: self.deflate,
            filter: self.filter.clone(),
        };
        let listeners = address.bind(&self.ports, monitor, listen).await?;
        let shared = Rc::new((setup, handle, monitor.clone()));
        let budget = limits.budget();
        let limiter = Rc::new(ReadLimiter::new());
        let spawn_connection = |tcp: TcpStream, peer: SocketAddr, tasks: &mut JoinSet<()>| {
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            if tasks.len() >= limits.max_connections {
                let reason = format_args!("refused {peer}: `maxConnections` are open");
                monitor.report(CONNECTIONS_REFUSED, 1, reason);
                return Ok(());
            }
            if !descriptors::may_keep(&tcp, tasks.len()) {
                let reason = format_args!(
                    "refused {peer}: the remaining descriptors are kept for files; raise `ulimit -n`"
                );
                monitor.report(CONNECTIONS_REFUSED, 1, reason);
                return Ok(());
            }
            if let Err(error) = tls.renew(&mut shared.0.acceptor.borrow_mut()) {
                let message = format_args!("goes on with its old TLS stores: {error}");
                monitor.report(TLS_RENEWAL_FAILURES, 1, message);
            }
            socket::configure(&tcp)?;
            let port = tcp.local_addr()?.port();
            // Each socket gets a child token, so that its reads contend for no lock.
            let socket = Socket::new(tcp, stopping.child_token(), limits.idle_timeout.0);
            let shared = shared.clone();
            let budget = budget.clone();
            let limiter = limiter.clone();
            tasks.spawn_local(async move {
                let (setup, handle, monitor) = &*shared;
                // Boxed, because a TLS handshake is large and an idle connection should be small.
                let outcome = match Box::pin(setup.establish(socket, peer)).await {
                    Ok(stream) => handle(Connection { stream, peer, port, budget, limiter }).await,
                    Err(error) => Err(error.into()),
                };
                if let Err(error) = outcome
                    && !error.downcast_ref().is_some_and(is_hang_up)
                {
                    monitor.report(CONNECTIONS_REFUSED, 1, format_args!("closed {peer}: {error}"));
                }
            });
            io::Result::Ok(())
        };

        let mut tasks = JoinSet::new();
        let open = monitor.counter(OPEN_CONNECTIONS);
        loop {
            open.set(tasks.len() as u64);
            let accepts = listeners.iter().map(|listener| Box::pin(listener.accept()));
            tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                Some(ended) = tasks.join_next() => if let Err(panic) = ended {
                    monitor.report(PANICS, 1, panic);
                },
                (accepted, ..) = select_all(accepts) => match accepted {
                    // This fails only for a client that has already disconnected.
                    Ok((tcp, peer)) => _ = spawn_connection(tcp, peer, &mut tasks),
                    Err(error) => {
                        monitor.report(CONNECTIONS_REFUSED, 1, format_args!("cannot accept: {error}"));
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        // Clients in the accept backlog have connected and may have sent events, so they are served
        // too.
        for listener in listeners {
            let listener = listener.into_std()?;
            for (tcp, peer) in (0..BACKLOG).map_while(|_| listener.accept().ok()) {
                let tcp = tcp.set_nonblocking(true).and_then(|()| TcpStream::from_std(tcp));
                let _ = tcp.and_then(|tcp| spawn_connection(tcp, peer, &mut tasks));
            }
        }
        while tasks.join_next().await.is_some() {}
        open.set(0);
        Ok(())
    }
}

fn reserve(address: SocketAddr) -> io::Result<(SocketAddr, TcpSocket)> {
    let socket = TcpSocket::from_std_stream(socket::unbound(address, Type::STREAM)?.into());
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket))
}

fn listen(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let (address, socket) = reserve(address)?;
    Ok((address, socket.listen(BACKLOG)?))
}
