//! Follows marked batches, and finds how far each stream's unbroken safe prefix reaches.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::event::{Mark, Safety};

/// From this many streams with unsafe batches on, following them takes megabytes.
const CROWD: usize = 2048;

#[derive(Default)]
pub(crate) struct Progress {
    /// Each resolves to a stream, the batch's number, and whether it became safe.
    open: FuturesUnordered<BoxFuture<'static, (Arc<str>, u64, bool)>>,
    /// For each stream, its batches past the safe prefix, in the order of their numbers.
    streams: HashMap<Arc<str>, VecDeque<Step>>,
    next_number: u64,
    /// The ends of safe prefixes that the source has not been told of.
    reached: HashMap<Arc<str>, Mark>,
    broken: bool,
}

struct Step {
    number: u64,
    mark: Mark,
    safe: bool,
}

impl Progress {
    pub(super) fn follow(&mut self, mark: Mark, safety: Safety) {
        let (stream, number) = (mark.stream.clone(), self.next_number);
        self.next_number += 1;
        // Thousands of streams may have one batch each.
        let steps =
            self.streams.entry(stream.clone()).or_insert_with(|| VecDeque::with_capacity(1));
        steps.push_back(Step { number, mark, safe: false });
        self.open.push(safety.map(move |outcome| (stream, number, outcome.is_ok())).boxed());
    }

    /// Whether the sinks should sync without their usual delay.
    pub(super) fn is_crowded(&self) -> bool {
        self.streams.len() >= CROWD
    }

    /// Waits for one more batch to become safe or fail. Gives `false` if none is under way.
    pub(crate) async fn settle_one(&mut self) -> bool {
        let Some((stream, number, safe)) = self.open.next().await else { return false };
        if safe {
            self.record_safe(&stream, number);
        }
        self.broken |= !safe;
        true
    }

    /// The marks to advance to, from all that has been settled by now.
    pub(crate) fn take_reached(&mut self) -> Vec<Mark> {
        while tokio::task::unconstrained(self.settle_one()).now_or_never() == Some(true) {}
        std::mem::take(&mut self.reached).into_values().collect()
    }

    /// Whether a batch has failed, so that the source must rewind.
    pub(crate) fn is_broken(&self) -> bool {
        self.broken
    }

    /// Forgets what lies past the safe prefixes, once nothing is under way.
    pub(crate) fn rewind(&mut self) {
        self.streams.clear();
        self.broken = false;
    }

    fn record_safe(&mut self, stream: &str, number: u64) -> Option<()> {
        let steps = self.streams.get_mut(stream)?;
        let at = steps.binary_search_by_key(&number, |step| step.number).ok()?;
        steps[at].safe = true;
        // Of safe neighbours only the last is needed, so one stuck batch holds no growing list.
        if steps.get(at + 1).is_some_and(|next| next.safe) {
            steps.remove(at);
        }
        if at > 0 && steps[at - 1].safe {
            steps.remove(at - 1);
        }
        let mark = steps.pop_front_if(|first| first.safe)?.mark;
        self.reached.insert(mark.stream.clone(), mark);
        if steps.is_empty() {
            self.streams.remove(stream);
        }
        Some(())
    }
}
