//! The `uuid` interceptor.

use std::hash::{BuildHasher, RandomState};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::{Cost, Interceptor, stateless};
use crate::config::{Build, Validator};

/// Gives each event a random version 4 UUID.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Uuid {
    /// The header's name.
    #[serde_inline_default("id".to_owned())]
    header_name: String,
    /// Text to put before each UUID.
    #[serde(default)]
    prefix: String,
    /// Whether an event that has the header keeps its own value.
    #[serde_inline_default(true)]
    preserve_existing: bool,
}

impl Uuid {
    /// Puts a UUID into `header`, for the events that lack it.
    pub fn new(header: impl Into<String>) -> Self {
        Self { header_name: header.into(), prefix: String::new(), preserve_existing: true }
    }

    /// Sets the text before each UUID.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets whether an event that has the header keeps its own value.
    #[must_use]
    pub fn preserve_existing(self, preserve_existing: bool) -> Self {
        Self { preserve_existing, ..self }
    }
}

impl Build<Box<dyn Interceptor>> for Uuid {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Interceptor> {
        stateless(Cost::Linear, move |batch| {
            // The random bits are a counter's hash, under a 128-bit key from the system. Generators
            // with only 64 bits of state would repeat one another's ids across a fleet.
            let key = RandomState::new();
            let mut count = 0_u64;
            let mut random = move || {
                count += 1;
                u128::from(key.hash_one(count))
            };
            let mut id = self.prefix.clone();
            batch.annotate(|event, headers| {
                if !self.preserve_existing || event.header(&self.header_name).is_none() {
                    id.truncate(self.prefix.len());
                    push_uuid(&mut id, random() << 64 | random());
                    headers.set(&self.header_name, &id);
                }
            });
            Ok(())
        })
    }
}

fn push_uuid(text: &mut String, random: u128) {
    let fixed = 0xF000_C000 << 48;
    let version_and_variant = 0x4000_8000 << 48;
    let bits = random & !fixed | version_and_variant;
    for digit in 0..32 {
        if matches!(digit, 8 | 12 | 16 | 20) {
            text.push('-');
        }
        text.push(b"0123456789abcdef"[(bits >> (124 - 4 * digit)) as usize & 15].into());
    }
}
