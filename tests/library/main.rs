//! flumix as a library, from outside the crate.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

mod actor_sinks;
mod batches;
mod building;
mod chains;
mod channel_check;
mod channels;
mod commands;
mod control;
mod ids;
mod membership;
mod receipts;
mod reloading;
mod runners;
mod sending;
mod sinks;
mod source_runs;
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod testkit;
mod wiring;

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::config::Build;
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, Change, LifecycleEvent, Source};
use parking_lot::Mutex;

const SECOND: Duration = Duration::from_secs(1);

/// Source `r` through channel `c` into the collecting sink `k`.
fn pipeline(source: impl Build<Source>, channel: Memory) -> (AgentBuilder, CollectingSink) {
    let sink = CollectingSink::new();
    let builder = Agent::builder().source("r", source, "c").channel("c", channel);
    (builder.sink("k", sink.clone(), "c"), sink)
}

/// Starts an agent whose time passes only while everything waits.
async fn start_paused(builder: AgentBuilder) -> Agent {
    tokio::time::pause();
    builder.start_here().await.unwrap()
}

fn counter(agent: &Agent, component: &str, name: &str) -> u64 {
    let status = agent.status();
    status.components.iter().find(|it| it.name == component).unwrap().counter(name)
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// An actor that keeps the lifecycle events that it is sent.
#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<LifecycleEvent>>>);

impl Journal {
    fn recipient(&self) -> Recipient<LifecycleEvent> {
        self.clone().start().recipient()
    }

    /// The run and the change of each event about `component`.
    fn of(&self, component: &str) -> Vec<(u64, Change)> {
        let events = self.0.lock();
        let events = events.iter().filter(|event| &*event.name == component);
        events.map(|event| (event.run, event.change.clone())).collect()
    }

    fn pauses(&self, component: &str) -> Vec<Duration> {
        let pause =
            |(_, change)| if let Change::Restarting(pause) = change { Some(pause) } else { None };
        self.of(component).into_iter().filter_map(pause).collect()
    }
}

impl Actor for Journal {
    type Context = Context<Self>;
}

impl Handler<LifecycleEvent> for Journal {
    type Result = ();

    fn handle(&mut self, event: LifecycleEvent, _: &mut Context<Self>) {
        self.0.lock().push(event);
    }
}
