//! Decides who collects the status of each child of this process.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, ptr};

use parking_lot::{Mutex, RwLock};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, RawPid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid,
};

use super::tree::processes;
use crate::lifecycle::Exit;

static CLAIMED: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());
/// Held for reading from a child's spawn until it is in `CLAIMED`, so it is not reaped as an orphan.
static SPAWNING: RwLock<()> = RwLock::new(());
/// Set if a claimed zombie kept [`reap_orphans`] from seeing other zombies, and there was no `/proc`
/// to find them in. Reaping is then tried again when a claimed child is released.
static ORPHANS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// A child that [`reap_orphans`] leaves alone. Dropping it reaps it, if it has ended.
pub(super) struct ClaimedChild {
    pid: Pid,
    reaped: Option<Exit>,
}

impl ClaimedChild {
    pub(super) fn new(start: impl FnOnce() -> io::Result<Pid>) -> io::Result<Self> {
        let _spawning = SPAWNING.read();
        let pid = start()?;
        CLAIMED.lock().insert(pid.as_raw_pid());
        Ok(Self { pid, reaped: None })
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    /// How the child ended, if it has. This does not reap it.
    pub(super) fn exit(&self) -> Option<Exit> {
        self.reaped.or_else(|| self.peek(WaitIdOptions::NOHANG))
    }

    /// Whether the id is still this child's, which it is unless the application has reaped it.
    pub(super) fn holds_id(&self) -> bool {
        self.exit() != Some(Exit::UNKNOWN)
    }

    /// Reaps the child if it has ended. From then on only the rest of its group holds the id.
    pub(super) fn release(&mut self) {
        if self.reaped.is_none() {
            self.reaped = self.exit();
            if self.reaped.is_some() {
                reap(self.pid);
            }
        }
        if ORPHANS_HIDDEN.swap(false, Ordering::SeqCst) {
            reap_orphans();
        }
    }

    pub(super) fn kill_and_reap(self) {
        if self.exit().is_none() && kill_process(self.pid, Signal::KILL).is_ok() {
            self.peek(WaitIdOptions::empty());
        }
    }

    fn peek(&self, options: WaitIdOptions) -> Option<Exit> {
        let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(self.pid), options))
            .map_or(Some(Exit::UNKNOWN), |status| status.map(Exit::from_wait))
    }
}

impl Drop for ClaimedChild {
    fn drop(&mut self) {
        self.release();
        CLAIMED.lock().remove(&self.pid.as_raw_pid());
    }
}

/// Reaps every ended child that was not started by this module. For a process that inherits
/// orphans, as PID 1 does, to call on each `SIGCHLD`.
pub fn reap_orphans() {
    let _no_spawns = SPAWNING.write();
    let claimed = CLAIMED.lock();
    let is_orphan = |pid: &Pid| !claimed.contains(&pid.as_raw_pid());
    while let Some(pid) = first_zombie() {
        if !is_orphan(&pid) {
            // `waitid` would keep returning this claimed zombie, so the rest are reaped by id.
            match processes() {
                Ok(all) => all.filter(is_orphan).for_each(reap),
                Err(_) => ORPHANS_HIDDEN.store(true, Ordering::SeqCst),
            }
            return;
        }
        reap(pid);
    }
}

/// Stops ignoring `SIGCHLD`, which a process inherits from a parent that does. While it is ignored
/// the system discards each command's exit status. A handler is left as it is.
pub fn keep_exit_statuses() {
    // SAFETY: zeroes are a valid `sigaction`, and the default action needs no handler. Rustix has no
    // stable form of these calls.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGCHLD, ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
    }
}

fn reap(pid: Pid) {
    let _ = waitpid(Some(pid), WaitOptions::NOHANG);
}

fn first_zombie() -> Option<Pid> {
    // SAFETY: zeroes are a valid `siginfo_t`, and mean "none". Rustix does not give out the id.
    Pid::from_raw(unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        info.si_pid()
    })
}
