//! An open log with its threads and locks.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::committer::Committer;
use super::log::{Layout, Log};
use crate::channel::{Capacity, ChannelContext};
use crate::event::BoxError;
use crate::storage::{self, Lock, RealDisk};

/// The pause before a disk that failed, or was full, is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Queue {
    pub(super) log: Arc<Log>,
    running: Mutex<Option<Running>>,
}

struct Running {
    appender: JoinHandle<io::Result<()>>,
    committer: JoinHandle<Committer>,
    _locks: Vec<Lock>,
}

impl Queue {
    pub(super) fn start(
        layout: Layout,
        capacity: Capacity,
        context: ChannelContext,
    ) -> io::Result<Self> {
        for folder in &layout.folders {
            storage::create_private_dir(folder)?;
        }
        let _locks = layout.folders.iter().map(|folder| lock(folder)).collect::<io::Result<_>>()?;
        let (log, appender, committer) = Log::open(Arc::new(RealDisk), layout, capacity, context)?;
        let queue = Self { log, running: Mutex::default() };
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let appender = named("flumix-append").spawn(|| appender.run())?;
        let committer = named("flumix-commit").spawn(|| committer.run())?;
        *queue.running.lock() = Some(Running { appender, committer, _locks });
        Ok(queue)
    }

    pub(super) fn close(&self) -> Result<(), BoxError> {
        self.log.close();
        let Some(running) = self.running.lock().take() else { return Ok(()) };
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

/// Keeps other channels and commands out of a folder.
pub(super) fn lock(folder: &Path) -> io::Result<Lock> {
    let refusal = format_args!(
        "another channel or command is using {folder:?}; \
         stop it, or give each channel `dataDirs` of its own"
    );
    Lock::on_folder(folder, refusal)
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            self.log.context.monitor().fault(error);
        }
    }
}
