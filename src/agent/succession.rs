//! Keeps a sink or a polled source from starting while an earlier one of its name can still act.
//!
//! Cursors, journals and positions belong to a name. Two sinks that share one would cut back each
//! other's files, and a source would read again what its predecessor has yet to record. A call that
//! is stuck in the kernel cannot be cancelled, so only the end of a thread proves that it is over.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::threads::Seat;
use crate::event::{Batch, BoxError, Mark};
use crate::lifecycle::{Call, ComponentKind};
use crate::sink::{BoxSink, DynSink, SinkContext, Syncing};
use crate::source::{DynPollable, HeldFiles, PollContext, Source, SourceKind, Status};

/// A longer wait is a fault, which shows in the health and lets a sink's group move on.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Succession {
    /// The ends of the threads that each name has been given.
    lines: HashMap<(ComponentKind, String), Vec<CancellationToken>>,
    held: HashMap<String, HeldFiles>,
}

impl Succession {
    /// Makes `sink`, which is to run on `seat`, wait for its predecessors.
    pub(super) fn line_up_sink(&mut self, name: &str, seat: &Seat, sink: BoxSink) -> BoxSink {
        // It keeps nothing under its name, and a lookup that hangs must not delay its successor.
        if sink.pacing.remote {
            return sink;
        }
        match self.line_up(ComponentKind::Sink, name, seat) {
            predecessors if predecessors.is_empty() => sink,
            predecessors => {
                BoxSink { sink: Box::new(Successor { predecessors, inner: sink.sink }), ..sink }
            }
        }
    }

    /// Makes `source`, which is to run on `seat`, wait for its predecessors if it is polled.
    pub(super) fn line_up_source(&mut self, name: &str, seat: &Seat, source: Source) -> Source {
        let SourceKind::Pollable(inner, backoff) = source.0 else { return source };
        let source = match self.line_up(ComponentKind::Source, name, seat) {
            predecessors if predecessors.is_empty() => inner,
            predecessors => Box::new(Successor { predecessors, inner }),
        };
        Source(SourceKind::Pollable(source, backoff))
    }

    pub(super) fn files_held_for(&mut self, source: &str) -> HeldFiles {
        self.held.entry(source.to_owned()).or_default().clone()
    }

    /// Keeps the files of a source that has ended only if it `has_successor`.
    pub(super) fn forget_ended(&mut self, has_successor: impl Fn(&str) -> bool) {
        self.held.retain(|name, files| Arc::strong_count(files) > 1 || has_successor(name));
        self.lines.retain(|_, line| {
            line.retain(|ended| !ended.is_cancelled());
            !line.is_empty()
        });
    }

    fn line_up(&mut self, kind: ComponentKind, name: &str, seat: &Seat) -> Vec<CancellationToken> {
        let line = self.lines.entry((kind, name.to_owned())).or_default();
        let predecessors = line.clone();
        line.extend(seat.thread_ended());
        predecessors
    }
}

struct Successor<C> {
    predecessors: Vec<CancellationToken>,
    inner: C,
}

async fn await_turn(predecessors: &[CancellationToken], fault: &str) -> Result<(), BoxError> {
    let ended = join_all(predecessors.iter().map(CancellationToken::cancelled));
    tokio::time::timeout(PATIENCE, ended).await.map(drop).map_err(|_| fault.into())
}

impl DynSink for Successor<Box<dyn DynSink>> {
    fn open<'a>(&'a mut self, context: &'a SinkContext) -> Call<'a, ()> {
        Box::pin(async {
            let fault = "waits for the sink that it replaces, which is stuck; \
                         under another name it would start now";
            await_turn(&self.predecessors, fault).await?;
            self.inner.open(context).await
        })
    }

    fn write<'a>(&'a mut self, batch: &'a Batch) -> Call<'a, ()> {
        self.inner.write(batch)
    }

    fn sync(&mut self) -> Syncing {
        self.inner.sync()
    }

    fn roll_due(&self) -> Option<Instant> {
        self.inner.roll_due()
    }

    fn roll(&mut self) -> Call<'_, ()> {
        self.inner.roll()
    }

    fn close(&mut self) -> Call<'_, ()> {
        self.inner.close()
    }
}

impl DynPollable for Successor<Box<dyn DynPollable>> {
    fn start<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()> {
        Box::pin(async {
            let fault = "waits until the sinks have delivered what it read before the reload";
            let turn = async {
                while let Err(fault) = await_turn(&self.predecessors, fault).await {
                    context.monitor().fault(fault);
                }
            };
            tokio::select! {
                biased;
                () = turn => {}
                () = context.stopping() => return Err(fault.into()),
                never = self.inner.stand_by(context).then(|()| pending()) => return never,
            }
            // Only once, since the faults of later attempts are the source's own.
            if !std::mem::take(&mut self.predecessors).is_empty() {
                context.monitor().recover();
            }
            self.inner.start(context).await
        })
    }

    fn stand_by<'a>(&'a mut self, context: &'a PollContext) -> LocalBoxFuture<'a, ()> {
        self.inner.stand_by(context)
    }

    fn process<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, Status> {
        self.inner.process(context)
    }

    fn advance(&mut self, mark: &Mark, context: &mut PollContext) -> Result<(), BoxError> {
        self.inner.advance(mark, context)
    }

    fn rewind(&mut self) {
        self.inner.rewind();
    }

    fn flush<'a>(&'a mut self, context: &'a mut PollContext) -> Call<'a, ()> {
        self.inner.flush(context)
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.inner.finish(context)
    }
}
