//! Receiving over UDP, whose senders cannot be slowed.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;

use super::{Call, EventDrivenSource, Source, SourceContext, put_unanswered};
use crate::config::Review;
use crate::counters::DROPPED;
use crate::event::{Batch, BatchBuilder, BoxError, DeliveryError};
use crate::host;
use crate::net::Address;

/// What may wait for a full channel, and what the kernel is asked to hold.
const BACKLOG_BYTES: usize = 8 << 20;
const LARGEST_DATAGRAM: usize = 1 << 16;
/// The most datagrams in one batch.
const BURST: usize = 1024;
/// The most clients whose names are remembered.
const KNOWN_NAMES: usize = 10_000;

pub(super) struct Datagram<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) peer: SocketAddr,
    /// Empty unless the format wants names.
    pub(super) peer_name: &'a str,
    pub(super) arrived: Timestamp,
}

pub(super) trait DatagramFormat: Send + 'static {
    fn push(&self, datagram: Datagram<'_>, batch: &mut BatchBuilder, context: &SourceContext);

    fn wants_names(&self) -> bool {
        false
    }
}

pub(super) fn receive(
    address: Address,
    port: u16,
    format: impl DatagramFormat,
    review: &mut Review<'_>,
) -> Source {
    address.probe(&[port], open, review);
    Source::event_driven(Receiver { address, port, format })
}

struct Receiver<F> {
    address: Address,
    port: u16,
    format: F,
}

impl<F: DatagramFormat> Receiver<F> {
    async fn receive(
        &self,
        socket: UdpSocket,
        context: &SourceContext,
        deliver: impl Fn(Batch),
    ) -> Result<(), BoxError> {
        let (mut buffer, mut names) = (vec![0; LARGEST_DATAGRAM], HashMap::<IpAddr, String>::new());
        // The kernel counts at least 512 bytes for a datagram, so a stop reads all that it holds.
        let mut last_bursts = 0..2 * BACKLOG_BYTES / 512 / BURST;
        let mut counted_drops = 0;
        loop {
            let ready =
                context.stopping.run_until_cancelled(socket.readable()).await.transpose()?;
            if ready.is_none() {
                // Lets the runtime hear of the last datagrams.
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let (mut batch, arrived, mut is_dry) =
                (BatchBuilder::default(), Timestamp::now(), false);
            for _ in 0..BURST {
                let Ok((length, peer)) = socket.try_recv_from(&mut buffer) else {
                    is_dry = true;
                    break;
                };
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                if self.format.wants_names() && !names.contains_key(&peer.ip()) {
                    if names.len() == KNOWN_NAMES {
                        names.clear();
                    }
                    names.insert(peer.ip(), host::name_of(peer.ip()).await);
                }
                let peer_name = names.get(&peer.ip()).map_or("", String::as_str);
                let datagram = Datagram { bytes: &buffer[..length], peer, peer_name, arrived };
                self.format.push(datagram, &mut batch, context);
                if batch.is_full() {
                    break;
                }
            }
            deliver(batch.finish());
            if let Some(drops) = kernel_drops(&socket).filter(|drops| *drops != counted_drops) {
                let new = drops.wrapping_sub(std::mem::replace(&mut counted_drops, drops));
                let message =
                    format_args!("the kernel dropped {new} datagram(s); raise `net.core.rmem_max`");
                context.monitor.report(DROPPED, new as usize, message);
            }
            if ready.is_none() && (is_dry || last_bursts.next().is_none()) {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}

impl<F: DatagramFormat> EventDrivenSource for Receiver<F> {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let socket = self.address.bind(&[self.port], &context.monitor, open).await?.remove(0);
            // Reading goes on while a channel is full, so that what is dropped is counted.
            let ((queue, mut queued), held) = (mpsc::unbounded_channel(), &Cell::new(0));
            let monitor = &context.monitor;
            let deliver = move |batch: Batch| match batch.len() {
                0 => {}
                events if held.get() > BACKLOG_BYTES => {
                    monitor.report(DROPPED, events, DeliveryError::Full);
                }
                _ => {
                    held.set(held.get() + batch.weight());
                    let _ = queue.send(batch);
                }
            };
            let forward = async {
                while let Some(batch) = queued.recv().await {
                    let weight = Batch::weight(&batch);
                    put_unanswered(batch, &context).await;
                    held.set(held.get() - weight);
                }
            };
            futures::future::join(self.receive(socket, &context, deliver), forward).await.0
        })
    }
}

fn open(address: SocketAddr) -> io::Result<(SocketAddr, UdpSocket)> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    // The system's own limit may be lower, and then holds.
    let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(BACKLOG_BYTES);
    Ok((socket.local_addr()?, UdpSocket::from_std(socket)?))
}

/// How many datagrams the kernel has dropped for this socket. Neither rustix nor socket2 asks that.
#[cfg(target_os = "linux")]
fn kernel_drops(socket: &UdpSocket) -> Option<u32> {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(socket);
    let mut figures = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&figures) as libc::socklen_t;
    let room = figures.as_mut_ptr().cast();
    // SAFETY: the socket is open, and the kernel writes at most `length` bytes, which `figures` has.
    let status = unsafe {
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_MEMINFO, room, &mut length)
    };
    (status == 0).then_some(figures[libc::SK_MEMINFO_DROPS as usize])
}

#[cfg(not(target_os = "linux"))]
fn kernel_drops(_: &UdpSocket) -> Option<u32> {
    None
}
