//! An accepted socket, which ends when it is idle for too long or when its source stops.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

/// How long reading goes on after a stop. What a client has written may still wait on its side for
/// an acknowledgement, which TCP delays by some 40 ms.
const STOP_GRACE: Duration = Duration::from_millis(100);

/// A TCP stream with an idle timeout. Shortly after its source stops, it gives the bytes in the
/// receive buffer and then the end of the stream, so the protocols above it need not know about
/// stopping.
pub(super) struct Socket {
    tcp: TcpStream,
    stopping: BoxFuture<'static, ()>,
    /// After the stop, the bytes that are still to be read.
    left: Option<usize>,
    idle_timeout: Duration,
    idle: Pin<Box<Sleep>>,
    /// Whether bytes have moved since `idle` was set.
    moved: bool,
}

impl Socket {
    pub(super) fn new(tcp: TcpStream, stopping: CancellationToken, idle_timeout: Duration) -> Self {
        let stopping = stopping.cancelled_owned().then(|()| tokio::time::sleep(STOP_GRACE)).boxed();
        let idle = Box::pin(tokio::time::sleep(idle_timeout));
        Self { tcp, stopping, left: None, idle_timeout, idle, moved: false }
    }

    /// Waits for the first byte, and gives it without consuming it.
    pub(super) async fn peek(&mut self) -> io::Result<u8> {
        let mut first = [0];
        std::future::poll_fn(|context| {
            if self.left_to_read(context)?.is_some() {
                let peeked = rustix::net::recv(&self.tcp, &mut first, rustix::net::RecvFlags::PEEK);
                return Poll::Ready(peeked.map(drop).map_err(io::Error::from));
            }
            let peeked = self.tcp.poll_peek(context, &mut ReadBuf::new(&mut first));
            self.with_idle_timeout(context, peeked).map_ok(drop)
        })
        .await?;
        Ok(first[0])
    }

    fn left_to_read(&mut self, context: &mut Context<'_>) -> io::Result<Option<usize>> {
        if self.left.is_none() && self.stopping.poll_unpin(context).is_ready() {
            self.left = Some(rustix::io::ioctl_fionread(&self.tcp)? as usize);
        }
        Ok(self.left)
    }

    /// Passes `progress` on, or fails if it has been pending for `idle_timeout`.
    fn with_idle_timeout<T>(
        &mut self,
        context: &mut Context<'_>,
        progress: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if progress.is_ready() || self.idle_timeout.is_zero() {
            self.moved = true;
            return progress;
        }
        if std::mem::take(&mut self.moved) {
            self.idle.as_mut().reset(Instant::now() + self.idle_timeout);
        }
        ready!(self.idle.poll_unpin(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "silent for `idleTimeout`")))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Some(left) = self.left_to_read(context)? else {
            let read = Pin::new(&mut self.tcp).poll_read(context, buffer);
            return self.with_idle_timeout(context, read);
        };
        if left > 0 {
            // This bypasses tokio, which may not yet know that the socket is readable.
            let room = buffer.initialize_unfilled_to(left.min(buffer.remaining()));
            let read = rustix::io::read(&self.tcp, room).map_err(io::Error::from)?;
            buffer.advance(read);
            self.left = Some(left - read);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(context, bytes);
        if written.is_pending() && self.left_to_read(context)?.is_some() {
            // A client that does not read its replies must not hold up the stop.
            let sent = socket2::SockRef::from(&self.tcp).send(bytes);
            return Poll::Ready(sent.map_err(io::Error::other));
        }
        self.with_idle_timeout(context, written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}

/// Sets `TCP_NODELAY`, so that small replies go out at once, and keepalive, so that a vanished peer
/// is noticed.
pub(super) fn configure(tcp: &TcpStream) -> io::Result<()> {
    let probes = socket2::TcpKeepalive::new().with_time(Duration::from_secs(120));
    socket2::SockRef::from(tcp).set_tcp_keepalive(&probes)?;
    tcp.set_nodelay(true)
}

/// A non-blocking socket to bind to `address`. On `::` it takes IPv4 too, whatever the system's
/// default is.
pub(super) fn unbound(address: SocketAddr, kind: socket2::Type) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(socket2::Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}
