//! The sink's handle on its [`Caller`].

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::caller::Caller;
use crate::codec::rpc::Requester;
use crate::event::{Batch, BoxError};
use crate::net::Stream;

/// How far a caller has come, in events.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// These have all been in a call.
    pub(super) sent: u64,
    /// These are all stored, or set aside.
    pub(super) settled: u64,
    /// Why it will come no further.
    pub(super) failure: Option<String>,
}

/// The caller's end of a [`Link`].
pub(super) struct Orders {
    pub(super) batches: mpsc::UnboundedReceiver<Batch>,
    pub(super) progress: watch::Sender<Progress>,
    /// How many events the syncs have reported as delivered.
    pub(super) synced: Arc<AtomicU64>,
}

pub(super) struct Link {
    /// It holds one at most, since a write waits until its batch has been sent.
    batches: mpsc::UnboundedSender<Batch>,
    progress: watch::Receiver<Progress>,
    synced: Arc<AtomicU64>,
    /// The events of the writes that have succeeded.
    written: u64,
    _caller: AbortOnDropHandle<()>,
}

impl Link {
    /// Runs the caller that `make` gives, at first on `stream`.
    pub(super) fn new<R: Requester + Clone + 'static>(
        stream: Stream,
        make: impl FnOnce(Orders) -> Caller<R>,
    ) -> Self {
        let (batches, received) = mpsc::unbounded_channel();
        let ((report, progress), synced) = (watch::channel(Progress::default()), Arc::default());
        let caller =
            make(Orders { batches: received, progress: report, synced: Arc::clone(&synced) });
        let _caller = AbortOnDropHandle::new(actix_rt::spawn(caller.run(stream)));
        Self { batches, progress, synced, written: 0, _caller }
    }

    pub(super) async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let end = self.written + batch.len() as u64;
        // A caller that has ended has left its reason in the progress.
        let _ = self.batches.send(batch.clone());
        reach(&mut self.progress, |progress| progress.sent >= end).await?;
        self.written = end;
        Ok(())
    }

    /// Resolves when the peer has stored all that has been written so far.
    pub(super) fn sync(&self) -> impl Future<Output = Result<(), BoxError>> + use<> {
        let (mut progress, synced, end) =
            (self.progress.clone(), self.synced.clone(), self.written);
        async move {
            reach(&mut progress, |progress| progress.settled >= end).await?;
            synced.store(end, Relaxed);
            Ok(())
        }
    }
}

async fn reach(
    progress: &mut watch::Receiver<Progress>,
    is_reached: impl Fn(&Progress) -> bool,
) -> Result<(), BoxError> {
    let now = progress.wait_for(|now| is_reached(now) || now.failure.is_some()).await?;
    match &now.failure {
        Some(failure) if !is_reached(&now) => Err(failure.as_str().into()),
        _ => Ok(()),
    }
}
