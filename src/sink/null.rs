//! The `null` sink.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, SinkOptions};
use crate::event::{Batch, BoxError};

/// Discards events.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Null {
    /// The most events in one take. If unset, a take is whatever one put brought.
    batch_size: Option<NonZeroUsize>,
    /// No effect: the count is in `EventDrainSuccessCount`.
    #[serde(rename = "logEveryNEvents")]
    _log_every: Option<u64>,
}

impl Null {
    /// A sink that discards events.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Sink for Null {
    async fn write(&mut self, _: &Batch) -> Result<(), BoxError> {
        Ok(())
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().limited_to(self.batch_size)
    }
}
