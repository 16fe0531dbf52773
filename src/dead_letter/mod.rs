//! Events that a component can never hand on, kept in its state folder with the reason.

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

/// The most that one component's dead letters take, unless it says otherwise.
const DEFAULT_CAPACITY: u64 = 1 << 30;

/// Whether the component that owns `state_dir` has letters that it is to send again.
pub(crate) fn is_resending(state_dir: &Path) -> bool {
    Folder::of_component(state_dir.to_owned()).is_resending()
}

/// Where one component sets events aside.
#[derive(Clone)]
pub(crate) struct DeadLetters {
    monitor: Monitor,
    folder: Option<Folder>,
    capacity: u64,
}

impl DeadLetters {
    /// For the component that owns `state_dir`. Nothing is created before the first event.
    pub(crate) fn new(monitor: Monitor, state_dir: Option<PathBuf>) -> Self {
        Self { monitor, folder: state_dir.map(Folder::of_component), capacity: DEFAULT_CAPACITY }
    }

    /// Sets the most bytes that the file may take.
    pub(crate) fn with_capacity(self, capacity: Option<u64>) -> Self {
        Self { capacity: capacity.unwrap_or(self.capacity), ..self }
    }

    /// The letters that the component is to send again. It needs no more than one of these.
    pub(crate) fn resend(&self) -> Resend {
        Resend::new(self.monitor.clone(), self.folder.clone())
    }

    /// Resolves when the events are durable. After an error they are still the caller's to keep.
    pub(crate) async fn set_aside(&self, batch: Batch, reason: &str) -> Result<(), BoxError> {
        let events = batch.len();
        if events == 0 {
            return Ok(());
        }
        let refused = |cause: &dyn std::fmt::Display| {
            format!("cannot set {events} event(s) aside ({reason}): {cause}")
        };
        let folder = (self.folder.clone())
            .ok_or_else(|| refused(&"the agent has no state folder; give it one"))?;
        let (path, capacity, why) = (folder.letters(), self.capacity, reason.to_owned());
        tokio::task::spawn_blocking(move || folder.append(&batch, &why, capacity))
            .await?
            .map_err(|error| refused(&error))?;
        let message = format_args!("set {events} event(s) aside in {path:?}: {reason:?}");
        self.monitor.report(SET_ASIDE, events, message);
        Ok(())
    }
}
