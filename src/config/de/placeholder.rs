//! A made-up value for a required key that failed, so that serde goes on to the next one.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::Error;
use super::reader::forward_to;

/// Texts that are tried in turn, for types that parse their value from text.
const TEXTS: [&str; 5] = ["1", "127.0.0.1:1", "127.0.0.1", "http://localhost/", "UTF-8"];

/// Bounds the nesting for a recursive type.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Placeholder {
    text: &'static str,
    depth: usize,
}

impl Placeholder {
    pub(super) const LAST: usize = TEXTS.len() - 1;

    pub(super) fn new(index: usize) -> Placeholder {
        Placeholder { text: TEXTS[index], depth: 0 }
    }

    fn fields(
        self,
        names: impl Iterator<Item = &'static str>,
    ) -> Result<impl Iterator<Item = (&'static str, Placeholder)>, Error> {
        let inner = Placeholder { depth: self.depth + 1, ..self };
        (self.depth < MAX_DEPTH).then(|| names.map(move |name| (name, inner))).ok_or(Error::NoValue)
    }
}

impl<'de> Deserializer<'de> for Placeholder {
    type Error = Error;

    serde::forward_to_deserialize_any!(char str string bytes byte_buf identifier ignored_any);
    forward_to!(deserialize_u64: deserialize_u8() deserialize_u16() deserialize_u32());
    forward_to!(deserialize_u64: deserialize_i8() deserialize_i16() deserialize_i32());
    forward_to!(deserialize_u64: deserialize_i64() deserialize_f32() deserialize_f64());
    forward_to!(deserialize_unit: deserialize_option() deserialize_unit_struct(&'static str));
    forward_to!(deserialize_seq: deserialize_tuple(usize));
    forward_to!(deserialize_seq: deserialize_tuple_struct(&'static str, usize));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(false)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(1)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Placeholder>()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.fields(fields.iter().copied())?))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let first = MapDeserializer::new(self.fields(variants.iter().copied().take(1))?);
        visitor.visit_enum(MapAccessDeserializer::new(first))
    }
}

impl IntoDeserializer<'_, Error> for Placeholder {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
