//! An open log with its threads and locks.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::committer::Committer;
use super::folders::Folders;
use super::log::{Layout, Log};
use crate::channel::{Capacity, ChannelContext};
use crate::event::BoxError;
use crate::storage::RealDisk;

/// The pause before a disk that failed, or was full, is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Queue {
    pub(super) log: Arc<Log>,
    running: Mutex<Option<Running>>,
}

struct Running {
    appender: JoinHandle<io::Result<()>>,
    committer: JoinHandle<Committer>,
}

impl Queue {
    pub(super) fn start(
        layout: Layout,
        capacity: Capacity,
        context: ChannelContext,
    ) -> io::Result<Self> {
        let folders = Folders::lock(&layout.folders)?;
        let (log, appender, committer) =
            Log::open(Arc::new(RealDisk), folders, layout, capacity, context)?;
        let queue = Self { log, running: Mutex::default() };
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let appender = named("flumix-append").spawn(|| appender.run())?;
        let committer = named("flumix-commit").spawn(|| committer.run())?;
        *queue.running.lock() = Some(Running { appender, committer });
        Ok(queue)
    }

    pub(super) fn close(&self) -> Result<(), BoxError> {
        self.log.close();
        let Some(running) = self.running.lock().take() else { return Ok(()) };
        let stopped = self.stop(running);
        let kept = self.log.verify_kept();
        self.log.folders.unlock();
        kept?;
        stopped
    }

    fn stop(&self, running: Running) -> Result<(), BoxError> {
        let appended = running.appender.join();
        let committer = running.committer.join();
        let panicked = |_| "a thread of the channel panicked";
        if let Err(error) = committer.map_err(panicked)?.step() {
            // A failed last checkpoint loses no event: the next start delivers some again.
            self.log.context.monitor().fault(error);
        }
        Ok(appended.map_err(panicked)??)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            self.log.context.monitor().fault(error);
        }
    }
}
