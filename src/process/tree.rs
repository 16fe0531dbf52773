//! Finds and signals a child's descendants.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::{
    Pid, RawPid, Signal, kill_process, kill_process_group, test_kill_process_group,
};

use super::platform;
use super::reap::ClaimedChild;
use super::watcher::Entry;

/// How long killed processes get to vanish. One may be another user's, or stuck on a dead disk.
pub(super) const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// A child, and every process in its session or with its mark.
pub(super) struct ProcessTree {
    // Dropped first, so that the watcher forgets the id before it can be used again.
    entry: Entry,
    pub leader: ClaimedChild,
    /// Whether the latest check found no member alive.
    was_empty: bool,
}

impl ProcessTree {
    pub(super) fn new(leader: ClaimedChild, entry: Entry) -> Self {
        Self { entry, leader, was_empty: false }
    }

    pub(super) fn signal_group(&self, signal: Signal) {
        if self.leader.holds_id() {
            let _ = kill_process_group(self.leader.pid(), signal);
        }
    }

    /// Signals the members that have left the process group, using a snapshot taken after `since`.
    pub(super) fn signal_outside_group(&self, since: Instant, signals: &[Signal]) {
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
        self.signal_outside_group(since, &[Signal::KILL]);
    }

    /// Whether all members have ended. Two checks in a row must find none, because a snapshot
    /// misses a process whose parent starts it and exits while the snapshot is being taken.
    pub(super) fn is_gone(&mut self, since: Instant) -> bool {
        let is_empty = self.leader.exit().is_some()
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
        let gone = self.was_empty && is_empty;
        self.was_empty = is_empty;
        gone
    }

    /// The living members other than the leader, or `None` if processes cannot be listed. Each is
    /// checked again as it is yielded, since its id may have been reused after the snapshot.
    fn descendants(&self, since: Instant) -> Option<impl Iterator<Item = Pid> + use<>> {
        let leader = self.leader.pid();
        let session = self.leader.holds_id().then(|| Membership::Session(leader.as_raw_pid()));
        let ours = [session, Some(Membership::Mark(self.entry.mark()))];
        let candidates = ProcSnapshot::find(since, ours.iter().flatten()).ok()?;
        Some(candidates.into_iter().filter(move |&pid| {
            pid != leader
                && memberships(pid).any(|membership| ours.contains(&Some(membership)))
                && !is_zombie(pid)
        }))
    }
}

/// A property that makes a process a member of a tree.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Membership {
    Session(RawPid),
    Mark(u64),
}

fn memberships(pid: Pid) -> impl Iterator<Item = Membership> {
    // SAFETY: a call without pointers. Rustix's panics on session 0, which kernel threads have.
    let session = unsafe { libc::getsid(pid.as_raw_pid()) };
    [Membership::Session(session)].into_iter().chain(platform::mark_of(pid).map(Membership::Mark))
}

/// The sessions and marks of all processes, from one pass over `/proc`. All trees that are
/// waiting when the pass begins share it.
pub(super) struct ProcSnapshot {
    began: Instant,
    took: Duration,
    members: HashMap<Membership, Vec<Pid>>,
}

static LATEST: Mutex<Option<ProcSnapshot>> = Mutex::new(None);

impl ProcSnapshot {
    /// How long to wait before taking a snapshot. Other trees can share it after that wait, so
    /// passes over `/proc` take a bounded share of the time however many trees are ending.
    pub(super) fn delay() -> Duration {
        let took = LATEST.lock().as_ref().map_or(Duration::ZERO, |snapshot| snapshot.took);
        (took * 4).clamp(Duration::from_millis(1), Duration::from_millis(100))
    }

    fn find<'a>(
        since: Instant,
        memberships: impl Iterator<Item = &'a Membership>,
    ) -> io::Result<Vec<Pid>> {
        let mut latest = LATEST.lock();
        let snapshot = match &mut *latest {
            Some(snapshot) if snapshot.began >= since => snapshot,
            stale => stale.insert(Self::take()?),
        };
        let mut found: Vec<Pid> = memberships
            .filter_map(|membership| snapshot.members.get(membership))
            .flatten()
            .copied()
            .collect();
        found.sort_unstable_by_key(|pid| pid.as_raw_pid());
        found.dedup();
        Ok(found)
    }

    fn take() -> io::Result<Self> {
        let began = Instant::now();
        let mut members = HashMap::<_, Vec<_>>::new();
        for pid in processes()? {
            for membership in memberships(pid) {
                members.entry(membership).or_default().push(pid);
            }
        }
        Ok(Self { began, took: began.elapsed(), members })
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
