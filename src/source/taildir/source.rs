//! Polls the tracker, puts what it reads, and saves its positions.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::TailDir;
use super::groups::Groups;
use super::journal::Journal;
use super::positions::Positions;
use super::tracker::{Lookout, Tracker};
use crate::codec::Framer;
use crate::event::{Batch, BoxError, DeliveryError, Mark};
use crate::lifecycle::Wakeup;
use crate::source::files::Saver;
use crate::source::{PollContext, PollableSource, Status};

/// The turns in one poll, between which the runner's mailbox waits.
const TURNS: usize = 4;
/// The longest that the journal, which a power cut may empty, stands in for a save.
const JOURNAL_TIME: Duration = Duration::from_secs(1);

pub(super) struct TailDirSource {
    settings: TailDir,
    groups: Groups,
    framer: Framer,
    lookout: Option<Lookout>,
    run: Option<Run>,
}

struct Run {
    tracker: Tracker,
    saver: Saver<Positions>,
    journal: Journal,
    must_rewind: bool,
    /// Ends a backoff that would outlast the next thing to do.
    alarm: Option<AbortOnDropHandle<()>>,
}

impl TailDirSource {
    pub(super) fn new(settings: TailDir, groups: Groups, framer: Framer) -> Self {
        Self { settings, groups, framer, lookout: None, run: None }
    }

    fn tracker(&self, context: &PollContext) -> Tracker {
        Tracker::new(self.settings.clone(), self.groups.clone(), context)
    }
}

impl Run {
    /// The save of the positions as they are now.
    fn snapshot(&mut self) -> impl FnOnce(&mut Positions) -> io::Result<()> + use<> {
        let (records, covered) = (self.tracker.records(), self.journal.turn());
        self.tracker.news.clear();
        self.tracker.dirty = false;
        move |positions| positions.save(&records, covered)
    }

    fn save_now(&mut self) -> io::Result<()> {
        let save = self.snapshot();
        self.saver.save_now(&self.tracker.streams, save)
    }

    /// Catches up with the disk, notes what is new there, and begins a save if that is due.
    fn look(&mut self) {
        let tracker = &mut self.tracker;
        tracker.look();
        if !tracker.news.is_empty() {
            let news = std::mem::take(&mut tracker.news).into_iter();
            // Only a save shows that all is well again.
            if let failed @ Err(_) = self.journal.append(news.map(|id| (id, tracker.record(id)))) {
                tracker.troubles.check_save(failed);
            }
        }
        if let Some(saved) = self.saver.outcome() {
            tracker.dirty |= !tracker.troubles.check_save(saved);
        }
        if tracker.dirty && self.saver.is_due()
            || self.journal.has_entries() && self.saver.has_rested(JOURNAL_TIME)
        {
            let save = self.snapshot();
            self.saver.begin(&self.tracker.streams, save);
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
                () = next_look(&self.tracker, &wakeup) => self.look(),
            }
        }
    }
}

/// Resolves when the tracker has something to look at.
async fn next_look(tracker: &Tracker, wakeup: &Wakeup) {
    let _ = tokio::time::timeout_at(tracker.next_look().into(), wakeup.woken()).await;
}

impl PollableSource for TailDirSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        (self.run, self.lookout) = (None, None);
        let (positions, journal, history) =
            Positions::open(self.settings.position_file.as_deref(), context)?;
        // Until these decisions are saved, the start after a crash would make them again.
        let must_save = history.foreign.is_some() || history.is_reset || self.settings.skip_to_end;
        let mut tracker = self.tracker(context);
        tracker.restore(history, &context.held.lock(), context)?;
        let saver = Saver::new(positions, self.settings.write_pos_interval.0);
        let mut run = Run { tracker, saver, journal, must_rewind: false, alarm: None };
        if must_save {
            run.save_now()?;
        }
        self.run = Some(run);
        context.held.lock().clear();
        Ok(())
    }

    async fn stand_by(&mut self, context: &PollContext) {
        let lookout = Lookout::new(self.tracker(context), context.held.clone());
        let tracker = &mut self.lookout.insert(lookout).tracker;
        loop {
            tracker.look();
            tracker.news.clear();
            next_look(tracker, context.wakeup()).await;
        }
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let run = self.run.as_mut().ok_or("the source has not started")?;
        if std::mem::take(&mut run.must_rewind) {
            run.tracker.rewind(context)?;
        }
        for _ in 0..TURNS {
            run.look();
            run.saver.forget_ended(&mut run.tracker.streams, context);
            let Some(parts) = run.tracker.take_turn(&mut self.framer) else {
                if run.tracker.has_chores() {
                    break;
                }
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
            run.save_now()?;
            run.saver.forget_ended(&mut run.tracker.streams, context);
            run.journal.delete();
        }
        Ok(())
    }
}
