//! The HTTP proxy that Java's `-D` properties name.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The hosts that Java reaches directly, unless `http.nonProxyHosts` is set and empty.
#[cfg(feature = "http")]
const LOCAL_HOSTS: &str = "localhost|127.*|[::1]|0.0.0.0|[::0]";
const MAX_RESPONSE_HEAD: usize = 64 << 10;

#[derive(Clone)]
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "only the `http` sink has a proxy"))]
pub(crate) struct Proxy {
    pub(super) host: String,
    pub(super) port: u16,
}

#[cfg(feature = "http")]
impl Proxy {
    /// The proxy that a JVM with the same properties would use for a URL with this `host`.
    pub(crate) fn for_url(
        host: &str,
        is_secure: bool,
        validator: &mut crate::config::Validator<'_>,
    ) -> Option<Self> {
        let direct = match validator.property("http.nonProxyHosts") {
            Some("") => String::new(),
            given => format!("{}|{LOCAL_HOSTS}", given.unwrap_or_default()).to_ascii_lowercase(),
        };
        let host = host.to_ascii_lowercase();
        if direct.split('|').any(|pattern| matches(pattern.trim(), &host)) {
            return None;
        }
        let (scheme, default_port) = if is_secure { ("https.", 443) } else { ("http.", 80) };
        let property = |name: String| validator.property(&name).filter(|value| !value.is_empty());
        let named = [scheme, ""]
            .into_iter()
            .find_map(|prefix| Some((prefix, property(format!("{prefix}proxyHost"))?)));
        let Some((prefix, host)) = named else {
            if validator.property("socksProxyHost").is_some() {
                validator.warning("endpoint", "`-DsocksProxyHost` is ignored: flumix has no SOCKS");
            }
            return None;
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        let Ok(port) = property(format!("{prefix}proxyPort")).map_or(Ok(default_port), str::parse)
        else {
            validator.error("endpoint", format!("`-D{prefix}proxyPort` is not a port"));
            return None;
        };
        Some(Self { host, port })
    }
}

/// Whether `host` fits a pattern of `http.nonProxyHosts`, which may begin or end with `*`.
#[cfg(feature = "http")]
fn matches(pattern: &str, host: &str) -> bool {
    let literal = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => host.contains(literal),
        (true, false) => host.ends_with(literal),
        (false, true) => host.starts_with(literal),
        (false, false) => host == literal,
    }
}

/// Asks the proxy at the other end of `tcp` for a tunnel to `host`.
pub(super) async fn tunnel(tcp: &mut TcpStream, host: &str, port: u16) -> io::Result<()> {
    let target =
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
    tcp.write_all(request.as_bytes()).await?;
    // The head is read byte by byte, since what follows it belongs to TLS.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_RESPONSE_HEAD {
            return Err(io::Error::other("the proxy's answer is too long"));
        }
        head.push(tcp.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    let status_line = head.lines().next().unwrap_or_default();
    match status_line.split(' ').nth(1) {
        Some(status) if status.starts_with('2') => Ok(()),
        _ => Err(io::Error::other(format!("the proxy answered {status_line:?}"))),
    }
}
