//! Bad events, and the rate limit.

use std::time::Duration;

use flumix::interceptor::{EventTime, HeaderFilter, RateLimit, Sample, SearchReplace, Tag, Uuid};
use flumix::processor::Multiplexing;
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, Batch, Event, Route, channel::Memory, source::Input};

use crate::support::{Site, read_all, until};

pub(crate) fn agent(route: Route, sink: &CollectingSink) -> AgentBuilder {
    Agent::builder().source("r", Input::new(), route).channel("c", Memory::new()).sink(
        "k",
        sink.clone(),
        "c",
    )
}

pub(crate) fn numbers(count: usize) -> Batch {
    (0..count).map(|number| Event::new(number.to_string())).collect()
}

#[actix::test]
async fn a_panic_sets_aside_only_its_event() {
    let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let route = Route::to(["c"]).intercept(|batch: &mut Batch| {
        batch.set_header("touched", "yes");
        batch.retain(|event| event.body() != b"5");
        assert!(batch.iter().all(|event| event.body() != b"777"), "unlucky");
    });
    let agent = agent(route, &sink).state_dir(state.path()).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(numbers(1000)).await.unwrap();
    let status = agent.shutdown().await.status;
    let rest = (0..1000).filter(|n| ![5, 777].contains(n)).map(|n| n.to_string());
    assert_eq!(sink.bodies(), Vec::from_iter(rest));
    let counters = ["EventAcceptedCount", "events.filtered", "events.setAside", "events.refused"];
    assert_eq!(counters.map(|name| status.total(name)), [999, 1, 1, 0]);
    let letters = String::from_utf8_lossy(&read_all(state.path())).into_owned();
    assert!(
        letters.contains("\"777\"") && letters.contains("unlucky") && !letters.contains("touched")
    );
}

#[actix::test]
async fn without_a_state_folder_each_sender_hears_of_its_own_event() {
    let sink = CollectingSink::new();
    let route = Route::multiplexing(Multiplexing::on("k").map("good", ["c"]))
        .intercept(HeaderFilter::exclude("k").values(["noise"]));
    let agent = agent(route, &sink).start_here().await.unwrap();
    let (sender, event) =
        (agent.sender("r").unwrap(), |kind| Event::new(kind).with_header("k", kind));
    let sends = ["noise", "bad", "good"].map(|kind| sender.send(event(kind)));
    let outcomes = futures::future::join_all(sends).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [true, false, true]);
    assert!(sender.send_batch(vec![event("good"), event("bad")]).await.is_err());
    sender.do_send(event("bad"));
    let status = agent.shutdown().await.status;
    assert_eq!(sink.bodies(), ["good"]);
    let counters = ["EventReceivedCount", "EventAcceptedCount", "events.refused", "events.dropped"];
    assert_eq!(counters.map(|name| status.total(name)), [6, 2, 4, 1]);
}

#[actix::test]
async fn an_unmapped_event_is_set_aside_unless_it_is_to_be_dropped() {
    let selector = Multiplexing::on("kind").map("error", ["c"]);
    for (selector, counter) in
        [(selector.clone(), "events.setAside"), (selector.drop_unmapped(), "events.filtered")]
    {
        let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
        let route = Route::multiplexing(selector)
            .intercept(Tag::containing("ERROR", "kind", "error"))
            .intercept(EventTime::from_regex(r"^\S+").time_zone("Asia/Tokyo"));
        let agent = agent(route, &sink).state_dir(state.path()).start().await.unwrap();
        let events = vec![Event::new("1970-01-01T09:00:01 ERROR"), Event::new("other")];
        agent.sender("r").unwrap().send_batch(events).await.unwrap();
        assert_eq!(agent.shutdown().await.status.total(counter), 1);
        let [event] = &sink.events()[..] else { panic!("not one event") };
        assert_eq!(event.header("timestamp"), Some("1000"));
    }
}

#[actix::test]
async fn a_mask_with_an_explosive_pattern_ends_and_loses_nothing() {
    let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let route = Route::to(["c"]).intercept(SearchReplace::new(r"^(a|aa?)+\1\d$", "*"));
    let agent = agent(route, &sink).state_dir(state.path()).start().await.unwrap();
    let events =
        vec![Event::new("a".repeat(80) + "b1"), Event::new("a".repeat(80) + "1"), Event::new("ok")];
    agent.sender("r").unwrap().send_batch(events).await.unwrap();
    let set_aside = agent.shutdown().await.status.total("events.setAside") as usize;
    assert_eq!(sink.bodies().len() + set_aside, 3);
    assert!(sink.bodies().ends_with(&["*".to_owned(), "ok".to_owned()]));
}

#[actix::test]
async fn a_rate_limit_spreads_events_and_yields_to_a_stop() {
    tokio::time::pause();
    let sink = CollectingSink::new();
    let route = Route::to(["c"]).intercept(RateLimit::events_per_second(10.0));
    let agent = agent(route, &sink).start_here().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.processor().do_send(numbers(1000));
    until("one has passed", || !sink.events().is_empty()).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let passed = sink.events().len();
    assert!((50..=52).contains(&passed), "{passed} events in five seconds");
    assert!(sender.try_send(Event::new("more")).is_err());
    assert_eq!(agent.shutdown().await.delivered, 1000);
}

#[actix::test]
async fn a_sample_by_uuid_keeps_about_its_share() {
    let sink = CollectingSink::new();
    let route =
        Route::to(["c"]).intercept(Uuid::new("id")).intercept(Sample::new(0.25).by_header("id"));
    let agent = agent(route, &sink).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(numbers(8000)).await.unwrap();
    assert!((1700..2300).contains(&agent.shutdown().await.delivered));
    let id = sink.events()[0].header("id").unwrap().to_owned();
    assert_eq!((id.len(), &id[13..15]), (36, "-4"));
}

#[test]
fn a_java_class_is_pointed_to_what_replaces_it() {
    let site = Site::with_source(
        "type = input\ninterceptors = i\ninterceptors.i.type = com.example.Etl$Builder",
    );
    site.check().with_status(1).logged("`type = exec`").logged("json_extractor");
}
