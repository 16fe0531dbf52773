//! What a source gets from its agent.

use std::collections::BTreeMap;
use std::future::pending;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::HeldFiles;
use super::progress::Progress;
use crate::channel::{ChannelHandle, Ledger};
use crate::event::{Batch, DeliveryError, Mark, Token};
use crate::lifecycle::{Monitor, Wakeup};
use crate::process::Watcher;
use crate::processor::EventSender;

/// A source's way into its channels, and its view of the agent.
#[derive(Clone)]
pub struct SourceContext {
    pub(crate) sender: EventSender,
    pub(crate) monitor: Monitor,
    pub(crate) stopping: CancellationToken,
    pub(crate) wakeup: Wakeup,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) watcher: Watcher,
    #[cfg_attr(not(feature = "tail"), expect(dead_code))]
    pub(crate) held: HeldFiles,
}

impl SourceContext {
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

    /// Ends a pollable source's backoff, for example when a file has changed. An event-driven
    /// source is woken through it by [`Control::Wake`](crate::Control::Wake).
    pub fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }

    /// A folder of its own, if the agent has a state folder. It may not exist yet.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }
}

/// A [`SourceContext`] that also follows a pollable source's positions.
pub struct PollContext {
    source: SourceContext,
    /// Each channel, and whether events can require it.
    channels: Vec<(ChannelHandle, bool)>,
    pub(crate) progress: Progress,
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
    pub(crate) fn new(source: SourceContext, channels: Vec<(ChannelHandle, bool)>) -> Self {
        Self { source, channels, progress: Progress::default() }
    }

    /// Puts a batch that can be read again, and resolves once the channels have room for it. The
    /// runner later calls [`advance`](super::PollableSource::advance) with the mark, or
    /// [`rewind`](super::PollableSource::rewind), which it also does if this fails.
    pub async fn put_marked(&mut self, batch: Batch, mark: Mark) -> Result<(), DeliveryError> {
        self.put_parts(vec![(batch, mark)]).await
    }

    /// Puts successive batches of one stream, and follows them as one, so that small batches cost
    /// no memory while they wait to become safe.
    pub(crate) async fn put_parts(
        &mut self,
        parts: Vec<(Batch, Mark)>,
    ) -> Result<(), DeliveryError> {
        let Some((_, last)) = parts.last() else { return Ok(()) };
        let (token, safety) = Token::new(self.progress.is_crowded());
        self.progress.follow(last.clone(), safety);
        for (batch, mark) in parts {
            self.source.sender.admit(batch, token.share(), Some(mark), pending()).await?;
        }
        token.release();
        Ok(())
    }

    /// One point for each stream of which a durable channel has a mark.
    pub fn resume_points(&self) -> Vec<ResumePoint> {
        let source = self.monitor.name();
        let mut streams: BTreeMap<Arc<str>, Vec<Mark>> = BTreeMap::new();
        for mark in self.ledgers().flat_map(|ledger| ledger.marks(source)) {
            streams.entry(mark.stream.clone()).or_default().push(mark);
        }
        let resume_point = |mut marks: Vec<Mark>| {
            marks.sort_by_key(|mark| mark.offset);
            marks.dedup_by_key(|mark| mark.offset);
            let cuts = marks.iter().map(|mark| mark.offset).collect();
            let mark = marks.last()?.clone();
            let stored = |channel: &ChannelHandle| channel.ledger()?.offset(source, &mark.stream);
            let required = self.channels.iter().filter(|(_, required)| *required);
            let offset = required.map(|(channel, _)| stored(channel).unwrap_or(0)).min();
            let offset = offset.unwrap_or(0);
            let note = marks.into_iter().find(|mark| mark.offset == offset).map(|mark| mark.note);
            Some(ResumePoint { mark, offset, note: note.unwrap_or_default(), cuts })
        };
        streams.into_values().filter_map(resume_point).collect()
    }

    /// Lets the channels drop the marks of a stream that is finished and will not be read again.
    pub fn forget(&self, stream: &str) {
        self.ledgers().for_each(|ledger| ledger.forget(self.monitor.name(), stream));
    }

    fn ledgers(&self) -> impl Iterator<Item = &dyn Ledger> {
        self.channels.iter().filter_map(|(channel, _)| channel.ledger())
    }
}

impl Deref for PollContext {
    type Target = SourceContext;

    fn deref(&self) -> &SourceContext {
        &self.source
    }
}
