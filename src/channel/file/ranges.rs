//! A set of event numbers.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps the start of each range to its end. The ranges neither touch nor overlap.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub(super) fn count(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// One more than the highest number in the set, or 0 if the set is empty.
    pub(super) fn end(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(_, &end)| end)
    }

    pub(super) fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back()
            && end >= range.start
        {
            self.0.remove(&start);
            range = start.min(range.start)..end.max(range.end);
        }
        self.0.insert(range.start, range.end);
    }

    /// Removes a range that is wholly in the set.
    pub(super) fn remove(&mut self, range: Range<u64>) {
        if let Some((&start, &end)) = self.0.range(..=range.start).next_back() {
            self.0.remove(&start);
            self.insert(start..range.start);
            self.insert(range.end..end);
        }
    }

    /// The parts of `range` that are not in the set.
    pub(super) fn gaps(&self, mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let covered = self.0.range(..=range.start).next_back().map_or(0, |(_, &end)| end);
            let start = range.start.max(covered);
            let next = self.0.range(start..).next().map_or(u64::MAX, |(&next, _)| next);
            range.start = next.min(range.end);
            (start < range.start).then_some(start..range.start)
        })
    }

    /// How many numbers of `range` are not in the set.
    pub(super) fn missing(&self, range: Range<u64>) -> u64 {
        self.gaps(range).map(|gap| gap.end - gap.start).sum()
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        for range in ranges {
            set.insert(range);
        }
        set
    }
}
