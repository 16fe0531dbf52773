//! A stop keeps what its sources have read, or else reports the loss.

use std::collections::HashMap;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use futures::executor::block_on;
use rustix::process::Signal;

use crate::support::{Site, is_alive, prefixed, wait_until};
use crate::{builder, port_of};

const SYSLOG: &str = "type = syslogtcp\nbind = 127.0.0.1\nport = 0\nchannels = c";
const LINE_BYTES: usize = 1000;

/// Fifty syslog clients, each of which has written until its socket was full.
struct Clients {
    server_port: u16,
    /// Each client, with the bytes that it has written.
    streams: Vec<(TcpStream, usize)>,
}

impl Clients {
    fn flood(server_port: u16) -> Self {
        let head = "<14>Mar  5 10:00:00 host app: ";
        let text = format!("{head:x<width$}\n", width = LINE_BYTES - 1).repeat(2000).into_bytes();
        let flood = |_| {
            let mut stream = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            stream.set_nonblocking(true).unwrap();
            let mut written = 0;
            while let Ok(more @ 1..) = stream.write(&text[written..]) {
                written += more;
            }
            (stream, written)
        };
        Self { server_port, streams: (0..50).map(flood).collect() }
    }

    /// The whole lines that the agent has read from each connection that it still has open: those
    /// that were written and are in neither of the kernel's queues.
    fn lines_read(&self) -> Vec<usize> {
        let queues = socket_queues();
        let lines_read = |(stream, written): &(TcpStream, usize)| {
            let client_port = stream.local_addr().ok()?.port();
            let (unsent, _) = queues.get(&(client_port, self.server_port))?;
            let (_, unread) = queues.get(&(self.server_port, client_port))?;
            Some(written.saturating_sub(unsent + unread) / LINE_BYTES)
        };
        self.streams.iter().map(|client| lines_read(client).unwrap_or(0)).collect()
    }

    /// Watches the connections until the agent `has_stopped`, and gives the lines that it has read
    /// at the least.
    fn lines_read_until(&self, mut has_stopped: impl FnMut() -> bool) -> usize {
        let mut most = vec![0; self.streams.len()];
        wait_until("the agent stops", || {
            // One reading can miss bytes that move between the queues, so the lower of two counts.
            let readings = self.lines_read().into_iter().zip(self.lines_read());
            for (most, (first, second)) in most.iter_mut().zip(readings) {
                *most = first.min(second).max(*most);
            }
            std::thread::sleep(Duration::from_millis(20));
            has_stopped()
        });
        most.iter().sum()
    }

    fn wait_until_all_are_read_from(&self) {
        wait_until("every client is served", || !self.lines_read().contains(&0));
    }
}

/// The bytes in the send and receive queues of each established socket, by local and remote port.
fn socket_queues() -> HashMap<(u16, u16), (usize, usize)> {
    const ESTABLISHED: &str = "01";
    let parse = |row: &str| {
        let [_, local, remote, ESTABLISHED, queues, ..] =
            Vec::from_iter(row.split_whitespace())[..]
        else {
            return None;
        };
        let port = |address: &str| u16::from_str_radix(address.split_once(':')?.1, 16).ok();
        let bytes = |hex| usize::from_str_radix(hex, 16).ok();
        let (send, receive) = queues.split_once(':')?;
        Some(((port(local)?, port(remote)?), (bytes(send)?, bytes(receive)?)))
    };
    std::fs::read_to_string("/proc/net/tcp").unwrap().lines().filter_map(parse).collect()
}

#[test]
fn the_report_accounts_for_all_that_was_read_from_waiting_clients() {
    let (site, source) = (Site::new(""), prefixed("sources.r.", SYSLOG));
    let channel = "channels.c.type = memory\nchannels.c.capacity = 100";
    let builder = builder(&site, &format!("sources = r\nchannels = c\n{source}{channel}"));
    let agent = block_on(builder.start()).unwrap();
    let port = || agent.status().source("r").unwrap().counter("port") as u16;
    wait_until("the source listens", || port() != 0);
    let clients = Clients::flood(port());
    clients.wait_until_all_are_read_from();

    let stop = std::thread::spawn(move || block_on(agent.shutdown()));
    let read = clients.lines_read_until(|| stop.is_finished()) as u64;
    let report = stop.join().unwrap();
    let accounted = report.kept + report.undelivered + report.dropped;
    assert!(accounted >= read, "{read} lines were read, and the report is: {report}");
}

#[test]
fn the_exit_status_is_zero_only_if_all_that_was_read_is_kept() {
    let site = Site::with_source(SYSLOG).and("a.channels.c.capacity = 100");
    site.write("out", "");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --stop-timeout 4"));
    let clients = Clients::flood(port_of(&site, "r"));
    clients.wait_until_all_are_read_from();

    agent.signal(Signal::TERM);
    let read = clients.lines_read_until(|| !is_alive(agent.id()));
    let ended = agent.wait();
    if !ended.status.success() {
        ended.with_status(1);
        return;
    }
    std::fs::remove_file(site.path("out")).unwrap();
    let site = site.and("a.sources.r.type = exec\na.sources.r.command = true");
    site.run_to_end().succeeded();
    let delivered = site.lines().len();
    assert!(delivered >= read, "{read} lines were read, and {delivered} kept:\n{}", ended.log);
}
