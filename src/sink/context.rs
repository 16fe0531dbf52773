//! What a sink gets from its agent.

use std::path::{Path, PathBuf};

use crate::channel::{ChannelHandle, Transaction};
use crate::dead_letter::DeadLetters;
use crate::event::{Batch, BoxError, Cursor};
use crate::lifecycle::Monitor;
use crate::process::Watcher;

/// A sink's view of its channel and its agent. Clone it to keep it.
#[derive(Clone)]
pub struct SinkContext {
    pub(crate) monitor: Monitor,
    pub(crate) channel: ChannelHandle,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) watcher: Watcher,
}

impl SinkContext {
    /// The sink's name, counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// A folder of its own, if the agent has a state folder. It may not exist yet.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// The cursor that a durable channel committed last. Whatever the sink wrote beyond it will be
    /// delivered again. A volatile channel has none, and does not deliver again what was written.
    pub fn cursor(&self) -> Option<Cursor> {
        self.channel.ledger()?.cursor(self.monitor.name())
    }

    /// Commits a cursor by itself, such as the name of a file that is about to be created. No
    /// earlier write may be waiting for its commit.
    pub async fn save_cursor(&self, cursor: Cursor) -> Result<(), BoxError> {
        if self.channel.ledger().is_some() {
            self.begin().commit(Some(cursor)).await?;
        }
        Ok(())
    }

    /// Keeps events that this sink can never deliver as dead letters, and resolves when they are
    /// durable. The write or sync can then succeed without them. Pass an error on, so that the
    /// channel keeps the events.
    pub async fn set_aside(&self, batch: Batch, reason: &str) -> Result<(), BoxError> {
        let letters = DeadLetters::new(self.monitor.clone(), self.state_dir.clone());
        letters.set_aside(batch, reason).await
    }

    pub(crate) fn begin(&self) -> Transaction {
        Transaction::begin(self.channel.clone(), self.monitor.name().clone())
    }
}
