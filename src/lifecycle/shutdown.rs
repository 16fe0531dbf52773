//! The one signal by which processors and runners are stopped.

use std::time::Duration;

use actix::{Message, ResponseFuture};
use tokio::sync::watch;
use tokio::time::Instant;

use super::sleep_until;

/// The two phases of a shutdown, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Pass on what is in hand. A source stops reading and flushes, and a sink empties its channel.
    Drain,
    /// End for good. A sink syncs and closes, and a source saves the positions that are safe.
    Close,
}

/// Tells a runner or a processor to go through a [`Phase`]. The reply comes when it has.
///
/// Each phase happens once, so the message can be repeated, and the earliest deadline holds.
/// [`Close`](Phase::Close) drains first, unless that has been asked for already, and its reply is
/// then about both.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "Result<(), DeadlineExceeded>")]
pub struct Shutdown {
    pub(crate) phase: Phase,
    pub(crate) deadline: Instant,
}

/// A phase of a [`Shutdown`] was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it was not done by the shutdown's deadline")]
pub struct DeadlineExceeded;

impl Shutdown {
    /// One phase, which is cut short at `deadline`.
    pub fn new(phase: Phase, deadline: Instant) -> Self {
        Self { phase, deadline }
    }

    /// Both phases, which together take at most `timeout`.
    pub fn within(timeout: Duration) -> Self {
        Self::new(Phase::Close, Instant::now() + timeout.min(Duration::from_hours(24 * 365)))
    }

    /// The drain that this shutdown implies. A close keeps a quarter of the time for itself.
    pub(crate) fn drain(self) -> Self {
        match self.phase {
            Phase::Drain => self,
            Phase::Close => Self::new(Phase::Drain, self.after_percent(75)),
        }
    }

    /// The moment when `percent` of the time that is left has passed.
    pub(crate) fn after_percent(self, percent: u32) -> Instant {
        let now = Instant::now();
        now + self.deadline.saturating_duration_since(now) / 100 * percent
    }
}

/// How far one actor's shutdown has been asked for, and how far it has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct ShutdownSignal(watch::Sender<[PhaseState; 2]>);

#[derive(Clone, Copy, Debug, Default)]
struct PhaseState {
    deadline: Option<Instant>,
    outcome: Option<Result<(), DeadlineExceeded>>,
}

impl ShutdownSignal {
    /// Handles a [`Shutdown`]. The first one starts a task that awaits `drain`, and then `close`
    /// once that is asked for. `drain` is dropped at its deadline, while `close` has last steps to
    /// take and so watches its own.
    pub(crate) fn handle(
        &self,
        shutdown: Shutdown,
        drain: impl Future<Output = ()> + 'static,
        close: impl Future<Output = Result<(), DeadlineExceeded>> + 'static,
    ) -> ResponseFuture<Result<(), DeadlineExceeded>> {
        let is_first = !self.is_requested(Phase::Drain);
        if is_first {
            let signal = self.clone();
            actix_rt::spawn(async move {
                signal.complete(Phase::Drain, signal.until(Phase::Drain, drain).await);
                signal.watch(Phase::Close, |state| state.deadline).await;
                signal.complete(Phase::Close, close.await);
            });
        }
        self.0.send_modify(|[drain, close]| {
            let earliest = |known: Option<Instant>| {
                Some(known.map_or(shutdown.deadline, |known| known.min(shutdown.deadline)))
            };
            drain.deadline = earliest(drain.deadline.or(Some(shutdown.drain().deadline)));
            if shutdown.phase == Phase::Close {
                close.deadline = earliest(close.deadline);
            }
        });
        let drained = self.watch(Phase::Drain, |state| state.outcome);
        let done = self.watch(shutdown.phase, |state| state.outcome);
        Box::pin(async move {
            let drained = drained.await.filter(|_| is_first);
            drained.unwrap_or(Ok(())).and(done.await.unwrap_or(Ok(())))
        })
    }

    pub(crate) fn is_requested(&self, phase: Phase) -> bool {
        self.deadline(phase).is_some()
    }

    pub(crate) fn deadline(&self, phase: Phase) -> Option<Instant> {
        self.0.borrow()[phase as usize].deadline
    }

    pub(crate) fn is_complete(&self, phase: Phase) -> bool {
        self.0.borrow()[phase as usize].outcome.is_some()
    }

    /// Awaits `work`, and drops it at the deadline of `phase`, even one that is set meanwhile.
    pub(crate) async fn until<T>(
        &self,
        phase: Phase,
        work: impl Future<Output = T>,
    ) -> Result<T, DeadlineExceeded> {
        let mut changes = self.0.subscribe();
        let mut work = std::pin::pin!(work);
        loop {
            let deadline = changes.borrow_and_update()[phase as usize].deadline;
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Err(DeadlineExceeded),
                output = &mut work => return Ok(output),
                _ = changes.changed() => {}
            }
        }
    }

    fn complete(&self, phase: Phase, outcome: Result<(), DeadlineExceeded>) {
        self.0.send_modify(|phases| phases[phase as usize].outcome = Some(outcome));
    }

    /// Waits until `field` of the phase is set. Gives `None` if the actor is gone.
    fn watch<T>(
        &self,
        phase: Phase,
        field: fn(&PhaseState) -> Option<T>,
    ) -> impl Future<Output = Option<T>> + use<T> {
        let mut changes = self.0.subscribe();
        async move {
            let phases = changes.wait_for(|phases| field(&phases[phase as usize]).is_some()).await;
            field(&phases.ok()?[phase as usize])
        }
    }
}
