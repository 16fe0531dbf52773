//! One dead letter as one line of JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use crate::codec::write_json_fields;
use crate::event::{Batch, BatchBuilder, EventId};

const VERSION: u64 = 1;
/// Every line repeats the reason, so it is cut to this many characters.
const MAX_REASON: usize = 1000;

#[derive(Deserialize)]
struct Record {
    #[serde(default)]
    passed: Vec<String>,
    id: Option<EventId>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    body_base64: Option<String>,
}

/// A dead letter that was read back.
pub(super) struct Letter {
    /// The ids of the interceptors that have acted on it.
    pub(super) passed: Vec<String>,
    id: Option<EventId>,
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

impl Letter {
    pub(super) fn add_to(&self, batch: &mut BatchBuilder) {
        batch.set_next_id(self.id);
        let mut event = batch.push(&self.body);
        for (name, value) in &self.headers {
            event.set(name, value);
        }
    }
}

pub(super) fn write(
    out: &mut impl Write,
    batch: &Batch,
    reason: &str,
    passed: &[String],
) -> io::Result<()> {
    let reason = serde_json::to_string(&format!("{reason:.MAX_REASON$}"))?;
    let time = jiff::Timestamp::now();
    let mut start = format!(r#"{{"version":{VERSION},"time":"{time:.3}","reason":{reason},"#);
    if !passed.is_empty() {
        start += &format!(r#""passed":{},"#, serde_json::to_string(passed)?);
    }
    let mut line = start.clone().into_bytes();
    batch.iter().try_for_each(|event| {
        line.truncate(start.len());
        if let Some(id) = event.id() {
            write!(line, r#""id":"{id}","#)?;
        }
        write_json_fields(&mut line, event)?;
        line.extend_from_slice(b"}\n");
        out.write_all(&line)
    })
}

/// Gives `None` if the line is not a valid dead letter.
pub(super) fn read(line: &[u8]) -> Option<Letter> {
    let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line);
    let Record { passed, id, headers, body, body_base64 } = serde_json::from_slice(line).ok()?;
    let body =
        body.map(String::into_bytes).or_else(|| BASE64_STANDARD.decode(body_base64?).ok())?;
    Some(Letter { passed, id, headers, body })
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
