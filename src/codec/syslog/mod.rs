//! Syslog messages of RFC 3164 and RFC 5424, as events with Flume's headers.
//!
//! As in Flume, the parser reads the priority, the version, the time and the host. All that
//! follows, structured data included, is the body.

mod frame;
mod message;
mod time;

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

pub(crate) use self::frame::{Frame, Framer};
pub(crate) use self::message::Message;
use self::time::Clock;
use crate::event::{BatchBuilder, Field, HeaderWriter};
use crate::pattern::local_time::UNTIMED_HEADER;

const STATUS: &str = "flume.syslog.status";
const BOM: &[u8] = "\u{feff}".as_bytes();

/// The parts of a message's header that stay in the body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct KeepFields {
    all: bool,
    priority: bool,
    version: bool,
    timestamp: bool,
    hostname: bool,
}

impl KeepFields {
    pub(crate) fn all(all: bool) -> Self {
        Self { all, ..Self::default() }
    }
}

impl TryFrom<String> for KeepFields {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut keep = Self::default();
        for word in text.to_ascii_lowercase().split(|c: char| !c.is_alphanumeric()) {
            match word {
                "all" | "true" => keep.all = true,
                "priority" => keep.priority = true,
                "version" => keep.version = true,
                "timestamp" => keep.timestamp = true,
                "hostname" => keep.hostname = true,
                "none" | "false" | "" => {}
                _ => return Err("write all, none, or some of priority version timestamp hostname"),
            }
        }
        Ok(keep)
    }
}

/// How messages become events.
#[derive(Clone, Debug)]
pub(crate) struct Format {
    pub(crate) keep: KeepFields,
    /// The zone of times that name none.
    pub(crate) zone: TimeZone,
    /// Flume's `multiport_syslogtcp` writes `Priority` and `Version` with capitals, and gives the
    /// present time to a message that has none.
    pub(crate) multiport: bool,
}

/// Parses the messages that arrived at one moment, into one batch.
pub(crate) struct Parser<'a> {
    format: &'a Format,
    clock: Clock<'a>,
    /// The stored headers of recent messages, which the next ones mostly share. The priority
    /// headers are cached for each severity.
    priorities: [LastValue<u32, [Field; 3]>; 8],
    version: LastValue<u8, Field>,
    timestamp: LastValue<i64, Field>,
    /// How many messages were marked as invalid or incomplete.
    pub(crate) marked: usize,
}

/// A cache of one entry: the value for the latest key.
#[derive(Clone, Copy)]
struct LastValue<K, V>(Option<(K, V)>);

impl<K: PartialEq, V> LastValue<K, V> {
    #[inline(always)]
    fn get(&mut self, key: K, make: impl FnOnce() -> V) -> &V {
        self.0.take_if(|(latest, _)| *latest != key);
        &self.0.get_or_insert_with(|| (key, make())).1
    }
}

impl<'a> Parser<'a> {
    pub(crate) fn new(format: &'a Format, now: Timestamp) -> Self {
        Self {
            format,
            clock: Clock::new(&format.zone, now),
            priorities: [LastValue(None); 8],
            version: LastValue(None),
            timestamp: LastValue(None),
            marked: 0,
        }
    }

    /// A builder with capacity for `bytes` of messages. The number of events is estimated from the
    /// LFs in `new_bytes`.
    pub(crate) fn builder_for(bytes: usize, new_bytes: &[u8]) -> BatchBuilder {
        let events = memchr::memchr_iter(b'\n', new_bytes).count().min(bytes / 32);
        BatchBuilder::with_capacity(events, bytes).with_header_capacity(6, 24)
    }

