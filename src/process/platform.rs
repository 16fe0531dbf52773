//! The calls that only Linux has, and what stands in for them elsewhere.

pub(super) use imp::*;

#[cfg(target_os = "linux")]
mod imp {
    use std::ffi::{c_int, c_void};
    use std::fs::{self, File};
    use std::os::fd::{BorrowedFd, OwnedFd};
    use std::{io, ptr};

    use rustix::fs::{MemfdFlags, memfd_create};
    use rustix::process::{
        Pid, PidfdFlags, Resource, Rlimit, getpid, getrlimit, pidfd_open, setrlimit,
        test_kill_process,
    };

    /// Runs `child` in a new process that borrows our memory, and returns once it has executed a
    /// program or ended.
    ///
    /// # Safety
    /// `child` may only make system calls, and no signal handler may run in it.
    pub(crate) unsafe fn fork(mut child: &dyn Fn()) -> io::Result<Pid> {
        extern "C" fn enter(child: *mut c_void) -> c_int {
            // SAFETY: this is the argument of `fork`, whose thread is suspended meanwhile.
            unsafe { (*child.cast::<&dyn Fn()>())() };
            127
        }
        let mut stack = Box::<[u128]>::new_uninit_slice(4096);
        let top = stack.as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child has an aligned stack of its own, which it has left when this returns.
        let pid = unsafe { libc::clone(enter, top.cast(), flags, (&raw mut child).cast()) };
        Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
    }

    /// Marks each descriptor from `first` on to be closed by `execve`. It fails before Linux 5.11.
    pub(crate) fn close_all_on_exec(first: u32) -> bool {
        // SAFETY: a call without pointers, which musl and older versions of glibc do not wrap.
        unsafe {
            libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0
        }
    }

    /// A descriptor that becomes readable when the process ends.
    pub(crate) fn pidfd(pid: Pid) -> Option<OwnedFd> {
        pidfd_open(pid, PidfdFlags::empty()).ok()
    }

    /// Marks this process and its future descendants, or with `None` takes the mark off.
    ///
    /// The mark is the soft limit on file locks, which Linux has not enforced since 2.4.25. Unlike
    /// a variable it survives `env -i` and a rewritten process title, and takes one call to read.
    pub(crate) fn set_mark(mark: Option<u64>) {
        let limit = getrlimit(Resource::Locks);
        // Under a finite hard limit this fails, and the tree is known by its session alone.
        let _ = setrlimit(Resource::Locks, Rlimit { current: mark, ..limit });
    }

    pub(crate) fn mark_of(pid: Pid) -> Option<u64> {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is valid to write. Rustix's `prlimit` cannot read without also setting.
        if unsafe { libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, ptr::null(), &mut limit) }
            == 0
        {
            return Some(limit.rlim_cur);
        }
        // Root in a container may signal other users' processes, yet is refused that call.
        test_kill_process(pid).ok()?;
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()
    }

    /// Whether `/proc` is there, and numbers processes as our PID namespace does.
    pub(crate) fn has_proc() -> bool {
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*getpid().to_string())
    }

    pub(crate) fn grow_pipe(pipe: BorrowedFd<'_>, size: usize) {
        // If the kernel refuses, the pipe still works at its old size.
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, size);
    }

    pub(crate) fn anonymous_file() -> io::Result<File> {
        Ok(memfd_create("flumix-children", MemfdFlags::CLOEXEC)?.into())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::fs::{self, File};
    use std::os::fd::{BorrowedFd, OwnedFd};
    use std::os::unix::fs::OpenOptionsExt;
    use std::{env, io};

    use rustix::process::Pid;

    /// # Safety
    /// `child` may only make system calls.
    pub(crate) unsafe fn fork(child: &dyn Fn()) -> io::Result<Pid> {
        // SAFETY: the new process only makes system calls, and never returns from here.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                child();
                libc::_exit(127);
            }
            Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
        }
    }

    pub(crate) fn close_all_on_exec(_: u32) -> bool {
        false
    }

    pub(crate) fn pidfd(_: Pid) -> Option<OwnedFd> {
        None
    }

    pub(crate) fn set_mark(_: Option<u64>) {}

    pub(crate) fn mark_of(_: Pid) -> Option<u64> {
        None
    }

    pub(crate) fn has_proc() -> bool {
        false
    }

    pub(crate) fn grow_pipe(_: BorrowedFd<'_>, _: usize) {}

    pub(crate) fn anonymous_file() -> io::Result<File> {
        let path = env::temp_dir().join(format!("flumix-{:x}", fastrand::u128(..)));
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        Ok(file)
    }
}
