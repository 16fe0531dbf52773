//! Host names and addresses. This machine's are cached, and their first use may block on the resolver.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;

use dns_lookup::AddrInfoHints;

/// The name that `hostname` prints.
pub(crate) fn name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}

/// The name that `hostname -f` prints, or the plain name if it does not resolve.
pub(crate) fn fqdn() -> &'static str {
    static FQDN: LazyLock<Option<String>> = LazyLock::new(|| canonical_name(name()));
    FQDN.as_deref().unwrap_or(name())
}

/// The address that this machine's name resolves to.
pub(crate) fn address() -> Option<IpAddr> {
    static ADDRESS: LazyLock<Option<IpAddr>> =
        LazyLock::new(|| Some(preferred_address((name(), 0).to_socket_addrs().ok()?)?.ip()));
    *ADDRESS
}

/// Picks one of a name's addresses: as in Java, the first IPv4 address if there is one.
pub(crate) fn preferred_address(addresses: impl Iterator<Item = SocketAddr>) -> Option<SocketAddr> {
    addresses.min_by_key(SocketAddr::is_ipv6)
}

/// The host name of `address`, or the address as text if no name resolves back to it.
pub(crate) async fn reverse_lookup(address: IpAddr) -> String {
    if address.is_loopback() {
        return "localhost".to_owned();
    }
    let look_up = move || {
        let name = dns_lookup::lookup_addr(&address).ok()?;
        dns_lookup::lookup_host(&name).ok()?.any(|found| found == address).then_some(name)
    };
    let name = tokio::task::spawn_blocking(look_up).await.ok().flatten();
    name.unwrap_or_else(|| address.to_string())
}

fn canonical_name(name: &str) -> Option<String> {
    let hints = AddrInfoHints { flags: libc::AI_CANONNAME, ..AddrInfoHints::default() };
    dns_lookup::getaddrinfo(Some(name), None, Some(hints)).ok()?.next()?.ok()?.canonname
}
