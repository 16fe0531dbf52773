//! Syslog messages of RFC 3164 and RFC 5424, as events with Flume's headers.
//!
//! As in Flume, the parser reads the priority, the version, the time and the host. All that
//! follows, structured data included, is the body.

mod frame;
mod time;

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

pub(crate) use self::frame::{Frame, Framer};
use self::time::TimestampParser;
use crate::event::{BatchBuilder, Field, HeaderWriter};

const STATUS: &str = "flume.syslog.status";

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
    timestamps: TimestampParser<'a>,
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

/// The parts of a syslog message after its priority.
pub(crate) struct Message<'a> {
    /// The version, as an ASCII digit.
    pub(crate) version: Option<u8>,
    pub(crate) stamp: &'a [u8],
    pub(crate) millis: Option<i64>,
    pub(crate) host: &'a str,
    pub(crate) body: &'a [u8],
}

impl<'a> Parser<'a> {
    pub(crate) fn new(format: &'a Format, now: Timestamp) -> Self {
        Self {
            format,
            timestamps: TimestampParser::new(&format.zone, now),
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
        let message =
            rest.and_then(|rest| custom.or_else(|| Message::parse(rest, &mut self.timestamps)));
        let priority = priority.unwrap_or(0);
        let keep = self.format.keep;
        let mut headers = match &message {
            Some(message) if !keep.all && !message.body.is_empty() => {
                batch.push_with(|body| message.write(priority, keep, body))
            }
            _ => batch.push(text),
        };
        let multiport = self.format.multiport;
        let [severity, facility, priority_field] =
            self.priorities[priority as usize % 8].get(priority, || {
                let name = if multiport { "Priority" } else { "priority" };
                [("Severity", priority % 8), ("Facility", priority / 8), (name, priority)]
                    .map(|(name, number)| headers.store(name, decimal(number)))
            });
        headers.append_stored(*severity);
        headers.append_stored(*facility);
        if !ends || message.is_none() {
            self.marked += 1;
            headers.append(STATUS, if ends { "Invalid" } else { "Incomplete" });
        }
        if let Some(message) = message {
            headers.append_stored(*priority_field);
            if let Some(version) = message.version {
                let name = if multiport { "Version" } else { "version" };
                let store = || headers.store(name, decimal((version - b'0').into()));
                let version = self.version.get(version, store);
                headers.append_stored(*version);
            }
            if !matches!(message.host, "-" | "") {
                headers.append("host", message.host);
            }
            let now = || multiport.then(|| self.timestamps.now.as_millisecond());
            if let Some(millis) = message.millis.or_else(now) {
                let store = || headers.store("timestamp", itoa::Buffer::new().format(millis));
                let timestamp = self.timestamp.get(millis, store);
                headers.append_stored(*timestamp);
            }
        }
        Some(headers)
    }
}

impl<'a> Message<'a> {
    #[inline]
    fn parse(text: &'a [u8], timestamps: &mut TimestampParser<'_>) -> Option<Self> {
        let (version, text) = match text {
            [version @ b'1'..=b'9', b' ', rest @ ..] => (Some(*version), rest),
            [b' ', rest @ ..] | rest => (None, rest),
        };
        let (stamp, text) = text.split_at(time::length(text)?);
        let in_host =
            |c: &&u8| c.is_ascii_alphanumeric() || matches!(c, b'.' | b'-' | b'_' | b'@' | b':');
        let (host, text) = text[1..].split_at(text[1..].iter().take_while(in_host).count());
        // A word that ends in a colon is the tag of a message that names no host.
        let is_host = host.last().is_some_and(|last| *last != b':');
        let body = text.strip_prefix(b" ").filter(|_| is_host)?;
        let millis = if stamp == b"-" { None } else { Some(timestamps.millis(stamp)?) };
        Some(Self { version, stamp, millis, host: str::from_utf8(host).ok()?, body })
    }

    #[inline]
    fn write(&self, priority: u32, keep: KeepFields, out: &mut Vec<u8>) {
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
        word(keep.version, self.version.as_slice());
        word(keep.timestamp, self.stamp);
        word(keep.hostname, self.host.as_bytes());
        out.extend_from_slice(self.body);
    }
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
