//! This machine's name and address. Each is looked up once, which may wait for the resolver.

use std::ffi::{CStr, CString};
use std::net::{IpAddr, ToSocketAddrs};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

/// The name that `hostname` prints.
pub(crate) fn name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}

/// The name that `hostname -f` prints, or the plain name if it does not resolve.
pub(crate) fn full_name() -> &'static str {
    static FULL_NAME: LazyLock<Option<String>> = LazyLock::new(|| canonical_name(name()));
    FULL_NAME.as_deref().unwrap_or(name())
}

/// The address that the name resolves to. As in Java, IPv4 comes first.
pub(crate) fn address() -> Option<IpAddr> {
    static ADDRESS: LazyLock<Option<IpAddr>> = LazyLock::new(|| {
        (name(), 0).to_socket_addrs().ok()?.map(|socket| socket.ip()).min_by_key(IpAddr::is_ipv6)
    });
    *ADDRESS
}

/// Neither the standard library nor rustix asks the resolver for this.
fn canonical_name(name: &str) -> Option<String> {
    let (name, mut found) = (CString::new(name).ok()?, null_mut());
    // SAFETY: all zeros are valid hints. After a success `found` is a list with a first entry, whose
    // name is null or a C string, and is copied before the list is freed.
    unsafe {
        let hints = libc::addrinfo { ai_flags: libc::AI_CANONNAME, ..std::mem::zeroed() };
        if libc::getaddrinfo(name.as_ptr(), null(), &hints, &mut found) != 0 {
            return None;
        }
        let text = (*found).ai_canonname;
        let text = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::freeaddrinfo(found);
        text
    }
}
