//! Starts a program in a new session.
//!
//! Before its program starts, a child must call `setsid`, set two limits and register with the
//! watcher. `posix_spawn` cannot do the last two, and `std::process` does them only through
//! `pre_exec`, which makes it `fork`. So on Linux this module uses `clone(CLONE_VM | CLONE_VFORK)`
//! and `execve`, whose cost does not grow with the agent's memory.
//!
//! A `fork` copies the page tables, and then makes the first write to each page fault. This is the
//! CPU time of one spawn of `/bin/true` (median of 21; Linux 7.3, AMD EPYC, 4 KiB pages):
//!
//! | Heap in use | `clone` | `std::process` | Faults afterwards, if every page is written |
//! |---|---|---|---|
//! | 8 MiB | 0.03 ms | 0.3 ms | 2 ms |
//! | 128 MiB | 0.07 ms | 4 ms | 30 ms |
//! | 1 GiB | 0.07 ms | 22 ms | 210 ms |
//!
//! A full memory channel, or an application that embeds flumix, would pay that at each restart of
//! a command.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, ptr};

use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, chdir, getrlimit, setrlimit, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::platform;
use super::reap::ClaimedChild;

pub(super) const SHELL: &CStr = c"/bin/sh";
pub(super) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

static ORIGINAL_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit on descriptors as far as allowed. Children keep the original one, since
/// programs that use `select` depend on it.
pub fn raise_descriptor_limit() {
    let original = ORIGINAL_DESCRIPTOR_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    // macOS calls the hard limit infinite, but refuses more than `OPEN_MAX`.
    let current = original.maximum.or(original.current.max(Some(10_240)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..*original }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// The arguments of `execve`, built beforehand because the child may not allocate.
pub(super) struct Program {
    path: CString,
    argv: Vec<CString>,
    env: Vec<CString>,
    dir: Option<CString>,
}

/// How far a child came before it failed.
#[repr(i32)]
enum Step {
    Prepare,
    EnterFolder,
    Execute,
}

impl Program {
    pub(super) fn new(
        argv: &[impl AsRef<OsStr>],
        env: &BTreeMap<OsString, OsString>,
        dir: Option<&Path>,
    ) -> io::Result<Self> {
        let name = argv.first().ok_or_else(|| invalid("the command is empty"))?;
        let variable = |(name, value): (&OsString, &OsString)| {
            c_string([name.as_os_str(), value].join(OsStr::new("=")))
        };
        Ok(Self {
            path: c_string(locate(name.as_ref(), env.get(OsStr::new("PATH")), dir)?)?,
            argv: argv.iter().map(c_string).collect::<Result<_, _>>()?,
            env: env.iter().map(variable).collect::<Result<_, _>>()?,
            dir: dir.map(c_string).transpose()?,
        })
    }

    /// Starts the program on `stdio`, after running `prepare` in the new process.
    ///
    /// # Safety
    /// `prepare` may only make system calls: no allocation, lock or panic.
    pub(super) unsafe fn start(
        &self,
        stdio: [BorrowedFd<'_>; 3],
        prepare: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<ClaimedChild> {
        let argv = pointers(&self.argv);
        let env = pointers(&self.env);
        let script_argv = [&[SHELL.as_ptr(), self.path.as_ptr()], &argv[1..]].concat();
        let (mut failure, report) = io::pipe()?;

        let become_program = |step: &mut Step| -> io::Result<Infallible> {
            setsid()?;
            prepare()?;
            dup2_stdin(stdio[0])?;
            dup2_stdout(stdio[1])?;
            dup2_stderr(stdio[2])?;
            close_others_on_exec();
            if let Some(limit) = ORIGINAL_DESCRIPTOR_LIMIT.get() {
                // This fails only if the hard limit has been lowered since, which then stands.
                let _ = setrlimit(Resource::Nofile, *limit);
            }
            *step = Step::EnterFolder;
            if let Some(dir) = &self.dir {
                chdir(dir)?;
            }
            *step = Step::Execute;
            reset_signals();
            // SAFETY: the lists end in null, and their strings outlive the calls.
            unsafe {
                libc::execve(self.path.as_ptr(), argv.as_ptr(), env.as_ptr());
                // Shells and Java both run a script that lacks its `#!` line.
                if io::Error::last_os_error().raw_os_error() == Some(libc::ENOEXEC) {
                    libc::execve(SHELL.as_ptr(), script_argv.as_ptr(), env.as_ptr());
                }
            }
            Err(io::Error::last_os_error())
        };
        let run = || {
            let mut step = Step::Prepare;
            let Err(error) = become_program(&mut step);
            let message = [step as i32, error.raw_os_error().unwrap_or(libc::EIO)];
            let _ = rustix::io::write(&report, message.map(i32::to_ne_bytes).as_flattened());
        };
        // SAFETY: `run` only makes system calls, and unblocks signals once no handler is left.
        let child = ClaimedChild::new(|| with_signals_blocked(|| unsafe { platform::fork(&run) }))?;

        // With our write end closed, the read ends as soon as the child has executed its program.
        drop(report);
        let mut message = [[0; 4]; 2];
        if failure.read_exact(message.as_flattened_mut()).is_err() {
            return Ok(child);
        }
        child.kill_and_reap();
        let [step, errno] = message.map(i32::from_ne_bytes);
        Err(self.explain(step, io::Error::from_raw_os_error(errno)))
    }

    fn explain(&self, step: i32, error: io::Error) -> io::Error {
        let dir = as_path(self.dir.as_deref().unwrap_or_default());
        let cause = match error.kind() {
            _ if step == Step::Prepare as i32 => return error,
            _ if step == Step::EnterFolder as i32 => {
                &format!("cannot enter the working folder {}: {error}", dir.display())
            }
            ErrorKind::NotFound if dir.join(as_path(&self.path)).exists() => {
                "its interpreter is missing (check the `#!` line, also for a CRLF ending)"
            }
            ErrorKind::NotFound => "no such program",
            ErrorKind::PermissionDenied => "it is not executable (permission denied)",
            _ => return error,
        };
        io::Error::new(error.kind(), cause)
    }
}

/// Finds a program as a shell does, preferring an executable file to an earlier one that is not.
pub(super) fn locate(
    name: &OsStr,
    search: Option<&OsString>,
    dir: Option<&Path>,
) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let search = search.cloned().or_else(|| env::var_os("PATH")).unwrap_or(DEFAULT_PATH.into());
    let from_here = |path: &PathBuf| dir.unwrap_or(Path::new("")).join(path);
    let files = || {
        let paths = env::split_paths(&search).map(|folder| folder.join(name));
        paths.filter(|path| from_here(path).is_file())
    };
    files()
        .find(|path| access(from_here(path), Access::EXEC_OK).is_ok())
        .or_else(|| files().next())
        .ok_or_else(|| io::Error::new(ErrorKind::NotFound, "no such program in PATH"))
}

/// Keeps the program from getting any descriptor but its standard streams. The agent's own are
/// marked already, but not those that it inherited or that a C library opened.
fn close_others_on_exec() {
    if !platform::close_all_on_exec(3) {
        // The limit may be a million, and inherited descriptors have low numbers.
        for descriptor in 3..1024 {
            // SAFETY: a call without pointers, which refuses a number that is not open.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}

/// Keeps the application's handlers from running in a child that shares its memory.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}

/// Resets and unblocks every signal, since `execve` leaves ignored and blocked signals as they are.
fn reset_signals() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: the set is filled in before it is read, and numbers that are no signal are refused.
    unsafe {
        for signal in 1..=64 {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| invalid("an argument, a variable or the working folder holds a NUL byte"))
}

pub(super) fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, cause)
}
