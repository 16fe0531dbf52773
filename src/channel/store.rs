//! One open [`Channel`], with its panics caught.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;

use super::{Capacity, Channel, ChannelContext, CheckpointStore, Commit, Put, Take, TakeId};
use crate::event::{Batch, Cursor, Token};
use crate::lifecycle::{Failure, call, catch_panic, guard};
use crate::metrics::KEPT;

/// A place where a channel's events lie. A channel has several after a reload has replaced it.
pub(crate) struct Store {
    pub(super) channel: Box<dyn Channel>,
    pub(super) context: ChannelContext,
    // The channel's own answers, asked for once so that a panic in them fails the opening.
    pub(super) capacity: Capacity,
    pub(super) folders: Vec<PathBuf>,
    pub(super) is_shared: bool,
    pub(super) can_spill: bool,
    pub(super) survives_stop: bool,
    is_closing: AtomicBool,
    has_spilled: AtomicBool,
    /// The events that are on disk after the close.
    kept: OnceLock<u64>,
}

impl Store {
    /// Opens the channel, which may block.
    pub(super) fn open(
        mut channel: Box<dyn Channel>,
        context: ChannelContext,
    ) -> Result<Self, Failure> {
        call(|| {
            channel.open(context.clone())?;
            Ok(Self {
                capacity: channel.capacity().clone(),
                folders: channel.folders(),
                is_shared: channel.is_shared(),
                can_spill: channel.can_spill() && context.state_dir.is_some(),
                survives_stop: channel.survives_stop(),
                channel,
                context,
                is_closing: AtomicBool::new(false),
                has_spilled: AtomicBool::new(false),
                kept: OnceLock::new(),
            })
        })
    }

    pub(super) fn put(
        &self,
        put: Put,
    ) -> impl Future<Output = Result<(), Failure>> + Unpin + use<> {
        guard_commit(match self.is_closing() {
            true => Err(Failure::Error("the channel is closed".into())),
            false => catch_panic(|| self.channel.put(put)),
        })
    }

    pub(super) fn take(&self, limit: usize) -> Result<Option<Take>, Failure> {
        call(|| self.channel.take(limit)).inspect_err(|failure| self.context.monitor.fail(failure))
    }

    pub(super) async fn commit(
        &self,
        sink: &str,
        takes: Vec<TakeId>,
        cursor: Option<Cursor>,
    ) -> Result<(), Failure> {
        let outcome = guard_commit(catch_panic(|| self.channel.commit(sink, takes, cursor))).await;
        outcome.inspect_err(|failure| self.context.monitor.fail(failure))
    }

    pub(super) fn backlog(&self) -> u64 {
        self.guarded(|channel| channel.backlog())
    }

    pub(super) fn spill(&self) -> Vec<(Batch, Token)> {
        self.has_spilled.store(true, Ordering::SeqCst);
        self.guarded(|channel| channel.spill())
    }

    /// Whether events have left it other than through a sink.
    pub(super) fn has_spilled(&self) -> bool {
        self.has_spilled.load(Ordering::SeqCst)
    }

    /// Makes a call that has no error of its own. After a panic it gives the default.
    pub(super) fn guarded<T: Default>(&self, call: impl FnOnce(&dyn Channel) -> T) -> T {
        let outcome = catch_panic(|| call(&*self.channel));
        outcome.inspect_err(|panic| self.context.monitor.fail(panic)).unwrap_or_default()
    }

    /// Closes the channel, once. It may block.
    pub(super) fn close(&self) {
        self.kept.get_or_init(|| {
            self.context.monitor.counter(KEPT).set(0);
            self.is_closing.store(true, Ordering::Relaxed);
            match call(|| self.channel.close()) {
                Ok(()) if self.survives_stop => self.backlog(),
                Ok(()) => 0,
                Err(failure) => {
                    self.context.monitor.fail(&failure);
                    self.kept()
                }
            }
        });
    }

    pub(crate) fn channel(&self) -> &dyn Channel {
        &*self.channel
    }

    /// Whether it holds events or positions.
    pub(super) fn has_been_used(&self) -> bool {
        let has_positions =
            |it: &dyn CheckpointStore| !it.all_marks().is_empty() || !it.all_cursors().is_empty();
        self.backlog() > 0
            || self.guarded(|channel| channel.checkpoints().is_some_and(has_positions))
    }

    /// Whether it was opened for the channel called `name`.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        &**self.context.monitor.name() == name
    }

    /// Whether it has folders locked, so that no other store could be opened on them.
    pub(crate) fn holds_folders(&self) -> bool {
        !self.folders.is_empty() && !self.is_closing()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.kept.get().is_some()
    }

    /// The events that the close has secured so far. One that fails or is late says so in [`KEPT`].
    pub(super) fn kept(&self) -> u64 {
        match self.kept.get() {
            Some(&kept) => kept,
            None if !self.is_closing() => 0,
            None => self.context.monitor.counter(KEPT).get().min(self.backlog()),
        }
    }
}

/// Catches a panic in the call that starts a commit, and one in the commit itself.
fn guard_commit(
    commit: Result<Commit, Failure>,
) -> impl Future<Output = Result<(), Failure>> + Unpin {
    match commit {
        Ok(commit) => guard(commit).left_future(),
        Err(failure) => std::future::ready(Err(failure)).right_future(),
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}
