//! Channels, sinks and sources that come and go, and the last event about a source.

use flumix::channel::{File, Memory};
use flumix::lifecycle::{ComponentKind, Exit, Finish};
use flumix::process::Signal;
use flumix::sink::Failover;
use flumix::source::{Exec, Input, Sequence};
use flumix::testkit::{CollectingSink, ScriptedSource};
use flumix::{Agent, AgentError, Change, Event, Restart, RestartPolicy};
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use crate::support::until;
use crate::{Journal, SECOND, numbers, pipeline, start_paused};

const DELIVERED: Finish = Finish { exit: None, is_delivered: true };

async fn add_tenant(agent: &Agent, name: &str, sink: &CollectingSink) {
    agent.add_channel(name, Memory::new().capacity(10)).await.unwrap();
    agent.add_sink(name, sink.clone(), name).await.unwrap();
    agent.add_source(name, Exec::shell("seq 0 99999"), name).await.unwrap();
}

#[actix::test]
async fn a_stalled_tenant_holds_up_no_other() {
    let agent = pipeline(Input::new(), Memory::new()).0.start().await.unwrap();
    let (stalled, healthy) = (CollectingSink::new(), CollectingSink::new());
    stalled.hold(true);
    add_tenant(&agent, "stalled", &stalled).await;
    add_tenant(&agent, "healthy", &healthy).await;
    assert!(agent.finished("healthy").await.unwrap().is_delivered);
    assert!(healthy.bodies() == numbers(0..100_000));

    assert_eq!(agent.remove_source("healthy").await.unwrap(), Some(Exit::from_code(0)));
    agent.remove_sink("healthy").await.unwrap();
    assert_eq!(agent.remove_channel("healthy").await.unwrap().undelivered, 0);
    assert_eq!(agent.status().components.len(), 6);

    assert!(agent.finished("stalled").now_or_never().is_none());
    stalled.hold(false);
    assert!(agent.finished("stalled").await.unwrap().is_delivered);
    assert_eq!(agent.shutdown().await.delivered, 200_000);
}

#[actix::test]
async fn a_name_that_is_taken_unknown_or_in_use_is_an_error_to_match_on() {
    let builder = pipeline(Input::new(), Memory::new()).0.sink("spare", CollectingSink::new(), "c");
    let agent = builder.sink_group("g", Failover::new(), ["k", "spare"]).start().await.unwrap();
    let taken = [
        (ComponentKind::Source, agent.add_source("r", Input::new(), "c").await),
        (ComponentKind::Channel, agent.add_channel("c", Memory::new()).await),
        (ComponentKind::Sink, agent.add_sink("k", CollectingSink::new(), "c").await),
    ];
    for (expected, outcome) in taken {
        assert!(matches!(outcome, Err(AgentError::DuplicateName { kind, .. }) if kind == expected));
    }
    let unwired = agent.add_sink("other", CollectingSink::new(), "d").await.unwrap_err();
    assert!(unwired.to_string().contains("no channel `d`"), "{unwired}");
    assert!(matches!(agent.remove_sink("d").await, Err(AgentError::UnknownSink(_))));
    assert!(matches!(agent.remove_channel("d").await, Err(AgentError::UnknownChannel(_))));
    assert!(matches!(agent.remove_sink("k").await, Err(AgentError::InUse { .. })));
    let in_use = agent.remove_channel("c").await.unwrap_err();
    assert_eq!(in_use.to_string(), "channel c cannot be removed, since source r needs it");
}

#[actix::test]
async fn a_removed_channel_keeps_its_backlog_for_the_next_of_its_name() {
    let (folder, journal) = (tempfile::tempdir().unwrap(), Journal::default());
    let builder =
        Agent::builder().source("r", Sequence::up_to(50), "c").channel("c", Memory::new());
    let agent = builder.state_dir(folder.path()).subscribe(journal.recipient()).start().await;
    let agent = agent.unwrap();
    until("the source ends", || journal.of("r").contains(&(1, Change::Stopped))).await;
    let finished = agent.finished("r");
    agent.remove_source("r").await.unwrap();
    assert_eq!(agent.remove_channel("c").await.unwrap().kept, 50);
    assert!(!finished.await.unwrap().is_delivered);

    let sink = CollectingSink::new();
    agent.add_channel("c", Memory::new()).await.unwrap();
    agent.add_sink("k", sink.clone(), "c").await.unwrap();
    agent.remove_sink("k").await.unwrap();
    assert_eq!(sink.bodies(), numbers(0..50));
}

