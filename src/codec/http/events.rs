//! Reads Flume's JSON array of events, in one pass that builds no tree.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::lenient;
use crate::codec::assembler::EventAssembler;
use crate::event::{Batch, BatchBuilder};

/// The error for a fractional number, whose text a parsed `f64` would not keep. The request is then
/// read again through [`lenient`], which quotes the number.
const HAS_FRACTION: &str = "a number has a fraction";

/// Reads `[{"headers": {"name": "value"}, "body": "text"}]`, or that in Gson's lenient syntax.
pub(crate) fn events(json: &[u8]) -> Result<Batch, String> {
    strict_events(json).or_else(|problem| {
        match lenient::to_strict(json).map(|strict| strict_events(&strict)) {
            Some(outcome) if outcome.is_ok() || problem.starts_with(HAS_FRACTION) => outcome,
            _ => Err(problem),
        }
    })
}

fn strict_events(json: &[u8]) -> Result<Batch, String> {
    let json = simdutf8::compat::from_utf8(json).map_err(|error| error.to_string())?;
    let mut batch = BatchBuilder::with_capacity(0, json.len());
    let mut reader = serde_json::Deserializer::from_str(json);
    let read = reader
        .deserialize_seq(Events { events: EventAssembler::new(&mut batch), spare: Vec::new() });
    read.and_then(|()| reader.end()).map_err(|error| error.to_string())?;
    Ok(batch.finish())
}

struct Events<'de, 'b> {
    events: EventAssembler<'de, 'b>,
    /// A buffer that is reused for bodies with escapes, which cannot be borrowed.
    spare: Vec<u8>,
}

impl<'de> Visitor<'de> for Events<'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<(), A::Error> {
        while events.next_element_seed(Any(OneEvent(&mut self)))?.is_some() {}
        Ok(())
    }
}

/// Gives a value of any kind to a visitor.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        value.deserialize_any(self.0)
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Key {
    Headers,
    Body,
    #[serde(other)]
    Other,
}

struct OneEvent<'r, 'de, 'b>(&'r mut Events<'de, 'b>);

impl<'de> Visitor<'de> for OneEvent<'_, 'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `headers` and `body`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Events { events, spare } = self.0;
        let mut body = None;
        while let Some(key) = fields.next_key()? {
            match key {
                Key::Headers => fields.next_value_seed(Any(Headers(events)))?,
                Key::Body if body.is_some() => return Err(Error::duplicate_field("body")),
                Key::Body => body = fields.next_value_seed(Any(Text(spare)))?,
                Key::Other => {
                    fields.next_value::<IgnoredAny>()?;
                }
            }
        }
        events.body(body.as_deref().unwrap_or_default()).map_err(Error::custom)?;
        if let Some(Cow::Owned(used)) = body {
            *spare = used;
        }
        Ok(())
    }
}

struct Headers<'r, 'de, 'b>(&'r mut EventAssembler<'de, 'b>);

impl<'de> Visitor<'de> for Headers<'_, 'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of headers")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut headers: A) -> Result<(), A::Error> {
        while let Some(name) = headers.next_key_seed(Any(Text(&mut Vec::new())))? {
            let value = headers.next_value_seed(Any(Text(&mut Vec::new())))?;
            if let Some((name, value)) = name.zip(value) {
                self.0.header(name, value).map_err(Error::custom)?;
            }
        }
        Ok(())
    }
}

/// Reads a string, or a number or boolean as it was written. Text that cannot be borrowed is copied
/// into the buffer, which is then moved into the result.
struct Text<'s>(&'s mut Vec<u8>);

impl<'de> Visitor<'de> for Text<'_> {
    type Value = Option<Cow<'de, [u8]>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the text of a body or a header")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Some(text.as_bytes().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        text.as_bytes().clone_into(self.0);
        Ok(Some(std::mem::take(self.0).into()))
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<Self::Value, E> {
        self.visit_borrowed_str(if truth { "true" } else { "false" })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Self::Value, E> {
        Err(E::custom(HAS_FRACTION))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}
