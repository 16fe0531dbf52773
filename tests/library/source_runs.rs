//! Actors and polled sources under a restart policy of their own, and on the host's arbiter.

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::lifecycle::LifecycleState;
use flumix::source::SourceContext;
use flumix::testkit::ScriptedSource;
use flumix::{Event, Restart, RestartPolicy, Source};

use crate::{Journal, SECOND, pipeline, start_paused};

/// Sends its number, and then fails if that is below two, or else stops.
struct Connection(u32, SourceContext);

impl Actor for Connection {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.1.sender().do_send(Event::new(self.0.to_string()));
        if self.0 < 2 { self.1.fail("connection reset") } else { ctx.stop() }
    }
}

fn connections() -> Source {
    let mut numbers = 0..;
    Source::actor(move |context, _| Connection(numbers.next().unwrap(), context))
}

#[actix::test]
async fn by_default_an_actor_is_restarted_after_a_failure_and_ends_when_it_stops() {
    let (journal, (builder, sink)) = (Journal::default(), pipeline(connections(), Memory::new()));
    let agent = start_paused(builder.subscribe(journal.recipient())).await;
    assert!(agent.finished("r").await.unwrap().is_delivered);
    assert_eq!(sink.bodies(), ["0", "1", "2"]);
    assert_eq!(journal.pauses("r"), [SECOND, 2 * SECOND]);
    let status = agent.status().source("r").unwrap().clone();
    assert_eq!(
        (status.fault, status.last_error.unwrap().message),
        (None, "connection reset".into())
    );
}

#[actix::test]
async fn an_actor_that_stops_is_restarted_by_its_policy_up_to_the_limit() {
    let policy = RestartPolicy::new(Restart::Always).throttle(SECOND).limit(4, 60 * SECOND);
    let (builder, sink) = pipeline(connections().restart(policy), Memory::new());
    let agent = start_paused(builder).await;
    agent.finished("r").await.unwrap();
    assert_eq!(sink.bodies(), ["0", "1", "2", "3", "4"]);
    assert_eq!(agent.status().source("r").unwrap().state, LifecycleState::Error);
}

#[actix::test]
async fn a_polled_sources_errors_follow_its_policy_and_its_idle_polls_its_backoff() {
    let script = ScriptedSource::new().fail("503").fail("503").fail("503").back_off().emit(["up"]);
    let policy =
        RestartPolicy::new(Restart::OnFailure).throttle(10 * SECOND).exponential(3.0, 60 * SECOND);
    let (builder, sink) = pipeline(Source::pollable(script.clone()).restart(policy), Memory::new());
    start_paused(builder).await.finished("r").await.unwrap();
    let pauses = Vec::from_iter(script.polls().windows(2).map(|it| (it[1] - it[0]).as_secs()));
    assert_eq!(pauses, [10, 30, 60, 1, 0]);
    assert_eq!(sink.bodies(), ["up"]);
}

#[derive(Default)]
struct Directory;

impl Actor for Directory {
    type Context = Context<Self>;
}

impl Supervised for Directory {}

impl SystemService for Directory {}

/// Says whether the service that it finds is this one.
struct Client(Addr<Directory>, SourceContext);

impl Actor for Client {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.1.sender().do_send(Event::new((Directory::from_registry() == self.0).to_string()));
    }
}

#[actix::test]
async fn an_actor_on_the_hosts_arbiter_finds_the_hosts_services() {
    let client = || {
        let hosts = Directory::from_registry();
        Source::actor(move |context, _| Client(hosts.clone(), context))
    };
    for (source, finds_it) in
        [(client(), "false"), (client().on_arbiter(Arbiter::current()), "true")]
    {
        let (builder, sink) = pipeline(source, Memory::new());
        let agent = builder.start().await.unwrap();
        sink.wait_for(1).await;
        assert_eq!(sink.bodies(), [finds_it]);
        assert!(agent.shutdown().await.leftovers.is_empty());
    }
}

#[actix::test]
async fn a_source_gives_up_when_its_arbiter_stops() {
    let arbiter = Arbiter::new();
    let source = Source::actor(|context, _| Client(Directory::from_registry(), context));
    let (builder, sink) = pipeline(source.on_arbiter(arbiter.handle()), Memory::new());
    let agent = builder.start().await.unwrap();
    sink.wait_for(1).await;
    arbiter.stop();
    agent.finished("r").await.unwrap();
    assert_eq!(agent.status().source("r").unwrap().state, LifecycleState::Error);
}
