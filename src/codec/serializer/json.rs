//! An event as the fields of a JSON object.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::event::EventRef;

/// Appends `"headers":{…},"body":"…"`, with `body_base64` in place of a body that is not UTF-8.
pub(crate) fn write_json_fields(out: &mut Vec<u8>, event: EventRef<'_>) -> io::Result<()> {
    out.extend_from_slice(br#""headers":{"#);
    for (index, (name, value)) in event.headers().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_string(out, name)?;
        out.push(b':');
        write_string(out, value)?;
    }
    if let Ok(text) = simdutf8::basic::from_utf8(event.body()) {
        out.extend_from_slice(br#"},"body":"#);
        return write_string(out, text);
    }
    out.extend_from_slice(br#"},"body_base64":"#);
    write_string(out, &BASE64_STANDARD.encode(event.body()))
}

/// `serde_json` looks for what to escape a byte at a time. This test takes many at once.
#[inline]
fn write_string(out: &mut Vec<u8>, text: &str) -> io::Result<()> {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
        return Ok(serde_json::to_writer(out, text)?);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Ok(())
}
