//! The polling loop, on a paused clock.

use flumix::channel::Memory;
use flumix::lifecycle::LifecycleState;
use flumix::source::{PollContext, Status};
use flumix::testkit::ScriptedSource;
use flumix::{Agent, BoxError, Config, Control, DeliveryError, PollableSource, Types};
use tokio::time::{Instant, sleep};

use crate::{SECOND, counter, pipeline, start_paused};

/// The whole seconds between one poll and the next.
fn gaps(polls: &[Instant]) -> Vec<u64> {
    polls.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect()
}

fn backing_off(script: ScriptedSource, times: usize) -> ScriptedSource {
    (0..times).fold(script, |script, _| script.back_off())
}

#[actix::test]
async fn backoff_grows_to_its_cap_and_ready_resets_it() {
    let script = backing_off(backing_off(ScriptedSource::new(), 7).emit(["found"]), 2);
    let agent = start_paused(pipeline(script.clone(), Memory::new()).0).await;
    agent.until_done().await;
    assert_eq!(gaps(&script.polls()), [1, 2, 3, 4, 5, 5, 5, 0, 1, 2]);
    assert_eq!(agent.status().source("r").unwrap().state, LifecycleState::Stop);
}

#[actix::test]
async fn all_six_counters_count() {
    let script = (ScriptedSource::new().emit(["one"]).back_off())
        .fail(DeliveryError::Full)
        .fail("no such file")
        .panic()
        .back_off();
    let agent = start_paused(pipeline(script.clone(), Memory::new()).0).await;
    sleep(SECOND * 29 / 2).await;
    agent.control("r", Control::Wake).await.unwrap();
    agent.until_done().await;

    // A delivery error backs off. Any other error, and a panic, waits the longest pause.
    assert_eq!(gaps(&script.polls()), [0, 1, 2, 5, 5, 1]);
    let expected = [
        ("runner.polls", 7),
        ("runner.backoffs", 3),
        ("runner.backoffs.consecutive", 3),
        ("runner.interruptions", 1),
        ("runner.deliveryErrors", 1),
        ("runner.errors", 2),
        ("runner.panics", 1),
        ("EventReceivedCount", 1),
        ("EventAcceptedCount", 1),
    ];
    assert_eq!(expected.map(|(name, _)| (name, counter(&agent, "r", name))), expected);
}

#[actix::test]
async fn a_stop_cuts_a_backoff_short() {
    let agent =
        start_paused(pipeline(backing_off(ScriptedSource::new(), 9), Memory::new()).0).await;
    sleep(SECOND * 11).await;
    let asked = Instant::now();
    let report = agent.shutdown().await;
    assert!(asked.elapsed() < SECOND);
    assert_eq!(report.status.source("r").unwrap().counter("runner.interruptions"), 1);
}

#[derive(serde::Deserialize)]
struct Always {
    ready: bool,
}

impl PollableSource for Always {
    async fn process(&mut self, _: &mut PollContext) -> Result<Status, BoxError> {
        Ok(if self.ready { Status::Ready } else { Status::Backoff })
    }
}

#[actix::test]
async fn a_source_that_is_always_ready_starves_neither_its_neighbours_nor_the_stop() {
    let (builder, sink) = pipeline(ScriptedSource::new().emit(["a"]).emit(["b"]), Memory::new());
    let agent = builder.source("busy", Always { ready: true }, "c").start_here().await.unwrap();
    sink.wait_for(2).await;
    let report = agent.shutdown().await;
    let busy = report.status.source("busy").unwrap();
    assert!(busy.counter("runner.polls") > 1);
    assert_eq!((busy.state, &busy.fault), (LifecycleState::Stop, &None));
}

#[actix::test]
async fn a_config_sets_the_backoff_of_any_pollable_source() {
    let config = "a.sources = r\na.sources.r.type = always\na.sources.r.channels = c
        a.sources.r.ready = false
        a.sources.r.backoffSleepIncrement = 20000\na.sources.r.maxBackoffSleep = 30000";
    let builder = (Agent::builder().config(Config::from_properties(config).unwrap()))
        .types(Types::default().source::<Always>("always"))
        .channel("c", Memory::new());
    let agent = start_paused(builder).await;
    sleep(SECOND * 100).await;
    // At 0, 20, 50 and 80 seconds.
    assert_eq!(counter(&agent, "r", "runner.polls"), 4);
}

#[actix::test]
async fn a_failing_sink_is_not_retried_for_every_put() {
    let (builder, sink) = pipeline(flumix::source::Input::new(), Memory::new());
    sink.fail_next(3);
    let agent = start_paused(builder).await;
    let (sender, begun) = (agent.sender("r").unwrap(), Instant::now());
    for number in 0..20 {
        sender.send(flumix::Event::new(number.to_string())).await.unwrap();
        sleep(SECOND / 100).await;
    }
    assert_eq!(counter(&agent, "k", "runner.deliveryErrors"), 1);
    assert_eq!(agent.status().sink("k").unwrap().fault.as_deref(), Some("failing as told"));
    sink.wait_for(20).await;
    assert!(begun.elapsed() >= 6 * SECOND);
    assert_eq!(sink.bodies(), crate::numbers(0..20));
    assert_eq!(agent.status().sink("k").unwrap().fault, None);
}
