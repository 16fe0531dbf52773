//! The seeded plan. A round is a few strikes, often during an outage.

mod outage;
mod strike;

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

pub use self::outage::Ballast;
use self::outage::Outage;
use self::strike::Strike;
use crate::rig::Rig;

const STRIKES_IN_A_ROUND: usize = 5;
/// A run of this length has a stretch without restarts.
const LONG_RUN: Duration = Duration::from_secs(300);

pub struct Plan {
    random: Rng,
    length: Duration,
    /// While no agent is restarted, since a restart would hide a leak.
    calm: Range<Duration>,
    outages: Deck<Outage>,
    strikes: Deck<Strike>,
}

impl Plan {
    pub fn new(seed: u64, length: Duration) -> Self {
        let calm = if length < LONG_RUN { length..length } else { length / 5..length / 5 * 4 };
        let (outages, strikes) = (Deck::new(Outage::ALL), Deck::new(Strike::ALL));
        Self { random: Rng::with_seed(seed), length, calm, outages, strikes }
    }

    /// The next round, until the time is up and every fault has been dealt.
    pub fn next_round(&mut self, elapsed: Duration) -> Option<Round> {
        if elapsed >= self.length && self.outages.is_through() && self.strikes.is_through() {
            return None;
        }
        let (is_calm, random) = (self.calm.contains(&elapsed), &mut self.random);
        let outage = self.outages.deal(random, |outage| !(is_calm && outage == Outage::Hub));
        let suits =
            |strike: Strike| strike.can_come_during(outage) && !(is_calm && strike.restarts());
        Some(Round { outage, strikes: std::array::from_fn(|_| self.strikes.deal(random, suits)) })
    }
}

pub struct Round {
    outage: Outage,
    strikes: [Strike; STRIKES_IN_A_ROUND],
}

impl Round {
    pub fn inflict(self, rig: &mut Rig) {
        self.outage.begin(rig);
        for strike in self.strikes {
            let pause = Duration::from_millis(rig.random.u64(..1000));
            rig.pass(pause);
            strike.inflict(rig, self.outage);
        }
        self.outage.end(rig);
    }
}

/// Deals every card before the next shuffle, so that a short run meets each fault.
struct Deck<T: 'static> {
    all: &'static [T],
    left: Vec<T>,
    /// Those that were never dealt.
    fresh: Vec<T>,
}

impl<T: Copy + PartialEq> Deck<T> {
    fn new(all: &'static [T]) -> Self {
        Self { all, left: Vec::new(), fresh: all.to_vec() }
    }

    fn deal(&mut self, random: &mut Rng, suits: impl Fn(T) -> bool) -> T {
        if !self.left.iter().any(|card| suits(*card)) {
            self.left = self.all.to_vec();
            random.shuffle(&mut self.left);
        }
        let card = self.left.remove(self.left.iter().position(|card| suits(*card)).unwrap());
        self.fresh.retain(|fresh| *fresh != card);
        card
    }

    fn is_through(&self) -> bool {
        self.fresh.is_empty()
    }
}
