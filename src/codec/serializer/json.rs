//! An event as the fields of a JSON object.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::event::EventRef;

/// Appends `"headers":{…},"body":"…"`, with `body_base64` in place of a body that is not UTF-8.
pub(crate) fn write_json_fields(out: &mut Vec<u8>, event: EventRef<'_>) -> io::Result<()> {
    out.extend_from_slice(br#""headers":{"#);
    for (index, (name, value)) in event.headers().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_string(out, name.as_bytes())?;
        out.push(b':');
        write_string(out, value.as_bytes())?;
    }
    let body = event.body();
    // `is_ascii` is much the faster on a short body.
    if !body.is_ascii() && simdutf8::basic::from_utf8(body).is_err() {
        out.extend_from_slice(br#"},"body_base64":"#);
        return write_string(out, BASE64_STANDARD.encode(body).as_bytes());
    }
    out.extend_from_slice(br#"},"body":"#);
    write_string(out, body)
}

/// Quotes UTF-8. `serde_json` looks for what to escape a byte at a time, so it gets only what needs it.
#[inline]
fn write_string(out: &mut Vec<u8>, text: &[u8]) -> io::Result<()> {
    if needs_escapes(text) {
        return Ok(serde_json::to_writer(out, str::from_utf8(text).map_err(io::Error::other)?)?);
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
    Ok(())
}

/// Whether `text` has a byte that JSON must escape. It tests blocks of 16 bytes, of which the last
/// overlaps the one before, so that there is no slow byte-by-byte tail.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    let any = |bytes: &[u8]| {
        let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        bytes.iter().fold(false, |found, &byte| found | is_special(byte))
    };
    let Some(last) = text.last_chunk::<16>() else { return any(text) };
    any(last) || text.as_chunks::<16>().0.iter().any(|block| any(block))
}
