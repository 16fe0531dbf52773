//! Saves what the sinks have committed, and then deletes the segments that are drained.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::checkpoint_file::CheckpointFile;
use super::log::Log;
use super::queue::RETRY_INTERVAL;
use crate::storage::if_exists;

pub(super) struct Committer {
    log: Arc<Log>,
    checkpoint: CheckpointFile,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Committer {
    pub(super) fn new(log: Arc<Log>, checkpoint: CheckpointFile) -> Self {
        Self { log, checkpoint, waiting: Vec::new() }
    }

    /// Runs until the log is closed. Returns itself, so that the caller can run one more step
    /// after the appender has sealed the last segment.
    pub(super) fn run(mut self) -> Self {
        let log = self.log.clone();
        let mut failed = false;
        loop {
            let mut state = log.state.lock();
            if failed {
                log.wake_committer.wait_while_for(
                    &mut state,
                    |state| !state.closed,
                    RETRY_INTERVAL,
                );
            } else {
                log.wake_committer.wait_while(&mut state, |state| {
                    !(state.closed || state.committer_has_work || state.committer_must_check)
                });
            }
            if state.closed {
                return self;
            }
            state.committer_must_check = false;
            let must_save = failed || state.committer_has_work;
            drop(state);
            let outcome = if must_save { self.step() } else { self.checkpoint.restore(&log) };
            match &outcome {
                Err(error) => log.context.monitor().fault(error),
                Ok(()) if failed => log.context.monitor().recover(),
                Ok(()) => {}
            }
            failed = outcome.is_err();
        }
    }

    /// Saves the `takes` checkpoint, acknowledges the commits in it, and deletes drained segments.
    ///
    /// A failed save may still have reached the disk, so its commits neither fail nor succeed:
    /// they wait for a save that works.
    pub(super) fn step(&mut self) -> io::Result<()> {
        let mut state = self.log.state.lock();
        state.committer_has_work = false;
        self.waiting.append(&mut state.commits);
        let takes = state.takes.clone();
        let sealed = state.segments.range(..state.sealed.serial).map(|(_, segment)| segment);
        let drained: Vec<_> = sealed
            .filter(|segment| takes.done.missing(segment.events.clone()) == 0)
            .cloned()
            .collect();
        drop(state);

        self.checkpoint.save(|out| takes.encode(out))?;
        self.checkpoint.restore(&self.log)?;
        for saved in self.waiting.drain(..) {
            let _ = saved.send(());
        }
        for segment in drained {
            if_exists(self.log.disk.remove(&segment.path))?;
            self.log.state.lock().segments.remove(&segment.serial);
            self.log.wake_appender.notify_one();
        }
        Ok(())
    }
}
