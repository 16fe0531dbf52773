//! Events to the bytes of a file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::event::Batch;

/// How a sink writes events.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Serializer(Format);

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// The body alone.
    #[serde(alias = "org.apache.flume.serialization.BodyTextEventSerializer$Builder")]
    Text(Text),
}

#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Text {
    /// Whether an LF follows each event.
    #[serde_inline_default(true)]
    append_newline: bool,
}

impl Serializer {
    /// Each body, followed by an LF.
    pub fn text() -> Self {
        Self(Format::Text(Text { append_newline: true }))
    }

    /// The bytes for `batch`: its own where they already have that form, else those of `scratch`.
    pub(crate) fn encode<'a>(&self, batch: &'a Batch, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let Format::Text(Text { append_newline }) = self.0;
        if let Some(lines) = batch.as_lines().filter(|_| append_newline) {
            return lines;
        }
        scratch.clear();
        for event in batch.iter() {
            scratch.extend_from_slice(event.body());
            scratch.extend(append_newline.then_some(b'\n'));
        }
        scratch
    }
}

impl Default for Serializer {
    fn default() -> Self {
        Self::text()
    }
}
