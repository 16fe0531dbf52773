//! Runs a source's interceptors: cheap work inline, and the rest on worker threads.
//!
//! The workers are the runtime's blocking pool, which grows as it is needed. So a source whose
//! interceptor takes long, or hangs, keeps a worker from no other source. A source uses one worker,
//! or two for each core if its interceptors can be copied: a core then has the next batch at hand
//! while the processor waits for its turn to pass the last one on.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use tokio::task::JoinHandle;

use super::chain::{Chain, Intercepted};
use super::interceptor::Cost;
use super::pending::PendingBatch;

/// Below this size, a pass over a batch takes less time than the way to a worker and back.
const INLINE_BYTES: usize = 16 << 10;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));

pub(super) struct InterceptorPool {
    /// The copies of the chain that no worker has.
    idle: Vec<Chain>,
    is_forked: bool,
    /// Whether the last batch went to a worker.
    is_offloading: bool,
    /// In the order in which they came.
    batches: VecDeque<(PendingBatch, Option<Job>)>,
}

type Job = JoinHandle<(Chain, Intercepted)>;

impl InterceptorPool {
    pub(super) fn new(chain: Chain) -> Self {
        let batches = VecDeque::new();
        Self { idle: vec![chain], is_forked: false, is_offloading: false, batches }
    }

    /// Whether to push another batch. Workers run ahead of the router, and inline work does not.
    pub(super) fn has_room(&self, router_is_idle: bool) -> bool {
        !self.idle.is_empty() && (self.is_offloading || router_is_idle && self.batches.is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Begins the work on a batch, for which there must be [room](Self::has_room).
    pub(super) fn push(&mut self, mut batch: PendingBatch) {
        let Some(mut chain) = self.idle.pop() else { unreachable!("the pool has room") };
        self.is_offloading = !self.batches.is_empty()
            || match chain.cost() {
                Cost::Constant => false,
                Cost::Linear => batch.events().size() >= INLINE_BYTES,
                Cost::Unbounded => true,
            };
        if !self.is_offloading {
            chain.run(&mut batch.work);
            self.idle.push(chain);
            return self.batches.push_back((batch, None));
        }
        if !std::mem::replace(&mut self.is_forked, true) {
            self.idle.extend((1..2 * *CORES).map_while(|_| chain.fork()));
        }
        if !batch.ticket.may_give_up {
            // The sender reads its next batch meanwhile. The number of copies bounds its lead.
            let _ = batch.admit();
        }
        let mut work = std::mem::take(&mut batch.work);
        let job = tokio::task::spawn_blocking(move || {
            chain.run(&mut work);
            (chain, work)
        });
        self.batches.push_back((batch, Some(job)));
    }

    /// The oldest batch, once its interceptors are done. An empty pool registers no waker.
    pub(super) fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<PendingBatch> {
        if let Some((batch, Some(job))) = self.batches.front_mut() {
            // A chain catches its interceptors' panics, so a job fails only as the runtime ends.
            let Ok((chain, work)) = ready!(job.poll_unpin(task)) else {
                self.batches.pop_front();
                return Poll::Pending;
            };
            batch.work = work;
            self.idle.push(chain);
        }
        self.batches.pop_front().map_or(Poll::Pending, |(batch, _)| Poll::Ready(batch))
    }

    /// Gives up the batches, also those that workers still have.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = PendingBatch> {
        self.batches.drain(..).map(|(batch, _)| batch)
    }
}
