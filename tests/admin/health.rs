//! Health, ages and taps, through the library.

use std::time::Duration;

use flumix::lifecycle::{ComponentKind, Health};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Event, channel::Memory, source::Input};
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use crate::support::until;

async fn start(capacity: u32) -> (Agent, CollectingSink) {
    tokio::time::pause();
    let (sink, channel) = (CollectingSink::new(), Memory::new().capacity(capacity));
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", channel);
    (builder.sink("k", sink.clone(), "c").start_here().await.unwrap(), sink)
}

fn healths(agent: &Agent) -> Vec<Health> {
    agent.status().components.iter().map(|component| component.health).collect()
}

#[actix::test]
async fn a_hung_sink_holds_up_its_channel_and_source_and_the_agent_stays_alive() {
    let (agent, sink) = start(2).await;
    let sender = agent.sender("r").unwrap();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(healths(&agent), [Health::Ok; 3]);

    sink.hold(true);
    sender.send(Event::new("first")).await.unwrap();
    sleep(Duration::from_secs(4)).await;
    assert_eq!(healths(&agent), [Health::Ok, Health::Ok, Health::Stalled]);
    assert_eq!(agent.status().unready().count(), 0);

    actix::spawn(async move {
        for _ in 0..5 {
            sender.send(Event::new("more")).await.unwrap();
        }
    });
    sleep(Duration::from_secs(4)).await;
    assert_eq!(healths(&agent), [Health::Blocked, Health::Full, Health::Stalled]);
    let age = agent.status().channel("c").unwrap().counter("oldestEventAge.ms");
    assert!((8000..8100).contains(&age), "{age}");
    assert_eq!(agent.status().unready().count(), 2);
    assert!(agent.is_alive().await);

    sink.hold(false);
    until("all is delivered", || agent.status().sink("k").unwrap().events() == 6).await;
    assert_eq!(healths(&agent), [Health::Ok; 3]);
    assert_eq!(agent.status().channel("c").unwrap().counter("oldestEventAge.ms"), 0);
}

#[actix::test]
async fn the_last_error_outlasts_the_fault() {
    let (agent, sink) = start(2).await;
    sink.fail_next(1);
    agent.sender("r").unwrap().send_safe(Event::new("one")).await.unwrap();
    until("the sink recovers", || healths(&agent) == [Health::Ok; 3]).await;
    assert!(agent.status().sink("k").unwrap().last_error.is_some());
}

#[actix::test]
async fn taps_that_nobody_reads_keep_a_few_events_and_hold_nothing_up() {
    let (agent, sink) = start(100).await;
    let places =
        [(ComponentKind::Source, "r"), (ComponentKind::Channel, "c"), (ComponentKind::Sink, "k")];
    let taps = places.map(|(kind, name)| agent.tap(kind, name).unwrap());
    assert!(agent.tap(ComponentKind::Sink, "r").is_none());
    let event = Event::new("x".repeat(5000)).with_header("host", "web01");
    for _ in 0..100 {
        agent.sender("r").unwrap().send(event.clone()).await.unwrap();
    }
    sink.wait_for(100).await;
    for mut tap in taps {
        let samples = Vec::from_iter(std::iter::from_fn(|| tap.next().now_or_never()?));
        assert_eq!((samples.len(), samples[0].body_len), (16, 5000));
        assert_eq!(samples[0].event, Event::new("x".repeat(4096)).with_header("host", "web01"));
    }
}
