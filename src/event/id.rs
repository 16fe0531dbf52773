//! The ids by which a sink recognises an event that it has been given before.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU128;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Crockford's base 32, in lower case.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const TEXT_LENGTH: usize = 26;

/// Names one event that has left a file channel.
///
/// An event has the same id each time it is delivered, and no other event ever has that id. So a
/// sink that stores the id with the event, and ignores ids that it has, stores each event once.
///
/// An id is a number of 128 bits. Its text is 26 digits and lower-case letters, which are safe in
/// a URL or a file name. Neither form will change. The order of two ids says nothing about the
/// order of their events.
///
/// ```
/// use flumix::EventId;
///
/// let id: EventId = "01arz3ndektsv4rrffq69g5fav".parse()?;
/// assert_eq!(id.plus(1).to_string(), "01arz3ndektsv4rrffq69g5faw");
/// assert_eq!(EventId::from_bytes(id.to_bytes()), Some(id));
/// # Ok::<(), flumix::BoxError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(NonZeroU128);

impl EventId {
    /// The first of a new series of ids, for a durable channel of your own or for a test.
    pub fn random() -> Self {
        // The operating system seeds these keys with 128 bits. `fastrand` has 64, from the clock.
        let keys = RandomState::new();
        let bits = u128::from(keys.hash_one(0)) << 64 | u128::from(keys.hash_one(1));
        // The top bit stays clear, so that no series overflows.
        Self(NonZeroU128::MIN.saturating_add(bits >> 1))
    }

    /// The id that comes `events` later in the same series.
    #[must_use]
    pub fn plus(self, events: u64) -> Self {
        Self(self.0.saturating_add(events.into()))
    }

    /// The number, big-endian.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.get().to_be_bytes()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Zero is no id.
    pub fn from_bytes(bytes: [u8; 16]) -> Option<Self> {
        NonZeroU128::new(u128::from_be_bytes(bytes)).map(Self)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |place| DIGITS[(self.0.get() >> (5 * (TEXT_LENGTH - 1 - place))) as usize % 32];
        let text: [u8; TEXT_LENGTH] = std::array::from_fn(digit);
        f.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error for text that is not an [`EventId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an event id, which is 26 digits and lower-case letters")]
#[non_exhaustive]
pub struct InvalidEventId;

impl FromStr for EventId {
    type Err = InvalidEventId;

    fn from_str(text: &str) -> Result<Self, InvalidEventId> {
        let number = text.bytes().try_fold(0_u128, |number, digit| {
            Some(number.checked_mul(32)? | memchr::memchr(digit, DIGITS)? as u128)
        });
        let number = number.filter(|_| text.len() == TEXT_LENGTH);
        number.and_then(NonZeroU128::new).map(Self).ok_or(InvalidEventId)
    }
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for EventId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The ids of a batch's events, as runs of consecutive ids: each run's indexes, and its first id.
/// Nothing is stored or computed for a single event until a sink asks for its id.
#[derive(Debug, Default)]
pub(super) struct IdRuns(Vec<(Range<usize>, EventId)>);

impl IdRuns {
    /// Adds a run after all earlier ones.
    pub(super) fn push(&mut self, indexes: Range<usize>, first: EventId) {
        match self.0.last_mut() {
            Some((last, id))
                if last.end == indexes.start && id.plus(last.len() as u64) == first =>
            {
                last.end = indexes.end;
            }
            _ => self.0.push((indexes, first)),
        }
    }

    /// Adds the ids that `other` has in `window`, at the indexes from `start` on.
    pub(super) fn append(&mut self, start: usize, other: &Self, window: &Range<usize>) {
        for (indexes, first) in &other.0 {
            let shared = indexes.start.max(window.start)..indexes.end.min(window.end);
            if !shared.is_empty() {
                let at = start + shared.start - window.start;
                self.push(at..at + shared.len(), first.plus((shared.start - indexes.start) as u64));
            }
        }
    }

    pub(super) fn get(&self, index: usize) -> Option<EventId> {
        let (indexes, first) = self.0.get(self.0.partition_point(|(run, _)| run.end <= index))?;
        Some(first.plus(index.checked_sub(indexes.start)? as u64))
    }

    /// The form in which a batch holds them.
    pub(super) fn shared(self) -> Option<std::sync::Arc<Self>> {
        (!self.0.is_empty()).then(|| self.into())
    }
}
