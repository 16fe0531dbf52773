//! The `http` sink behind the proxy that Java's `-D` properties name.

use std::io::{self, BufReader, Write};
use std::net::TcpListener;

use crate::http::read_head;
use crate::support::{Running, Site};
use crate::tls::{keystore, truststore};
use crate::{Collector, connect, dead_peer, forwarder, numbers, silent_peer};

fn sender(scheme: &str, port: u16) -> Site {
    let trust = if scheme == "https" { truststore("pem") } else { String::new() };
    let endpoint = format!("endpoint = {scheme}://localhost:{port}/in?a=b");
    forwarder("seq 3", &format!("type = http\nformat = json\n{endpoint}\n{trust}"))
}

fn start(site: &Site, scheme: &str, proxy: u16, direct_hosts: &str) -> Running {
    site.spawn(&mut site.command(&format!(
        "agent -f agent.conf --exit-when-done -D{scheme}.proxyHost=127.0.0.1
        -D{scheme}.proxyPort={proxy} -Dhttp.nonProxyHosts={direct_hosts}"
    )))
}

/// Connects one client to `port`, and gives the head of its first request.
fn relay(proxy: &TcpListener, port: u16) -> String {
    let mut client = BufReader::new(proxy.accept().unwrap().0);
    let mut server = connect(port);
    let head = read_head(&mut client);
    match head.starts_with("CONNECT") {
        true => client.get_mut().write_all(b"HTTP/1.0 200 Connected\r\n\r\n").unwrap(),
        false => server.write_all(head.as_bytes()).unwrap(),
    }
    let mut from_server = server.try_clone().unwrap();
    let mut to_client = client.get_ref().try_clone().unwrap();
    std::thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    std::thread::spawn(move || io::copy(&mut client, &mut server));
    head
}

#[test]
fn requests_are_forwarded_and_tls_is_tunnelled() {
    let secure = format!("ssl = true\n{}", keystore("pem"));
    for (scheme, settings, first_words) in [
        ("http", "", "POST http://localhost:PORT/in?a=b "),
        ("https", &*secure, "CONNECT localhost:PORT "),
    ] {
        let collector = Collector::new(&format!("type = http\n{settings}"));
        let (proxy, proxy_port) = silent_peer();
        let site = sender(scheme, collector.port);
        let agent = start(&site, scheme, proxy_port, "");
        let head = relay(&proxy, collector.port);
        assert!(
            head.starts_with(&first_words.replace("PORT", &collector.port.to_string())),
            "{head}"
        );
        agent.wait().succeeded();
        assert_eq!(collector.stop_for_bodies(), numbers(3));
    }
}

#[test]
fn a_refused_tunnel_is_reported() {
    let (proxy, proxy_port) = silent_peer();
    let (_dead, port) = dead_peer();
    let site = sender("https", port);
    let agent = start(&site, "https", proxy_port, "");
    let mut client = BufReader::new(proxy.accept().unwrap().0);
    read_head(&mut client);
    client.get_mut().write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
    agent.wait_for_log("the proxy answered \"HTTP/1.1 403 Forbidden\"");
}

#[test]
fn a_local_host_is_reached_directly() {
    let collector = Collector::new("type = http");
    let (_dead, proxy_port) = dead_peer();
    let site = sender("http", collector.port);
    start(&site, "http", proxy_port, "*.example.com").wait().succeeded();
    assert_eq!(collector.stop_for_bodies(), numbers(3));
}
