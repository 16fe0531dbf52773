//! Emptying an agent before it is taken away.

use std::time::Duration;

use actix::prelude::*;

use super::components::Components;
use super::leftovers;
use super::stage::Stage;
use super::stop::Schedule;
use super::{Agent, AgentError, Director};
use crate::lifecycle::{Change, ComponentKind};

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
            // They pass through their source, so it must stay until then.
            while stage.is_resending(ComponentKind::Source) {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            while stage.board.report.borrow().is_none() {
                // Each time anew, since a reload may have started more sources.
                let turn = stage.changing.lock().await;
                let running = stage.board.components.read().clone();
                running.channels.values().for_each(|(channel, _)| channel.stop_fetching());
                running.stop_sources(Schedule::from_now(stage.stop_timeout)).await;
                for source in running.sources.values() {
                    source.monitor.announce(Change::Stopped);
                }
                if stage.has_no_more_events(&running) && complete_sinks(&running) {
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
    fn is_resending(&self, kind: ComponentKind) -> bool {
        self.survey(|state_dir, running| leftovers::is_resending(state_dir, running, kind))
    }

    fn has_no_more_events(&self, running: &Components) -> bool {
        let mut shared = running.channels.values().filter(|(channel, _)| channel.is_shared());
        // Letters come first, since they leave their outbox only once they are in the channel.
        !self.is_resending(ComponentKind::Channel)
            && !self.retirements.are_under_way()
            && shared.all(|(channel, _)| channel.room().used().events == 0)
            && running.are_drained()
            && !self.is_resending(ComponentKind::Sink)
    }
}

/// Has the sinks hand on what they still hold, and says whether they have.
fn complete_sinks(running: &Components) -> bool {
    let outstanding =
        Vec::from_iter(running.sinks.values().filter(|it| it.completion.is_outstanding()));
    outstanding.iter().filter(|sink| sink.completion.want()).for_each(|sink| sink.runner.wake());
    outstanding.is_empty()
}
