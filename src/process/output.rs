//! Reads what a command writes, from a pipe or a pseudo-terminal, and the agent's own stdin.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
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

/// Our end of a command's stdout or stderr, or of whatever feeds the agent's stdin.
pub(crate) struct Output {
    fd: Descriptor,
    kind: Kind,
    grown: Option<SemaphorePermit<'static>>,
    /// How many more bytes may be read, after [`close_after_buffered`](Self::close_after_buffered).
    left: Option<usize>,
}

enum Descriptor {
    Watched(AsyncFd<OwnedFd>),
    /// A file, which cannot be waited for because it is always ready.
    File(OwnedFd),
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Watched(fd) => fd.as_fd(),
            Self::File(fd) => fd.as_fd(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipe,
    Pty,
    /// It stays blocking, since other processes share that flag.
    Stdin,
}

impl Output {
    pub(crate) fn stdin() -> io::Result<Self> {
        let duplicate = || io::stdin().as_fd().try_clone_to_owned();
        let fd = match watch_readable(duplicate()?) {
            Ok(watched) => Descriptor::Watched(watched),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Descriptor::File(duplicate()?)
            }
            Err(error) => return Err(error),
        };
        Ok(Self { fd, kind: Kind::Stdin, grown: None, left: None })
    }

    /// Returns our end and the command's.
    pub(super) fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self::new(reader.into(), Kind::Pipe)?, writer.into()))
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
        Ok((Self::new(master.into(), Kind::Pty)?, slave.into()))
    }

    fn new(fd: OwnedFd, kind: Kind) -> io::Result<Self> {
        ioctl_fionbio(&fd, true)?;
        Ok(Self { fd: Descriptor::Watched(watch_readable(fd)?), kind, grown: None, left: None })
    }

    /// Appends to the spare capacity of `buffer`, making some if there is none, and returns how
    /// many bytes. Zero is the end. Cancel-safe.
    pub(crate) async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        buffer.reserve(1);
        if let Some(left) = self.left {
            return self.read_buffered(buffer, left);
        }
        let count = match &self.fd {
            Descriptor::Watched(fd) => {
                fd.async_io(Interest::READABLE, |_| self.read_now(buffer)).await?
            }
            Descriptor::File(_) => {
                tokio::task::yield_now().await;
                return self.read_now(buffer);
            }
        };
        if self.grown.is_none() && self.kind != Kind::Pty {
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

    /// Makes the output end once what has been written so far is read, even if a writer remains.
    pub(crate) fn close_after_buffered(&mut self) {
        self.left = self.left.or(Some(match (&self.fd, self.kind) {
            (Descriptor::File(_), _) => 0,
            (_, Kind::Pty) => PTY_CAPACITY,
            _ => self.unread(),
        }));
    }

    fn read_buffered(&mut self, buffer: &mut Vec<u8>, left: usize) -> io::Result<usize> {
        if left == 0 {
            return Ok(0);
        }
        let count = match self.read_now(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        self.left = Some(if count == 0 { 0 } else { left.saturating_sub(count) });
        Ok(count)
    }

    fn read_now(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        if self.kind == Kind::Stdin
            && poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], Some(&Timespec::default()))? == 0
        {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        match rustix::io::read(&self.fd, spare_capacity(buffer)) {
            // This is how a pseudo-terminal says that its last writer has left.
            Err(Errno::IO) if self.kind == Kind::Pty => Ok(0),
            result => Ok(result?),
        }
    }

    fn unread(&self) -> usize {
        ioctl_fionread(&self.fd).map_or(0, |count| count as usize)
    }
}

pub(super) fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and this module never swaps it for another.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}
