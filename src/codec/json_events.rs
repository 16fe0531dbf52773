//! Reads arrays of events in the form that the `json` serializer writes.
//!
//! Strings go from the parser into buffers that are used again, so that an event costs no allocation.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::event::{Batch, BatchBuilder};

/// Each header is compared with those before it, so their number bounds the time for an event.
const MAX_HEADERS: usize = 10_000;

/// Gathers the events of many arrays into one batch.
#[derive(Default)]
pub(crate) struct JsonEvents {
    builder: BatchBuilder,
    /// The events in `builder` that come from valid arrays.
    valid: usize,
    event: Fields,
}

impl JsonEvents {
    /// Adds the events of `array`, or none of them. After an error, [`finish`](Self::finish) the batch.
    pub(crate) fn read(&mut self, array: &[u8]) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_slice(array);
        parser.deserialize_seq(&mut *self)?;
        parser.end()?;
        self.valid = self.builder.len();
        Ok(())
    }

    /// Hands over the events so far.
    pub(crate) fn finish(&mut self) -> Batch {
        self.builder.finish().split_to(std::mem::take(&mut self.valid))
    }
}

impl<'de> Visitor<'de> for &mut JsonEvents {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while events.next_element_seed(Object(&mut self.event))?.is_some() {
            let Fields { body, headers } = &self.event;
            let (mut event, mut start) = (self.builder.push(body), 0);
            for &(split, end) in &headers.ends {
                event.set(&headers.text[start..split], &headers.text[split..end]);
                start = end;
            }
        }
        Ok(())
    }
}

/// The event that is being read.
#[derive(Default)]
struct Fields {
    body: Vec<u8>,
    headers: HeaderText,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Field {
    Headers,
    Body,
    BodyBase64,
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event with `headers` and `body`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Fields { body, headers } = self;
        headers.text.clear();
        headers.ends.clear();
        body.clear();
        let mut has_body = false;
        while let Some(field) = fields.next_key()? {
            match field {
                Field::Headers => fields.next_value_seed(Object(&mut *headers))?,
                _ if std::mem::replace(&mut has_body, true) => {
                    return Err(de::Error::custom("an event has one `body` or one `body_base64`"));
                }
                Field::Body => {
                    fields.next_value_seed(Text(|text: &str| body.extend(text.as_bytes())))?;
                }
                Field::BodyBase64 => fields
                    .next_value_seed(Text(|text: &str| BASE64_STANDARD.decode_vec(text, body)))?
                    .map_err(|_| de::Error::custom("`body_base64` is not Base64"))?,
            }
        }
        if has_body { Ok(()) } else { Err(de::Error::missing_field("body")) }
    }
}

/// Names and values back to back, with where each name and each value ends.
#[derive(Default)]
struct HeaderText {
    text: String,
    ends: Vec<(usize, usize)>,
}

impl<'de> Visitor<'de> for &mut HeaderText {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of headers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut headers: A) -> Result<(), A::Error> {
        let mut append = |text: &str| {
            self.text.push_str(text);
            self.text.len()
        };
        while let Some(split) = headers.next_key_seed(Text(&mut append))? {
            if self.ends.len() == MAX_HEADERS {
                return Err(de::Error::custom(format_args!("more than {MAX_HEADERS} headers")));
            }
            self.ends.push((split, headers.next_value_seed(Text(&mut append))?));
        }
        Ok(())
    }
}

/// Has a visitor read an object.
struct Object<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Object<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<V::Value, D::Error> {
        parser.deserialize_map(self.0)
    }
}

/// Lends a string to a closure.
struct Text<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<T, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}
