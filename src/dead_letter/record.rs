//! One dead letter as one line of JSON.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use crate::event::EventRef;

const VERSION: u64 = 1;

#[derive(Serialize)]
struct Record<'a> {
    version: u64,
    time: &'a str,
    reason: &'a str,
    headers: BTreeMap<&'a str, &'a str>,
    body: Body<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub(super) fn write(
    out: &mut Vec<u8>,
    event: EventRef<'_>,
    time: &str,
    reason: &str,
) -> io::Result<()> {
    let body = str::from_utf8(event.body()).map_or(Body::Bytes(event.body()), Body::Text);
    let headers = event.headers().collect();
    serde_json::to_writer(&mut *out, &Record { version: VERSION, time, reason, headers, body })?;
    out.push(b'\n');
    Ok(())
}

/// Refuses a line, or the start of one, that a later release wrote.
pub(super) fn check_version(line: &[u8]) -> io::Result<()> {
    let number = line.strip_prefix(br#"{"version":"#).unwrap_or_default();
    let digits = number.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match String::from_utf8_lossy(&number[..digits]).parse::<u64>() {
        Ok(version) if version > VERSION => Err(io::Error::other(format!(
            "it has version {version}, and this flumix knows up to {VERSION}; upgrade flumix"
        ))),
        _ => Ok(()),
    }
}
