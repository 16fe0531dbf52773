//! Reads what a command writes, from a pipe or a pseudo-terminal.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::exec::as_path;
use super::platform;

/// A pipe holds 64 KiB at first, or a little less if the writes do not fill its pages.
const FULL_PIPE: usize = 56 << 10;
const GROWN_PIPE: usize = 1 << 20;
/// More than a pseudo-terminal can hold. Unlike a pipe, it does not tell how much it has.
const PTY_CAPACITY: usize = 256 << 10;

/// Limits how many pipes are grown. Once a user's pipes pass 64 MiB, Linux makes every new one tiny.
static GROWN_PIPES: Semaphore = Semaphore::const_new(16);

/// Our end of a command's stdout or stderr.
pub(crate) struct Output {
    fd: AsyncFd<OwnedFd>,
    is_pty: bool,
    grown: Option<SemaphorePermit<'static>>,
    /// How many more bytes may be read, after [`close_after_buffered`](Self::close_after_buffered).
    left: Option<usize>,
}

impl Output {
    /// Returns our end and the command's.
    pub(super) fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self::new(reader.into(), false)?, writer.into()))
    }

    /// Returns our end and the command's. The terminal is not made a controlling terminal.
    pub(super) fn pty() -> io::Result<(Self, OwnedFd)> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let master = options
            .open("/dev/ptmx")
            .map_err(|error| io::Error::other(format!("cannot open a pseudo-terminal: {error}")))?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let slave = options.open(as_path(&ptsname(&master, Vec::new())?))?;
        let mut modes = tcgetattr(&slave)?;
        modes.make_raw();
        tcsetattr(&slave, OptionalActions::Now, &modes)?;
        Ok((Self::new(master.into(), true)?, slave.into()))
    }

    fn new(fd: OwnedFd, is_pty: bool) -> io::Result<Self> {
        ioctl_fionbio(&fd, true)?;
        Ok(Self { fd: watch_readable(fd)?, is_pty, grown: None, left: None })
    }

    /// Appends to the spare capacity of `buffer`, making some if there is none, and returns how
    /// many bytes. Zero is the end. Cancel-safe.
    pub(crate) async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        buffer.reserve(1);
        if let Some(left) = self.left {
            return self.read_buffered(buffer, left);
        }
        let count = self.fd.async_io(Interest::READABLE, |fd| read_now(fd, buffer)).await?;
        if self.grown.is_none() && !self.is_pty {
            let unread = if buffer.len() == buffer.capacity() { self.unread() } else { 0 };
            if count + unread >= FULL_PIPE
                && let Ok(permit) = GROWN_PIPES.try_acquire()
            {
                platform::grow_pipe(self.fd.as_fd(), GROWN_PIPE);
                self.grown = Some(permit);
            }
        }
        Ok(count)
    }

    /// Makes the output end after what has been written so far, even if a writer remains.
    pub(crate) fn close_after_buffered(&mut self) {
        self.left = self.left.or(Some(if self.is_pty { PTY_CAPACITY } else { self.unread() }));
    }

    fn read_buffered(&mut self, buffer: &mut Vec<u8>, left: usize) -> io::Result<usize> {
        let start = buffer.len();
        let count = match read_now(self.fd.get_ref(), buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?.min(left),
        };
        buffer.truncate(start + count);
        self.left = Some(if count == 0 { 0 } else { left - count });
        Ok(count)
    }

    fn unread(&self) -> usize {
        ioctl_fionread(&self.fd).map_or(0, |count| count as usize)
    }
}

pub(super) fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and this module never swaps it for another.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

fn read_now(fd: &OwnedFd, buffer: &mut Vec<u8>) -> io::Result<usize> {
    match rustix::io::read(fd, spare_capacity(buffer)) {
        // This is how a pseudo-terminal says that its last writer has left.
        Err(Errno::IO) => Ok(0),
        result => Ok(result?),
    }
}
