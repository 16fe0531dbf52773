//! Finds fields in a JSON body, in one pass that builds no tree.

use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A set of paths, with a bit for the index of each.
type PathSet = u64;

/// The most paths that one [`JsonFields`] looks for.
pub(crate) const MAX_PATHS: usize = PathSet::BITS as usize;

/// The body as text, without the byte order mark that a file's first line may have.
fn json_text(body: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(body).ok().map(|text| text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(crate) fn is_json(body: &[u8]) -> bool {
    json_text(body).is_some_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Paths such as `user.id` or `tags.0`. A dot goes one level down, or is part of a key.
#[derive(Clone)]
pub(crate) struct JsonFields {
    paths: Vec<String>,
    /// Where each path's value lies in the latest body.
    found: Vec<Option<Range<usize>>>,
    unescaped: String,
}

impl JsonFields {
    pub(crate) fn new(paths: Vec<String>) -> Self {
        Self { found: vec![None; paths.len()], paths, unescaped: String::new() }
    }

    /// Calls `each` with the index and the value of every path that is in `body` and is not null,
    /// if all of `body` is JSON. A string comes without quotes and escapes, the rest as written.
    pub(crate) fn read(&mut self, body: &[u8], mut each: impl FnMut(usize, &str)) {
        let Some(text) = json_text(body) else { return };
        self.found.fill(None);
        let wanted = PathSet::MAX >> (MAX_PATHS - self.paths.len());
        let level = Level { paths: &self.paths, wanted, depth: 0 };
        if (Search { level, origin: text.as_ptr().addr(), found: &mut self.found })
            .run(text)
            .is_err()
        {
            return;
        }
        for (index, place) in self.found.iter().enumerate() {
            let Some(raw) = place.clone().map(|place| &text[place]) else { continue };
            match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                None if raw == "null" => {}
                None => each(index, raw),
                Some(plain) if !plain.contains('\\') => each(index, plain),
                Some(_) => {
                    let mut json = serde_json::Deserializer::from_str(raw);
                    if String::deserialize_in_place(&mut json, &mut self.unescaped).is_ok() {
                        each(index, &self.unescaped);
                    }
                }
            }
        }
    }
}

/// The paths that lead into one object or array.
#[derive(Clone, Copy)]
struct Level<'a> {
    paths: &'a [String],
    wanted: PathSet,
    /// How many leading bytes of each wanted path the enclosing keys have matched.
    depth: usize,
}

/// The paths that end at one value, and those that go on into it.
struct KeyMatch<'a> {
    ending: PathSet,
    inner: Level<'a>,
}

fn indexes(mut paths: PathSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (paths != 0).then(|| paths.trailing_zeros() as usize)?;
        paths &= paths - 1;
        Some(index)
    })
}

impl<'a> Level<'a> {
    fn step(self, key: &[u8]) -> KeyMatch<'a> {
        let mut ending = 0;
        let mut wanted = 0;
        for index in indexes(self.wanted) {
            match self.paths[index].as_bytes()[self.depth..].strip_prefix(key) {
                Some([]) => ending |= 1 << index,
                Some([b'.', ..]) => wanted |= 1 << index,
                _ => {}
            }
        }
        KeyMatch { ending, inner: Self { wanted, depth: self.depth + key.len() + 1, ..self } }
    }
}

/// Reads an object's key, and finds the paths that it matches.
impl<'de, 'a> DeserializeSeed<'de> for Level<'a> {
    type Value = KeyMatch<'a>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<KeyMatch<'a>, D::Error> {
        key.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Level<'a> {
    type Value = KeyMatch<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<KeyMatch<'a>, E> {
        Ok(self.step(key.as_bytes()))
    }
}

struct Search<'a> {
    level: Level<'a>,
    /// The address of the whole body's text, from which the offsets of values are computed.
    origin: usize,
    found: &'a mut [Option<Range<usize>>],
}

impl Search<'_> {
    fn run(self, text: &str) -> serde_json::Result<()> {
        if !text.trim_ascii_start().starts_with(['{', '[']) {
            return Ok(());
        }
        let mut json = serde_json::Deserializer::from_str(text);
        json.deserialize_any(self)?;
        json.end()
    }

    fn take<E: de::Error>(&mut self, step: KeyMatch<'_>, value: &RawValue) -> Result<(), E> {
        let start = value.get().as_ptr().addr() - self.origin;
        for index in indexes(step.ending) {
            self.found[index] = Some(start..start + value.get().len());
        }
        if step.inner.wanted == 0 {
            return Ok(());
        }
        let inner = Search { level: step.inner, origin: self.origin, found: self.found };
        inner.run(value.get()).map_err(E::custom)
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(step) = map.next_key_seed(self.level)? {
            self.take(step, map.next_value()?)?;
        }
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut items: S) -> Result<(), S::Error> {
        let mut index = 0_usize;
        while let Some(item) = items.next_element()? {
            self.take(self.level.step(itoa::Buffer::new().format(index).as_bytes()), item)?;
            index += 1;
        }
        Ok(())
    }
}
