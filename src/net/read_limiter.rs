//! Limits how many connections of one source read at the same time.
//!
//! If thousands read at once, each holds its events in memory until the processor takes them. So a
//! few read much at a time, and the others leave their bytes in the kernel's buffers meanwhile.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::event::BatchBuilder;

/// How many connections hold a read permit at a time.
const PERMITS: usize = 32;
/// A permit is held for as long as a channel is full. After this wait a connection reads without
/// one, so that it still finds out when its client has disconnected.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct ReadLimiter {
    permits: Arc<Semaphore>,
    /// The number of [`ActiveReader`]s, with or without a permit.
    active: Rc<Cell<usize>>,
}

/// A connection that is busy reading. It counts as active until this is dropped.
pub(super) struct ActiveReader {
    permit: Option<OwnedSemaphorePermit>,
    active: Rc<Cell<usize>>,
}

impl ReadLimiter {
    pub(super) fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(PERMITS)), active: Rc::default() }
    }

    /// Takes a permit. If none is free, it calls `before_waiting` and then waits for one, for up to
    /// [`PERMIT_TIMEOUT`].
    pub(super) async fn acquire(&self, before_waiting: impl FnOnce()) -> ActiveReader {
        let mut permit = self.permits.clone().try_acquire_owned().ok();
        if permit.is_none() {
            before_waiting();
            // Boxed, so that an idle connection is small.
            let wait = Box::pin(timeout(PERMIT_TIMEOUT, self.permits.clone().acquire_owned()));
            permit = wait.await.ok().and_then(Result::ok);
        }
        self.active.set(self.active.get() + 1);
        ActiveReader { permit, active: self.active.clone() }
    }

    /// How many bytes a connection should read at a time. It falls as more of them are active.
    pub(super) fn read_size(&self) -> usize {
        BatchBuilder::read_size_among(self.active.get() + 1)
    }
}

impl ActiveReader {
    /// Lets another connection read, while this one still counts as active.
    pub(super) fn release_permit(&mut self) {
        self.permit = None;
    }
}

impl Drop for ActiveReader {
    fn drop(&mut self) {
        self.active.set(self.active.get() - 1);
    }
}
