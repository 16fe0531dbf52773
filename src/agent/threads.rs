//! The agent's arbiters.
//!
//! Whatever may block, which is most sinks and every pollable source, has a thread of its own.
//! The rest share a few, so a thousand commands need no thousand threads.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::{Arbiter, ArbiterHandle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;
use tracing::span::EnteredSpan;

const MAX_SHARED: usize = 8;

thread_local! {
    static OF_AN_AGENT: Cell<bool> = const { Cell::new(false) };
    /// Dropped after the thread's runtime, which waits for its blocking calls.
    static ALIVE: Cell<Option<DropGuard>> = const { Cell::new(None) };
    /// Keeps a worker, or an arbiter that is starting, inside the host's span.
    static ENTERED: Cell<Option<EnteredSpan>> = const { Cell::new(None) };
}

/// Whether an agent started the current thread.
#[cfg(feature = "tracing-layer")]
pub(crate) fn is_agent_thread() -> bool {
    OF_AN_AGENT.get()
}

/// The runtime for the current thread, which it marks as an agent's. Its workers run in `span`.
pub(super) fn runtime(span: Span) -> io::Result<tokio::runtime::Runtime> {
    OF_AN_AGENT.set(true);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("flumix-worker")
        .on_thread_start(move || {
            OF_AN_AGENT.set(true);
            ENTERED.set(Some(span.clone().entered()));
        })
        // A subscriber may need its own thread-locals to leave a span, so this cannot wait for their end.
        .on_thread_stop(|| ENTERED.set(None))
        .build()
}

/// Where a component runs.
#[derive(Clone)]
pub(super) struct ThreadHandle {
    pub(super) arbiter: ArbiterHandle,
    /// Cancelled when the component can no longer act. A call that is stuck in the kernel cannot be
    /// cancelled, so for a dedicated thread only its end proves that.
    pub(super) ended: CancellationToken,
    is_dedicated: bool,
    is_stopped: Arc<AtomicBool>,
}

impl ThreadHandle {
    fn on(arbiter: ArbiterHandle, is_dedicated: bool) -> Self {
        Self { arbiter, ended: CancellationToken::new(), is_dedicated, is_stopped: Arc::default() }
    }

    fn spawn(name: &'static str, span: &Span) -> io::Result<Self> {
        let span = span.clone();
        let runtime = move || {
            ENTERED.set(Some(span.clone().entered()));
            runtime(span.clone())
        };
        let arbiter =
            Arbiter::builder().name(move |_, _| name.to_owned()).runtime(runtime).try_build()?;
        let thread = Self::on(arbiter.handle(), true);
        let alive = thread.ended.clone().drop_guard();
        arbiter.spawn_fn(|| {
            ALIVE.set(Some(alive));
            // This task keeps the whole thread inside the span, until the runtime drops it.
            let entered = ENTERED.take();
            actix_rt::spawn(async move {
                let _entered = entered;
                std::future::pending::<()>().await;
            });
        });
        Ok(thread)
    }

    /// Says that the component has closed, and ends a thread that it had to itself.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if self.is_dedicated {
            self.arbiter.stop();
        } else {
            self.ended.cancel();
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }
}

pub(super) struct Threads {
    /// The host's span, inside which every thread runs.
    pub(super) span: Span,
    /// The caller's arbiter, if everything is to run there.
    borrowed: Option<ArbiterHandle>,
    shared: Vec<ThreadHandle>,
    turn: usize,
}

impl Threads {
    pub(super) fn new(borrowed: Option<ArbiterHandle>, span: Span) -> Self {
        Self { span, borrowed, shared: Vec::new(), turn: 0 }
    }

    pub(super) fn dedicated(&mut self, name: &'static str) -> io::Result<ThreadHandle> {
        if self.borrowed.is_some() { self.shared() } else { ThreadHandle::spawn(name, &self.span) }
    }

    pub(super) fn shared(&mut self) -> io::Result<ThreadHandle> {
        if let Some(arbiter) = &self.borrowed {
            return Ok(ThreadHandle::on(arbiter.clone(), false));
        }
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        if self.turn == self.shared.len() && self.turn < cores().min(MAX_SHARED) {
            self.shared.push(ThreadHandle::spawn("flumix-sources", &self.span)?);
        }
        let arbiter = self.shared[self.turn % self.shared.len()].arbiter.clone();
        self.turn += 1;
        Ok(ThreadHandle::on(arbiter, false))
    }

    pub(super) fn take_shared(&mut self) -> Vec<ThreadHandle> {
        std::mem::take(&mut self.shared)
    }
}