#[actix::test]
async fn a_removed_command_gets_its_whole_grace_period() {
    let slow = "trap 'sleep 2; echo tidied; exit 3' TERM; echo ready; while :; do sleep 0.1; done";
    let (builder, sink) =
        pipeline(Exec::shell(slow).stop_with(Signal::Term, 30 * SECOND), Memory::new());
    let agent = builder.stop_timeout(SECOND).start().await.unwrap();
    sink.wait_for(1).await;
    assert_eq!(agent.remove_source("r").await.unwrap(), Some(Exit::from_code(3)));
    sink.wait_for(2).await;
    assert_eq!(sink.bodies(), ["ready", "tidied"]);
}

#[actix::test]
async fn a_command_is_finished_last_and_only_when_a_file_channel_has_delivered_its_lines() {
    let (folder, journal, sink) =
        (tempfile::tempdir().unwrap(), Journal::default(), CollectingSink::new());
    sink.hold(true);
    let builder = (Agent::builder().subscribe(journal.recipient()))
        .source("r", Exec::shell("echo last; exit 7"), "c")
        .channel("c", File::new(folder.path()))
        .sink("k", sink.clone(), "c");
    let (agent, exit) = (builder.start().await.unwrap(), Exit::from_code(7));
    until("the line is safe", || journal.of("r").contains(&(1, Change::Drained(exit)))).await;
    assert!(timeout(SECOND / 5, agent.finished("r")).await.is_err());

    sink.hold(false);
    let finish = Finish { exit: Some(exit), is_delivered: true };
    assert_eq!(agent.finished("r").await.unwrap(), finish);
    assert_eq!(sink.bodies(), ["last"]);
    agent.shutdown().await;
    until("the sink's stop is announced", || journal.of("k").contains(&(1, Change::Stopped))).await;
    assert_eq!(journal.of("r").last(), Some(&(1, Change::Finished(finish))));
}

#[actix::test]
async fn a_source_is_not_finished_while_one_of_two_sinks_holds_its_event() {
    let (builder, holding) = pipeline(ScriptedSource::new().emit(["held"]), Memory::new());
    holding.hold(true);
    let agent = start_paused(builder.source("other", Input::new(), "c")).await;
    sleep(SECOND).await;
    agent.add_sink("second", CollectingSink::new(), "c").await.unwrap();
    for _ in 0..3 {
        agent.sender("other").unwrap().send_safe(Event::new("later")).await.unwrap();
    }
    assert!(timeout(60 * SECOND, agent.finished("r")).await.is_err());
    holding.hold(false);
    assert_eq!(agent.finished("r").await.unwrap(), DELIVERED);
}

#[actix::test]
async fn a_stop_finishes_each_source_and_says_whether_its_events_were_delivered() {
    let (stuck, journal) = (CollectingSink::new(), Journal::default());
    stuck.hold(true);
    let builder = (pipeline(Input::new(), Memory::new()).0.subscribe(journal.recipient()))
        .source("unlucky", Input::new(), "d")
        .channel("d", Memory::new())
        .sink("stuck", stuck, "d");
    let agent = builder.stop_timeout(2 * SECOND).start().await.unwrap();
    for source in ["r", "unlucky"] {
        agent.sender(source).unwrap().send(Event::new("event")).await.unwrap();
    }
    agent.shutdown().await;
    for (source, is_delivered) in [("r", true), ("unlucky", false)] {
        let last = (1, Change::Finished(Finish { exit: None, is_delivered }));
        until("the source is finished", || journal.of(source).last() == Some(&last)).await;
    }
}

#[actix::test]
async fn a_drain_fails_if_events_are_left_for_a_sink_that_has_given_up() {
    let sink =
        flumix::sink::Exec::new(["/no/such/program"]).restart(RestartPolicy::new(Restart::Never));
    let builder = Agent::builder().source("r", Sequence::up_to(5), "c").channel("c", Memory::new());
    let agent = builder.sink("k", sink, "c").start().await.unwrap();
    agent.until_done().await;
    assert!(matches!(agent.drain().await, Err(AgentError::SinkGaveUp(name)) if name == "k"));
}
