//! The `replicating` selector.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{BatchSelector, Partitioning, Selection, Share, check_names};
use crate::config::{Build, Validator};
use crate::event::Batch;

/// Gives every event to every channel of the source. This is the default.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct Replicating {
    /// Channels that miss events, counted in `events.optionalDropped`, rather than slow the source
    /// when they are full.
    #[serde(default)]
    optional: Vec<String>,
    #[serde(skip)]
    required: Vec<bool>,
}

impl Replicating {
    /// Bound already, to one required channel.
    pub(crate) fn to_one() -> Self {
        Self { optional: Vec::new(), required: vec![true] }
    }

    pub(crate) fn new(optional: Vec<String>) -> Self {
        Self { optional, required: Vec::new() }
    }
}

impl Build<Box<dyn BatchSelector>> for Replicating {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn BatchSelector> {
        Box::new(self)
    }
}

impl BatchSelector for Replicating {
    fn bind(&mut self, channels: &[String], validator: &mut Validator<'_>) {
        check_names(&self.optional, channels, "optional", validator);
        self.required = channels.iter().map(|name| !self.optional.contains(name)).collect();
    }

    fn select(&mut self, batch: &Batch, _: bool) -> Selection {
        let share = |(channel, &required)| Share { channel, batch: batch.clone(), required };
        let shares = self.required.iter().enumerate().map(share).collect();
        Selection { shares, ..Selection::default() }
    }

    fn partitioning(&self) -> Partitioning {
        Partitioning::Replicated
    }

    fn is_optional(&self, channel: usize) -> bool {
        !self.required[channel]
    }
}
