//! Sink groups: whose turn it is, among the sinks of one group on one channel.
//!
//! Each member keeps its own runner and thread, since a sink may block and the others must then go
//! on. They share only the state here.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lifecycle::{Monitor, Wakeup};
use crate::metrics::DELIVERED;
use crate::sink::{Rule, SinkProcessor};

/// Keeps a penalty of zero from spinning.
const MIN_PENALTY: Duration = Duration::from_millis(10);
/// Load balancing forgets a sink's failures this long after its last penalty.
const FAILURE_MEMORY: Duration = Duration::from_hours(1);

/// One sink's place in its group.
pub(crate) struct GroupMember {
    group: Arc<Mutex<GroupState>>,
    index: usize,
}

/// Who is to take from the channel.
pub(super) enum Turn {
    Mine,
    Another,
    /// This member is left out for so long.
    After(Duration),
}

struct GroupState {
    rule: Rule,
    max_penalty: Duration,
    timeout: Option<Duration>,
    /// In the order of preference.
    members: Vec<MemberState>,
    /// Where the search for a working member begins.
    turn: usize,
}

#[derive(Default)]
struct MemberState {
    /// Set when the member's runner is made.
    runner: Option<(Monitor, Wakeup)>,
    failures: u32,
    delivered_at_failure: u64,
    penalty_end: Option<Instant>,
    is_between_runs: bool,
}

impl GroupState {
    fn working(&self) -> impl Iterator<Item = usize> {
        let now = Instant::now();
        let is_working = move |member: &MemberState| {
            // A sink that blocks its thread cannot time itself out.
            let call = member.runner.as_ref().zip(self.timeout);
            let is_stuck = call.is_some_and(|((monitor, _), limit)| monitor.has_waited(limit));
            !is_stuck && !member.is_between_runs && member.penalty_end.is_none_or(|end| end <= now)
        };
        let from_turn = (self.turn..self.members.len()).chain(0..self.turn);
        from_turn.filter(move |&index| is_working(&self.members[index]))
    }

    fn wake_active(&self) {
        if let Some((_, wakeup)) =
            self.working().next().and_then(|it| self.members[it].runner.as_ref())
        {
            wakeup.wake();
        }
    }
}

impl GroupMember {
    /// The members of a group of `count` sinks, the most preferred first.
    pub(crate) fn all(processor: &SinkProcessor, count: usize) -> impl Iterator<Item = Self> {
        let SinkProcessor { rule, max_penalty, timeout, .. } = *processor;
        let members = std::iter::repeat_with(MemberState::default).take(count).collect();
        let group =
            Arc::new(Mutex::new(GroupState { rule, max_penalty, timeout, members, turn: 0 }));
        (0..count).map(move |index| Self { group: group.clone(), index })
    }

    /// Has `wakeup` woken when the turn comes here. Gives the time that a call into the sink may take.
    pub(super) fn join(&self, monitor: &Monitor, wakeup: &Wakeup) -> Option<Duration> {
        let mut group = self.group.lock();
        group.members[self.index].runner = Some((monitor.clone(), wakeup.clone()));
        group.timeout
    }

    /// When no sink works during a drain, there is no time to sit a penalty out.
    pub(super) fn turn(&self, is_draining: bool) -> Turn {
        let group = self.group.lock();
        let penalty_end = group.members[self.index].penalty_end;
        let penalty = penalty_end.map(|end| end.saturating_duration_since(Instant::now()));
        match (group.working().next(), penalty.filter(|left| !left.is_zero())) {
            (Some(active), _) if active == self.index => Turn::Mine,
            (None, _) if is_draining => Turn::Mine,
            (_, Some(left)) if !is_draining => Turn::After(left),
            _ => Turn::Another,
        }
    }

    /// Moves the turn on after a batch, if the group balances its load.
    pub(super) fn pass_turn(&self) {
        let mut group = self.group.lock();
        group.turn = match group.rule {
            Rule::Alone | Rule::Failover => return,
            Rule::RoundRobin => (self.index + 1) % group.members.len(),
            Rule::Random => fastrand::choice(Vec::from_iter(group.working())).unwrap_or(0),
        };
        group.wake_active();
    }

    /// Leaves the sink out for a penalty and, if its run has ended, until the next one begins.
    pub(super) fn fail(&self, has_run_ended: bool) {
        let (mut group, now) = (self.group.lock(), Instant::now());
        let (rule, max_penalty) = (group.rule, group.max_penalty);
        let member = &mut group.members[self.index];
        let delivered =
            member.runner.as_ref().map_or(0, |(monitor, _)| monitor.counter(DELIVERED).get());
        let is_forgiven = match rule {
            Rule::Failover => delivered > member.delivered_at_failure,
            _ => member.penalty_end.is_some_and(|end| now > end + FAILURE_MEMORY),
        };
        member.delivered_at_failure = delivered;
        member.failures = if is_forgiven { 1 } else { (member.failures + 1).min(16) };
        let penalty = Duration::from_secs(1 << member.failures).min(max_penalty).max(MIN_PENALTY);
        member.penalty_end = Some(now + penalty);
        member.is_between_runs = has_run_ended;
        group.wake_active();
    }

    pub(super) fn return_to_work(&self) {
        self.group.lock().members[self.index].is_between_runs = false;
    }
}
