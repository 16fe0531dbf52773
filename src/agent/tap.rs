//! Looking into a running agent.

use actix::prelude::*;

use super::{Agent, Director};
use crate::lifecycle::{ComponentKind, Tap};

impl Agent {
    /// Samples the events that reach a source's interceptors, that are put into a channel, or that a
    /// sink has written. Gives `None` if there is no such component.
    pub fn tap(&self, kind: ComponentKind, name: &str) -> Option<Tap> {
        let running = self.board().components.read();
        Some(match kind {
            ComponentKind::Source => running.sources.get(name)?.monitor.tap(),
            ComponentKind::Channel => running.channels.get(name)?.0.monitor().tap(),
            ComponentKind::Sink => running.sinks.get(name)?.monitor.tap(),
        })
    }

    /// Whether the agent's own thread answers, whatever the health of its components. If that thread
    /// is stuck, this does not resolve.
    pub async fn is_alive(&self) -> bool {
        self.director().send(Ping).await.is_ok()
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Ping;

impl Handler<Ping> for Director {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
