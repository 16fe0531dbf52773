//! Checks that what an agent uses stays low and flat.

use std::fmt;
use std::time::{Duration, Instant};

/// One figure for each of the [`RESOURCES`].
pub type Usage = [u64; 4];

struct Resource {
    name: &'static str,
    /// The most at the end of any round.
    ceiling: u64,
    /// How far it may rise from the first third of a process's life to the last.
    slack: u64,
}

const RESOURCES: [Resource; 4] = [
    Resource { name: "anonymous KiB", ceiling: 64 << 10, slack: 4 << 10 },
    Resource { name: "descriptors", ceiling: 300, slack: 6 },
    Resource { name: "threads", ceiling: 90, slack: 4 },
    Resource { name: "state KiB", ceiling: 12 << 10, slack: 2 << 10 },
];

/// The rounds in which a process meets each outage, and its buffers reach their working size.
const WARM_UP: usize = 15;
/// Fewer rounds show no trend.
const SHORTEST_LIFE: usize = 2 * WARM_UP;

/// The samples of one process.
#[derive(Clone, Default)]
struct Life {
    samples: Vec<Usage>,
    length: Duration,
}

impl Life {
    /// A resource's medians in the first and the last third after the warm-up.
    fn trend(&self, resource: usize) -> [u64; 2] {
        let warm = &self.samples[WARM_UP.min(self.samples.len() / 2)..];
        let third = warm.len().div_ceil(3);
        [&warm[..third], &warm[warm.len() - third..]].map(|samples| {
            let mut figures = Vec::from_iter(samples.iter().map(|usage| usage[resource]));
            *figures.select_nth_unstable(third / 2).1
        })
    }
}

#[derive(Default)]
pub struct History {
    born: Option<Instant>,
    current: Life,
    longest: Life,
    first: Option<Usage>,
    pub last: Usage,
    peak: Usage,
}

impl History {
    pub fn begin_life(&mut self) {
        (self.born, self.current) = (Some(Instant::now()), Life::default());
    }

    /// Adds a sample, and says which resource is too high or has grown.
    pub fn record(&mut self, usage: Usage) -> Result<(), String> {
        self.current.samples.push(usage);
        self.current.length = self.born.unwrap().elapsed();
        if self.current.length >= self.longest.length {
            self.longest = self.current.clone();
        }
        self.first.get_or_insert(usage);
        self.last = usage;
        for (index, Resource { name, ceiling, slack }) in RESOURCES.into_iter().enumerate() {
            self.peak[index] = self.peak[index].max(usage[index]);
            let [early, late] = self.current.trend(index);
            if usage[index] > ceiling {
                return Err(format!("{name}: {} is over {ceiling}", usage[index]));
            } else if self.current.samples.len() >= SHORTEST_LIFE && late > early + slack {
                return Err(format!("{name}: grew from {early} to {late}"));
            }
        }
        Ok(())
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.longest.length.as_secs();
        writeln!(out, "    first    last    peak   in its longest life ({seconds} s)")?;
        for (index, Resource { name, .. }) in RESOURCES.into_iter().enumerate() {
            let [first, last, peak] =
                [self.first.unwrap(), self.last, self.peak].map(|it| it[index]);
            let [early, late] = self.longest.trend(index);
            writeln!(out, "  {name:14}{first:>9}{last:>8}{peak:>8}   {early} to {late}")?;
        }
        Ok(())
    }
}

#[test]
fn a_leak_fails_and_a_spike_does_not() {
    let outcome = |descriptors: fn(u64) -> u64| {
        let mut history = History::default();
        history.begin_life();
        (0..100).try_for_each(|round| history.record([0, descriptors(round), 0, 0]))
    };
    assert_eq!(outcome(|round| if round % 10 == 9 { 200 } else { 50 }), Ok(()));
    assert!(outcome(|round| 50 + round / 5).unwrap_err().starts_with("descriptors: grew"));
    assert_eq!(outcome(|_| 350), Err("descriptors: 350 is over 300".into()));
}
