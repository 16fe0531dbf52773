//! Converts events from one character set to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::charset::Charset;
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

/// Which streams a [`Converter`] converts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    All,
    /// Those that a byte order mark shows to be UTF-16, where the settings expect single bytes.
    Utf16,
    None,
}

#[derive(Debug)]
pub(super) struct Converter {
    scope: Scope,
    to: Charset,
    policy: DecodeErrorPolicy,
    text: String,
    malformed: usize,
    unmappable: usize,
}

impl Converter {
    /// `expected` is the character set of a stream that has no byte order mark.
    pub(super) fn new(expected: &Charset, output: Option<&(Charset, DecodeErrorPolicy)>) -> Self {
        let (scope, (to, policy)) = match output {
            Some(output @ (to, policy)) if to != expected || *policy != DecodeErrorPolicy::Fail => {
                (Scope::All, output.clone())
            }
            _ if expected.unit_bytes() == 1 => (Scope::Utf16, Default::default()),
            _ => (Scope::None, Default::default()),
        };
        Self { scope, to, policy, text: String::new(), malformed: 0, unmappable: 0 }
    }

    /// Whether the settings ask for a conversion.
    pub(super) fn converts_all(&self) -> bool {
        self.scope == Scope::All
    }

    pub(super) fn convert(&mut self, batch: Batch, from: &Charset) -> Batch {
        if !(self.converts_all() || self.scope == Scope::Utf16 && from.unit_bytes() == 2) {
            return batch;
        }
        let bytes = batch.iter().map(|event| event.body().len()).sum();
        let mut converted = BatchBuilder::with_capacity(batch.len(), bytes);
        let replacement =
            (self.policy == DecodeErrorPolicy::Replace).then_some(char::REPLACEMENT_CHARACTER);
        for event in batch.iter() {
            let valid = from.decode(event.body(), replacement, &mut self.text);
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
