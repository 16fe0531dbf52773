//! A step that is a command: restarts it, and finds the event that it fails on.

mod answers;
mod run;

use std::sync::Arc;
use std::time::Duration;

use self::run::{Exchange, Fault, Run};
use super::StepHost;
use super::calls::{Attempt, Setback};
use crate::event::Batch;
use crate::lifecycle::Outage;
use crate::policy::Blame;
use crate::process::{Command, Signal};

/// What to run, and how.
pub(in crate::processor) struct CommandSpec {
    pub(in crate::processor) command: Command,
    /// The longest wait for one answer.
    pub(in crate::processor) timeout: Duration,
    pub(in crate::processor) stop_signal: Signal,
    pub(in crate::processor) stop_grace: Duration,
    pub(in crate::processor) logs_stderr: bool,
}

/// One copy of a step's command, through all its runs. A run begins when there are events for it.
pub(super) struct Worker {
    spec: Arc<CommandSpec>,
    host: StepHost,
    /// The step's place among the source's interceptors.
    number: usize,
    run: Option<Run>,
    /// The number of events to send one at a time, so that another failure points to one of them.
    singles: usize,
    blame: Blame,
    /// An event that was answered. If it fails too, the command is broken, and no event is to blame.
    known_good: Option<Batch>,
    /// Whether `known_good` failed last time. The suspect then has the next turn, since it may work.
    skips_check: bool,
    /// Lasts while the command answers only at the end of its input.
    unflushed: Option<Outage>,
}

impl Worker {
    pub(super) fn new(spec: Arc<CommandSpec>, host: StepHost, number: usize) -> Self {
        Self {
            spec,
            host,
            number,
            run: None,
            singles: 0,
            blame: Blame::default(),
            known_good: None,
            skips_check: false,
            unflushed: None,
        }
    }

    /// Has the command answer for the first events of `batch`, and if possible for all.
    pub(super) async fn call(&mut self, batch: &Batch) -> Attempt {
        let may_blame = match self.check_command().await {
            Ok(may_blame) => may_blame,
            Err(reason) => return Setback::Retry(reason, batch.len()).into(),
        };
        let mut events = batch.clone().split_to(if self.singles > 0 { 1 } else { usize::MAX });
        let is_alone = events.len() == 1;
        let Exchange { output, answered, fault } = self.exchange(&events).await;
        if answered > 0 {
            self.blame.clear();
            self.singles = self.singles.saturating_sub(answered);
            self.known_good = Some(events.split_to(answered).select(&[answered - 1]));
        }
        let setback = match fault {
            None => {
                if let Some(outage) = self.unflushed.take() {
                    outage.end();
                }
                None
            }
            Some(Fault::Unflushed(reason)) => {
                let Some(monitor) = &self.host.monitor else {
                    return Setback::Rejected(reason).into();
                };
                let fault = format!("interceptor {} is slow: {reason}", self.number);
                self.unflushed.get_or_insert_with(|| monitor.outage(fault));
                None
            }
            Some(Fault::BeforeReading(reason)) => Some(Setback::Retry(reason, batch.len())),
            Some(Fault::AfterReading(reason)) => {
                self.singles = self.singles.max(events.len());
                self.blame.strike(&events);
                if is_alone && may_blame && self.blame.is_proven() {
                    self.blame.set_aside();
                    self.singles = 0;
                    Some(Setback::Rejected(reason))
                } else {
                    Some(Setback::Retry(reason, batch.len()))
                }
            }
        };
        Attempt { output, passed: answered, setback }
    }

    /// Before an event's last chance, tries the command on one that has worked. Says whether a failure
    /// that follows may be blamed on the event.
    async fn check_command(&mut self) -> Result<bool, String> {
        let Some(known_good) = self.known_good.clone() else { return Ok(true) };
        if !self.blame.is_nearly_proven() || std::mem::take(&mut self.skips_check) {
            return Ok(false);
        }
        match self.exchange(&known_good).await.fault {
            None | Some(Fault::Unflushed(_)) => {
                self.blame.trust_command();
                Ok(true)
            }
            Some(Fault::BeforeReading(reason) | Fault::AfterReading(reason)) => {
                self.skips_check = true;
                Err(reason)
            }
        }
    }

    async fn exchange(&mut self, events: &Batch) -> Exchange {
        let run = match self.run.take().map_or_else(|| Run::start(&self.spec, &self.host), Ok) {
            Ok(run) => run,
            Err(error) => {
                let fault = Some(Fault::BeforeReading(error.to_string()));
                return Exchange { output: Batch::default(), answered: 0, fault };
            }
        };
        let (exchange, run) =
            run.exchange(events, self.spec.timeout, self.unflushed.is_some()).await;
        self.run = run;
        exchange
    }
}
