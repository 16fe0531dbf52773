//! Dead letters: events that a component can never deliver, kept in its state folder with the
//! reason.

mod file;
mod folder;
mod record;
mod resend;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::file::DeadLetterFile;
use self::folder::Folder;
pub(crate) use self::resend::Resend;
use crate::event::{Batch, BoxError};
use crate::lifecycle::Monitor;
use crate::metrics::SET_ASIDE;

/// The most bytes of dead letters for one component, unless its settings give another limit.
const DEFAULT_CAPACITY: u64 = 1 << 30;

/// Whether the component that owns `state_dir` has dead letters that wait to be sent again.
pub(crate) fn is_resending(state_dir: &Path) -> bool {
    Folder::of_component(state_dir.to_owned()).is_resending()
}

/// The number of events in `letters` and the first reason, unless there are no events.
pub(crate) fn summarize(letters: &[(Batch, String)]) -> Option<(usize, String)> {
    let (_, reason) = letters.iter().find(|(batch, _)| !batch.is_empty())?;
    Some((letters.iter().map(|(batch, _)| batch.len()).sum(), reason.clone()))
}

/// Stores one component's dead letters.
#[derive(Clone)]
pub(crate) struct DeadLetters {
    monitor: Monitor,
    folder: Option<Folder>,
    capacity: u64,
    /// The ids of the interceptors that have acted on the events.
    passed: Vec<String>,
}

impl DeadLetters {
    /// The store of the component that owns `state_dir`. No file is created before the first dead
    /// letter.
    pub(crate) fn new(monitor: Monitor, state_dir: Option<PathBuf>) -> Self {
        let folder = state_dir.map(Folder::of_component);
        Self { monitor, folder, capacity: DEFAULT_CAPACITY, passed: Vec::new() }
    }

    /// Sets the most bytes that the file may take.
    pub(crate) fn with_capacity(self, capacity: Option<u64>) -> Self {
        Self { capacity: capacity.unwrap_or(self.capacity), ..self }
    }

    /// Marks the letters as having `passed` these interceptors, which a resend then leaves out.
    pub(crate) fn after(self, passed: Vec<String>) -> Self {
        Self { passed, ..self }
    }

    /// A reader of the dead letters that are to be sent again. A component must use only one at a
    /// time.
    pub(crate) fn resend(&self) -> Resend {
        Resend::new(self.monitor.clone(), self.folder.clone())
    }

    /// Stores events as dead letters, and resolves when they are durable. After an error the caller
    /// still has to keep them.
    pub(crate) async fn set_aside(&self, batch: Batch, reason: &str) -> Result<(), BoxError> {
        self.set_all_aside(vec![(batch, reason.to_owned())]).await
    }

    /// Like [`set_aside`](Self::set_aside), for batches with different reasons and in one sync.
    pub(crate) async fn set_all_aside(
        &self,
        mut letters: Vec<(Batch, String)>,
    ) -> Result<(), BoxError> {
        for (_, reason) in &mut letters {
            *reason = self.monitor.redact(&reason);
        }
        let Some((events, reason)) = summarize(&letters) else { return Ok(()) };
        let refused = |cause: &dyn std::fmt::Display| {
            format!("cannot set {events} event(s) aside ({reason}): {cause}")
        };
        let folder = (self.folder.clone())
            .ok_or_else(|| refused(&"the agent has no state folder; give it one"))?;
        let path = folder.letters();
        let capacity = self.capacity;
        let passed = self.passed.clone();
        tokio::task::spawn_blocking(move || folder.append(&letters, &passed, capacity))
            .await?
            .map_err(|error| refused(&error))?;
        let message = format_args!("set {events} event(s) aside in {path:?}: {reason:?}");
        self.monitor.report(SET_ASIDE, events, message);
        Ok(())
    }
}
