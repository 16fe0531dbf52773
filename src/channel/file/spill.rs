//! Where a memory channel keeps its events from one run to the next.

use std::io;
use std::sync::Arc;

use super::log::{Layout, Log};
use super::positions::MarkChange;
use super::queue::Queue;
use super::{SEGMENT_BYTES, default_folder, has_segments};
use crate::channel::{Channel, ChannelContext, Load, Room};
use crate::event::{Batch, BoxError, Token};

/// A file channel's log with no size limit. Its files are created only when there are events to keep.
pub(in crate::channel) struct Spill {
    layout: Layout,
    context: ChannelContext,
    /// The events that an earlier run spilled, if any.
    earlier: Option<Queue>,
}

impl Spill {
    /// Gives `None` if the agent has no state folder.
    pub(in crate::channel) fn find(context: ChannelContext) -> io::Result<Option<Self>> {
        let Some(folder) = default_folder(&context) else { return Ok(None) };
        let exists = has_segments(&folder)?;
        let layout = Layout {
            folders: vec![folder],
            segment_bytes: SEGMENT_BYTES,
            max_bytes: u64::MAX,
            min_free_bytes: 0,
        };
        let mut spill = Self { layout, context, earlier: None };
        spill.earlier = exists.then(|| spill.open()).transpose()?;
        Ok(Some(spill))
    }

    /// Takes over what a channel left in the state folder before it had `dataDirs`. A crash can
    /// repeat the last batches that were moved.
    pub(super) fn move_into(log: &Log) -> Result<(), BoxError> {
        if default_folder(&log.context).is_some_and(|folder| log.layout.folders.contains(&folder)) {
            return Ok(());
        }
        let spill = Self::find(log.context.clone())?;
        let Some(earlier) = spill.and_then(|spill| spill.earlier) else { return Ok(()) };
        let (monitor, events) = (log.context.monitor(), earlier.backlog());
        monitor.info(format_args!("moving {events} events from the state folder to `dataDirs`"));
        while let Some(take) = earlier.take(usize::MAX)? {
            log.store(take.batch, MarkChange::None)?;
            drop(earlier.commit("", vec![take.id], None));
        }
        earlier.close()
    }

    pub(in crate::channel) fn earlier(&self) -> Option<&dyn Channel> {
        self.earlier.as_ref().map(|queue| queue as _)
    }

    /// Stores `batches` after what is left of earlier runs, and releases their tokens.
    pub(in crate::channel) fn close(&self, batches: Vec<(Batch, Token)>) -> Result<(), BoxError> {
        let created;
        let queue = match &self.earlier {
            Some(queue) => queue,
            None if batches.is_empty() => return Ok(()),
            None => {
                created = self.open()?;
                &created
            }
        };
        for (batch, token) in batches {
            drop(queue.log.put(batch, MarkChange::None, token, 0));
        }
        queue.close()
    }

    fn open(&self) -> io::Result<Queue> {
        let room = Arc::new(Room::new(Load::default()));
        Queue::start(self.layout.clone(), room, self.context.clone())
    }
}
