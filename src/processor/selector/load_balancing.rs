//! The `load_balancing` selector.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BatchSelector, Partitioning, Selection, Share};
use crate::config::{Build, Validator};
use crate::event::Batch;
use crate::processor::scatter;

/// Gives each event to one of the source's channels. The source waits while that one is full.
///
/// Between a source that resumes at a position and durable channels, a hash of the body chooses
/// instead of the policy, so that an event that is read again goes to the same channel.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct LoadBalancing {
    /// How the channel is chosen.
    #[serde(default)]
    policy: Policy,
    #[serde(skip)]
    channels: usize,
    #[serde(skip)]
    next: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Policy {
    #[default]
    RoundRobin,
    Random,
}

impl LoadBalancing {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }
}

impl Build<Box<dyn BatchSelector>> for LoadBalancing {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn BatchSelector> {
        Box::new(self)
    }
}

impl BatchSelector for LoadBalancing {
    fn bind(&mut self, channels: &[String], _: &mut Validator<'_>) {
        self.channels = channels.len();
    }

    fn select(&mut self, batch: &Batch, replayable: bool) -> Selection {
        let mut chosen = vec![Vec::new(); self.channels];
        for (index, event) in batch.iter().enumerate() {
            let channel = match self.policy {
                _ if replayable => {
                    ((u64::from(scatter(event.body())) * self.channels as u64) >> 32) as usize
                }
                Policy::RoundRobin => (self.next + index) % self.channels,
                Policy::Random => fastrand::usize(..self.channels),
            };
            chosen[channel].push(index);
        }
        self.next = (self.next + batch.len()) % self.channels;
        let share = |(channel, indexes): (_, Vec<_>)| Share {
            channel,
            batch: batch.select(&indexes),
            required: true,
        };
        Selection {
            shares: chosen.into_iter().enumerate().map(share).collect(),
            ..Selection::default()
        }
    }

    fn partitioning(&self) -> Partitioning {
        Partitioning::By("load_balancing".to_owned())
    }

    fn is_optional(&self, _: usize) -> bool {
        false
    }
}
