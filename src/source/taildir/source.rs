//! Polls the tracker, puts what it reads, and saves its positions.

use std::io;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use tokio_util::task::AbortOnDropHandle;

use super::TailDir;
use super::flume_default::FlumeDefault;
use super::groups::Groups;
use super::held::held_files;
use super::holder::FileHolder;
use super::journal::Journal;
use super::positions::Positions;
use super::tracker::Tracker;
use crate::codec::Framer;
use crate::event::{Batch, BoxError, DeliveryError, Mark};
use crate::lifecycle::Wakeup;
use crate::source::positions::Saver;
use crate::source::{PollContext, PollableSource, Status};

/// How many reads one poll makes. The runner handles no messages until the poll returns.
const READS_PER_POLL: usize = 4;
/// How soon a save follows a journal entry. The journal is not synced, so a power cut may lose it.
const JOURNAL_SAVE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct TailDirSource {
    settings: TailDir,
    groups: Groups,
    framer: Framer,
    holder: Option<FileHolder>,
    run: Option<Run>,
}

struct Run {
    tracker: Tracker,
    saver: Saver<Positions>,
    journal: Journal,
    flume_default: Option<FlumeDefault>,
    must_rewind: bool,
    /// Wakes the source from its backoff when the tracker's next refresh is due.
    wake_timer: Option<AbortOnDropHandle<()>>,
}

impl TailDirSource {
    pub(super) fn new(settings: TailDir, groups: Groups, framer: Framer) -> Self {
        Self { settings, groups, framer, holder: None, run: None }
    }
}

impl Run {
    /// Captures the positions as they are now, and returns the function that saves them.
    fn snapshot(&mut self) -> impl FnOnce(&mut Positions) -> io::Result<()> + use<> {
        let records = self.tracker.files.records();
        let covered = self.journal.rotate();
        self.tracker.files.unjournaled.clear();
        self.tracker.files.dirty = false;
        move |positions| positions.save(&records, covered)
    }

    fn save_now(&mut self) -> io::Result<()> {
        let save = self.snapshot();
        self.saver.save_now(self.tracker.files.streams.ended(), save)
    }

    /// Refreshes the tracker, journals the records that changed, and begins a save if one is due.
    fn refresh(&mut self) {
        self.tracker.refresh();
        let files = &mut self.tracker.files;
        if !files.unjournaled.is_empty() {
            let ids = std::mem::take(&mut files.unjournaled).into_iter();
            // A good append does not clear an earlier error. Only a good save does.
            if let failed @ Err(_) = self.journal.append(ids.map(|id| (id, files.record(id)))) {
                files.errors.check_save(failed);
            }
        }
        if let Some(saved) = self.saver.outcome() {
            files.dirty |= !files.errors.check_save(saved);
        }
        if files.dirty && self.saver.is_due()
            || self.journal.has_entries() && self.saver.is_idle_for(JOURNAL_SAVE_DELAY)
        {
            let save = self.snapshot();
            self.saver.begin(self.tracker.files.streams.ended(), save);
        }
    }

    /// Puts a batch. While a channel is full, it keeps finding and opening new files and saving
    /// their records, since they could be rotated away before the put ends.
    async fn put(
        &mut self,
        (batch, mark): (Batch, Mark),
        context: &mut PollContext,
    ) -> Result<(), DeliveryError> {
        let wakeup = context.wakeup().clone();
        let mut put = pin!(context.put_marked(batch, mark));
        loop {
            tokio::select! {
                biased;
                outcome = &mut put => return outcome,
                () = next_refresh(&self.tracker, &wakeup) => self.refresh(),
            }
        }
    }
}

/// Resolves when the tracker's next refresh is due, or a file system event arrives.
async fn next_refresh(tracker: &Tracker, wakeup: &Wakeup) {
    let _ = tokio::time::timeout_at(tracker.next_refresh().into(), wakeup.woken()).await;
}

impl PollableSource for TailDirSource {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        self.run = None;
        self.holder = None;
        let (positions, journal, mut history) =
            Positions::open(self.settings.position_file.as_deref(), context)?;
        // An import, a reset or a skip is saved at once, or a start after a crash would repeat it.
        let must_save = history.foreign.is_some() || history.is_reset || self.settings.skip_to_end;
        let flume_default = history.flume_default.take();
        let mut tracker = Tracker::new(&self.settings, &self.groups, context);
        tracker.restore(history, &held_files(context).lock(), context)?;
        let saver = Saver::new(positions, self.settings.write_pos_interval.0);
        let mut run =
            Run { tracker, saver, journal, flume_default, must_rewind: false, wake_timer: None };
        if must_save {
            run.save_now()?;
        }
        self.run = Some(run);
        held_files(context).lock().clear();
        Ok(())
    }

    async fn stand_by(&mut self, context: &PollContext) {
        let tracker = Tracker::new(&self.settings, &self.groups, context);
        let holder = FileHolder { tracker, held: held_files(context), since: SystemTime::now() };
        let tracker = &mut self.holder.insert(holder).tracker;
        loop {
            tracker.refresh();
            tracker.files.unjournaled.clear();
            next_refresh(tracker, context.wakeup()).await;
        }
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let run = self.run.as_mut().ok_or("the source has not started")?;
        if std::mem::take(&mut run.must_rewind) {
            run.tracker.files.rewind(context)?;
        }
        for _ in 0..READS_PER_POLL {
            run.refresh();
            run.tracker.files.streams.forget(run.saver.saved_revision(), context);
            let Some(read) = run.tracker.read_next(&mut self.framer) else {
                if run.tracker.has_background_work() {
                    break;
                }
                let wakeup = context.wakeup().clone();
                let due = run.tracker.next_refresh();
                run.wake_timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    tokio::time::sleep_until(due.into()).await;
                    wakeup.wake();
                })));
                return Ok(Status::Backoff);
            };
            if let Some(marked) = read {
                run.put(marked, context).await?;
            }
        }
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        if let Some(run) = &mut self.run {
            run.tracker.files.advance(mark);
        }
        Ok(())
    }

    fn rewind(&mut self) {
        if let Some(run) = &mut self.run {
            run.must_rewind = true;
        }
    }

    async fn flush(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        // After a failed put, a later mark would pass over the events that are missing.
        while let Some(run) = self.run.as_mut().filter(|run| !run.must_rewind)
            && !context.progress.is_broken()
            && let Some((batch, mark)) = run.tracker.read_deleted(&mut self.framer)
        {
            context.put_marked(batch, mark).await?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        if let Some(mut run) = self.run.take() {
            run.save_now()?;
            run.tracker.files.streams.forget(run.saver.saved_revision(), context);
            run.journal.delete();
            if let Some(shared) = run.flume_default
                && let Err(error) = shared.hand_back(&run.tracker.files.records(), &mut self.groups)
            {
                tracing::warn!(
                    "{}: cannot leave its positions for Flume: {error}",
                    context.monitor()
                );
            }
        }
        Ok(())
    }
}
