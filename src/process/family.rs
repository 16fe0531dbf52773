//! Finds and signals a child's descendants.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::{
    Pid, RawPid, Signal, kill_process, kill_process_group, test_kill_process_group,
};

use super::platform;
use super::reap::Claimed;
use super::watcher::Entry;

/// How long killed processes get to vanish. One may be another user's, or stuck on a dead disk.
pub(super) const KILL_PATIENCE: Duration = Duration::from_secs(2);

/// A child, and every process in its session or with its mark.
pub(super) struct Family {
    // Dropped first, so that the watcher forgets the id before it can be used again.
    entry: Entry,
    pub leader: Claimed,
    /// Whether the latest look found nobody.
    seemed_gone: bool,
}

impl Family {
    pub(super) fn new(leader: Claimed, entry: Entry) -> Self {
        Self { entry, leader, seemed_gone: false }
    }

    pub(super) fn signal_group(&self, signal: Signal) {
        if self.leader.holds_id() {
            let _ = kill_process_group(self.leader.pid(), signal);
        }
    }

    /// Signals the members that were outside the group at a census since `since`.
    pub(super) fn signal_strays(&self, since: Instant, signals: &[Signal]) {
        let group = self.leader.holds_id().then(|| self.leader.pid().as_raw_pid());
        for pid in self.descendants(since).into_iter().flatten() {
            // SAFETY: a call without pointers. Rustix's panics on a group in an outer namespace.
            if Some(unsafe { libc::getpgid(pid.as_raw_pid()) }) != group {
                for &signal in signals {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }

    pub(super) fn kill(&self, since: Instant) {
        self.signal_group(Signal::KILL);
        self.signal_strays(since, &[Signal::KILL]);
    }

    /// Whether all members have ended. That takes two empty looks in a row, because a census misses
    /// a process whose parent starts it and exits just then.
    pub(super) fn is_gone(&mut self, since: Instant) -> bool {
        let nobody = self.leader.exit().is_some()
            && match self.descendants(since) {
                Some(mut descendants) => descendants.next().is_none(),
                None => {
                    // Only the group can be asked about, and a zombie would count as a member.
                    if !platform::has_proc() {
                        self.leader.release();
                    }
                    test_kill_process_group(self.leader.pid()).is_err()
                }
            };
        std::mem::replace(&mut self.seemed_gone, nobody) && nobody
    }

    /// The living members other than the leader, or `None` if processes cannot be listed. Each is
    /// checked again as it is yielded, since its id may have changed hands after the census.
    fn descendants(&self, since: Instant) -> Option<impl Iterator<Item = Pid> + use<>> {
        let leader = self.leader.pid();
        let session = self.leader.holds_id().then(|| Tie::Session(leader.as_raw_pid()));
        let ours = [session, Some(Tie::Mark(self.entry.mark()))];
        let candidates = Census::find(since, ours.iter().flatten()).ok()?;
        Some(candidates.into_iter().filter(move |&pid| {
            pid != leader && ties(pid).any(|tie| ours.contains(&Some(tie))) && !is_zombie(pid)
        }))
    }
}

/// What can tie a process to a family.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tie {
    Session(RawPid),
    Mark(u64),
}

fn ties(pid: Pid) -> impl Iterator<Item = Tie> {
    // SAFETY: a call without pointers. Rustix's panics on session 0, which kernel threads have.
    let session = unsafe { libc::getsid(pid.as_raw_pid()) };
    [Tie::Session(session)].into_iter().chain(platform::mark_of(pid).map(Tie::Mark))
}

/// One pass over all processes, shared by every family that asked before it began.
pub(super) struct Census {
    began: Instant,
    took: Duration,
    tied: HashMap<Tie, Vec<Pid>>,
}

static LATEST: Mutex<Option<Census>> = Mutex::new(None);

impl Census {
    /// How long to wait between asking for a census and using it. Others join in meanwhile, and
    /// the passes take a bounded share of the time however many families are ending.
    pub(super) fn delay() -> Duration {
        let took = LATEST.lock().as_ref().map_or(Duration::ZERO, |census| census.took);
        (took * 4).clamp(Duration::from_millis(1), Duration::from_millis(100))
    }

    fn find<'a>(since: Instant, ties: impl Iterator<Item = &'a Tie>) -> io::Result<Vec<Pid>> {
        let mut latest = LATEST.lock();
        let census = match &mut *latest {
            Some(census) if census.began >= since => census,
            stale => stale.insert(Self::take()?),
        };
        let mut found: Vec<Pid> =
            ties.filter_map(|tie| census.tied.get(tie)).flatten().copied().collect();
        found.sort_unstable_by_key(|pid| pid.as_raw_pid());
        found.dedup();
        Ok(found)
    }

    fn take() -> io::Result<Self> {
        let began = Instant::now();
        let mut tied = HashMap::<_, Vec<_>>::new();
        for pid in processes()? {
            ties(pid).for_each(|tie| tied.entry(tie).or_default().push(pid));
        }
        Ok(Self { began, took: began.elapsed(), tied })
    }
}

pub(super) fn processes() -> io::Result<impl Iterator<Item = Pid>> {
    if !platform::has_proc() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let names = fs::read_dir("/proc")?.flatten().map(|entry| entry.file_name());
    Ok(names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)))
}

/// An orphan stays a zombie for good under a PID 1 that does not reap, and must not be waited for.
fn is_zombie(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/status")).is_ok_and(|status| {
        let has = |line: &[u8]| memchr::memmem::find(&status, line).is_some();
        // The state is only that of the first thread.
        has(b"\nState:\tZ") && has(b"\nThreads:\t1\n")
    })
}
