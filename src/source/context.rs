//! What a source gets from its agent.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::channel::{ChannelHandle, Permit, Put};
use crate::event::{Batch, BoxError, DeliveryError, Mark, Replay, Token};
use crate::lifecycle::{Monitor, Wakeup};
use crate::process::Watcher;
use crate::processor::{EventSender, Targets};

/// The stream whose mark says how the source's events were divided among its channels, in
/// [`Targets::partitioning`]. There is no such mark if each channel got them all.
const ROUTING_STREAM: &str = "(routing)";

/// A source's way into its channels, and its view of the agent.
#[derive(Clone)]
pub struct SourceContext {
    pub(crate) sender: EventSender,
    pub(crate) monitor: Monitor,
    pub(crate) stopping: CancellationToken,
    pub(crate) wakeup: Wakeup,
    pub(crate) watcher: Watcher,
    /// Where an actor leaves the error that ends its run.
    pub(crate) failure: Option<Arc<Mutex<Option<BoxError>>>>,
}

impl SourceContext {
    pub(crate) fn new(sender: EventSender, watcher: Watcher) -> Self {
        let monitor = sender.env().monitor.clone();
        Self {
            sender,
            monitor,
            stopping: CancellationToken::new(),
            wakeup: Wakeup::default(),
            watcher,
            failure: None,
        }
    }

    /// Sends events through the source's interceptors and selector.
    pub fn sender(&self) -> &EventSender {
        &self.sender
    }

    /// The source's name, counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Resolves when the source is to flush and stop.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Whether the source is to flush and stop.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Ends an [actor](super::Source::actor)'s run as failed: the actor is stopped, the error shows
    /// in the source's health, and the restart policy decides what follows. A pollable source
    /// returns its errors instead; for it, this only marks the source unhealthy.
    pub fn fail(&self, error: impl Into<BoxError>) {
        let Some(failure) = &self.failure else { return self.monitor.fault(error.into()) };
        failure.lock().get_or_insert(error.into());
        self.stopping.cancel();
    }

    /// Ends a pollable source's backoff, for example when a file has changed. An event-driven
    /// source is woken through it by [`Control::Wake`](crate::Control::Wake).
    pub fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }

    /// A folder of its own, if the agent has a state folder. It may not exist yet.
    pub fn state_dir(&self) -> Option<&Path> {
        self.sender.env().state_dir.as_deref()
    }

    /// Resolves when the sources that this one replaces have saved their positions.
    pub(crate) async fn predecessors_ended(&self) {
        while !self.sender.env().wait_for_predecessors().await {
            let fault = "waits until the sinks have delivered what it read before the reload";
            self.monitor.fault(fault);
        }
        self.monitor.recover();
    }
}

/// A [`SourceContext`] that also follows a pollable source's positions.
pub struct PollContext {
    source: SourceContext,
    targets: Arc<Targets>,
    pub(crate) progress: Progress,
    /// Counts the times that the source has gone back to its safe positions.
    epoch: u64,
    /// The furthest offset of each stream that has been put into a durable channel in this epoch.
    furthest: Mutex<HashMap<Arc<str>, u64>>,
}

/// What the durable channels of a source already hold of one stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResumePoint {
    /// The stream's furthest mark, with its note.
    pub mark: Mark,
    /// Every required channel has the events before this offset. Resume here, or at the source's
    /// own saved position if that is later.
    pub offset: u64,
    /// The note of the mark at `offset`. It is empty if there is no such mark.
    pub note: Bytes,
    /// The offsets, ascending, that some channel has reached. A batch must end at each of them, so
    /// that the channel can be skipped up to there.
    pub cuts: Vec<u64>,
}

impl PollContext {
    pub(crate) fn new(source: SourceContext) -> Self {
        let targets = source.sender.targets();
        Self {
            source,
            targets,
            progress: Progress::default(),
            epoch: 0,
            furthest: Mutex::default(),
        }
    }

    /// Puts a batch that can be read again, and resolves once the channels have room for it. The
    /// runner later calls [`advance`](super::PollableSource::advance) with the mark, or
    /// [`rewind`](super::PollableSource::rewind), which it also does if this fails.
    ///
    /// A batch whose offset is not past the one before it is stored all the same, but without its
    /// mark, so it may be repeated after a crash.
    pub async fn put_marked(&mut self, batch: Batch, mark: Mark) -> Result<(), DeliveryError> {
        self.put_marked_with(batch, mark, Token::default()).await
    }

