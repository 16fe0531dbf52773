//! The `stress` source.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio::time::Instant;

use super::{PollContext, PollableSource, Source, Status};
use crate::config::{Build, ByteSize, Validator};
use crate::event::{Batch, BatchBuilder, BoxError, MAX_EVENT_BYTES};

/// Sends identical events as fast as the channels take them, or at a set rate.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stress {
    /// The size of each body, all of it bytes of 0x7F.
    #[serde_inline_default(ByteSize::new(500))]
    size: ByteSize,
    /// No effect: a put is 256 KiB of events, or a hundredth of the rate.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// Ends after trying to send this many events. If negative, it does not.
    #[serde_inline_default(-1)]
    max_total_events: i64,
    /// Ends after this many events were admitted. If negative, it does not.
    #[serde_inline_default(-1)]
    max_successful_events: i64,
    /// The rate. If 0, there is no limit.
    #[serde(default)]
    max_events_per_second: u32,
}

impl Stress {
    /// `events` events with bodies of `size` bytes.
    pub fn new(size: u64, events: u32) -> Self {
        Self {
            size: ByteSize(size),
            _batch_size: None,
            max_total_events: -1,
            max_successful_events: events.into(),
            max_events_per_second: 0,
        }
    }
}

impl Build<Source> for Stress {
    fn build(self, validator: &mut Validator<'_>) -> Source {
        if self.size.0 > MAX_EVENT_BYTES as u64 {
            validator.error("size", format!("an event has at most {} MiB", MAX_EVENT_BYTES >> 20));
        }
        Source::pollable(StressSource {
            attempts_left: usize::try_from(self.max_total_events).unwrap_or(usize::MAX),
            successes_left: usize::try_from(self.max_successful_events).unwrap_or(usize::MAX),
            batch: Batch::default(),
            due: None,
            settings: self,
        })
    }
}

struct StressSource {
    settings: Stress,
    /// Every put is this batch, or the start of it.
    batch: Batch,
    attempts_left: usize,
    successes_left: usize,
    due: Option<Instant>,
}

impl PollableSource for StressSource {
    async fn start(&mut self, _: &mut PollContext) -> Result<(), BoxError> {
        let Stress { size, max_events_per_second: rate, .. } = self.settings;
        // With a rate, a hundred puts a second keep the flow even.
        let events = if rate == 0 { usize::MAX } else { rate.div_ceil(100) as usize };
        let (body, mut builder) = (vec![0x7F; size.0 as usize], BatchBuilder::default());
        while builder.len() < events && !builder.is_full() {
            builder.push(&body);
        }
        self.batch = builder.finish();
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let batch = self.batch.clone().split_to(self.attempts_left.min(self.successes_left));
        let events = batch.len();
        if events == 0 {
            return Ok(Status::Done);
        }
        if let rate @ 1.. = self.settings.max_events_per_second {
            // After a stall it catches up by a second at most.
            let now = Instant::now();
            let due = self.due.filter(|due| now - *due < Duration::from_secs(1)).unwrap_or(now);
            context.stopping.run_until_cancelled(tokio::time::sleep_until(due)).await;
            self.due = Some(due + Duration::from_secs(events as u64) / rate);
        }
        self.attempts_left -= events;
        context.sender().put(batch).await?;
        self.successes_left -= events;
        Ok(Status::Ready)
    }
}
