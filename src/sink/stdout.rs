//! The `stdout` sink.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Serializer, Sink};
use crate::codec::Encoder;
use crate::event::{Batch, BoxError};

/// Writes events to the agent's standard output. The agent's own log goes to stderr.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Stdout {
    /// The form of the events.
    #[serde(default)]
    serializer: Serializer,
    #[serde(skip)]
    encoder: Option<Encoder>,
}

impl Stdout {
    /// Writes one line for each event.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the form of the events.
    #[must_use]
    pub fn serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }
}

impl Sink for Stdout {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let mut stdout = io::stdout().lock();
        let encoder = self.encoder.get_or_insert_with(|| self.serializer.encoder());
        let written = stdout.write_all(encoder.encode(batch)?);
        let flushed = written.and_then(|()| stdout.flush());
        flushed.map_err(|error| format!("cannot write to stdout: {error}").into())
    }
}
