//! The bodies of HTTP requests: Flume's JSON array of events, and lines.

mod lenient;

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::rpc::{MAX_EVENTS, MAX_HEADERS};
use crate::event::{Batch, BatchBuilder, HeaderWriter};

const MAX_DEPTH: usize = 128;
const TOO_MANY: &str = "a request has over 1,048,576 events";

/// Reads `[{"headers": {"name": "value"}, "body": "text"}]`, or that in Gson's lenient syntax.
pub(crate) fn events(json: &[u8]) -> Result<Batch, String> {
    let json = without_mark(json);
    strict_events(json).or_else(|problem| {
        let strict = lenient::to_strict(json).filter(|strict| strict != json);
        strict.and_then(|strict| strict_events(&strict).ok()).ok_or(problem)
    })
}

fn strict_events(json: &[u8]) -> Result<Batch, String> {
    check_depth(json)?;
    let mut reader = serde_json::Deserializer::from_slice(json);
    let batch = reader.deserialize_seq(Events(BatchBuilder::with_capacity(1, json.len())));
    batch.and_then(|batch| reader.end().map(|()| batch)).map_err(|error| error.to_string())
}

/// Makes an event of each line.
pub(crate) fn lines(text: &[u8]) -> Result<Batch, String> {
    each_line(text, |_| Ok(true))
}

/// Makes an event of each line that is not blank, which must be JSON.
pub(crate) fn json_lines(text: &[u8]) -> Result<Batch, String> {
    each_line(without_mark(text), |line| {
        if line.trim_ascii().is_empty() {
            return Ok(false);
        }
        check_depth(line)?;
        serde_json::from_slice(line).map(|IgnoredAny| true).map_err(|_| "not JSON".to_owned())
    })
}

/// Writes what [`events`] reads, for bodies that are UTF-8.
pub(crate) fn write_events(batch: &Batch) -> serde_json::Result<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Written<'a> {
        #[serde(serialize_with = "write_headers")]
        headers: crate::event::EventRef<'a>,
        body: Cow<'a, str>,
    }
    fn write_headers<S: serde::Serializer>(
        event: &crate::event::EventRef<'_>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_map(event.headers())
    }
    let mut json = Vec::new();
    let events = (batch.iter())
        .map(|event| Written { headers: event, body: String::from_utf8_lossy(event.body()) });
    serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut json), events)?;
    Ok(json)
}

fn each_line(
    mut text: &[u8],
    wanted: impl Fn(&[u8]) -> Result<bool, String>,
) -> Result<Batch, String> {
    let (mut batch, mut number) = (BatchBuilder::with_capacity(1, text.len()), 0);
    while !text.is_empty() {
        let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
        let line = text[..end].strip_suffix(b"\r").unwrap_or(&text[..end]);
        (text, number) = (text.get(end + 1..).unwrap_or_default(), number + 1);
        if wanted(line).map_err(|problem| format!("line {number}: {problem}"))? {
            batch.push(line);
        }
        if batch.len() > MAX_EVENTS {
            return Err(TOO_MANY.to_owned());
        }
    }
    Ok(batch.finish())
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// `serde_json` limits the depth of what it builds, but not of what it skips.
fn check_depth(json: &[u8]) -> Result<(), String> {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let (mut bytes, mut depth, mut in_string) = (json.iter(), 0_usize, false);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_DEPTH => {
                return Err(format!("JSON nests over {MAX_DEPTH} deep"));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `headers` and `body`")]
struct JsonEvent<'a> {
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

/// A string's text, or a number or truth value as it was written.
fn text<E: Error>(value: &RawValue) -> Result<Cow<'_, str>, E> {
    let json = value.get();
    match json.as_bytes().first() {
        Some(b'"') if json.contains('\\') => serde_json::from_str(json).map_err(E::custom),
        Some(b'"') => Ok(Cow::Borrowed(&json[1..json.len() - 1])),
        Some(b'[' | b'{') => Err(E::custom("a body or a header must be text")),
        _ => Ok(Cow::Borrowed(json)),
    }
}

struct Events(BatchBuilder);

impl<'de> Visitor<'de> for Events {
    type Value = Batch;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Batch, A::Error> {
        while let Some(JsonEvent { headers, body }) = events.next_element()? {
            if self.0.len() == MAX_EVENTS {
                return Err(Error::custom(TOO_MANY));
            }
            let body = body.map(text::<A::Error>).transpose()?.unwrap_or_default();
            let event = self.0.push(body.as_bytes());
            if let Some(headers) = headers {
                headers.deserialize_map(Headers(event)).map_err(A::Error::custom)?;
            }
        }
        Ok(self.0.finish())
    }
}

struct Headers<'a>(HeaderWriter<'a>);

impl<'de> Visitor<'de> for Headers<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of headers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut headers: A) -> Result<(), A::Error> {
        for _ in 0..=MAX_HEADERS {
            match headers.next_entry::<&RawValue, Option<&RawValue>>()? {
                Some((name, Some(value))) => {
                    self.0.set(&text::<A::Error>(name)?, &text::<A::Error>(value)?);
                }
                Some((_, None)) => {}
                None => return Ok(()),
            }
        }
        Err(Error::custom("an event has over 1,024 headers"))
    }
}
