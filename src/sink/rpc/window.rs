//! Which events go into the next call, and how far the peer has stored them.
//!
//! Flume runs the calls behind one that it has refused, so a [trial](Sizing) goes alone.

use std::collections::VecDeque;

use crate::codec::rpc::{MAX_EVENTS, MAX_HEADERS};
use crate::event::{Batch, EventRef};
use crate::net::Sizing;

/// A call of several events is cut at this size, which is below any peer's usual limit.
const CALL_BYTES: usize = 4 << 20;
/// No call follows while the unanswered ones weigh this much. Their events stay in memory.
const WINDOW_BYTES: usize = 4 << 20;

/// Events that follow one another, and the number of events before them.
struct Run {
    start: u64,
    events: Batch,
}

pub(super) enum Next {
    /// It counts as in flight from now on.
    Call(Batch),
    /// An event that no call can hold. It counts as done.
    Oversized(Batch),
}

pub(super) struct Window {
    sizing: Sizing,
    max_calls: usize,
    /// Each of these three is in order.
    unsent: VecDeque<Run>,
    in_flight: VecDeque<Run>,
    refused: Vec<Run>,
    /// The weight of the calls in flight.
    weight: usize,
    /// How many events have been added.
    added: u64,
    /// How many of them are stored or set aside, in whatever order.
    done: u64,
    /// Whether the one call in flight is a trial.
    is_trying: bool,
}

impl Window {
    pub(super) fn new(batch_size: usize, max_calls: usize) -> Self {
        Self {
            sizing: Sizing::new(batch_size.min(MAX_EVENTS)),
            max_calls,
            unsent: VecDeque::new(),
            in_flight: VecDeque::new(),
            refused: Vec::new(),
            weight: 0,
            added: 0,
            done: 0,
            is_trying: false,
        }
    }

    pub(super) fn add(&mut self, events: Batch) {
        let start = self.added;
        self.added += events.len() as u64;
        self.unsent.extend((!events.is_empty()).then_some(Run { start, events }));
    }

    /// What to do next for a peer that takes calls of `max_bytes`, unless answers must come first.
    pub(super) fn next(&mut self, max_bytes: usize) -> Option<Next> {
        if self.in_flight.is_empty() {
            self.refused.drain(..).rev().for_each(|run| self.unsent.push_front(run));
        } else if self.is_trying || self.has_refusals() || self.is_full() {
            return None;
        }
        let rest = self.unsent.front_mut()?;
        let count = fitting(&rest.events, self.sizing.limit(), max_bytes);
        if self.sizing.is_trial(count) && !self.in_flight.is_empty() {
            return None;
        }
        let (start, events) = (rest.start, rest.events.split_to(count.max(1)));
        rest.start += events.len() as u64;
        self.unsent.pop_front_if(|rest| rest.events.is_empty());
        if count == 0 {
            self.done += 1;
            return Some(Next::Oversized(events));
        }
        self.is_trying = self.sizing.is_trial(count);
        self.weight += events.weight();
        self.in_flight.push_back(Run { start, events: events.clone() });
        Some(Next::Call(events))
    }

    fn is_full(&self) -> bool {
        self.in_flight.len() == self.max_calls || self.weight >= WINDOW_BYTES
    }

    fn answered(&mut self) -> Option<Run> {
        self.in_flight.pop_front().inspect(|run| self.weight -= run.events.weight())
    }

    /// The peer has stored the oldest call in flight.
    pub(super) fn stored(&mut self) {
        let Some(Run { events, .. }) = self.answered() else { return };
        self.done += events.len() as u64;
        self.sizing.stored(events.len());
    }

    /// The peer has refused the oldest call in flight. Gives the number of its events.
    pub(super) fn refused(&mut self) -> usize {
        let Some(run) = self.answered() else { return 0 };
        let events = run.events.len();
        self.sizing.refused(events, self.is_trying);
        self.refused.push(run);
        events
    }

    /// The calls in flight will get no answer, and the next peer may be another.
    pub(super) fn disconnected(&mut self) {
        self.refused.extend(self.in_flight.drain(..));
        self.weight = 0;
        self.sizing.doubt();
    }

    pub(super) fn awaits_answers(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || self.has_refusals()
    }

    pub(super) fn added(&self) -> u64 {
        self.added
    }

    pub(super) fn done(&self) -> u64 {
        self.done
    }

    /// How many events are done, from the first one on without a gap.
    pub(super) fn settled(&self) -> u64 {
        let oldest = self.refused.first().or(self.in_flight.front()).or(self.unsent.front());
        oldest.map_or(self.added, |run| run.start)
    }
}

/// How many of the first events, up to `most`, go into one call. None if the first is too large.
fn fitting(events: &Batch, most: usize, max_bytes: usize) -> usize {
    /// Enough for the lengths around an event or a header, and for a handshake.
    const ITEM_OVERHEAD: usize = 20;
    const CALL_OVERHEAD: usize = 768;
    let measure_headers = |event: EventRef<'_>| {
        event.headers().fold((0, 0), |(count, bytes), (name, value)| {
            (count + 1, bytes + ITEM_OVERHEAD + name.len() + value.len())
        })
    };
    let shared = events.get(0).filter(|_| events.shares_headers()).map(measure_headers);
    let mut bytes = CALL_OVERHEAD;
    for (index, event) in events.iter().take(most).enumerate() {
        let (headers, header_bytes) = shared.unwrap_or_else(|| measure_headers(event));
        bytes += ITEM_OVERHEAD + header_bytes + event.body().len();
        if bytes > max_bytes || headers > MAX_HEADERS {
            return index;
        } else if bytes > CALL_BYTES {
            return index.max(1);
        }
    }
    events.len().min(most)
}
