//! Has the busy connections of one source take turns.
//!
//! If thousands read at once, each holds its events until the processor has come round to it. So a
//! few read much at a time, and the others leave their bytes with the kernel meanwhile.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::event::BatchBuilder;

/// How many connections have their turn at a time.
const TURNS: usize = 32;
/// A turn lasts for as long as a channel is full. After this wait a connection reads without one,
/// and so still finds out that its client has left.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Crowd {
    turns: Arc<Semaphore>,
    /// Each [`Reader`] has a clone.
    readers: Rc<()>,
}

/// A connection that is busy reading.
pub(super) struct Reader {
    turn: Option<OwnedSemaphorePermit>,
    _counted: Rc<()>,
}

impl Crowd {
    pub(super) fn new() -> Self {
        Self { turns: Arc::new(Semaphore::new(TURNS)), readers: Rc::default() }
    }

    /// Waits for a turn, after a call of `before_waiting`, unless one is free.
    pub(super) async fn join(&self, before_waiting: impl FnOnce()) -> Reader {
        let mut turn = self.turns.clone().try_acquire_owned().ok();
        if turn.is_none() {
            before_waiting();
            // Boxed, so that an idle connection is small.
            let wait = Box::pin(timeout(PATIENCE, self.turns.clone().acquire_owned()));
            turn = wait.await.ok().and_then(Result::ok);
        }
        Reader { turn, _counted: self.readers.clone() }
    }

    /// How many bytes each reader should take at a time.
    pub(super) fn share(&self) -> usize {
        BatchBuilder::read_size_among(Rc::strong_count(&self.readers))
    }
}

impl Reader {
    pub(super) fn end_turn(&mut self) {
        self.turn = None;
    }
}
