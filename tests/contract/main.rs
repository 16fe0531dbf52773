//! The contract of docs/architecture.md, under faults.

#![cfg(all(feature = "cli", feature = "http", feature = "tail"))]
#![allow(clippy::unwrap_used)]

mod doubles;
mod isolation;
mod memory;
mod model;
mod positions;
mod reloading;
mod rerouting;
mod stopping;
#[path = "../support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use flumix::{Agent, AgentBuilder, Batch, Config, Event};
use serde_json::Value;
use support::{Site, prefixed, wait_until};

/// What has not happened in this time counts as hung. It is several times the longest backoff.
const HANG_TIMEOUT: Duration = Duration::from_secs(30);

/// Short, since many of these stops and reloads have to wait for their deadline.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

/// Awaits `future`, and fails the test if it hangs.
async fn finishes<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(HANG_TIMEOUT, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

/// Waits until `condition` holds, and fails the test if it never does.
async fn until(what: &str, condition: impl FnMut() -> bool) {
    finishes(what, support::until(what, condition)).await;
}

/// The config of the agent `a`, from lines that leave out the agent's name.
fn config(lines: &str) -> Config {
    Config::from_properties(&prefixed("a.", lines)).unwrap()
}

/// An agent with the [`config`] of `lines`, which may name the [`doubles`]. Its state is in `site`.
fn builder(site: &Site, lines: &str) -> AgentBuilder {
    let builder = Agent::builder().types(doubles::types()).config(config(lines));
    builder.state_dir(site.path("state")).stop_timeout(STOP_TIMEOUT)
}

fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn batch(range: Range<usize>) -> Batch {
    numbers(range).into_iter().map(Event::new).collect()
}

fn lines(range: Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn distinct(bodies: Vec<String>) -> usize {
    HashSet::<String>::from_iter(bodies).len()
}

/// A counter of the binary that runs in `site`, or zero while the binary does not answer.
fn counter(site: &Site, component: &str, name: &str) -> u64 {
    let printed = site.run("status -f agent.conf --json").stdout;
    let status: Value = serde_json::from_str(&printed).unwrap_or_default();
    let mut components = status["components"].as_array().into_iter().flatten();
    let component = components.find(|it| it["name"] == component);
    component.and_then(|it| it["counters"][name].as_u64()).unwrap_or(0)
}

/// The port of a source of the binary that runs in `site`, once that source listens.
fn port_of(site: &Site, source: &str) -> u16 {
    let mut port = 0;
    wait_until("the source listens", || {
        port = counter(site, source, "port");
        port != 0
    });
    port.try_into().unwrap()
}
