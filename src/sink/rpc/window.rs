//! Which events go into the next call, and how far the peer has stored them.
//!
//! Answers may come in any order, and are matched with their calls by serial number. Flume runs the
//! calls behind one that it has refused, so a [trial](BatchSizer) is the only call in flight.

use std::collections::{BTreeMap, VecDeque};

use crate::codec::rpc::{MAX_EVENTS, MAX_HEADERS};
use crate::event::{Batch, EventRef};
use crate::net::BatchSizer;

/// A call of several events is cut at this size, which is below any peer's usual limit.
const CALL_BYTES: usize = 4 << 20;
/// No further call is sent while the calls in flight hold this many bytes, which stay in memory.
const WINDOW_BYTES: usize = 4 << 20;

/// Consecutive events. `start` is the number of events that were added before them.
struct EventRange {
    start: u64,
    events: Batch,
}

pub(super) enum Next {
    /// A call's serial number and its events. The call counts as in flight from now on.
    Call(u32, Batch),
    /// An event that no call can hold. It counts as done.
    Oversized(Batch),
}

pub(super) struct Window {
    sizer: BatchSizer,
    /// The events that wait for a call, in order.
    unsent: VecDeque<EventRange>,
    /// The unanswered calls by serial number, which is also the order of their events.
    in_flight: BTreeMap<u32, EventRange>,
    /// The events to send again once no call is in flight, by [`EventRange::start`].
    refused: BTreeMap<u64, EventRange>,
    /// The serial number of the latest call on this connection.
    last_serial: u32,
    /// The weight of the calls in flight.
    weight: usize,
    /// How many events have been added.
    added: u64,
    /// How many of them are stored or set aside, in whatever order.
    done: u64,
    /// Whether the one call in flight is a trial.
    trial_in_flight: bool,
}

impl Window {
    pub(super) fn new(batch_size: usize) -> Self {
        Self {
            sizer: BatchSizer::new(batch_size.min(MAX_EVENTS)),
            unsent: VecDeque::new(),
            in_flight: BTreeMap::new(),
            refused: BTreeMap::new(),
            last_serial: 0,
            weight: 0,
            added: 0,
            done: 0,
            trial_in_flight: false,
        }
    }

    pub(super) fn add(&mut self, events: Batch) {
        let start = self.added;
        self.added += events.len() as u64;
        if !events.is_empty() {
            self.unsent.push_back(EventRange { start, events });
        }
    }

    /// What to do next for a peer that takes `max_calls` calls at once, each of up to `max_bytes`.
    /// Gives `None` if there are no events, or if answers must come first.
    pub(super) fn next(&mut self, max_calls: usize, max_bytes: usize) -> Option<Next> {
        if self.in_flight.is_empty() {
            while let Some((_, range)) = self.refused.pop_last() {
                self.unsent.push_front(range);
            }
        } else if self.trial_in_flight || self.has_refusals() || self.is_full(max_calls) {
            return None;
        }
        let rest = self.unsent.front_mut()?;
        let count = events_in_call(&rest.events, self.sizer.limit(), max_bytes);
        if self.sizer.is_trial(count) && !self.in_flight.is_empty() {
            return None;
        }
        let start = rest.start;
        let events = rest.events.split_to(count.max(1));
        rest.start += events.len() as u64;
        self.unsent.pop_front_if(|rest| rest.events.is_empty());
        if count == 0 {
            self.done += 1;
            return Some(Next::Oversized(events));
        }
        self.trial_in_flight = self.sizer.is_trial(count);
        self.weight += events.weight();
        self.last_serial += 1;
        self.in_flight.insert(self.last_serial, EventRange { start, events: events.clone() });
        Some(Next::Call(self.last_serial, events))
    }

    /// Calls are counted from the oldest unanswered one, so that a failure of that call repeats
    /// no more than `max_calls` calls.
    fn is_full(&self, max_calls: usize) -> bool {
        let span = self.oldest_call().map_or(0, |oldest| self.last_serial - oldest + 1);
        span as usize >= max_calls || self.weight >= WINDOW_BYTES
    }

    /// The serial number of the oldest call in flight.
    pub(super) fn oldest_call(&self) -> Option<u32> {
        self.in_flight.keys().next().copied()
    }

    pub(super) fn is_in_flight(&self, serial: u32) -> bool {
        self.in_flight.contains_key(&serial)
    }

    /// How many calls have been made on this connection.
    pub(super) fn calls_made(&self) -> u32 {
        self.last_serial
    }

    fn answered(&mut self, serial: u32) -> Option<EventRange> {
        self.in_flight.remove(&serial).inspect(|range| self.weight -= range.events.weight())
    }

    /// Records that the peer has stored a call.
    pub(super) fn stored(&mut self, serial: u32) {
        let Some(EventRange { events, .. }) = self.answered(serial) else { return };
        self.done += events.len() as u64;
        self.sizer.stored(events.len());
    }

    /// Records that the peer has refused a call, and gives the number of its events.
    pub(super) fn refused(&mut self, serial: u32) -> usize {
        let Some(range) = self.answered(serial) else { return 0 };
        let events = range.events.len();
        self.sizer.refused(events, self.trial_in_flight);
        self.refused.insert(range.start, range);
        events
    }

    /// Records that the connection has ended, so that the calls in flight are sent again.
    pub(super) fn disconnected(&mut self) {
        for range in std::mem::take(&mut self.in_flight).into_values() {
            self.refused.insert(range.start, range);
        }
        self.last_serial = 0;
        self.weight = 0;
        self.sizer.forget_proven();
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
        let oldest =
            [self.refused.values().next(), self.in_flight.values().next(), self.unsent.front()];
        oldest.into_iter().flatten().map(|range| range.start).min().unwrap_or(self.added)
    }
}

/// How many events from the front, up to `max_events`, go into one call. It is 0 if the first event
/// is too large for any call.
fn events_in_call(events: &Batch, max_events: usize, max_bytes: usize) -> usize {
    /// Upper bounds on the encoding's overhead: for an event or a header, and for a call with a
    /// handshake.
    const ITEM_OVERHEAD: usize = 20;
    const CALL_OVERHEAD: usize = 768;
    let measure_headers = |event: EventRef<'_>| {
        event.headers().fold((0, 0), |(count, bytes), (name, value)| {
            (count + 1, bytes + ITEM_OVERHEAD + name.len() + value.len())
        })
    };
    let shared = events.get(0).filter(|_| events.shares_headers()).map(measure_headers);
    let mut bytes = CALL_OVERHEAD;
    for (index, event) in events.iter().take(max_events).enumerate() {
        let (headers, header_bytes) = shared.unwrap_or_else(|| measure_headers(event));
        bytes += ITEM_OVERHEAD + header_bytes + event.body().len();
        if bytes > max_bytes || headers > MAX_HEADERS {
            return index;
        } else if bytes > CALL_BYTES {
            return index.max(1);
        }
    }
    events.len().min(max_events)
}
