//! Tells whether a program has a file open for writing.

use std::fs::File;

/// Whether any process has `file` open for writing. `file` itself must be open only for reading.
///
/// Gives `None` where that cannot be known: on network file systems, and for another user's file.
/// Linux refuses a read lease on a file that has a writer, so one is taken and given back at once.
#[cfg(target_os = "linux")]
pub(crate) fn has_writer(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. NFS and SMB refuse leases for other reasons.
    const LOCAL: [u32; 7] =
        [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630, 0x2FC1_2FC1, 0xF2F5_2010];

    // SAFETY: the descriptor is open, and these commands take an integer. No crate offers leases.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // A writer that comes during the lease causes a signal, and the usual SIGIO would be fatal.
    if !rustix::fs::fstatfs(file).is_ok_and(|volume| LOCAL.contains(&(volume.f_type as u32)))
        || !set(F_SETSIG, libc::SIGURG)
    {
        return None;
    }
    if set(libc::F_SETLEASE, libc::F_RDLCK) {
        set(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    (std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock).then_some(true)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn has_writer(_: &File) -> Option<bool> {
    None
}
