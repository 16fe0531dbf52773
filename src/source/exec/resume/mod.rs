//! A command that resumes.
//!
//! - A *cursor* is the text by which a command can find its place again: part of a line, or a count.
//! - A [`Position`](position::Position) is the last cursor, and how much was read at it. That lets
//!   a run skip what its command prints again.
//! - The *stream* is all events that were not skipped, over all runs. Its offsets count them, and
//!   each batch's mark has the position as its note.

mod checkpoint;
mod position;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::checkpoint::Checkpoint;
use self::position::Rule;
pub(super) use self::position::Tracker;
pub use self::settings::CommandCursor;
use crate::event::BoxError;
use crate::lifecycle::{DeadlineExceeded, Phase, ShutdownSignal};
use crate::process::{CURSOR_VARIABLE, Command};
use crate::source::SourceContext;

/// Stands for the cursor in `resumeArgs`.
const PLACEHOLDER: &str = "{cursor}";

/// Carries a source's position from each run to the next.
pub(super) struct Resumer {
    rule: Rule,
    first_args: Vec<String>,
    resume_args: Vec<String>,
    step_back: bool,
    /// Opened by the first run. Each run locks it, and `between_runs` does the rest of the time.
    checkpoint: Option<Arc<Mutex<Checkpoint>>>,
    /// Goes on saving the position while the events of a run that has ended become safe.
    between_runs: Option<AbortOnDropHandle<()>>,
}

/// What one run needs in order to resume.
pub(super) struct Resumption {
    pub(super) checkpoint: OwnedMutexGuard<Checkpoint>,
    pub(super) tracker: Tracker,
}

impl Resumer {
    /// Finds where the next run begins, and tells `command`. It may wait for earlier events.
    pub(super) async fn begin_run(
        &mut self,
        command: &mut Command,
        context: &SourceContext,
    ) -> Result<Resumption, BoxError> {
        self.between_runs = None;
        let checkpoint = match &mut self.checkpoint {
            Some(checkpoint) => checkpoint,
            none => {
                let opened = Checkpoint::open(self.rule.kind(), context).await?;
                none.insert(Arc::new(opened.into()))
            }
        };
        let mut checkpoint = checkpoint.clone().lock_owned().await;
        let position = checkpoint.begin_run().await?;
        match position.resume_from(self.step_back) {
            Some(cursor) => {
                command.env.insert(CURSOR_VARIABLE.into(), cursor.into());
                let args = self.resume_args.iter().map(|arg| arg.replace(PLACEHOLDER, cursor));
                command.argv.extend(args);
            }
            None => command.argv.extend_from_slice(&self.first_args),
        }
        let tracker = Tracker::new(self.rule.clone(), position, self.step_back);
        Ok(Resumption { checkpoint, tracker })
    }

    pub(super) fn end_run(&mut self, Resumption { mut checkpoint, .. }: Resumption) {
        checkpoint.end_run();
        let maintain = actix_rt::spawn(async move { checkpoint.maintain().await });
        self.between_runs = Some(AbortOnDropHandle::new(maintain));
    }

    /// Waits for the events to be safe, at most until the close's deadline, and saves the position.
    pub(super) async fn close(
        &mut self,
        shutdown: &ShutdownSignal,
    ) -> Result<(), DeadlineExceeded> {
        self.between_runs = None;
        let Some(checkpoint) = self.checkpoint.take() else { return Ok(()) };
        let mut checkpoint = checkpoint.lock().await;
        let settled = shutdown.until(Phase::Close, checkpoint.settle()).await;
        checkpoint.close().await;
        settled
    }
}
