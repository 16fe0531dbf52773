//! Control by message, and lifecycle events.

use flumix::channel::Memory;
use flumix::lifecycle::LifecycleState;
use flumix::source::{Exec, Input};
use flumix::testkit::ScriptedSource;
use flumix::{
    AddSource, AgentError, Change, Control, ControlSource, Event, GetStatus, RemoveSource, Restart,
    RestartPolicy, Subscribe,
};
use tokio::time::{sleep, timeout};

use crate::support::{is_alive, until};
use crate::{Journal, SECOND, pipeline, start_paused};

#[actix::test]
async fn a_paused_source_is_neither_polled_nor_admitted() {
    let script = ScriptedSource::new().back_off().emit(["polled"]);
    let (builder, sink) = pipeline(script.clone(), Memory::new());
    let agent = start_paused(builder).await;
    sleep(SECOND / 2).await;
    let director = agent.director();
    director.send(ControlSource::new("r", Control::Pause)).await.unwrap().unwrap();
    let sender = agent.sender("r").unwrap();
    let mut sent = Box::pin(sender.send(Event::new("sent")));
    assert!(timeout(60 * SECOND, &mut sent).await.is_err());
    assert!(director.send(GetStatus).await.unwrap().source("r").unwrap().paused);
    assert_eq!((script.polls().len(), sink.events().len()), (1, 0));

    agent.control("r", Control::Resume).await.unwrap();
    sent.await.unwrap();
    agent.until_done().await;
    assert_eq!(sink.bodies(), ["sent", "polled"]);
}

#[actix::test]
async fn a_pollable_source_that_has_ended_can_be_restarted() {
    let script = ScriptedSource::new();
    let (builder, sink) = pipeline(script.clone(), Memory::new());
    let agent = start_paused(builder).await;
    agent.until_done().await;
    let _ = script.emit(["again"]);
    agent.control("r", Control::Restart).await.unwrap();
    sink.wait_for(1).await;
    assert_eq!(agent.status().source("r").unwrap().run, 2);
}

#[actix::test]
async fn each_run_is_announced_and_drained_after_its_last_line() {
    let journal = Journal::default();
    let policy =
        RestartPolicy::new(Restart::OnFailure).throttle(3600 * SECOND).limit(1, 7200 * SECOND);
    let source = Exec::shell("printf last; echo oops >&2; exit 7").restart(policy);
    let (builder, sink) = pipeline(source.run_header("run").stderr_events(true), Memory::new());
    sink.hold(true);
    let agent = builder.subscribe(journal.recipient()).start().await.unwrap();
    until("it waits to restart", || journal.pauses("r") == [3600 * SECOND]).await;
    agent.control("r", Control::Wake).await.unwrap();
    until("it gives up", || journal.of("r").contains(&(2, Change::GaveUp))).await;
    let exit = agent.status().source("r").unwrap().last_exit.unwrap();
    assert_eq!(exit.code(), Some(7));
    let expected = [
        (1, Change::Started),
        (1, Change::Exited(exit)),
        (1, Change::Restarting(3600 * SECOND)),
        (2, Change::Started),
        (2, Change::Exited(exit)),
        (2, Change::GaveUp),
    ];
    assert_eq!(journal.of("r"), expected);

    sink.hold(false);
    for run in [1, 2] {
        until("the run is drained", || journal.of("r").contains(&(run, Change::Drained(exit))))
            .await;
        let of_run = |body| Event::new(body).with_header("run", run.to_string());
        assert!(sink.events().contains(&of_run("last")));
        assert!(sink.events().contains(&of_run("oops").with_header("stream", "stderr")));
    }
}

#[actix::test]
async fn a_restart_ends_the_command_before_the_next_begins() {
    let (builder, sink) = pipeline(Exec::shell("echo $$; exec sleep 600"), Memory::new());
    let agent = builder.start().await.unwrap();
    sink.wait_for(1).await;
    agent.control("r", Control::Restart).await.unwrap();
    sink.wait_for(2).await;
    assert_eq!(
        Vec::from_iter(sink.bodies().iter().map(|pid| is_alive(pid.parse().unwrap()))),
        [false, true]
    );
    let status = agent.status();
    assert_eq!(status.source("r").map(|it| (it.run, it.state)), Some((2, LifecycleState::Start)));
}

#[actix::test]
async fn sources_come_and_go_while_the_agent_runs() {
    let (builder, sink) = pipeline(Input::new(), Memory::new());
    let (agent, journal) = (builder.start().await.unwrap(), Journal::default());
    let tenant = || Exec::shell("trap 'echo bye $T; exit' TERM; echo hi $T; sleep 600 & wait");
    let director = agent.director();
    director.send(Subscribe(journal.recipient())).await.unwrap();
    director.send(AddSource::new("acme", tenant().env("T", "acme"), "c")).await.unwrap().unwrap();
    sink.wait_for(1).await;
    agent.add_source("zeta", tenant().env("T", "zeta"), "c").await.unwrap();
    sink.wait_for(2).await;

    let taken = agent.add_source("acme", tenant(), "c").await.unwrap_err().to_string();
    let unwired = agent.add_source("other", tenant(), "d").await.unwrap_err().to_string();
    assert!(taken.contains("already a source called `acme`") && unwired.contains("no channel `d`"));
    director.send(RemoveSource("acme".to_owned())).await.unwrap().unwrap();
    assert!(matches!(agent.remove_source("acme").await, Err(AgentError::UnknownSource(_))));
    assert!(agent.status().source("acme").is_none());
    until("the stop is announced", || journal.of("acme").contains(&(1, Change::Stopped))).await;

    assert_eq!(agent.shutdown().await.delivered, 4);
    assert_eq!(sink.bodies(), ["hi acme", "hi zeta", "bye acme", "bye zeta"]);
    assert!(matches!(agent.add_source("late", tenant(), "c").await, Err(AgentError::Stopped)));
}
