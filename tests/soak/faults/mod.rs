//! The seeded plan. A round is a few instant faults, often during an outage. Without one, other
//! programs interfere with the agents' files.

mod instant;
mod interference;
mod outage;

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use self::instant::InstantFault;
use self::interference::Interference;
pub use self::outage::DiskFiller;
use self::outage::Outage;
use crate::rig::Rig;

const FAULTS_PER_ROUND: usize = 5;
/// A run of this length has a stretch without restarts.
const LONG_RUN: Duration = Duration::from_secs(300);

pub struct Plan {
    random: Rng,
    length: Duration,
    /// The stretch of the run in which no agent is restarted, since a restart would hide a leak.
    without_restarts: Range<Duration>,
    outages: ShuffleBag<Outage>,
    faults: ShuffleBag<InstantFault>,
}

impl Plan {
    pub fn new(seed: u64, length: Duration) -> Self {
        let without_restarts =
            if length < LONG_RUN { length..length } else { length / 5..length / 5 * 4 };
        let (outages, faults) = (ShuffleBag::new(Outage::ALL), ShuffleBag::new(InstantFault::ALL));
        Self { random: Rng::with_seed(seed), length, without_restarts, outages, faults }
    }

    /// The next round, until the time is up and every fault has been drawn.
    pub fn next_round(&mut self, elapsed: Duration) -> Option<Round> {
        if elapsed >= self.length && self.outages.has_drawn_all() && self.faults.has_drawn_all() {
            return None;
        }
        let (forbids_restarts, random) =
            (self.without_restarts.contains(&elapsed), &mut self.random);
        let outage =
            self.outages.draw(random, |outage| !(forbids_restarts && outage == Outage::Hub));
        let suits = |fault: InstantFault| {
            fault.can_come_during(outage) && !(forbids_restarts && fault.restarts())
        };
        Some(Round { outage, faults: std::array::from_fn(|_| self.faults.draw(random, suits)) })
    }
}

pub struct Round {
    outage: Outage,
    faults: [InstantFault; FAULTS_PER_ROUND],
}

impl Round {
    pub fn inject(self, rig: &mut Rig) {
        self.outage.begin(rig);
        let mut interferences =
            Interference::ALL.into_iter().filter(|_| self.outage == Outage::None);
        for fault in self.faults {
            let pause = Duration::from_millis(rig.random.u64(..1000));
            rig.pass(pause);
            if let Some(interference) = interferences.next() {
                interference.inject(rig);
            }
            fault.inject(rig, self.outage);
        }
        self.outage.end(rig);
    }
}

/// Draws at random, but every item before any comes again, so that a short run meets each fault.
struct ShuffleBag<T: 'static> {
    all: &'static [T],
    left: Vec<T>,
    /// The items that have never been drawn.
    undrawn: Vec<T>,
}

impl<T: Copy + PartialEq> ShuffleBag<T> {
    fn new(all: &'static [T]) -> Self {
        Self { all, left: Vec::new(), undrawn: all.to_vec() }
    }

    fn draw(&mut self, random: &mut Rng, suits: impl Fn(T) -> bool) -> T {
        if !self.left.iter().any(|item| suits(*item)) {
            self.left = self.all.to_vec();
            random.shuffle(&mut self.left);
        }
        let item = self.left.remove(self.left.iter().position(|item| suits(*item)).unwrap());
        self.undrawn.retain(|undrawn| *undrawn != item);
        item
    }

    fn has_drawn_all(&self) -> bool {
        self.undrawn.is_empty()
    }
}
