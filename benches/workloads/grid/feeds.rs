//! Clients that send a text to a listening source. Each returns the time at which it began.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::input::lines_of;
use crate::harness::{bytes_in, connect, wait_until};

/// Sends `text` over one connection, and reads whatever is answered.
pub(super) fn stream(address: SocketAddr, text: &[u8]) -> Instant {
    let (stream, begun) = (connect(address), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
        (&stream).write_all(text).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    });
    begun
}

/// Sends a datagram for each line. UDP cannot slow a sender, so this one watches the output in
/// `folder`, and never runs so far ahead that the socket's buffer overflows.
pub(super) fn datagrams(address: SocketAddr, text: &[u8], folder: &Path) -> Instant {
    const BURST: usize = 64;
    const BURSTS_AHEAD: usize = 3;
    let is_bound = || {
        let table = std::fs::read_to_string("/proc/net/udp").unwrap();
        table.contains(&format!(":{:04X} ", address.port()))
    };
    assert!(wait_until(Duration::from_secs(10), is_bound));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(address).unwrap();
    let (lines, out) = (Vec::from_iter(lines_of(text)), folder.join("out"));
    let (begun, mut ends) = (Instant::now(), vec![0; BURSTS_AHEAD]);
    for (number, burst) in lines.chunks(BURST).enumerate() {
        while bytes_in(&out) < ends[number] {
            assert!(begun.elapsed() < Duration::from_secs(60), "a datagram was lost");
            std::thread::yield_now();
        }
        let sent: usize = burst.iter().map(|line| socket.send(line).unwrap()).sum();
        ends.push(ends[ends.len() - 1] + sent as u64);
    }
    begun
}
