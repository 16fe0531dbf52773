//! The sink's handle on its [`CallTask`].

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::task::CallTask;
use crate::codec::rpc::Requester;
use crate::event::{Batch, BoxError};
use crate::net::Stream;

/// How far a [`CallTask`] has come, counted in events from its start.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// The events up to this one have been sent at least once.
    pub(super) sent: u64,
    /// The events up to this one are stored by the peer, or are dead letters.
    pub(super) settled: u64,
    /// The error that ended the task.
    pub(super) failure: Option<String>,
}

/// The task's end of a [`TaskHandle`].
pub(super) struct TaskChannels {
    pub(super) batches: mpsc::UnboundedReceiver<Batch>,
    pub(super) progress: watch::Sender<Progress>,
    /// How many events the syncs have reported as delivered.
    pub(super) synced: Arc<AtomicU64>,
}

pub(super) struct TaskHandle {
    /// This queue holds one batch at most, since a write waits until the batch before it has been
    /// sent.
    batches: mpsc::UnboundedSender<Batch>,
    progress: watch::Receiver<Progress>,
    synced: Arc<AtomicU64>,
    /// The events of the writes that have succeeded.
    written: u64,
    _task: AbortOnDropHandle<()>,
}

impl TaskHandle {
    /// Spawns the task that `make` builds, with `stream` as its first connection.
    pub(super) fn new<R: Requester + Clone + 'static>(
        stream: Stream,
        make: impl FnOnce(TaskChannels) -> CallTask<R>,
    ) -> Self {
        let (batches, received) = mpsc::unbounded_channel();
        let (report, progress) = watch::channel(Progress::default());
        let synced = Arc::default();
        let task =
            make(TaskChannels { batches: received, progress: report, synced: Arc::clone(&synced) });
        let _task = AbortOnDropHandle::new(actix_rt::spawn(task.run(stream)));
        Self { batches, progress, synced, written: 0, _task }
    }

    /// Hands `batch` to the task, once the earlier batches have been sent and at most
    /// `window_events` would be unanswered.
    ///
    /// It does not wait after that. So a write that a stop cancels has sent nothing, and the channel
    /// can roll it back without repeating events.
    pub(super) async fn write(
        &mut self,
        batch: &Batch,
        window_events: u64,
    ) -> Result<(), BoxError> {
        let written = self.written;
        let end = written + batch.len() as u64;
        let must_settle = end.saturating_sub(window_events).min(written);
        let has_room = |now: &Progress| now.sent >= written && now.settled >= must_settle;
        wait_for_progress(&mut self.progress, has_room).await?;
        // If the task has ended, the next write or sync returns its error.
        let _ = self.batches.send(batch.clone());
        self.written = end;
        Ok(())
    }

    /// Resolves when the peer has stored all that has been written so far.
    pub(super) fn sync(&self) -> impl Future<Output = Result<(), BoxError>> + use<> {
        let mut progress = self.progress.clone();
        let synced = self.synced.clone();
        let end = self.written;
        async move {
            wait_for_progress(&mut progress, |progress| progress.settled >= end).await?;
            synced.store(end, Relaxed);
            Ok(())
        }
    }
}

/// Waits until `is_reached` holds, or fails with the task's error.
async fn wait_for_progress(
    progress: &mut watch::Receiver<Progress>,
    is_reached: impl Fn(&Progress) -> bool,
) -> Result<(), BoxError> {
    let now = progress.wait_for(|now| is_reached(now) || now.failure.is_some()).await?;
    match &now.failure {
        Some(failure) if !is_reached(&now) => Err(failure.as_str().into()),
        _ => Ok(()),
    }
}
