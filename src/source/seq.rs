//! The `seq` source.

use std::io::Write;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{PollContext, PollableSource, Status};
use crate::event::{BatchBuilder, BoxError};

/// Counts from 0, one event for each number. It is for trying a config out.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sequence {
    /// The number of events after which it ends. If unset, it does not.
    total_events: Option<u64>,
    /// No effect: a put is 256 KiB of events.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    #[serde(skip)]
    next: u64,
}

impl Sequence {
    /// The numbers from 0 up to, but without, `total_events`.
    pub fn up_to(total_events: u64) -> Self {
        Self { total_events: Some(total_events), ..Self::default() }
    }
}

impl PollableSource for Sequence {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let numbers = self.next..self.total_events.unwrap_or(u64::MAX);
        let mut builder = BatchBuilder::default();
        for number in numbers {
            builder.push_with(|body| drop(write!(body, "{number}")));
            if builder.is_full() {
                break;
            }
        }
        if builder.is_empty() {
            return Ok(Status::Done);
        }
        let events = builder.len() as u64;
        context.sender().put(builder.finish()).await?;
        self.next += events;
        Ok(Status::Ready)
    }
}
