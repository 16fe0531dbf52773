//! What an agent does to the process around it. It is one test, so that the process is its own.

#![cfg(all(feature = "cli", feature = "tracing-layer"))]

mod support;

use std::fs;

use flumix::channel::Memory;
use flumix::interceptor::Step;
use flumix::source::{Exec, Input};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, BoxError, Event, LogPipe, Route, Sink};
use futures::executor::block_on;
use parking_lot::Mutex;
use support::{is_alive, wait_until};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[test]
fn an_agent_is_a_good_guest() -> Result<(), BoxError> {
    two_agents_leave_nothing_behind()?;
    the_hosts_logs_flow_without_feedback()?;
    every_log_line_is_inside_the_hosts_span()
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
    tracing_subscriber::registry().with(pipe.layer()).with(SpanRecorder).init();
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

/// The thread of each log line, and the name of its outermost span.
static LOGGED: Mutex<Vec<(String, Option<&str>)>> = Mutex::new(Vec::new());

struct SpanRecorder;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanRecorder {
    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let root = context.event_scope(event).and_then(Iterator::last).map(|span| span.name());
        LOGGED.lock().push((std::thread::current().name().unwrap_or("").to_owned(), root));
    }
}

fn every_log_line_is_inside_the_hosts_span() -> Result<(), BoxError> {
    LOGGED.lock().clear();
    let route = Route::to(["c"]).intercept(|_: &mut Batch| tracing::info!("on a worker"));
    let route = route.intercept(Step::each(async |event: Event| {
        tracing::info!("in a step");
        Ok(event)
    }));
    let builder = Agent::builder().span(tracing::info_span!("tenant"));
    let builder = builder.source("r", Input::new(), route).channel("c", Memory::new());
    let agent = block_on(builder.sink("k", Chatty(CollectingSink::new()), "c").start())?;
    let sender = agent.sender("r")?;
    block_on(sender.send(Event::new("one")))?;
    let metrics = block_on(agent.shutdown()).status.to_prometheus();
    assert!(metrics.contains("flumix_source_event_accepted_total{name=\"r\""), "{metrics}");
    // The drop is logged on this thread.
    sender.do_send(Event::new("too late"));

    let logged = LOGGED.lock();
    assert!(logged.iter().all(|(_, root)| *root == Some("tenant")), "{logged:?}");
    let here = std::thread::current();
    for thread in ["flumix-worker", "flumix-sources", "flumix-sink", here.name().unwrap_or("")] {
        assert!(logged.iter().any(|(name, _)| name == thread), "{thread}: {logged:?}");
    }
    Ok(())
}
