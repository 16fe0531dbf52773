//! The agent's arbiters.
//!
//! Whatever may block, which is every sink and every pollable source, has a thread of its own.
//! Event-driven sources share a few, so a thousand commands need no thousand threads.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;

use actix::{Arbiter, ArbiterHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_SHARED: usize = 8;

thread_local! {
    static OF_AN_AGENT: Cell<bool> = const { Cell::new(false) };
    /// Dropped after the thread's runtime, which waits for its blocking calls.
    static ALIVE: Cell<Option<DropGuard>> = const { Cell::new(None) };
}

/// Whether an agent started the current thread.
#[cfg(feature = "tracing-layer")]
pub(crate) fn is_agent_thread() -> bool {
    OF_AN_AGENT.get()
}

/// The runtime for the current thread, which it marks as an agent's.
pub(super) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    OF_AN_AGENT.set(true);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("flumix-io")
        .on_thread_start(|| OF_AN_AGENT.set(true))
        .build()
}

/// Where a component runs. Dropping it ends a thread that the component had to itself.
pub(super) struct Seat {
    pub(super) arbiter: ArbiterHandle,
    own: Option<(Arbiter, CancellationToken)>,
}

impl Seat {
    fn on_new_thread(name: &'static str) -> io::Result<Self> {
        let own =
            Arbiter::builder().name(move |_, _| name.to_owned()).runtime(runtime).try_build()?;
        let ended = CancellationToken::new();
        let alive = ended.clone().drop_guard();
        own.spawn_fn(|| ALIVE.set(Some(alive)));
        Ok(Self { arbiter: own.handle(), own: Some((own, ended)) })
    }

    /// Cancelled at the end of a thread that the component has to itself.
    pub(super) fn thread_ended(&self) -> Option<CancellationToken> {
        self.own.as_ref().map(|(_, ended)| ended.clone())
    }

    /// Ends the thread, and blocks until it is gone.
    pub(super) fn join(mut self) {
        if let Some((own, _)) = self.own.take() {
            own.stop();
            let _ = own.join();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.own.as_ref().map(|(own, _)| own.stop());
    }
}

pub(super) enum Threads {
    Own {
        shared: Vec<Seat>,
        turn: usize,
    },
    /// Everything runs on the arbiter of the caller.
    Borrowed(ArbiterHandle),
}

impl Threads {
    pub(super) fn own() -> Self {
        Self::Own { shared: Vec::new(), turn: 0 }
    }

    pub(super) fn alone(&mut self, name: &'static str) -> io::Result<Seat> {
        match self {
            Self::Own { .. } => Seat::on_new_thread(name),
            Self::Borrowed(_) => self.shared(),
        }
    }

    pub(super) fn shared(&mut self) -> io::Result<Seat> {
        let arbiter = match self {
            Self::Borrowed(arbiter) => arbiter.clone(),
            Self::Own { shared, turn } => {
                let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
                if *turn == shared.len() && *turn < cores().min(MAX_SHARED) {
                    shared.push(Seat::on_new_thread("flumix-sources")?);
                }
                *turn += 1;
                shared[(*turn - 1) % shared.len()].arbiter.clone()
            }
        };
        Ok(Seat { arbiter, own: None })
    }

    pub(super) fn take_shared(&mut self) -> Vec<Seat> {
        match self {
            Self::Own { shared, .. } => std::mem::take(shared),
            Self::Borrowed(_) => Vec::new(),
        }
    }
}
