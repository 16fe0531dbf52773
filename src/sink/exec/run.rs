//! The sink's handle on one run of the command.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Exec;
use super::task::{History, Stop, Task};
use super::window::Window;
use crate::event::{Batch, BoxError, Cursor};
use crate::lifecycle::RunEnded;
use crate::policy::RunOutcome;
use crate::process::{Command, Coprocess};
use crate::sink::{PartlySynced, SinkContext};

/// The batches that wait for the pipe. With two, the feeder can see whether another follows.
const QUEUE_LENGTH: usize = 2;
/// Batches grow while the command takes less than this for one, and otherwise shrink. So a slow
/// command has few events in doubt, and soon reaches the end of its input at a stop.
const BATCH_TIME: Duration = Duration::from_millis(50);

pub(super) struct Run {
    /// Gone once a drain has ended the input.
    queue: Option<mpsc::Sender<Batch>>,
    stop: watch::Sender<Option<Stop>>,
    /// The number of delivered events. It closes after `end` is set.
    delivered: watch::Receiver<u64>,
    end: Arc<End>,
    task: Option<AbortOnDropHandle<History>>,
    /// The events that were queued, and those of them that an earlier sync covers.
    queued: u64,
    synced: u64,
    /// The number of events that are to come one at a time, before batches begin to grow.
    singles: u64,
    batch_size: usize,
}

/// How the run has ended.
#[derive(Default)]
pub(super) struct End {
    pub(super) how: OnceLock<RunEnded>,
    is_reported: AtomicBool,
}

impl End {
    /// The error that leaves the next run to the supervisor.
    fn report(&self) -> BoxError {
        self.is_reported.store(true, Ordering::Relaxed);
        Box::new(self.how.get().cloned().unwrap_or_else(|| RunEnded {
            outcome: RunOutcome::Crashed,
            reason: "the command's run was cut short".to_owned(),
        }))
    }
}

impl Run {
    /// Starts the command. The run keeps `history` until it is [joined](Self::join).
    pub(super) fn start(
        command: &Command,
        settings: &Exec,
        context: &SinkContext,
        history: &mut History,
    ) -> io::Result<Self> {
        let log = settings.log_std_err.then(|| context.monitor.clone());
        let (process, stdin, stdout) = Coprocess::spawn(command, &context.watcher, log)?;
        let history = std::mem::take(history);
        let (queue, batches) = mpsc::channel(QUEUE_LENGTH);
        let repeated =
            history.unfinished.clone().is_some_and(|event| queue.try_send(event).is_ok());
        let (queued, singles) = (u64::from(repeated), history.singles);
        let (window, end) = (Window::new(queued), Arc::<End>::default());
        let (stop, delivered) = (watch::Sender::new(None), window.subscribe());
        let task = Task {
            settings: settings.clone(),
            context: context.clone(),
            stop: stop.subscribe(),
            window: window.into(),
            end: end.clone(),
        };
        let task = actix_rt::spawn(task.run(process, (stdin, stdout), batches, history));
        Ok(Self {
            queue: Some(queue),
            stop,
            delivered,
            end,
            task: Some(AbortOnDropHandle::new(task)),
            queued,
            synced: queued,
            singles,
            batch_size: 1,
        })
    }

    /// Queues a batch. If the run ends meanwhile, the batch's sync says so.
    pub(super) async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.check()?;
        let (queue, began) = (self.queue.as_ref().ok_or("the input has ended")?, Instant::now());
        if queue.send(batch.clone()).await.is_err() {
            // The runner would otherwise go on taking events while the command is being ended.
            while self.delivered.changed().await.is_ok() {}
        }
        self.queued += batch.len() as u64;
        if began.elapsed() > BATCH_TIME {
            self.batch_size = self.batch_size.div_ceil(2);
        } else if batch.len() >= self.batch_size && self.queued >= self.singles {
            self.batch_size = self.batch_size.saturating_mul(2);
        }
        Ok(())
    }

    /// Resolves when all that is queued is delivered, or else when the run has ended.
    pub(super) fn sync(
        &mut self,
    ) -> impl Future<Output = Result<Option<Cursor>, BoxError>> + use<> {
        let events = std::mem::replace(&mut self.synced, self.queued)..self.queued;
        let (mut delivered, end) = (self.delivered.clone(), self.end.clone());
        async move {
            if delivered.wait_for(|&count| count >= events.end).await.is_ok() {
                return Ok(None);
            }
            let events = delivered.borrow().saturating_sub(events.start) as usize;
            Err(PartlySynced { events, cause: end.report() }.into())
        }
    }

    /// Fails if the run has ended.
    pub(super) fn check(&self) -> Result<(), BoxError> {
        if self.delivered.has_changed().is_ok() { Ok(()) } else { Err(self.end.report()) }
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub(super) fn is_idle(&self) -> bool {
        *self.delivered.borrow() >= self.queued
    }

    pub(super) fn has_events(&self) -> bool {
        self.queued > 0
    }

    pub(super) fn has_input(&self) -> bool {
        self.queue.is_some()
    }

    /// Closes the command's input after what is queued, and leaves it to end by itself.
    pub(super) fn end_input(&mut self) {
        self.queue = None;
    }

    /// Ends the command's input and then the command, in time for `deadline`.
    pub(super) fn stop(&self, deadline: Option<Instant>) {
        self.stop.send_replace(Some(Stop { deadline }));
    }

    /// Waits for the run's end, and the first time gives `history` back. Cancel-safe.
    pub(super) async fn join(&mut self, history: &mut History) {
        if let Some(task) = &mut self.task {
            *history = task.await.unwrap_or_default();
            self.task = None;
        }
    }

    pub(super) fn unreported_failure(&self) -> Option<&RunEnded> {
        let is_reported = self.end.is_reported.load(Ordering::Relaxed);
        self.end.how.get().filter(|how| how.outcome != RunOutcome::Succeeded && !is_reported)
    }
}
