//! When a channel's events came, and from where.
//!
//! Events are numbered as they are put. A channel is a queue, so its backlog gives the number of
//! its oldest event, and a short list of milestones gives the time of that number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// Puts this close together share a milestone.
const RESOLUTION: Duration = Duration::from_millis(100);
/// Older milestones are thinned, which may overstate an age by one part in this many.
const PRECISION: u32 = 16;
/// More than a century of milestones needs at that precision.
const MOST_MILESTONES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The number of an event, and when it was put.
    milestones: Vec<(u64, Instant)>,
    total: u64,
    by_source: BTreeMap<Arc<str>, u64>,
    sources_at_sweep: usize,
}

impl Arrivals {
    pub(super) fn record(&mut self, source: &Arc<str>, events: u64, now: Instant) {
        if self.milestones.last().is_none_or(|&(_, last)| now - last >= RESOLUTION) {
            if self.milestones.len() >= MOST_MILESTONES {
                self.thin(now);
            }
            self.milestones.push((self.total, now));
        }
        self.total += events;
        if self.by_source.len() > 2 * self.sources_at_sweep {
            // A name that nobody else holds is that of a source which is gone.
            self.by_source.retain(|name, _| Arc::strong_count(name) > 1);
            self.sources_at_sweep = self.by_source.len();
        }
        // Inserted anew, so that the key is the name which the source holds, not its predecessor's.
        let before = self.by_source.remove(source).unwrap_or(0);
        self.by_source.insert(source.clone(), before + events);
    }

    /// When the oldest of the last `backlog` events was put, unless that was before the first record.
    pub(super) fn oldest(&self, backlog: u64) -> Option<Instant> {
        let number = self.total.checked_sub(backlog)?;
        let later = self.milestones.partition_point(|&(first, _)| first <= number);
        Some(self.milestones[later.checked_sub(1)?].1)
    }

    pub(super) fn by_source(&self) -> BTreeMap<String, u64> {
        self.by_source.iter().map(|(name, &events)| (name.to_string(), events)).collect()
    }

    fn thin(&mut self, now: Instant) {
        let mut kept: Option<Instant> = None;
        self.milestones.dedup_by(|next, last| {
            // `last` stands for all events up to `next`, unless it is the one to go.
            let spare = kept.is_some_and(|kept| next.1 - kept <= (now - next.1) / PRECISION);
            if spare {
                *last = *next;
            } else {
                kept = Some(last.1);
            }
            spare
        });
    }
}
