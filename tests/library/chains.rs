//! Pipelines that are chained inside one agent.

use flumix::channel::Memory;
use flumix::config::Build;
use flumix::sink::{Forward, SinkOptions};
use flumix::source::{Input, Sequence};
use flumix::testkit::CollectingSink;
use flumix::{
    Agent, AgentBuilder, AgentError, Batch, BoxError, Config, Control, Event, Sink, Source,
};
use tokio::time::{sleep, timeout};

use crate::support::{Site, prefixed, wait_until};
use crate::{SECOND, numbers, start_paused};

/// Three small channels in a row. Their names sort against the flow.
fn chain(source: impl Build<Source>, sink: impl Sink) -> AgentBuilder {
    Agent::builder()
        .source("r", source, "z")
        .channel("z", Memory::new())
        .sink("to-y", Forward::to("y"), "z")
        .source("y", Input::new(), "y")
        .channel("y", Memory::new().capacity(50))
        .sink("to-x", Forward::to("x"), "y")
        .source("x", Input::new(), "x")
        .channel("x", Memory::new().capacity(50))
        .sink("k", sink, "x")
}

async fn send_numbers(agent: &Agent) {
    for part in numbers(0..1000).chunks(10) {
        let batch = Batch::from_iter(part.iter().cloned().map(Event::new));
        agent.sender("r").unwrap().send_batch(batch).await.unwrap();
    }
}

struct Slow(CollectingSink);

impl Sink for Slow {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        sleep(SECOND / 100).await;
        self.0.write(batch).await
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().batch_size(10)
    }
}

#[actix::test]
async fn a_stop_delivers_all_that_is_in_a_chain_even_if_it_is_paused() {
    let sink = CollectingSink::new();
    let agent = start_paused(chain(Input::new(), Slow(sink.clone()))).await;
    agent.control("x", Control::Pause).await.unwrap();
    send_numbers(&agent).await;
    let report = agent.shutdown().await;
    assert_eq!(report.to_string(), "1000 events delivered");
    assert_eq!(sink.bodies(), numbers(0..1000));
}

#[actix::test]
async fn a_drain_and_until_done_wait_for_the_end_of_a_chain() {
    let sink = CollectingSink::new();
    let agent = start_paused(chain(Sequence::up_to(1000), Slow(sink.clone()))).await;
    timeout(60 * SECOND, agent.until_done()).await.unwrap();
    assert_eq!(sink.bodies(), numbers(0..1000));

    agent.control("y", Control::Pause).await.unwrap();
    send_numbers(&agent).await;
    timeout(60 * SECOND, agent.drain()).await.unwrap().unwrap();
    assert_eq!(sink.bodies().len(), 2000);
    assert!(agent.sender("x").unwrap().send(Event::new("late")).await.is_err());
}

#[actix::test]
async fn an_event_is_safe_at_the_top_of_a_chain_only_when_it_is_at_the_bottom() {
    let sink = CollectingSink::new();
    sink.hold(true);
    let agent = start_paused(chain(Input::new(), sink.clone())).await;
    let sender = agent.sender("r").unwrap();
    let mut safe = Box::pin(sender.send_safe(Event::new("event")));
    assert!(timeout(60 * SECOND, &mut safe).await.is_err());
    sink.hold(false);
    safe.await.unwrap();
}

#[actix::test]
async fn a_stop_with_a_stalled_chain_keeps_each_event_once() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let start = || chain(Input::new(), sink.clone()).state_dir(folder.path()).start();
    sink.fail_next(usize::MAX);
    let agent = start().await.unwrap();
    send_numbers(&agent).await;
    let report = agent.shutdown().await;
    assert!(report.kept == 1000 && report.is_lossless(), "{report}");

    sink.fail_next(0);
    start().await.unwrap().drain().await.unwrap();
    assert_eq!(sink.bodies(), numbers(0..1000));
}

#[actix::test]
async fn a_running_chain_cannot_be_broken_or_made_a_cycle() {
    let agent = start_paused(chain(Input::new(), CollectingSink::new())).await;
    assert!(matches!(agent.remove_source("x").await, Err(AgentError::InUse { .. })));
    let cycle = agent.add_sink("back", Forward::to("y"), "x").await.unwrap_err().to_string();
    assert!(cycle.contains("cycle: the events come back to the channel `x`"), "{cycle}");
    agent.add_sink("shortcut", Forward::to("x"), "z").await.unwrap();
}

const CHAINED: &str = "
sources = r next
channels = c d
sinks = f k
sources.r.type = exec
sources.r.command = seq 0 99999
sources.r.channels = c
channels.c.type = memory
sinks.f.type = forward
sinks.f.channel = c
sinks.f.source = next
sources.next.type = input
sources.next.channels = d
channels.d.type = file
sinks.k.type = file_roll
sinks.k.channel = d
sinks.k.sink.directory = out
";

#[test]
fn a_config_with_a_cycle_or_without_the_input_is_refused() {
    let mistakes = [
        ("sources.next.channels = c d", "this forms a cycle"),
        ("sinks.k.deadLetterChannel = c", "this forms a cycle"),
        ("sinks.f.source = r", "there is no source `r` of the type `input`"),
    ];
    for (change, expected) in mistakes {
        let config = Config::from_properties(&prefixed("a.", &format!("{CHAINED}{change}")));
        let error = Agent::builder().config(config.unwrap()).check().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_binary_runs_a_chain_to_its_end() {
    let site = Site::new(&prefixed("a.", CHAINED));
    site.run_to_end().succeeded();
    assert!(site.lines() == numbers(0..100_000));
}

#[test]
fn a_chain_goes_on_when_a_reload_replaces_its_middle() {
    let site = Site::new(&prefixed("a.", CHAINED));
    site.write("out", "");
    let agent = site.spawn(&mut site.command("agent -f agent.conf --no-reload-conf"));
    agent.wait_for_log("sink k");
    let renamed = CHAINED.replace("next", "second") + "channels.d.dataDirs = data";
    site.write("agent.conf", prefixed("a.", &renamed));
    site.run("reload -f agent.conf").succeeded();
    std::fs::remove_file(site.path("out")).unwrap();
    wait_until("the last line is delivered", || site.output().ends_with(b"99999\n"));
    agent.stop().succeeded();
    assert!(site.lines() == numbers(0..100_000));
}
