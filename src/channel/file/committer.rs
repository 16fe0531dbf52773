//! Saves what the sinks have committed, and then deletes the segments that are drained.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::log::Log;
use super::queue::RETRY;
use super::register::Register;

pub(super) struct Committer {
    log: Arc<Log>,
    register: Register,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Committer {
    pub(super) fn new(log: Arc<Log>, register: Register) -> Self {
        Self { log, register, waiting: Vec::new() }
    }

    /// Works until the log is closed, and returns itself for a last step after the appender's.
    pub(super) fn run(mut self) -> Self {
        let (log, mut failed) = (self.log.clone(), false);
        loop {
            let mut state = log.state.lock();
            if failed {
                log.wake_committer.wait_while_for(&mut state, |state| !state.closed, RETRY);
            } else {
                log.wake_committer.wait_while(&mut state, |s| !s.closed && !s.committer_has_work);
            }
            if state.closed {
                return self;
            }
            drop(state);
            let outcome = self.step();
            match &outcome {
                Err(error) => log.context.monitor().fault(error),
                Ok(()) if failed => log.context.monitor().recover(),
                Ok(()) => {}
            }
            failed = outcome.is_err();
        }
    }

    /// A save that failed may yet be on the disk, so its commits neither fail nor succeed: they
    /// wait for a save that works.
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

        self.register.save(|out| takes.encode(out))?;
        for saved in self.waiting.drain(..) {
            let _ = saved.send(());
        }
        for segment in drained {
            match self.log.disk.remove(&segment.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.log.state.lock().segments.remove(&segment.serial),
            };
            self.log.wake_appender.notify_one();
        }
        Ok(())
    }
}
