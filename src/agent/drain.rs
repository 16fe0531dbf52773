//! Emptying an agent before it is taken away.

use std::collections::HashSet;
use std::time::Duration;

use actix::prelude::*;

use super::components::{Components, Running};
use super::stage::Stage;
use super::stop::Schedule;
use super::{Agent, AgentError, Director};
use crate::dead_letter;
use crate::lifecycle::{Change, ComponentKind, LifecycleState};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

impl Agent {
    /// Stops every source, and resolves when all is delivered, however long that takes: the channels
    /// are empty, dead letters that were to be sent again are, staged files are uploaded, and the
    /// commands of `exec` sinks have ended. Follow it with [`shutdown`](Self::shutdown), which saves
    /// the sources' positions.
    pub async fn drain(&self) -> Result<(), AgentError> {
        self.director().send(Drain).await?
    }
}

#[derive(Message)]
#[rtype(result = "Result<(), AgentError>")]
struct Drain;

impl Handler<Drain> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        let stage = self.stage.clone();
        Box::pin(async move {
            let mut stopped = HashSet::new();
            while stage.board.report.borrow().is_none() {
                // Each time anew, since a reload may have started more sources.
                let turn = stage.changing.lock().await;
                let running = stage.board.components.read().clone();
                running.channels.values().for_each(|(channel, _)| channel.stop_fetching());
                let all_have_stopped = stage.stop_sources_for_drain(&running, &mut stopped).await;
                if all_have_stopped
                    && stage.has_no_more_events(&running)
                    && complete_sinks(&running)
                {
                    return Ok(());
                }
                drop((turn, running));
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            Err(AgentError::Stopped)
        })
    }
}

impl Stage {
    fn is_resending(&self, kind: ComponentKind, name: &str) -> bool {
        self.survey(|state_dir, _| dead_letter::is_resending(&state_dir.component(kind, name)))
    }

    /// Stops all but those whose dead letters still pass through them, and says whether that is all.
    async fn stop_sources_for_drain(
        &self,
        running: &Components,
        stopped: &mut HashSet<String>,
    ) -> bool {
        let served: HashSet<_> = running.sinks.values().flat_map(Running::uses).collect();
        let mut due = Components { sources: running.sources.clone(), ..Components::default() };
        due.sources.retain(|name, source| {
            let can_deliver = source.uses().all(|channel| served.contains(channel));
            stopped.contains(name)
                || !can_deliver
                || !self.is_resending(ComponentKind::Source, name)
        });
        due.stop_sources(Schedule::from_now(self.stop_timeout)).await;
        for (name, source) in &due.sources {
            source.monitor.announce(Change::Stopped);
            stopped.insert(name.clone());
        }
        due.sources.len() == running.sources.len()
    }

    fn has_no_more_events(&self, running: &Components) -> bool {
        let mut shared = running.channels.iter().filter(|(_, (channel, _))| channel.is_shared());
        let mut sinks =
            running.sinks.iter().filter(|(_, it)| it.monitor.state() != LifecycleState::Error);
        !self.retirements.are_under_way()
            && shared.all(|(name, (channel, _))| {
                !self.is_resending(ComponentKind::Channel, name)
                    && channel.room().used().events == 0
            })
            && running.are_drained()
            && !sinks.any(|(name, _)| self.is_resending(ComponentKind::Sink, name))
    }
}

/// Has the sinks hand on what they still hold, and says whether they have.
fn complete_sinks(running: &Components) -> bool {
    let outstanding =
        Vec::from_iter(running.sinks.values().filter(|it| it.completion.is_outstanding()));
    outstanding.iter().filter(|sink| sink.completion.want()).for_each(|sink| sink.runner.wake());
    outstanding.is_empty()
}
