//! Finds the time, the host and the body in what follows a message's priority.
//!
//! Senders leave out the host, so a word is one only where it can be nothing else.

use std::net::Ipv6Addr;

use super::time::{Clock, Stamp};

/// What logging libraries write after the time, where RFC 3164 has the host.
const LEVELS: [&[u8]; 9] =
    [b"TRACE", b"DEBUG", b"INFO", b"NOTICE", b"WARN", b"WARNING", b"ERROR", b"CRITICAL", b"FATAL"];

/// The parts of a syslog message after its priority. One that is absent is empty.
#[derive(Default)]
pub(crate) struct Message<'a> {
    /// The version, as an ASCII digit.
    pub(crate) version: Option<u8>,
    /// The number that Cisco's devices give each message.
    pub(crate) sequence: &'a str,
    pub(crate) stamp: &'a [u8],
    pub(crate) millis: Option<i64>,
    pub(crate) host: &'a str,
    pub(crate) body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Gives `None` if `text` has no time that can be read, nor RFC 5424's `-` for none.
    #[inline]
    pub(super) fn parse(text: &'a [u8], has_priority: bool, clock: &mut Clock<'_>) -> Option<Self> {
        let (version, text) = match text {
            [version @ b'1'..=b'9', b' ', rest @ ..] => (Some(*version), rest),
            _ => (None, text.trim_ascii_start()),
        };
        if let Some(rest) = text.strip_prefix(b"- ").filter(|_| has_priority) {
            let (host, body) = split_host(rest, version.is_some())?;
            return Some(Self { version, stamp: b"-", host, body, ..Self::default() });
        }
        let mut rest = text;
        let Some(time) = Stamp::take(&mut rest) else { return Self::parse_cisco(text, clock) };
        let stamp = &text[..text.len() - rest.len()];
        let (host, body) = match rest {
            // After a colon, an application's text begins as often as a host does.
            [b':', b' ', rest @ ..] => split_host_before_tag(rest).unwrap_or(("", rest)),
            [b' ', rest @ ..] if time.is_informal || !has_priority => {
                split_host_before_tag(rest).unwrap_or(("", rest))
            }
            [b' ', rest @ ..] => split_host(rest, version.is_some()).unwrap_or(("", rest)),
            [] => ("", rest),
            _ => return None,
        };
        Some(Self { version, sequence: "", stamp, millis: Some(clock.millis(&time)?), host, body })
    }

    /// Parses `412: edge-1: *Mar 14 09:26:53.000: %LINK-3-UPDOWN: up`, in which all before the
    /// month is optional. A `*` or a `.` there says that the clock is not synchronised.
    #[cold]
    fn parse_cisco(mut text: &'a [u8], clock: &mut Clock<'_>) -> Option<Self> {
        let mut message = Self::default();
        // There may be two numbers and a host.
        for _ in 0..4 {
            let start = text.strip_prefix(b"*").or(text.strip_prefix(b".")).unwrap_or(text);
            let mut rest = start;
            if let Some(time) = Stamp::take(&mut rest) {
                message.stamp = &start[..start.len() - rest.len()];
                message.millis = Some(clock.millis(&time)?);
                message.body = rest.strip_prefix(b": ")?;
                // Without Cisco's `%`, the name before the time may be an application's tag.
                return (message.host.is_empty() || message.body.starts_with(b"%"))
                    .then_some(message);
            }
            let (word, rest) = text.split_at(name_length(text));
            text = rest.strip_prefix(b": ")?;
            let is_number = word.iter().all(u8::is_ascii_digit);
            let field = if is_number { &mut message.sequence } else { &mut message.host };
            if field.is_empty() {
                *field = str::from_utf8(word).ok()?;
            }
        }
        None
    }
}

/// How many bytes at the front of `text` can be a host's name. Relays join names with `@` and `/`.
#[inline]
fn name_length(text: &[u8]) -> usize {
    let in_name =
        |c: &&u8| c.is_ascii_alphanumeric() || matches!(c, b'.' | b'-' | b'_' | b'@' | b'/');
    text.iter().take_while(in_name).count()
}

/// Whether the first word is a tag such as `su[231]:`, or a device's `%LINK-3-UPDOWN`.
pub(super) fn begins_with_tag(text: &[u8]) -> bool {
    let word = text.split(|c| *c == b' ').next().unwrap_or_default();
    word.ends_with(b":")
        || word.ends_with(b"]") && !word.starts_with(b"[")
        || word.starts_with(b"%")
}

fn split_host_before_tag(text: &[u8]) -> Option<(&str, &[u8])> {
    split_host(text, false).filter(|(host, body)| *host != "-" && begins_with_tag(body))
}

/// The host that `text` begins with, and the body. In RFC 5424 the first word is always the host.
#[inline]
fn split_host(text: &[u8], is_rfc5424: bool) -> Option<(&str, &[u8])> {
    let (host, body) = match text.split_at(name_length(text)) {
        (name, [b' ', body @ ..]) if is_rfc5424 => (name, body),
        (b"Message" | b"Forwarded" | b"last" | [] | [b'/', ..], [b' ', ..]) => {
            return split_unusual_host(text, false);
        }
        (name @ [b'A'..=b'Z', ..], _) if LEVELS.contains(&name) => return None,
        // An ASA sets its name off with a colon.
        (name, [b' ', b':', b' ', body @ ..]) if body.starts_with(b"%") => (name, body),
        (name, [b' ', body @ ..]) => (name, body),
        _ => return split_unusual_host(text, is_rfc5424),
    };
    Some((str::from_utf8(host).ok()?, body))
}

#[cold]
fn split_unusual_host(text: &[u8], is_rfc5424: bool) -> Option<(&str, &[u8])> {
    // AIX names the origin of what it relays in a sentence.
    let relayed =
        text.strip_prefix(b"Message forwarded from ").or(text.strip_prefix(b"Forwarded from "));
    let text = relayed.unwrap_or(text);
    let (word, rest) = text.split_at(memchr::memchr(b' ', text).unwrap_or(text.len()));
    let word = str::from_utf8(word).ok()?;
    let body = rest.get(1..).unwrap_or_default();
    let host = match word {
        _ if relayed.is_some() => word.strip_suffix(':')?,
        _ if is_rfc5424 => word,
        "last" if body.starts_with(b"message repeated ") => return None,
        "last" | "Message" | "Forwarded" => word,
        _ => word.parse::<Ipv6Addr>().ok().map(|_| word)?,
    };
    Some((host, body))
}
