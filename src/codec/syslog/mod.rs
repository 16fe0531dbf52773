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
use self::time::Clock;
use crate::event::{BatchBuilder, HeaderWriter};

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

/// Parses the messages that arrived at one moment.
pub(crate) struct Parser<'a> {
    format: &'a Format,
    clock: Clock<'a>,
    /// How many messages were marked as invalid or incomplete.
    pub(crate) marked: usize,
}

struct Message<'a> {
    version: Option<u8>,
    stamp: &'a [u8],
    host: &'a str,
    body: &'a [u8],
}

impl<'a> Parser<'a> {
    pub(crate) fn new(format: &'a Format, now: Timestamp) -> Self {
        Self { format, clock: Clock::new(&format.zone, now), marked: 0 }
    }

    /// A builder with room for `bytes` of messages, of which the `latest` have not been seen yet.
    pub(crate) fn builder_for(bytes: usize, latest: &[u8]) -> BatchBuilder {
        let events = memchr::memchr_iter(b'\n', latest).count().min(bytes / 32);
        BatchBuilder::with_capacity(events, bytes).with_headers_each(6, 84)
    }

    /// Adds the frame's event to `batch`, and gives its headers. An empty frame has none.
    #[inline]
    pub(crate) fn push<'b>(
        &mut self,
        Frame { text, begins, ends }: Frame<'_>,
        batch: &'b mut BatchBuilder,
    ) -> Option<HeaderWriter<'b>> {
        if text.is_empty() {
            return None;
        }
        let (priority, rest) = priority(text).filter(|_| begins).unzip();
        let (priority, message) = (priority.unwrap_or(0), rest.and_then(Message::parse));
        let keep = self.format.keep;
        let mut headers = match &message {
            Some(message) if !keep.all && !message.body.is_empty() => {
                batch.push_with(|body| message.write(priority, keep, body))
            }
            _ => batch.push(text),
        };
        headers.append("Severity", decimal(priority % 8));
        headers.append("Facility", decimal(priority / 8));
        if !ends || message.is_none() {
            self.marked += 1;
            headers.append(STATUS, if ends { "Invalid" } else { "Incomplete" });
        }
        if let Some(message) = message {
            let multiport = self.format.multiport;
            headers.append(if multiport { "Priority" } else { "priority" }, decimal(priority));
            if let Some(version) = message.version {
                let name = if multiport { "Version" } else { "version" };
                headers.append(name, decimal((version - b'0').into()));
            }
            if message.host != "-" {
                headers.append("host", message.host);
            }
            let millis = self.clock.millis(message.stamp);
            let now = || multiport.then(|| self.clock.now.as_millisecond());
            if let Some(millis) = millis.or_else(now) {
                headers.append("timestamp", itoa::Buffer::new().format(millis));
            }
        }
        Some(headers)
    }
}

impl<'a> Message<'a> {
    /// Reads what follows the priority.
    #[inline]
    fn parse(text: &'a [u8]) -> Option<Self> {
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
        Some(Self { version, stamp, host: str::from_utf8(host).ok()?, body })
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
