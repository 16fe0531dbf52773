//! Polls the tracker, puts what it reads, and saves its positions.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::TailDir;
use super::groups::Groups;
use super::positions::Positions;
use super::tracker::Tracker;
use crate::codec::Framer;
use crate::event::{Batch, BoxError, DeliveryError, Mark};
use crate::source::{PollContext, PollableSource, Status};

/// The turns in one poll, between which the runner's mailbox waits.
const TURNS: usize = 4;

pub(super) struct TailDirSource {
    settings: TailDir,
    groups: Groups,
    framer: Framer,
    run: Option<Run>,
}

struct Run {
    tracker: Tracker,
    positions: Positions,
    save_interval: Duration,
    next_save: Instant,
    must_rewind: bool,
    /// Ends a backoff that would outlast the next thing to do.
    alarm: Option<AbortOnDropHandle<()>>,
}

impl TailDirSource {
    pub(super) fn new(settings: TailDir, groups: Groups, framer: Framer) -> Self {
        Self { settings, groups, framer, run: None }
    }
}

impl Run {
    fn save(&mut self) -> io::Result<()> {
        self.tracker.urgent = false;
        self.positions.save(self.tracker.records())?;
        self.tracker.dirty = false;
        Ok(())
    }

    /// Catches up with the disk, and saves the positions if that is due.
    fn look(&mut self) {
        self.tracker.look();
        if self.tracker.urgent || self.tracker.dirty && Instant::now() >= self.next_save {
            let saved = self.save();
            self.tracker.troubles.check(&self.positions.path, saved);
            self.next_save = Instant::now() + self.save_interval;
        }
    }

    /// While a channel is full, files are still found, opened and saved, lest they go unseen.
    async fn put(
        &mut self,
        parts: Vec<(Batch, Mark)>,
        context: &mut PollContext,
    ) -> Result<(), DeliveryError> {
        let wakeup = context.wakeup().clone();
        let mut put = pin!(context.put_parts(parts));
        loop {
            tokio::select! {
                biased;
                outcome = &mut put => return outcome,
                () = wakeup.woken() => {}
                () = tokio::time::sleep_until(self.tracker.next_look().into()) => {}
            }
            self.look();
        }
    }
}

impl PollableSource for TailDirSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.run = None;
        let (positions, history) =
            Positions::open(self.settings.position_file.as_deref(), context)?;
        let mut tracker = Tracker::new(self.settings.clone(), self.groups.clone(), context);
        tracker.restore(history, context)?;
        // The first save comes at once, so that a file rotated after an early crash is found again.
        let (save_interval, next_save) = (self.settings.write_pos_interval.0, Instant::now());
        let mut run =
            Run { tracker, positions, save_interval, next_save, must_rewind: false, alarm: None };
        // With nothing saved, the start after a crash would skip again.
        if run.tracker.urgent || self.settings.skip_to_end {
            run.save()?;
        }
        self.run = Some(run);
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let run = self.run.as_mut().ok_or("the source has not started")?;
        if std::mem::take(&mut run.must_rewind) {
            run.tracker.rewind(context)?;
        }
        for _ in 0..TURNS {
            run.look();
            if !run.tracker.dirty {
                run.tracker.streams.forget_ended(context);
            }
            let Some(parts) = run.tracker.take_turn(&mut self.framer) else {
                let (wakeup, due) = (context.wakeup().clone(), run.tracker.next_look());
                run.alarm = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    tokio::time::sleep_until(due.into()).await;
                    wakeup.wake();
                })));
                return Ok(Status::Backoff);
            };
            run.put(parts, context).await?;
        }
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        self.run.iter_mut().for_each(|run| run.tracker.advance(mark));
        Ok(())
    }

    fn rewind(&mut self) {
        self.run.iter_mut().for_each(|run| run.must_rewind = true);
    }

    async fn flush(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        // After a failed put, a later mark would pass over the events that are missing.
        while let Some(run) = self.run.as_mut().filter(|run| !run.must_rewind)
            && !context.progress.is_broken()
            && let Some(parts) = run.tracker.take_last_turn(&mut self.framer)
        {
            context.put_parts(parts).await?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        if let Some(mut run) = self.run.take() {
            run.save()?;
            run.tracker.streams.forget_ended(context);
        }
        Ok(())
    }
}
