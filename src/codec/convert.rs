//! Converts events from one character set to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::charset::{Charset, CodeUnits};
use crate::event::{Batch, BatchBuilder};
use crate::lifecycle::Monitor;
use crate::metrics::{MALFORMED, UNMAPPABLE};

const UNCONVERTED_HEADER: &str = "flumix.unconverted";

/// What a conversion does with bytes that are not valid in the input's character set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum DecodeErrorPolicy {
    /// The event keeps its original bytes, and gets the header `flumix.unconverted=true`.
    #[default]
    Fail,
    /// They become U+FFFD.
    Replace,
    /// They are left out.
    Ignore,
}

#[derive(Debug)]
pub(super) struct Converter {
    from: Charset,
    to: Charset,
    policy: DecodeErrorPolicy,
    text: String,
    malformed: usize,
    unmappable: usize,
}

impl Converter {
    /// Gives `None` if the conversion would change no byte.
    pub(super) fn new(from: &Charset, to: &Charset, policy: DecodeErrorPolicy) -> Option<Self> {
        (from != to || policy != DecodeErrorPolicy::Fail).then(|| Self {
            from: from.clone(),
            to: to.clone(),
            policy,
            text: String::new(),
            malformed: 0,
            unmappable: 0,
        })
    }

    pub(super) fn convert(&mut self, batch: &Batch, units: CodeUnits) -> Batch {
        let bytes = batch.iter().map(|event| event.body().len()).sum();
        let mut converted = BatchBuilder::with_capacity(batch.len(), bytes);
        let replacement =
            (self.policy == DecodeErrorPolicy::Replace).then_some(char::REPLACEMENT_CHARACTER);
        for event in batch.iter() {
            let valid = self.from.decode(event.body(), units, replacement, &mut self.text);
            self.malformed += usize::from(!valid);
            if !valid && self.policy == DecodeErrorPolicy::Fail {
                let mut headers = converted.push(event.body());
                headers.append(UNCONVERTED_HEADER, "true").append_all(event.headers());
                continue;
            }
            // A byte order mark belongs to the input's encoding, not to its text.
            let text = self.text.strip_prefix('\u{FEFF}').unwrap_or(&self.text);
            let encode = |body: &mut _| self.unmappable += usize::from(!self.to.encode(text, body));
            converted.push_with(encode).append_all(event.headers());
        }
        converted.finish()
    }

    /// Counts and reports the events that did not convert cleanly since the last call.
    pub(super) fn report(&mut self, monitor: &Monitor) {
        if let events @ 1.. = std::mem::take(&mut self.malformed) {
            let message = "an event has bytes that are not valid in the input's charset";
            monitor.report(MALFORMED, events, message);
        }
        if let events @ 1.. = std::mem::take(&mut self.unmappable) {
            let message = "wrote `?` for a character that the output's charset lacks";
            monitor.report(UNMAPPABLE, events, message);
        }
    }
}
