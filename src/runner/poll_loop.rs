//! What the runners of pollable sources and of sinks share: calls that never overlap, and the rest
//! between two polls.

use std::sync::Arc;
use std::time::Duration;

use actix::Message;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::channel::RunnerWakeup;
use crate::lifecycle::{Failure, Monitor, Phase, ShutdownSignal, Wakeup, sleep_until};
use crate::metrics::{
    BACKOFFS, CONSECUTIVE_BACKOFFS, Counter, DELIVERY_ERRORS, ERRORS, INTERRUPTIONS, POLLS,
};
use crate::policy::{Backoff, Restart, RestartPolicy};

/// How long a sink that has just run leaves a trickle of single events in its channel. Waking its
/// thread for each would cost their senders about a third of their speed.
const TRICKLE_PAUSE: Duration = Duration::from_millis(1);

/// A runner's message to itself: call the component again.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Poll;

/// How long a runner rests before its next poll.
#[derive(Clone, Copy)]
pub(super) enum Rest {
    /// It only lets the other actors of its thread have their turn.
    Yield,
    /// There was nothing to do. A wake-up ends this early.
    Backoff(Duration),
    /// New events do not end this early, or a failing sink would be tried for each of them.
    AfterFailure(Duration),
    UntilInterrupted,
}

/// Work that cannot wait for the next poll, such as a sync. It is done while the runner rests.
pub(super) trait Maintenance: 'static {
    /// Resolves when there is such work. It can be cancelled.
    async fn maintenance_due(&mut self);

    async fn run_maintenance(&mut self) -> Result<(), Failure>;
}

pub(super) struct PollLoop<T> {
    /// Locked for each call and each rest, in the order in which they were asked for.
    component: Arc<Mutex<T>>,
    pub(super) monitor: Monitor,
    pub(super) shutdown: ShutdownSignal,
    pub(super) is_paused: bool,
    backoff: Backoff,
    consecutive_backoffs: u32,
    /// Says that there may be events.
    wakeup: RunnerWakeup,
    /// Ends any rest.
    interrupt: Wakeup,
    counters: Counters,
}

struct Counters {
    polls: Counter,
    backoffs: Counter,
    consecutive_backoffs: Counter,
    interruptions: Counter,
}

impl<T: Maintenance> PollLoop<T> {
    pub(super) fn new(
        component: T,
        monitor: Monitor,
        backoff: Backoff,
        wakeup: RunnerWakeup,
    ) -> Self {
        let counters = Counters {
            polls: monitor.counter(POLLS),
            backoffs: monitor.counter(BACKOFFS),
            consecutive_backoffs: monitor.counter(CONSECUTIVE_BACKOFFS),
            interruptions: monitor.counter(INTERRUPTIONS),
        };
        // These show as zero before the first failure.
        monitor.counter(DELIVERY_ERRORS);
        monitor.counter(ERRORS);
        Self {
            component: Arc::new(Mutex::new(component)),
            monitor,
            shutdown: ShutdownSignal::default(),
            is_paused: false,
            backoff,
            consecutive_backoffs: 0,
            wakeup,
            interrupt: Wakeup::default(),
            counters,
        }
    }

    /// The policy for a component that brings none: after a panic it waits the longest backoff.
    pub(super) fn default_policy(&self) -> RestartPolicy {
        RestartPolicy::new(Restart::OnFailure).throttle(self.backoff.max)
    }

    /// Counts a poll, and makes it. It gives `None` if a drain's deadline cuts it short.
    pub(super) fn poll<R, F>(&self, poll: F) -> impl Future<Output = Option<R>> + use<T, R, F>
    where
        F: AsyncFnOnce(&mut T) -> R,
    {
        self.counters.polls.increment();
        self.until_drained(self.call(poll))
    }

    /// Ends a rest, and makes a call as soon as the poll that is under way has ended.
    pub(super) fn call_next<R, F>(&self, work: F) -> impl Future<Output = R> + use<T, R, F>
    where
        F: AsyncFnOnce(&mut T) -> R,
    {
        let (interrupt, call) = (self.interrupt.clone(), self.call(work));
        async move {
            interrupt.wake();
            call.await
        }
    }

    /// Gives `None` if the deadline of a drain comes before the end of `work`.
    pub(super) fn until_drained<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<T, F> {
        let shutdown = self.shutdown.clone();
        async move { shutdown.until(Phase::Drain, work).await.ok() }
    }

    pub(super) fn interrupt(&self) {
        self.interrupt.wake();
    }

    /// The rest after a poll that did some work.
    pub(super) fn after_work(&mut self) -> Rest {
        self.set_consecutive_backoffs(0);
        Rest::Yield
    }

    /// The rest after a poll that found nothing to do.
    pub(super) fn after_idle(&mut self) -> Rest {
        Rest::Backoff(self.next_backoff())
    }

    /// A failed delivery is to be expected now and then. Any other error waits the longest pause.
    pub(super) fn after_failure(&mut self, failure: &Failure) -> Rest {
        Rest::AfterFailure(match failure {
            Failure::Delivery(_) => self.next_backoff(),
            Failure::Error(_) | Failure::Panic(_) => self.backoff.max,
        })
    }

    /// Resolves when the next poll is due, or with the failure of the maintenance meanwhile.
    pub(super) fn rest(&self, rest: Rest) -> impl Future<Output = Result<(), Failure>> + use<T> {
        let (wakeup, interrupt) = (self.wakeup.clone(), self.interrupt.clone());
        let interruptions = self.counters.interruptions.clone();
        let rested = self.call(async move |component: &mut T| {
            // Without this, a component that is always ready would starve the mailbox and the thread.
            tokio::task::yield_now().await;
            let until = match rest {
                Rest::Yield => return Ok(()),
                Rest::Backoff(pause) | Rest::AfterFailure(pause) => {
                    Instant::now().checked_add(pause)
                }
                Rest::UntilInterrupted => None,
            };
            let began = Instant::now();
            let woken = async {
                let trickle = async {
                    wakeup.soon.woken().await;
                    if began.elapsed() < TRICKLE_PAUSE {
                        tokio::time::sleep_until(began + TRICKLE_PAUSE).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = wakeup.now.woken() => {}
                    () = trickle => {}
                }
            };
            let mut woken = std::pin::pin!(woken);
            loop {
                tokio::select! {
                    biased;
                    () = interrupt.woken() => break,
                    () = &mut woken, if matches!(rest, Rest::Backoff(_)) => break,
                    () = sleep_until(until) => return Ok(()),
                    () = component.maintenance_due() => component.run_maintenance().await?,
                }
            }
            interruptions.add(until.is_some().into());
            Ok(())
        });
        let rested = self.until_drained(rested);
        async { rested.await.unwrap_or(Ok(())) }
    }

    fn call<R, F>(&self, work: F) -> impl Future<Output = R> + use<T, R, F>
    where
        F: AsyncFnOnce(&mut T) -> R,
    {
        let component = self.component.clone();
        async move { work(&mut *component.lock().await).await }
    }

    fn next_backoff(&mut self) -> Duration {
        self.counters.backoffs.increment();
        self.set_consecutive_backoffs(self.consecutive_backoffs.saturating_add(1));
        self.backoff.delay(self.consecutive_backoffs)
    }

    fn set_consecutive_backoffs(&mut self, count: u32) {
        self.consecutive_backoffs = count;
        self.counters.consecutive_backoffs.set(count.into());
    }
}
