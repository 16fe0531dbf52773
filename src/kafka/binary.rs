//! A record's key and headers are bytes, while an event's headers are text. So bytes that are not
//! UTF-8 travel in Base64, under the header's name followed by `_base64`.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::event::{EventRef, HeaderWriter};

/// The two names of an event header that carries bytes: one for text, and one for Base64.
#[derive(Clone)]
pub(crate) struct BinaryHeader {
    text: String,
    base64: String,
}

impl BinaryHeader {
    pub(super) fn new(name: &str) -> Self {
        Self { text: name.into(), base64: format!("{name}_base64") }
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        name == self.text || name == self.base64
    }

    pub(super) fn read<'e>(
        &self,
        event: EventRef<'e>,
    ) -> Result<Option<Cow<'e, [u8]>>, &'static str> {
        if let Some(text) = event.header(&self.text) {
            return Ok(Some(text.as_bytes().into()));
        }
        let bytes = event.header(&self.base64).map(|text| BASE64_STANDARD.decode(text));
        Ok(bytes.transpose().map_err(|_| "a `_base64` header is not Base64")?.map(Cow::Owned))
    }

    pub(super) fn write(&self, bytes: &[u8], headers: &mut HeaderWriter<'_>) {
        match str::from_utf8(bytes) {
            Ok(text) => headers.set(&self.text, text),
            Err(_) => headers.set(&self.base64, &BASE64_STANDARD.encode(bytes)),
        };
    }
}
