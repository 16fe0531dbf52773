//! The bodies of HTTP requests: Flume's JSON array of events, and lines.

mod events;
mod lenient;

use std::io;

use serde::de::IgnoredAny;

pub(crate) use self::events::events;
use super::assembler::EventAssembler;
use super::write_json_fields;
use crate::event::{Batch, BatchBuilder};

const MAX_DEPTH: usize = 128;

/// Makes an event of each line.
pub(crate) fn lines(text: &[u8]) -> Result<Batch, String> {
    each_line(text, |_| Ok(true))
}

/// Makes an event of each line that is not blank, which must be JSON.
pub(crate) fn json_lines(text: &[u8]) -> Result<Batch, String> {
    each_line(text, |line| {
        if line.trim_ascii().is_empty() {
            return Ok(false);
        }
        check_depth(line)?;
        serde_json::from_slice(line).map(|IgnoredAny| true).map_err(|_| "not JSON".to_owned())
    })
}

/// Writes what [`events()`] reads, for bodies that are UTF-8.
pub(crate) fn write_events(batch: &Batch) -> io::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(batch.weight() + 32 * batch.len());
    json.push(b'[');
    for (index, event) in batch.iter().enumerate() {
        json.extend_from_slice(if index == 0 { b"{" } else { b",{" });
        write_json_fields(&mut json, event)?;
        json.push(b'}');
    }
    json.push(b']');
    Ok(json)
}

fn each_line(
    mut text: &[u8],
    wanted: impl Fn(&[u8]) -> Result<bool, String>,
) -> Result<Batch, String> {
    let mut batch = BatchBuilder::with_capacity(1, text.len());
    let mut number = 0;
    let mut events = EventAssembler::new(&mut batch);
    while !text.is_empty() {
        let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
        let line = text[..end].strip_suffix(b"\r").unwrap_or(&text[..end]);
        text = text.get(end + 1..).unwrap_or_default();
        number += 1;
        if wanted(line).map_err(|problem| format!("line {number}: {problem}"))? {
            events.body(line)?;
        }
    }
    Ok(batch.finish())
}

/// `serde_json` limits the depth of what it builds, but not of what it skips.
fn check_depth(json: &[u8]) -> Result<(), String> {
    if json.len() <= MAX_DEPTH || memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let mut bytes = json.iter();
    let mut depth = 0_usize;
    let mut in_string = false;
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_DEPTH => {
                return Err(format!("JSON nests over {MAX_DEPTH} deep"));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
