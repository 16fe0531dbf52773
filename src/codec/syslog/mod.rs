//! Syslog messages of RFC 3164 and RFC 5424, as events with Flume's headers.
//!
//! As in Flume, the parser reads the priority, the version, the time and the host. All that
//! follows, structured data included, is the body.

mod frame;
mod time;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

pub(crate) use self::frame::{Frame, Framer};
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
    now: Timestamp,
    /// The latest timestamp, which the next message often repeats.
    stamp: Vec<u8>,
    /// Its header value, or nothing if it has none.
    millis: String,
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
        Self { format, now, stamp: Vec::new(), millis: String::new(), marked: 0 }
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
        let mut digits = itoa::Buffer::new();
        headers.append("Severity", digits.format(priority % 8));
        headers.append("Facility", digits.format(priority / 8));
        if !ends || message.is_none() {
            self.marked += 1;
            headers.append(STATUS, if ends { "Invalid" } else { "Incomplete" });
        }
        if let Some(message) = message {
            let multiport = self.format.multiport;
            headers
                .append(if multiport { "Priority" } else { "priority" }, digits.format(priority));
            if let Some(version) = message.version {
                let name = if multiport { "Version" } else { "version" };
                headers.append(name, digits.format(version - b'0'));
            }
            if message.host != "-" {
                headers.append("host", message.host);
            }
            if let Some(millis) = self.millis(message.stamp) {
                headers.append("timestamp", millis);
            }
        }
        Some(headers)
    }

    #[inline]
    fn millis(&mut self, stamp: &[u8]) -> Option<&str> {
        if stamp != self.stamp {
            let Format { zone, multiport, .. } = self.format;
            let millis = time::parse(stamp, zone, self.now)
                .or_else(|| multiport.then(|| self.now.as_millisecond()));
            stamp.clone_into(&mut self.stamp);
            self.millis.clear();
            if let Some(millis) = millis {
                self.millis.push_str(itoa::Buffer::new().format(millis));
            }
        }
        Some(self.millis.as_str()).filter(|millis| !millis.is_empty())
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
        let in_host = |c: &&u8| c.is_ascii_alphanumeric() || b".-_@:".contains(c);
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
            out.extend_from_slice(itoa::Buffer::new().format(priority).as_bytes());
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
