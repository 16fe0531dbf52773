//! The running agent as its director works on it: starting, retiring and stopping components.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::components::Components;
use super::launcher::Launcher;
use super::leftovers;
use super::plan::Plan;
use super::stop::{Retirements, Schedule, end_threads};
use super::{AgentError, AgentStatus, ShutdownReport};
use crate::lifecycle::Subscribers;
use crate::storage::StateDir;

/// What a director shares with the agent's handles.
#[derive(Default)]
pub(super) struct Board {
    pub(super) components: RwLock<Components>,
    /// Set when the agent has stopped.
    pub(super) report: watch::Sender<Option<ShutdownReport>>,
}

impl Board {
    pub(super) fn status(&self) -> AgentStatus {
        let last = self.report.borrow().as_ref().map(|report| report.status.clone());
        last.unwrap_or_else(|| self.components.read().status())
    }
}

pub(super) struct Stage {
    pub(super) board: Arc<Board>,
    pub(super) subscribers: Subscribers,
    pub(super) stop_timeout: Duration,
    pub(super) retirements: Retirements,
    /// Held while components are added or taken away, since one that restarts is missing for a while.
    /// Its queue is fair, so the last plan is the one in force.
    pub(super) changing: tokio::sync::Mutex<()>,
    /// Gone once the stop has begun.
    launcher: Mutex<Option<Launcher>>,
    /// What retired components have delivered and dropped.
    pub(super) tally: Mutex<ShutdownReport>,
}

impl Stage {
    pub(super) fn new(launcher: Launcher, stop_timeout: Duration) -> Self {
        Self {
            board: Arc::default(),
            subscribers: launcher.subscribers.clone(),
            stop_timeout,
            retirements: Retirements::default(),
            changing: tokio::sync::Mutex::default(),
            launcher: Mutex::new(Some(launcher)),
            tally: Mutex::default(),
        }
    }

    /// Uses the launcher, unless the stop has begun.
    pub(super) fn with_launcher<T>(
        &self,
        work: impl FnOnce(&mut Launcher) -> Result<T, AgentError>,
    ) -> Result<T, AgentError> {
        work(self.launcher.lock().as_mut().ok_or(AgentError::Stopped)?)
    }

    /// Looks into the state folder, if there is one.
    pub(super) fn survey<T: Default>(&self, look: impl FnOnce(&StateDir, &Components) -> T) -> T {
        let launcher = self.launcher.lock();
        let state_dir = launcher.as_ref().and_then(|launcher| launcher.state_dir.as_ref());
        state_dir.map(|folder| look(folder, &self.board.components.read())).unwrap_or_default()
    }

    /// Starts the sinks of `plan` beside the running ones, whose channels are open.
    pub(super) fn start_sinks(&self, plan: &mut Plan) -> Result<(), AgentError> {
        let running = &self.board.components;
        for (name, part) in std::mem::take(&mut plan.sinks) {
            let sink =
                self.with_launcher(|launcher| launcher.start_sink(&name, part, &running.read()))?;
            running.write().sinks.insert(name, sink);
        }
        Ok(())
    }

    pub(super) fn start_sources(&self, plan: &mut Plan) -> Result<(), AgentError> {
        self.launcher.lock().iter_mut().for_each(|launcher| {
            launcher.succession.forget_ended(|name| plan.sources.contains_key(name))
        });
        let running = &self.board.components;
        for (name, part) in std::mem::take(&mut plan.sources) {
            let source =
                self.with_launcher(|launcher| launcher.start_source(&name, part, &running.read()))?;
            running.write().sources.insert(name, source);
        }
        Ok(())
    }

    pub(super) async fn shut_down(&self) {
        let Some(mut launcher) = self.launcher.lock().take() else { return };
        let schedule = Schedule::from_now(self.stop_timeout);
        // A copy, so that handles can still read the status meanwhile.
        let components = self.board.components.read().clone();
        let mut report = components.stop(schedule, &self.retirements).await;
        report.add(&self.tally.lock());
        let left = launcher.state_dir.iter().flat_map(|it| leftovers::find(it, &components));
        report.leftovers = left.map(|leftover| leftover.to_string()).collect();
        let cut_short =
            components.sinks.values().filter(|it| !it.stages && it.completion.is_outstanding());
        report
            .leftovers
            .extend(cut_short.map(|sink| format!("{} was not done with its events", sink.monitor)));
        drop(components);

        let components = std::mem::take(&mut *self.board.components.write());
        let seats = components.into_seats().chain(launcher.threads.take_shared()).collect();
        let state_dir = launcher.state_dir.take();
        end_threads(seats, launcher, schedule).await;
        drop(state_dir);
        self.board.report.send_replace(Some(report));
    }
}
