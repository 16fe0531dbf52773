//! An event as the fields of a JSON object.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::event::EventRef;

/// Appends `"headers":{…},"body":"…"`, with `body_base64` in place of a body that is not UTF-8.
pub(crate) fn write_json_fields(out: &mut Vec<u8>, event: EventRef<'_>) -> io::Result<()> {
    out.extend_from_slice(br#""headers":"#);
    serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut *out), event.headers())?;
    if let Ok(text) = str::from_utf8(event.body()) {
        out.extend_from_slice(br#","body":"#);
        return Ok(serde_json::to_writer(out, text)?);
    }
    out.extend_from_slice(br#","body_base64":"#);
    Ok(serde_json::to_writer(out, &BASE64_STANDARD.encode(event.body()))?)
}
