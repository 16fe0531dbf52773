//! Which clients a source on all interfaces takes.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use crate::support::{Running, Site};

fn start(site: &Site, arguments: &str) -> (Running, u16) {
    let agent = site.spawn(&mut site.command(&format!("agent -f agent.conf {arguments}")));
    agent.wait_for_log("listening on 0.0.0.0:");
    let log = agent.log();
    let (_, rest) = log.split_once("listening on 0.0.0.0:").unwrap();
    (agent, rest.lines().next().unwrap().parse().unwrap())
}

#[test]
#[ignore = "needs IPv6"]
fn all_interfaces_include_ipv6_as_in_a_jvm() {
    for type_name in ["netcat", "netcatudp"] {
        let site = Site::with_source(&format!("type = {type_name}\nbind = 0.0.0.0\nport = 0"));
        let (_agent, port) = start(&site, "");
        for (sent, host) in ["127.0.0.1", "::1"].into_iter().enumerate() {
            let line = format!("{host}\n").into_bytes();
            match type_name {
                "netcat" => TcpStream::connect((host, port)).unwrap().write_all(&line).unwrap(),
                _ => _ = UdpSocket::bind((host, 0)).unwrap().send_to(&line, (host, port)).unwrap(),
            }
            site.wait_for_lines(sent + 1);
        }
        assert_eq!(site.lines(), ["127.0.0.1", "::1"]);
    }
}

#[test]
fn javas_property_keeps_a_source_to_ipv4() {
    let site = Site::with_source("type = netcat\nbind = 0.0.0.0\nport = 0");
    let (_agent, port) = start(&site, "-Djava.net.preferIPv4Stack=true");
    assert!(TcpStream::connect(("::1", port)).is_err());
    TcpStream::connect(("127.0.0.1", port)).unwrap();
}
