//! An open log with its threads and locks.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::committer::Committer;
use super::log::{Layout, Log};
use super::positions::MarkChange;
use crate::channel::{Channel, ChannelContext, Commit, Ledger, Parcel, Room, Take, TakeId};
use crate::event::{BoxError, Cursor};
use crate::storage::{self, Lock, RealDisk};

/// The pause before a disk that failed, or was full, is tried again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(in crate::channel) struct Queue {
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
        room: Arc<Room>,
        context: ChannelContext,
    ) -> io::Result<Self> {
        for folder in &layout.folders {
            storage::create_private_dir(folder)?;
        }
        let _locks = layout.folders.iter().map(|folder| lock(folder)).collect::<io::Result<_>>()?;
        let (log, appender, committer) = Log::open(Arc::new(RealDisk), layout, room, context)?;
        let queue = Self { log, running: Mutex::default() };
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let appender = named("flumix-append").spawn(|| appender.run())?;
        let committer = named("flumix-commit").spawn(|| committer.run())?;
        *queue.running.lock() = Some(Running { appender, committer, _locks });
        Ok(queue)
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

impl Channel for Queue {
    fn room(&self) -> &Room {
        &self.log.room
    }

    fn put(&self, Parcel { batch, token, source, mark, load }: Parcel) -> Commit {
        let change = mark.map_or(MarkChange::None, |mark| MarkChange::Mark(source, mark));
        self.log.put(batch, change, token, load.bytes)
    }

    fn take(&self, limit: usize) -> Result<Option<Take>, BoxError> {
        Ok(self.log.take(limit)?)
    }

    fn written(&self, take: TakeId) {
        self.log.written(take);
    }

    fn commit(&self, sink: &str, takes: Vec<TakeId>, cursor: Option<Cursor>) -> Commit {
        self.log.commit(sink, takes, cursor)
    }

    fn roll_back(&self, takes: Vec<TakeId>) {
        self.log.roll_back(takes);
    }

    fn backlog(&self) -> u64 {
        self.log.backlog()
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        Some(&*self.log)
    }

    fn close(&self) -> Result<(), BoxError> {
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

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            self.log.context.monitor().fault(error);
        }
    }
}
