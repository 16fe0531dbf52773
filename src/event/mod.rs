//! What flows through an agent: events, batches of them, and their acknowledgements.

mod batch;
mod builder;
pub(crate) mod encoding;
mod headers;
mod id;
mod position;
mod receipt;
mod rows;
mod ticket;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::batch::Span;
pub use self::batch::{Batch, EventRef};
pub use self::builder::BatchBuilder;
pub use self::headers::Headers;
use self::id::IdRuns;
pub use self::id::{EventId, InvalidEventId};
pub use self::position::{Cursor, Mark};
pub(crate) use self::receipt::Safety;
pub use self::receipt::{DeliveryError, Receipt, Token};
pub use self::rows::HeaderWriter;
pub(crate) use self::rows::{Field, HeaderRows};
pub(crate) use self::ticket::{Replay, Reply, Ticket, TicketSlot};

/// Any error, as sources, channels and sinks return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The largest event that an agent accepts, headers included.
pub const MAX_EVENT_BYTES: usize = 256 << 20;

/// Text headers and a body of bytes.
///
/// An event is an actix message. Sent to a [`ChannelProcessor`](crate::ChannelProcessor), it is
/// answered once every required channel has committed it.
///
/// ```
/// use flumix::Event;
///
/// let event = Event::new("disk full").with_header("host", "web01");
/// assert_eq!(event.header("host"), Some("web01"));
/// assert_eq!(event.body(), b"disk full");
/// ```
#[derive(Clone, Debug, Default, Eq, actix::Message)]
#[rtype(result = "Result<(), DeliveryError>")]
pub struct Event {
    headers: Headers,
    body: Bytes,
    id: Option<EventId>,
}

/// Events are equal if their headers and bodies are. Their ids do not count.
impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.headers == other.headers && self.body == other.body
    }
}

impl Event {
    /// An event with no headers.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { headers: Headers::default(), body: body.into(), id: None }
    }

    /// An event whose body is `value` as one line of JSON.
    ///
    /// ```
    /// let event = flumix::Event::json(&("ada", 36))?;
    /// assert_eq!(event.body(), br#"["ada",36]"#);
    /// assert_eq!(event.parse_json::<(&str, u8)>()?, ("ada", 36));
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn json(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::to_vec(value).map(Self::new)
    }

    /// Reads the body as JSON.
    pub fn parse_json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.body)
    }

    /// Sets a header, replacing one of the same name.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name, value);
        self
    }

    /// The value of one header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    /// All headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// All headers, to change.
    pub fn headers_mut(&mut self) -> &mut Headers {
        &mut self.headers
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Its id, if a sink got it from a file channel. An event that is sent into a channel again
    /// is a new event there.
    pub fn id(&self) -> Option<EventId> {
        self.id
    }

    /// Splits the event into its headers and its body.
    pub fn into_parts(self) -> (Headers, Bytes) {
        (self.headers, self.body)
    }

    /// The bytes of its body and headers.
    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.headers.size()
    }

    pub(crate) fn check_size(&self) -> Result<(), DeliveryError> {
        if self.size() > MAX_EVENT_BYTES { Err(DeliveryError::TooLarge) } else { Ok(()) }
    }
}
