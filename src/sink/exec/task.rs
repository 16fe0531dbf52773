//! One run of the command, from its first event to the verdict on those that it did not finish.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::maybe_done;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::Exec;
use super::acks::Acks;
use super::feeder::Feeder;
use super::run::End;
use super::window::Window;
use crate::event::Batch;
use crate::lifecycle::{Change, RunEnded};
use crate::metrics::EXEC_FAILURES;
use crate::policy::{Blame, RunOutcome};
use crate::process::{Coprocess, Output};
use crate::sink::SinkContext;

/// What a run leaves to the next.
#[derive(Default)]
pub(super) struct History {
    /// An event that is committed, though the command did not live to show that it was handled.
    pub(super) unfinished: Option<Batch>,
    /// The number of events to send one at a time, so that another failure points to one of them.
    pub(super) singles: u64,
    blame: Blame,
}

/// The sink's request to end the run.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub(super) deadline: Option<Instant>,
}

/// Why the command is given no more events.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// For a drain or a stop, with nothing left in the pipe.
    EndOfInput,
    /// The command has ended, or has closed its input.
    Exit,
    /// It has acknowledged nothing for too long.
    Silence,
    /// Its output is wrong, or it reads too slowly for a stop.
    Abort,
}

pub(super) struct Task {
    pub(super) settings: Exec,
    pub(super) context: SinkContext,
    pub(super) stop: watch::Receiver<Option<Stop>>,
    pub(super) window: RefCell<Window>,
    pub(super) end: Arc<End>,
}

impl Task {
    pub(super) async fn run(
        self,
        mut process: Coprocess,
        (stdin, stdout): (pipe::Sender, Output),
        batches: mpsc::Receiver<Batch>,
        history: History,
    ) -> History {
        let Exec { command, serializer, acknowledge, acknowledge_timeout, .. } = &self.settings;
        let mut feeder =
            Feeder::new(stdin, serializer, &self.window, *acknowledge, history.singles);
        let mut acks = Acks::new(stdout, acknowledge.then_some(&self.window));
        let mut grace_over = pin!(maybe_done(self.grace_over()));
        let cause = tokio::select! {
            biased;
            fed = feeder.feed(batches, self.stopping()) => {
                if fed.is_ok() { Cause::EndOfInput } else { Cause::Exit }
            }
            () = process.exited() => Cause::Exit,
            () = acks.until_fault() => Cause::Abort,
            () = self.silence(acknowledge_timeout.0), if *acknowledge => Cause::Silence,
            () = &mut grace_over => Cause::Abort,
        };
        let _ = feeder.look();
        // At the end of its input a command would take half an event for a whole one.
        let feeder = Some(feeder).filter(|feeder| feeder.is_torn() || cause == Cause::Abort);
        let waits = cause == Cause::Exit || feeder.is_none();
        let is_voluntary = waits
            && acks
                .during(async {
                    tokio::select! {
                        biased;
                        () = process.exited() => true,
                        () = grace_over => false,
                        () = sleep(command.stop_grace.0), if cause != Cause::EndOfInput => false,
                    }
                })
                .await;
        let (exit, stderr) =
            acks.during(process.terminate(command.stop_signal, self.grace(0.5))).await;
        self.context.monitor.announce(Change::Exited(exit));

        let fault = acks.finish().await.or_else(|| {
            (cause == Cause::Silence).then(|| {
                format!(
                    "the command acknowledged nothing for {:?}; it must print `ok` or a count, and \
                     flush its output, before it waits for more events",
                    acknowledge_timeout.0
                )
            })
        });
        let how = match fault {
            None if exit.success() => RunEnded {
                outcome: RunOutcome::Succeeded,
                reason: format!("the command ended with {exit}"),
            },
            fault => RunEnded {
                outcome: RunOutcome::Failed,
                reason: stderr.explain(fault.unwrap_or(format!("the command ended with {exit}"))),
            },
        };
        if is_voluntary && exit.success() && !acknowledge {
            self.credit_clean_exit(cause);
        }
        let history = self.judge(&how, history).await;
        self.end.how.get_or_init(|| how);
        history
    }

    /// A command that ends well has handled all of its input. If it ends before its input does, as
    /// `head` would, it may have read ahead, unless it read a single event.
    fn credit_clean_exit(&self, cause: Cause) {
        let mut window = self.window.borrow_mut();
        if cause == Cause::EndOfInput || window.in_doubt() == 1 {
            let read = window.read;
            window.handle(read);
        }
    }

    /// Sets aside an event that the command dies of every time, and prepares the next run.
    async fn judge(&self, how: &RunEnded, history: History) -> History {
        let History { unfinished, singles, mut blame } = history;
        let (handled, in_doubt, oldest) = {
            let window = self.window.borrow();
            (window.handled(), window.in_doubt(), window.oldest())
        };
        if how.outcome != RunOutcome::Succeeded && handled + in_doubt > 0 {
            self.context.monitor.counter(EXEC_FAILURES).increment();
        }
        if handled > 0 {
            blame.clear();
        }
        if let Some(suspect) = oldest.filter(|_| in_doubt > 0 && self.stop.borrow().is_none()) {
            blame.strike(&suspect);
            if in_doubt == 1 && blame.is_proven() {
                match self.context.set_aside(suspect, &how.reason).await {
                    Ok(()) => {
                        blame.set_aside();
                        self.window.borrow_mut().handle(handled + 1);
                    }
                    Err(error) => self.context.monitor.fault(error),
                }
            }
        }
        let window = self.window.borrow();
        History {
            unfinished: (window.oldest().or(unfinished))
                .filter(|_| window.handled() < window.delivered()),
            singles: window.repeats().max(singles.saturating_sub(window.handled())),
            blame,
        }
    }

    async fn stopping(&self) {
        let _ = self.stop.clone().wait_for(Option::is_some).await;
    }

    /// Resolves when a stop has given the command enough time to end by itself.
    async fn grace_over(&self) {
        self.stopping().await;
        let has_read_nothing = {
            let window = self.window.borrow();
            window.sent > 0 && window.touched == 0
        };
        if !has_read_nothing {
            sleep(self.grace(0.8)).await;
        }
    }

    /// `stopGrace`, or this `share` of the time until a stop's deadline if that is less.
    fn grace(&self, share: f64) -> Duration {
        let grace = self.settings.command.stop_grace.0;
        match self.stop.borrow().and_then(|stop| stop.deadline) {
            Some(deadline) => {
                grace.min(deadline.saturating_duration_since(Instant::now()).mul_f64(share))
            }
            None => grace,
        }
    }

    /// Resolves when the command has had events for `limit`, and finished none.
    async fn silence(&self, limit: Duration) {
        loop {
            let waited = self.window.borrow().waiting_since().map(|since| since.elapsed());
            match limit.checked_sub(waited.unwrap_or_default()) {
                Some(left) => sleep(left).await,
                None => return,
            }
        }
    }
}
