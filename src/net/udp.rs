//! A UDP socket that gives many datagrams at a time, and tells how many the kernel dropped.

use std::io;
use std::net::SocketAddr;

use tokio::io::Interest;
use tokio::net::UdpSocket;

/// The most datagrams from one system call.
const SLOTS: usize = 32;
/// The size of the buffer for one datagram, which any datagram fits. Only the pages that datagrams
/// have reached take memory.
const SLOT_BYTES: usize = 1 << 16;

pub(crate) struct Datagrams {
    socket: UdpSocket,
    slots: Vec<u8>,
    /// The length and the sender of what each slot holds.
    received: Vec<(usize, SocketAddr)>,
}

impl Datagrams {
    /// The receive buffer to ask the kernel for. The kernel caps it at `net.core.rmem_max`.
    pub(crate) const KERNEL_BYTES: usize = 8 << 20;

    pub(crate) fn open(address: SocketAddr) -> io::Result<(SocketAddr, Self)> {
        let socket = super::socket::unbound(address, socket2::Type::DGRAM)?;
        socket.bind(&address.into())?;
        let _ = socket.set_recv_buffer_size(Self::KERNEL_BYTES);
        let socket = UdpSocket::from_std(socket.into())?;
        let address = socket.local_addr()?;
        Ok((address, Self { socket, slots: vec![0; SLOTS * SLOT_BYTES], received: Vec::new() }))
    }

    pub(crate) async fn readable(&self) -> io::Result<()> {
        self.socket.readable().await
    }

    /// Takes some of the datagrams that have arrived, and gives their number.
    pub(crate) fn receive(&mut self) -> usize {
        let Self { socket, slots, received } = self;
        received.clear();
        // Errors on an unconnected UDP socket are transient, so they are ignored.
        let _ = socket.try_io(Interest::READABLE, || system::receive(socket, slots, received));
        for (_, peer) in received.iter_mut() {
            peer.set_ip(peer.ip().to_canonical());
        }
        received.len()
    }

    /// What the last [`receive`](Self::receive) took, each with its sender.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], SocketAddr)> {
        let slots = self.slots.chunks(SLOT_BYTES).zip(&self.received);
        slots.map(|(slot, &(length, peer))| (&slot[..length], peer))
    }

    /// How many datagrams the kernel has dropped for this socket, where it tells.
    pub(crate) fn kernel_drops(&self) -> Option<u32> {
        system::drops(&self.socket)
    }
}

/// `recvmmsg` and `SO_MEMINFO`, which neither rustix nor socket2 offers.
#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;
    use std::{array, mem, ptr};

    use socket2::{SockAddr, SockAddrStorage};

    use super::{SLOT_BYTES, SLOTS, SocketAddr, UdpSocket, io};

    pub(super) fn receive(
        socket: &UdpSocket,
        slots: &mut [u8],
        received: &mut Vec<(usize, SocketAddr)>,
    ) -> io::Result<()> {
        let mut slots = slots.chunks_mut(SLOT_BYTES);
        let mut buffers: [_; SLOTS] = array::from_fn(|_| {
            (io::IoSliceMut::new(slots.next().unwrap_or_default()), SockAddrStorage::zeroed())
        });
        let mut messages = buffers.each_mut().map(|(slot, peer)| {
            // SAFETY: it holds only numbers and raw pointers, for which zero is valid.
            let mut message: libc::mmsghdr = unsafe { mem::zeroed() };
            // `IoSliceMut` is documented to have the layout of `iovec`.
            message.msg_hdr.msg_iov = ptr::from_mut(slot).cast();
            message.msg_hdr.msg_iovlen = 1;
            message.msg_hdr.msg_namelen = peer.size_of();
            message.msg_hdr.msg_name = ptr::from_mut(peer).cast();
            message
        });
        let descriptor = socket.as_raw_fd();
        let first = messages.as_mut_ptr();
        // SAFETY: each message points into `buffers`, which outlives the call, with true lengths.
        let count = unsafe { libc::recvmmsg(descriptor, first, SLOTS as _, 0, ptr::null_mut()) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for (message, (_, peer)) in messages[..count].iter().zip(buffers) {
            // SAFETY: the kernel has written an address of that length.
            let peer = unsafe { SockAddr::new(peer, message.msg_hdr.msg_namelen) };
            let peer = peer.as_socket().ok_or(io::ErrorKind::InvalidData)?;
            received.push((message.msg_len as usize, peer));
        }
        Ok(())
    }

    pub(super) fn drops(socket: &UdpSocket) -> Option<u32> {
        let mut meminfo = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let mut length = size_of_val(&meminfo) as libc::socklen_t;
        let descriptor = socket.as_raw_fd();
        let out = meminfo.as_mut_ptr().cast();
        // SAFETY: the kernel writes at most `length` bytes, which `meminfo` has.
        let status = unsafe {
            libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_MEMINFO, out, &mut length)
        };
        (status == 0).then_some(meminfo[libc::SK_MEMINFO_DROPS as usize])
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{SLOT_BYTES, SocketAddr, UdpSocket, io};

    pub(super) fn receive(
        socket: &UdpSocket,
        slots: &mut [u8],
        received: &mut Vec<(usize, SocketAddr)>,
    ) -> io::Result<()> {
        socket.try_recv_from(&mut slots[..SLOT_BYTES]).map(|datagram| received.push(datagram))
    }

    pub(super) fn drops(_: &UdpSocket) -> Option<u32> {
        None
    }
}
