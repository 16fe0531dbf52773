//! Whose turn it is, among the sinks of one group on one channel.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lifecycle::Wakeup;
use crate::sink::{Rule, SinkProcessor};

/// Keeps a penalty of zero from spinning.
const MIN_PENALTY: Duration = Duration::from_millis(10);
/// Load balancing forgets a sink's failures this long after its last penalty.
const MEMORY: Duration = Duration::from_hours(1);

/// One sink's place in its group.
pub(crate) struct Place {
    roster: Arc<Mutex<Roster>>,
    index: usize,
}

struct Roster {
    rule: Rule,
    max_penalty: Duration,
    timeout: Option<Duration>,
    /// In the order of preference.
    members: Vec<Standing>,
    /// Where the search for a working member begins.
    turn: usize,
}

#[derive(Default)]
struct Standing {
    wakeup: Wakeup,
    failures: u32,
    penalty_end: Option<Instant>,
    busy_since: Option<Instant>,
}

impl Roster {
    fn is_working(&self, index: usize, now: Instant) -> bool {
        let Standing { penalty_end, busy_since, .. } = self.members[index];
        // A sink that blocks its thread cannot time itself out.
        let stuck = busy_since.zip(self.timeout).is_some_and(|(since, limit)| now - since > limit);
        !stuck && penalty_end.is_none_or(|end| end <= now)
    }

    fn working(&self) -> impl Iterator<Item = usize> {
        let now = Instant::now();
        let from_turn = (self.turn..self.members.len()).chain(0..self.turn);
        from_turn.filter(move |&index| self.is_working(index, now))
    }

    fn wake_active(&self) {
        self.working().take(1).for_each(|index| self.members[index].wakeup.wake());
    }
}

impl Place {
    /// The places of `count` sinks, the most preferred first.
    pub(crate) fn all(processor: &SinkProcessor, count: usize) -> impl Iterator<Item = Self> {
        let SinkProcessor { rule, max_penalty, timeout, .. } = *processor;
        let members = std::iter::repeat_with(Standing::default).take(count).collect();
        let roster = Arc::new(Mutex::new(Roster { rule, max_penalty, timeout, members, turn: 0 }));
        (0..count).map(move |index| Self { roster: roster.clone(), index })
    }

    /// Woken when the turn comes here.
    pub(in crate::runner) fn wakeup(&self) -> Wakeup {
        self.roster.lock().members[self.index].wakeup.clone()
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.roster.lock().timeout
    }

    /// Whether it is this sink's turn, or `None` if no sink works.
    pub(super) fn has_turn(&self) -> Option<bool> {
        let active = self.roster.lock().working().next();
        active.map(|index| index == self.index)
    }

    pub(super) fn set_busy(&self, busy: bool) {
        self.roster.lock().members[self.index].busy_since = busy.then(Instant::now);
    }

    /// After a batch has been written.
    pub(super) fn pass_turn(&self) {
        let mut roster = self.roster.lock();
        roster.turn = match roster.rule {
            Rule::Alone | Rule::Failover => return,
            Rule::RoundRobin => (self.index + 1) % roster.members.len(),
            Rule::Random => fastrand::choice(Vec::from_iter(roster.working())).unwrap_or(0),
        };
        roster.wake_active();
    }

    /// Leaves the sink out, and gives the time until which. `recovered` says that it has delivered
    /// since its last failure.
    pub(super) fn fail(&self, recovered: bool) -> Instant {
        let (mut roster, now) = (self.roster.lock(), Instant::now());
        let (rule, max_penalty) = (roster.rule, roster.max_penalty);
        let member = &mut roster.members[self.index];
        let forgiven = match rule {
            Rule::Failover => recovered,
            _ => member.penalty_end.is_some_and(|end| now > end + MEMORY),
        };
        member.failures = if forgiven { 1 } else { (member.failures + 1).min(16) };
        let end = now + Duration::from_secs(1 << member.failures).min(max_penalty).max(MIN_PENALTY);
        member.penalty_end = Some(end);
        roster.wake_active();
        end
    }
}
