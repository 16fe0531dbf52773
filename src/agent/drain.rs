//! Emptying an agent before it is taken away.

use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;

use super::stop::Schedule;
use super::{Agent, AgentError, Director};
use crate::lifecycle::Change;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Agent {
    /// Stops every source, and resolves when the sinks have emptied their channels, however long
    /// that takes. Follow it with [`shutdown`](Self::shutdown), which saves the sources' positions.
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
        let (board, timeout) = (self.0.board.clone(), self.0.stop_timeout);
        Box::pin(async move {
            while board.report.borrow().is_none() {
                // Each time anew, since a reload may have started more.
                let sources = Vec::from_iter(board.components.read().sources.values().cloned());
                let stops = sources.into_iter().map(async |source| {
                    source.stop(Schedule::from_now(timeout)).await;
                    source.monitor.announce(Change::Stopped);
                });
                join_all(stops).await;
                if board.components.read().are_drained() {
                    return Ok(());
                }
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
            Err(AgentError::Stopped)
        })
    }
}
