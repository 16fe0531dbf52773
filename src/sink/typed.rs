//! Sinks that take values, which are parsed from the events' bodies.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::DeserializeOwned;

use super::Sink;
use crate::event::{Batch, BoxError, DeliveryError, EventId};

/// One event, with its body parsed from JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<T> {
    /// The event's id, if it comes from a file channel.
    pub id: Option<EventId>,
    /// The body.
    pub value: T,
}

/// The events of one batch that parse as `T`, in order. There is at least one.
///
/// It is the message for a [`typed_actor`](super::typed_actor), and a `Recipient<Records<T>>` is a
/// sink too. Events that do not parse become dead letters, with the parser's error as the reason.
#[derive(Clone, Debug)]
pub struct Records<T> {
    records: Vec<Record<T>>,
    events: Batch,
}

impl<T: DeserializeOwned> Records<T> {
    /// Parses a batch. Also gives the index of each event that does not parse, with the reason.
    pub fn parse(batch: &Batch) -> (Self, Vec<(usize, String)>) {
        let (mut records, mut unparsed) = (Vec::with_capacity(batch.len()), Vec::new());
        for (index, event) in batch.iter().enumerate() {
            match event.parse_json() {
                Ok(value) => records.push(Record { id: event.id(), value }),
                Err(error) => unparsed.push((index, format!("the body does not parse: {error}"))),
            }
        }
        let events = match unparsed.is_empty() {
            true => batch.clone(),
            false => batch.select(&parsed_indexes(batch, &unparsed)),
        };
        (Self { records, events }, unparsed)
    }
}

impl<T> Records<T> {
    /// The events that the records were parsed from, with their headers, at the same indexes.
    pub fn events(&self) -> &Batch {
        &self.events
    }
}

impl<T: 'static> actix::Message for Records<T> {
    type Result = Result<(), DeliveryError>;
}

impl<T> Deref for Records<T> {
    type Target = [Record<T>];

    fn deref(&self) -> &[Record<T>] {
        &self.records
    }
}

impl<T> IntoIterator for Records<T> {
    type Item = Record<T>;
    type IntoIter = std::vec::IntoIter<Record<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.records.into_iter()
    }
}

fn parsed_indexes(batch: &Batch, unparsed: &[(usize, String)]) -> Vec<usize> {
    let mut unparsed = unparsed.iter().map(|(index, _)| *index).peekable();
    (0..batch.len()).filter(|index| unparsed.next_if_eq(index).is_none()).collect()
}

/// Has `write` deliver the events of `batch` that parse, and rejects the others.
pub(super) async fn write_records<T: DeserializeOwned>(
    batch: &Batch,
    write: impl AsyncFnOnce(Records<T>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let (records, mut rejected) = Records::parse(batch);
    if !records.is_empty()
        && let Err(error) = write(records).await
    {
        let Some(DeliveryError::RejectedEvents(records)) = error.downcast_ref() else {
            return Err(error);
        };
        let indexes = parsed_indexes(batch, &rejected);
        for (record, reason) in records {
            // An index past the records stays out of range, for the runner to report.
            rejected.push((indexes.get(*record).copied().unwrap_or(batch.len()), reason.clone()));
        }
    }
    Ok(DeliveryError::reject_events(rejected)?)
}

/// A sink that calls `write` with the events that parse as `T`. The others become dead letters.
///
/// ```
/// use flumix::sink::{self, Records};
///
/// #[derive(serde::Deserialize)]
/// struct Login {
///     user: String,
/// }
///
/// let sink = sink::typed(async |logins: Records<Login>| {
///     for login in logins {
///         println!("{}", login.value.user);
///     }
///     Ok(())
/// });
/// ```
pub fn typed<T, F>(write: F) -> TypedSink<T, F>
where
    T: DeserializeOwned + 'static,
    F: AsyncFnMut(Records<T>) -> Result<(), BoxError> + Send + 'static,
{
    TypedSink { write, value: PhantomData }
}

/// The sink that [`typed`] makes.
pub struct TypedSink<T, F> {
    write: F,
    value: PhantomData<fn(T)>,
}

impl<T, F> Sink for TypedSink<T, F>
where
    T: DeserializeOwned + 'static,
    F: AsyncFnMut(Records<T>) -> Result<(), BoxError> + Send + 'static,
{
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        write_records(batch, async |records| (self.write)(records).await).await
    }
}

impl<T, F> fmt::Debug for TypedSink<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedSink").finish_non_exhaustive()
    }
}
