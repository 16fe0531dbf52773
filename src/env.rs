//! What a component is given beside its settings.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::lifecycle::{ComponentKind, LifecycleEvent, Monitor, Subscribers};

/// A longer wait for a predecessor is a fault, which shows in the component's health.
const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(3);

/// A component's name, [`Monitor`] and state folder.
///
/// An agent makes one for each of its components. When you wire [runners](crate::runner) by hand,
/// give them one to name them in logs, to follow their runs, or to let them keep state.
#[derive(Clone)]
pub struct Env {
    pub(crate) monitor: Monitor,
    pub(crate) state_dir: Option<PathBuf>,
    /// Each is cancelled when an earlier component of the same name can no longer act. Cursors and
    /// positions belong to a name, so two such components must not overlap.
    pub(crate) predecessors: Vec<CancellationToken>,
    pub(crate) handover: Handover,
    /// The tasks that may still announce something about a run, which its last event has to follow.
    pub(crate) announcements: TaskTracker,
}

impl Env {
    /// For the source called `name`, and its processor.
    pub fn source(name: &str) -> Self {
        Self::named(ComponentKind::Source, name)
    }

    /// For the channel called `name`.
    pub fn channel(name: &str) -> Self {
        Self::named(ComponentKind::Channel, name)
    }

    /// For the sink called `name`.
    pub fn sink(name: &str) -> Self {
        Self::named(ComponentKind::Sink, name)
    }

    /// Gives the component a folder of its own, for positions, dead letters and spilled events.
    #[must_use]
    pub fn state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(folder.into()), ..self }
    }

    /// Sends an actor each of the component's [`LifecycleEvent`]s.
    #[must_use]
    pub fn subscribe(self, actor: Recipient<LifecycleEvent>) -> Self {
        self.monitor.subscribers().add(actor);
        self
    }

    /// The component's counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub(crate) fn new(monitor: Monitor) -> Self {
        let (predecessors, handover, announcements) = Default::default();
        Self { monitor, state_dir: None, predecessors, handover, announcements }
    }

    /// Waits a few seconds for the predecessors to end, and says whether they have.
    pub(crate) async fn wait_for_predecessors(&self) -> bool {
        let ended = join_all(self.predecessors.iter().map(CancellationToken::cancelled));
        tokio::time::timeout(PREDECESSOR_TIMEOUT, ended).await.is_ok()
    }

    fn named(kind: ComponentKind, name: &str) -> Self {
        Self::new(Monitor::new(kind, name, "", Subscribers::default()))
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").field("name", self.monitor.name()).finish_non_exhaustive()
    }
}

/// A value that a component shares with those that replace it under the same name.
#[derive(Clone, Default)]
pub(crate) struct Handover(Arc<Mutex<Option<Arc<dyn Any + Send + Sync>>>>);

impl Handover {
    /// The shared value. It is new if the predecessor had none of this type.
    pub(crate) fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut slot = self.0.lock();
        let value: Arc<T> = slot.take().and_then(|value| value.downcast().ok()).unwrap_or_default();
        *slot = Some(value.clone());
        value
    }
}
