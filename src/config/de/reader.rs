//! Reads one section as whatever type is asked for.

use std::cell::RefCell;

use serde::de::value::SeqDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, VariantAccess, Visitor,
};

use super::entries::Entries;
use super::{Error, ReadState};
use crate::config::registry::same_class;
use crate::config::section::{COMMENT, COMMENT_HELP};
use crate::config::setting::Value;
use crate::config::{Section, suggest};

pub(super) struct Reader<'a, 'r> {
    pub(super) section: Section,
    pub(super) state: &'a RefCell<ReadState<'r>>,
    /// The enclosing map, if it is being read on the assumption that its values are plain.
    pub(super) flat_map: Option<Section>,
    /// One word of the section's list, which is read in place of its value.
    word: Option<String>,
}

/// Whether `#` is an ordinary character in this key's value.
pub(super) fn allows_hash(section: &Section) -> bool {
    let name = section.name().to_ascii_lowercase();
    ["command", "regex", "pattern", "replace", "matching"].iter().any(|word| name.contains(word))
}

impl<'a, 'r> Reader<'a, 'r> {
    pub(super) fn new(section: Section, state: &'a RefCell<ReadState<'r>>) -> Self {
        Reader { section, state, flat_map: None, word: None }
    }

    fn text(&self) -> Result<&str, Error> {
        match self.word.as_deref().or_else(|| self.section.text()) {
            Some(text) => Ok(text),
            None if self.section.setting().is_some() => {
                Err(Error::Other("this takes one value, not a list".into()))
            }
            None => Err(Error::NoValue),
        }
    }

    /// Asks for another pass if the enclosing map assumed plain values. A map cannot see the type
    /// of its values before it hands out a key.
    fn need_children(&self) -> Result<(), Error> {
        let Some(map) = &self.flat_map else { return Ok(()) };
        self.state.borrow_mut().maps_by_child.insert(map.key().to_owned());
        Err(Error::Retry)
    }

    /// Like [`need_children`](Self::need_children), and also fails for a word of a list, which has
    /// no keys below it.
    fn need_table(&self) -> Result<(), Error> {
        self.need_children()?;
        self.word.as_ref().map_or(Ok(()), |_| Err(Error::expected("a table")))
    }

    fn variant(&self, variants: &'static [&'static str]) -> Result<&'static str, Error> {
        // A TOML key cannot have both a value and children.
        let holder = match self.section.setting() {
            Some(_) => self.section.clone(),
            None => self.section.below("type"),
        };
        let reader = Reader { word: self.word.clone(), ..Reader::new(holder, self.state) };
        let written = match reader.text() {
            Err(Error::NoValue) if !self.section.is_empty() => {
                return variants.first().copied().ok_or(Error::NoValue);
            }
            other => other?,
        };
        let folded = suggest::fold(written);
        let mut all = variants.iter().copied();
        let found = all.find(|name| suggest::fold(name) == folded || same_class(name, written));
        found.ok_or_else(|| {
            let short = variants.iter().copied().filter(|name| !name.contains('.'));
            let help = Some(suggest::choice(written, short));
            let error = Error::Expected { what: "one of the choices".into(), help };
            self.section.ignore();
            self.state.borrow_mut().fail(&reader.section, error);
            Error::Reported
        })
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let text = self.text()?.trim();
            visitor.$visit(text.parse().map_err(|_| {
let min = <$type>::MIN;
let max = <$type>::MAX;
                match text.parse::<i128>() {
                    Ok(_) => Error::expected(format_args!("between {min} and {max}")),
                    Err(_) => Error::expected("a whole number"),
                }
            })?)
        }
    )*};
}

macro_rules! forward_to {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}
pub(super) use forward_to;

impl<'de> Deserializer<'de> for Reader<'_, '_> {
    type Error = Error;

    integers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128
    );
    forward_to!(deserialize_f64: deserialize_f32());
    forward_to!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    forward_to!(deserialize_str: deserialize_bytes() deserialize_byte_buf());
    forward_to!(deserialize_seq: deserialize_tuple(usize));
    forward_to!(deserialize_seq: deserialize_tuple_struct(&'static str, usize));
    forward_to!(deserialize_unit: deserialize_unit_struct(&'static str));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.section.value() {
            Some(Value::List(_)) if self.word.is_none() => self.deserialize_seq(visitor),
            Some(_) => visitor.visit_str(self.text()?),
            None => self.deserialize_map(visitor).map_err(|error| match error {
                Error::Expected { .. } => Error::NoValue,
                other => other,
            }),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let help = match self.text()?.to_ascii_lowercase().as_str() {
            "true" => return visitor.visit_bool(true),
            "false" => return visitor.visit_bool(false),
            "yes" | "on" | "1" => Some("write `true`, or `false` to act as Flume did with this"),
            "no" | "off" | "0" => Some("write `false`"),
            _ => None,
        };
        Err(Error::Expected { what: "`true` or `false`".into(), help: help.map(str::to_owned) })
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.text()?.trim().parse().ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| Error::expected("a number"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = visitor.visit_str::<Error>(self.text()?)?;
        if self.section.has_comment() && !allows_hash(&self.section) {
            self.state.borrow_mut().warn_once(&self.section, COMMENT, COMMENT_HELP);
        }
        Ok(value)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.section.ignore();
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // A TOML key cannot have both a value and children, so there the children are the list.
        let words = match self.section.value() {
            Some(_) => self.section.words(),
            None if self.section.is_table() => self.section.child_names(),
            None => return Err(Error::NoValue),
        };
        if self.word.is_some() || (self.section.has_comment() && !allows_hash(&self.section)) {
            return Err(Error::expected("a list"));
        }
        let item =
            |word| Reader { word: Some(word), ..Reader::new(self.section.clone(), self.state) };
        SeqDeserializer::new(words.into_iter().map(item)).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.need_table()?;
        if self.section.child_names().is_empty() {
            return Err(Error::NoValue);
        }
        Entries::of_map(self).visit(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.need_table()?;
        Entries::of_struct(self, fields).visit(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.need_children()?;
        let name = self.variant(variants)?;
        visitor.visit_enum(Variant { name, reader: self })
    }
}

impl IntoDeserializer<'_, Error> for Reader<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Variant<'a, 'r> {
    name: &'static str,
    reader: Reader<'a, 'r>,
}

impl<'de, 'a, 'r> EnumAccess<'de> for Variant<'a, 'r> {
    type Error = Error;
    type Variant = Reader<'a, 'r>;

    fn variant_seed<V: DeserializeSeed<'de>>(
        self,
        seed: V,
    ) -> Result<(V::Value, Self::Variant), Error> {
        let name = IntoDeserializer::<Error>::into_deserializer(self.name);
        Ok((seed.deserialize(name)?, self.reader))
    }
}

impl<'de> VariantAccess<'de> for Reader<'_, '_> {
    type Error = Error;

    /// Children alone do not choose a variant that has no fields.
    fn unit_variant(self) -> Result<(), Error> {
        let of_type = self.section.below("type");
        self.section.setting().or(of_type.setting()).map(drop).ok_or(Error::NoValue)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    forward_to!(deserialize_seq: tuple_variant(usize));

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        Entries::of_struct(self, fields).visit(visitor)
    }
}