    /// Like [`put_marked`](Self::put_marked), and `token` is released or fails with the batch.
    pub(super) async fn put_marked_with(
        &mut self,
        batch: Batch,
        mark: Mark,
        mut token: Token,
    ) -> Result<(), DeliveryError> {
        let (own, safety) = Token::new(self.progress.is_crowded());
        token.merge(own);
        self.progress.follow(mark.clone(), safety);
        let replay = Replay { mark: self.moves_forward(&mark).then_some(mark), epoch: self.epoch };
        self.source.sender.put_replayable(batch, token, replay).await
    }

    /// One point for each stream of which a durable channel has a mark.
    pub fn resume_points(&self) -> Vec<ResumePoint> {
        let source = self.monitor.stored_name();
        let mut streams: BTreeMap<Arc<str>, Vec<Mark>> = BTreeMap::new();
        let marks = self.targets.checkpoints().flat_map(|checkpoints| checkpoints.marks(source));
        for mark in marks.filter(|mark| &*mark.stream != ROUTING_STREAM) {
            streams.entry(mark.stream.clone()).or_default().push(mark);
        }
        let resume_point = |mut marks: Vec<Mark>| {
            marks.sort_by_key(|mark| mark.offset);
            marks.dedup_by_key(|mark| mark.offset);
            let cuts = marks.iter().map(|mark| mark.offset).collect();
            let mark = marks.last()?.clone();
            let stored =
                |channel: &ChannelHandle| channel.checkpoints()?.offset(source, &mark.stream);
            let offset = self.targets.required().map(|channel| stored(channel).unwrap_or(0)).min();
            let offset = offset.unwrap_or(0);
            let note = marks.into_iter().find(|mark| mark.offset == offset).map(|mark| mark.note);
            Some(ResumePoint { mark, offset, note: note.unwrap_or_default(), cuts })
        };
        streams.into_values().filter_map(resume_point).collect()
    }

    /// Lets the channels drop the marks of a stream that is finished and will not be read again.
    pub fn forget(&self, stream: &str) {
        self.furthest.lock().remove(stream);
        for checkpoints in self.targets.checkpoints() {
            checkpoints.forget(self.monitor.stored_name(), stream);
        }
    }

    /// Notes that the source goes on from its safe positions, so that it may put offsets again.
    pub(crate) fn begin_epoch(&mut self) {
        self.epoch += 1;
        self.furthest.get_mut().clear();
    }

    /// Drops the marks that were stored under another division of the events. Such a mark says only
    /// that the channel has its share of that time, so resuming from it would skip the rest.
    pub(crate) fn adopt_marks(&self) {
        let (source, partitioning) = (self.monitor.stored_name(), self.targets.partitioning);
        for (channel, _) in &self.targets.channels {
            let Some(checkpoints) = channel.checkpoints() else { continue };
            let stored = checkpoints.offset(source, ROUTING_STREAM);
            if stored == partitioning {
                continue;
            }
            if stored.is_some() {
                let mut marks = checkpoints.marks(source);
                // The routing's own mark goes last, in case a crash comes in between.
                marks.sort_by_key(|mark| &*mark.stream == ROUTING_STREAM);
                for mark in marks {
                    checkpoints.forget(source, &mark.stream);
                }
            }
            if let Some(partitioning) = partitioning {
                drop(channel.put(Put {
                    batch: Batch::default(),
                    token: Token::default(),
                    source: source.clone(),
                    mark: Some(Mark::new(ROUTING_STREAM, partitioning)),
                    permit: Permit::default(),
                }));
            }
        }
    }

    /// A durable channel skips a batch whose mark it has reached. That is right only for a batch
    /// which is read again, and never for one that follows a higher offset within an epoch.
    fn moves_forward(&mut self, mark: &Mark) -> bool {
        if self.targets.checkpoints().next().is_none() {
            return true;
        }
        let furthest = self.furthest.get_mut();
        let is_further = furthest.get(&mark.stream).is_none_or(|&offset| offset < mark.offset);
        if is_further {
            furthest.insert(mark.stream.clone(), mark.offset);
        }
        is_further
    }
}

impl Deref for PollContext {
    type Target = SourceContext;

    fn deref(&self) -> &SourceContext {
        &self.source
    }
}
