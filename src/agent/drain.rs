//! Emptying an agent before it is taken away.

use std::time::Duration;

use actix::prelude::*;

use super::stop::Schedule;
use super::{Agent, AgentError, Director};
use crate::lifecycle::Change;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Agent {
    /// Stops every source, and resolves when the sinks have emptied their channels and uploaded
    /// what they stage, however long that takes. Follow it with [`shutdown`](Self::shutdown), which saves the sources' positions.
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
            while stage.board.report.borrow().is_none() {
                // Each time anew, since a reload may have started more sources.
                let turn = stage.changing.lock().await;
                let running = stage.board.components.read().clone();
                running.stop_sources(Schedule::from_now(stage.stop_timeout)).await;
                for source in running.sources.values() {
                    source.monitor.announce(Change::Stopped);
                }
                if running.complete_delivery() && !stage.retirements.are_under_way() {
                    return Ok(());
                }
                drop((turn, running));
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            Err(AgentError::Stopped)
        })
    }
}
