//! Keeps clients from taking the descriptors that files, commands and sinks need.
//!
//! The kernel gives out the lowest free descriptor, so a socket's number shows how many are in use,
//! by whatever part of the process. Connections may not have the highest numbers.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit};

/// A listener with fewer connections than this may use a part of the reserve, so that a crowd at
/// one port shuts no other.
const FEW_CONNECTIONS: usize = 4;

/// Whether a listener that has `connections` open may keep a newly accepted `socket` too.
pub(super) fn may_keep(socket: &impl AsRawFd, connections: usize) -> bool {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return true };
    // The first term is what TAILDIR keeps open by default.
    let reserve = (limit / 4).min(4096) + (limit / 8).min(256);
    let reserve = if connections < FEW_CONNECTIONS { reserve * 2 / 3 } else { reserve };
    u64::try_from(socket.as_raw_fd()).is_ok_and(|number| number < limit - reserve)
}
