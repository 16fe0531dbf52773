//! What an agent does to the process around it. It is one test, so that the process is its own.

#![cfg(all(feature = "cli", feature = "tracing-layer"))]

mod support;

use std::fs;

use flumix::channel::Memory;
use flumix::source::{Exec, Input};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, BoxError, LogPipe, Sink};
use futures::executor::block_on;
use support::{is_alive, wait_until};
use tracing_subscriber::prelude::*;

#[test]
fn an_agent_is_a_good_guest() -> Result<(), BoxError> {
    two_agents_leave_nothing_behind()?;
    the_hosts_logs_flow_without_feedback()
}

fn two_agents_leave_nothing_behind() -> Result<(), BoxError> {
    let count = |what| fs::read_dir(format!("/proc/self/{what}")).map_or(0, Iterator::count);
    // The low bits are the standard signals. Higher ones are the C library's own.
    let handlers = || {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        status
            .lines()
            .find(|line| line.starts_with("SigCgt"))
            .map(|line| line[line.len() - 7..].to_owned())
    };
    let (threads, before) = (count("task"), handlers());
    let sink = CollectingSink::new();
    let start = || {
        let builder = Agent::builder().source("r", Exec::shell("echo $$; exec sleep 600"), "c");
        block_on(builder.channel("c", Memory::new()).sink("k", sink.clone(), "c").start())
    };
    let agents = [start()?, start()?];
    block_on(sink.wait_for(2));
    let descriptors = count("fd");
    assert_eq!(handlers(), before);
    assert!(!tracing::dispatcher::has_been_set());

    drop(agents);
    wait_until("the threads are gone", || count("task") == threads);
    assert!(!sink.bodies().iter().flat_map(|pid| pid.parse()).any(is_alive));
    assert!(count("fd") < descriptors / 2);
    assert!(
        rustix::process::wait(rustix::process::WaitOptions::NOHANG).is_err(),
        "a child is left"
    );
    Ok(())
}

/// Logs for each batch that it writes.
struct Chatty(CollectingSink);

impl Sink for Chatty {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        tracing::info!("writing");
        self.0.write(batch).await
    }
}

fn the_hosts_logs_flow_without_feedback() -> Result<(), BoxError> {
    let (pipe, sink) = (LogPipe::new(), CollectingSink::new());
    tracing_subscriber::registry().with(pipe.layer()).init();
    tracing::warn!(early = true, "before the agent");
    let builder =
        Agent::builder().source("logs", Input::new(), "c").channel("c", Memory::new().capacity(1));
    let agent = block_on(builder.sink("k", Chatty(sink.clone()), "c").start())?;
    pipe.connect(agent.sender("logs")?);
    tracing::info_span!("request", id = 7).in_scope(|| tracing::info!("inside"));
    block_on(sink.wait_for(2));

    sink.hold(true);
    let padding = "x".repeat(10_000);
    (0..2000).for_each(|_| tracing::info!(padding));
    sink.hold(false);
    let report = block_on(agent.shutdown());
    assert!(report.dropped > 0);
    assert_eq!(report.delivered + report.dropped, 2002);

    let events = sink.events();
    assert_eq!(
        (events[0].header("level"), events[0].header("target")),
        (Some("WARN"), Some("host"))
    );
    assert_eq!(events[0].parse_json::<serde_json::Value>()?["early"], true);
    assert_eq!(events[1].parse_json::<serde_json::Value>()?["span"]["id"], 7);
    Ok(())
}
