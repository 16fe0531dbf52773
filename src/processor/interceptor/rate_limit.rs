//! The `rate_limit` interceptor.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cost, Interceptor};
use crate::config::{Build, ByteSize, Validator};
use crate::event::{Batch, BoxError};

/// Slows the source, as a full channel does. It drops nothing, and is lifted during a stop.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    /// The most events in a second.
    events_per_second: Option<f64>,
    /// The most bytes of bodies in a second.
    bytes_per_second: Option<ByteSize>,
}

impl RateLimit {
    /// A limit on events.
    pub fn events_per_second(events: f64) -> Self {
        Self { events_per_second: Some(events), bytes_per_second: None }
    }

    /// A limit on the bytes of bodies.
    pub fn bytes_per_second(bytes: u64) -> Self {
        Self { events_per_second: None, bytes_per_second: Some(ByteSize(bytes)) }
    }
}

impl Build<Box<dyn Interceptor>> for RateLimit {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if self.events_per_second.is_none() && self.bytes_per_second.is_none() {
            validator.error("", "set `eventsPerSecond`, `bytesPerSecond` or both");
        }
        if self.events_per_second.is_some_and(|events| !(0.001..).contains(&events)) {
            validator.error("eventsPerSecond", "must be at least 0.001");
        }
        if self.bytes_per_second == Some(ByteSize(0)) {
            validator.error("bytesPerSecond", "cannot be 0");
        }
        Box::new(Limiter(self))
    }
}

#[derive(Clone)]
struct Limiter(RateLimit);

impl Interceptor for Limiter {
    fn intercept(&mut self, _: &mut Batch) -> Result<(), BoxError> {
        Ok(())
    }

    fn cost(&self) -> Cost {
        Cost::Constant
    }

    fn fork(&self) -> Option<Box<dyn Interceptor>> {
        Some(Box::new(self.clone()))
    }

    fn pace(&self, batch: &Batch) -> Duration {
        let bytes = || batch.iter().map(|event| event.body().len()).sum::<usize>();
        let for_events = self.0.events_per_second.map_or(0.0, |limit| batch.len() as f64 / limit);
        let for_bytes =
            self.0.bytes_per_second.map_or(0.0, |limit| bytes() as f64 / limit.0 as f64);
        Duration::from_secs_f64(for_events.max(for_bytes))
    }
}