    /// Adds the frame's event to `batch`, and gives its headers. An empty frame has none.
    ///
    /// `custom` is the message as `format.regex` parsed it, and takes precedence over the standard
    /// formats.
    #[inline]
    pub(crate) fn push<'t, 'b>(
        &mut self,
        Frame { text, begins, ends }: Frame<'t>,
        custom: Option<Message<'t>>,
        batch: &'b mut BatchBuilder,
    ) -> Option<HeaderWriter<'b>> {
        if text.is_empty() {
            return None;
        }
        let (priority, rest) = priority(text).filter(|_| begins).unzip();
        // Some libraries put the byte order mark of their text right after the priority.
        let rest = rest.map_or(text, |rest| rest.strip_prefix(BOM).unwrap_or(rest));
        let message = match custom {
            _ if !begins => None,
            Some(custom) => Some(custom),
            None => Message::parse(rest, priority.is_some(), &mut self.clock),
        };
        let keep = self.format.keep;
        let valid = priority.zip(message.as_ref());
        let mut headers = match valid {
            Some((priority, message)) if !keep.all && !message.body.is_empty() => {
                batch.push_with(|body| write_body(message, priority, keep, body))
            }
            _ => batch.push(text),
        };
        if let Some(priority) = priority {
            self.add_priority(priority, valid.is_some(), &mut headers);
        }
        if !ends || valid.is_none() {
            self.marked += 1;
            headers.append(STATUS, if ends { "Invalid" } else { "Incomplete" });
        }
        if let Some(message) = &message {
            self.add_fields(message, &mut headers);
        }
        Some(headers)
    }

    /// As in Flume, a message that is not valid gets its severity and facility but no `priority`.
    #[inline(always)]
    fn add_priority(&mut self, priority: u32, is_valid: bool, headers: &mut HeaderWriter<'_>) {
        let name = if self.format.multiport { "Priority" } else { "priority" };
        let [severity, facility, whole] =
            self.priorities[priority as usize % 8].get(priority, || {
                [("Severity", priority % 8), ("Facility", priority / 8), (name, priority)]
                    .map(|(name, number)| headers.store(name, decimal(number)))
            });
        headers.append_stored(*severity);
        headers.append_stored(*facility);
        if is_valid {
            headers.append_stored(*whole);
        }
    }

    #[inline(always)]
    fn add_fields(&mut self, message: &Message<'_>, headers: &mut HeaderWriter<'_>) {
        let multiport = self.format.multiport;
        if let Some(version) = message.version {
            let name = if multiport { "Version" } else { "version" };
            let store = || headers.store(name, decimal((version - b'0').into()));
            let version = self.version.get(version, store);
            headers.append_stored(*version);
        }
        if !message.sequence.is_empty() {
            headers.append("sequence", message.sequence);
        }
        if !matches!(message.host, "-" | "") {
            headers.append("host", message.host);
        }
        let millis = match message.millis {
            Some(millis) => millis,
            None if multiport => {
                headers.append(UNTIMED_HEADER, "true");
                self.clock.now.as_millisecond()
            }
            None => return,
        };
        let store = || headers.store("timestamp", itoa::Buffer::new().format(millis));
        let timestamp = self.timestamp.get(millis, store);
        headers.append_stored(*timestamp);
    }
}

#[inline]
fn write_body(message: &Message<'_>, priority: u32, keep: KeepFields, out: &mut Vec<u8>) {
    if keep.priority {
        out.push(b'<');
        out.extend_from_slice(decimal(priority).as_bytes());
        out.push(b'>');
    }
    let mut word = |wanted: bool, word: &[u8]| {
        if wanted && !word.is_empty() {
            out.extend_from_slice(word);
            out.push(b' ');
        }
    };
    word(keep.version, message.version.as_slice());
    word(keep.timestamp, message.stamp);
    word(keep.hostname, message.host.as_bytes());
    out.extend_from_slice(message.body);
}

/// Reads `<34>`, and gives what follows too.
#[inline]
fn priority(text: &[u8]) -> Option<(u32, &[u8])> {
    let text = text.strip_prefix(b"<")?;
    let end = text.iter().take(4).position(|c| *c == b'>')?;
    Some((number(&text[..end])?, &text[end + 1..]))
}

/// The value of one to nine digits.
#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    let add = |value: u32, digit: &u8| Some(value * 10 + char::from(*digit).to_digit(10)?);
    matches!(digits.len(), 1..=9).then(|| digits.iter().try_fold(0, add))?
}

/// The digits of a number below 1,000.
#[inline]
fn decimal(number: u32) -> &'static str {
    static ALL: LazyLock<String> = LazyLock::new(|| (0..1000).map(|n| format!("{n:3}")).collect());
    let blanks = usize::from(number < 100) + usize::from(number < 10);
    &ALL[3 * number as usize..][blanks..3]
}
