//! The control socket, which lies in a subfolder of the state folder that only its owner can enter.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};

use tokio::net::UnixListener;

const FOLDER: &str = "control";
const NAME: &str = "socket";

/// Replaces the socket of an earlier run, so the caller must hold the state folder's lock.
pub(super) fn listen(state_dir: &Path) -> io::Result<UnixListener> {
    let folder = state_dir.join(FOLDER);
    fs::create_dir_all(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
    let _ = fs::remove_file(folder.join(NAME));
    let listener = with_address(&folder, UnixListener::bind)?;
    fs::set_permissions(folder.join(NAME), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(super) fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    with_address(&state_dir.join(FOLDER), UnixStream::connect)
}

/// Calls `open` with the socket's path. A socket address holds only about 100 bytes, so on Linux a
/// longer path is shortened by going through `/proc/self/fd`.
fn with_address<T>(folder: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(NAME);
    if cfg!(not(target_os = "linux")) || SocketAddr::from_pathname(&path).is_ok() {
        return open(path);
    }
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into())
}
