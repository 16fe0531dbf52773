//! Asynchronous steps: order, rejections, outages, and the agent's life around them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use actix::prelude::*;
use flumix::agent::DryRunOutcome;
use flumix::config::{Build, Validator};
use flumix::interceptor::{Intercept, RateLimit, Static, Step, StepError};
use flumix::lifecycle::Health;
use flumix::metrics::{DROPPED, FILTERED, RECEIVED, SET_ASIDE, STEP_RETRIES};
use flumix::source::{Exec, Input};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, Config, Control, DeliveryError, Event, Interceptor, Route, Types};
use flumix::{AgentBuilder, channel::Memory};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::faults::{agent, numbers};
use crate::support::{read_all, until};

const SECOND: Duration = Duration::from_secs(1);

fn number(event: &Event) -> usize {
    event.parse_json().unwrap()
}

fn texts(numbers: impl Iterator<Item = usize>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}

fn through(step: impl Build<Box<dyn Interceptor>> + Send + 'static) -> Route {
    Route::to(["c"]).intercept(step)
}

async fn start_paused(builder: AgentBuilder) -> Agent {
    tokio::time::pause();
    builder.start_here().await.unwrap()
}

fn down() -> Step {
    Step::batch(async |_| Err("the service is down".into()))
}

#[actix::test]
async fn calls_overlap_up_to_the_limit_and_every_stage_sees_events_in_order() {
    let (calls, seen) = (Arc::new(Mutex::new((0, 0))), Arc::new(Mutex::new(Vec::new())));
    let (counted, noted, sink) = (calls.clone(), seen.clone(), CollectingSink::new());
    let uneven = Step::each(async move |event: Event| {
        let change = |by: i32| {
            let (now, most) = &mut *counted.lock();
            *now += by;
            *most = (*most).max(*now);
        };
        change(1);
        sleep(Duration::from_millis(number(&event) as u64 * 7 % 23 + 1)).await;
        change(-1);
        Ok((number(&event) % 10 != 3).then_some(event))
    });
    let route = through(Static::new("first", "yes"))
        .intercept(uneven.concurrency(8))
        .intercept(move |batch: &mut Batch| {
            noted.lock().extend(batch.to_events().iter().map(number))
        })
        .intercept(Step::each(async |event: Event| Ok(event.with_header("last", "yes"))));
    let agent = start_paused(agent(route, &sink)).await;
    let (sender, mut all) = (agent.sender("r").unwrap(), numbers(300));
    for size in [1, 2, 40, 1, 3].into_iter().cycle().take(40) {
        sender.processor().do_send(all.split_to(size));
    }
    sender.send_batch(all).await.unwrap();
    let kept = || (0..300).filter(|number| number % 10 != 3);
    assert_eq!(agent.shutdown().await.status.total(FILTERED), 30);
    assert_eq!(sink.bodies(), texts(kept()));
    assert_eq!(*seen.lock(), Vec::from_iter(kept()));
    assert_eq!(*calls.lock(), (0, 8));
    assert!(sink.events().iter().all(|it| it.header("first").and(it.header("last")).is_some()));
}

/// Rejects any batch that has the event 777, and marks the others.
struct Checker;

impl Actor for Checker {
    type Context = Context<Self>;
}

impl Handler<Intercept> for Checker {
    type Result = Result<Batch, StepError>;

    fn handle(&mut self, Intercept(mut batch): Intercept, ctx: &mut Context<Self>) -> Self::Result {
        if batch.iter().any(|event| event.body() == b"777") {
            return Err(StepError::rejected("unlucky"));
        }
        if batch.iter().any(|event| event.body() == b"stop") {
            ctx.stop();
        }
        batch.set_header("checked", "yes");
        Ok(batch)
    }
}

#[actix::test]
async fn a_rejection_or_a_panic_sets_aside_only_its_event() {
    let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let route = through(Checker.start().recipient()).intercept(Step::each(async |event: Event| {
        assert_ne!(number(&event), 5, "five");
        Ok(event)
    }));
    let agent = agent(route, &sink).state_dir(state.path()).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(numbers(1000)).await.unwrap();
    assert_eq!(agent.shutdown().await.set_aside, 2);
    assert_eq!(sink.bodies(), texts((0..1000).filter(|number| ![5, 777].contains(number))));
    assert!(sink.events().iter().all(|event| event.header("checked").is_some()));
    let letters = String::from_utf8(read_all(state.path())).unwrap();
    assert!(letters.contains("interceptor 1 failed: unlucky"), "{letters}");
    assert!(letters.contains("interceptor 2 failed: panicked"), "{letters}");
}

#[actix::test]
async fn without_a_state_folder_a_rejection_reaches_its_own_sender() {
    let sink = CollectingSink::new();
    let agent = start_paused(agent(through(Checker.start().recipient()), &sink)).await;
    let sender = agent.sender("r").unwrap();
    let outcomes = join_all(["1", "777", "2"].map(|body| sender.send(Event::new(body)))).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [true, false, true]);
}

#[test]
fn the_rejection_of_a_sink_is_one_in_a_step_too() {
    assert!(StepError::from(DeliveryError::rejected("bad")).is_rejection());
    assert!(!StepError::from(DeliveryError::failed("down")).is_rejection());
}

#[actix::test]
async fn an_outage_is_backpressure_and_a_fault_until_it_ends() {
    tokio::time::pause();
    for (hangs, fault) in [(false, "the service is down"), (true, "no answer in 1s")] {
        let (is_up, sink) = (Arc::new(AtomicBool::new(false)), CollectingSink::new());
        let service = is_up.clone();
        let step = Step::batch(async move |batch| match service.load(SeqCst) {
            true => Ok(batch),
            false if hangs => std::future::pending().await,
            false => Err("the service is down".into()),
        });
        let builder = agent(through(step.timeout(SECOND).concurrency(2)), &sink);
        let agent = builder.start_here().await.unwrap();
        let sender = agent.sender("r").unwrap();
        let sending = actix::spawn(async move {
            for batch in numbers(1000).chunks(10) {
                sender.put(batch).await.unwrap();
            }
        });
        sleep(60 * SECOND).await;
        let source = agent.status().source("r").unwrap().clone();
        assert_eq!(source.health, Health::Failing);
        assert_eq!(source.fault, Some(format!("waits for interceptor 1: {fault}")));
        assert!(source.counter(STEP_RETRIES) > 10 && source.counter(RECEIVED) <= 50);
        assert!(sink.events().is_empty() && !sending.is_finished());

        is_up.store(true, SeqCst);
        sink.wait_for(1000).await;
        assert_eq!(agent.status().source("r").unwrap().health, Health::Ok);
        let report = agent.shutdown().await;
        assert!(sink.bodies() == texts(0..1000) && report.set_aside == 0 && report.is_lossless());
    }
}

#[actix::test]
async fn a_batch_that_is_too_slow_for_the_timeout_is_given_in_parts() {
    let sink = CollectingSink::new();
    let step = Step::batch(async |batch: Batch| {
        sleep(SECOND / 10 * batch.len() as u32).await;
        Ok(batch)
    });
    let agent = start_paused(agent(through(step.timeout(SECOND)), &sink)).await;
    agent.sender("r").unwrap().send_safe(numbers(50)).await.unwrap();
    assert_eq!(sink.bodies(), texts(0..50));
}

#[actix::test]
async fn a_step_that_always_panics_does_not_empty_the_source_into_dead_letters() {
    let (calls, sink) = (Arc::new(AtomicUsize::new(0)), CollectingSink::new());
    let (state, counted) = (tempfile::tempdir().unwrap(), calls.clone());
    let step = Step::each(async move |event: Event| {
        assert!(counted.fetch_add(1, SeqCst) >= 12, "broken");
        Ok(event)
    });
    let agent = agent(through(step), &sink).state_dir(state.path()).start().await.unwrap();
    agent.sender("r").unwrap().send_batch(numbers(100)).await.unwrap();
    let status = agent.shutdown().await.status;
    assert_eq!([SET_ASIDE, STEP_RETRIES].map(|it| status.total(it)), [8, 4]);
    assert_eq!(sink.bodies(), texts(8..100));
}

/// Answers with a future, which panics on the event `5`.
struct Deferring;

impl Actor for Deferring {
    type Context = Context<Self>;
}

impl Handler<Intercept> for Deferring {
    type Result = ResponseFuture<Result<Batch, StepError>>;

    fn handle(&mut self, Intercept(batch): Intercept, _: &mut Context<Self>) -> Self::Result {
        Box::pin(async {
            assert!(batch.iter().all(|event| event.body() != b"5"), "five");
            Ok(batch)
        })
    }
}

#[actix::test]
async fn a_panic_in_an_actors_future_sets_aside_only_its_event() {
    let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let builder = agent(through(Step::actor(Deferring.start())), &sink).state_dir(state.path());
    let agent = builder.start().await.unwrap();
    let events = ["4", "5", "6"].map(Event::new).into_iter().collect::<Batch>();
    agent.sender("r").unwrap().send_batch(events).await.unwrap();
    assert_eq!(agent.shutdown().await.set_aside, 1);
    assert_eq!(sink.bodies(), ["4", "6"]);
}

#[actix::test]
async fn a_stopped_actor_is_an_outage_and_a_stop_refuses_its_waiting_senders() {
    let sink = CollectingSink::new();
    let agent = start_paused(agent(through(Step::actor(Checker.start())), &sink)).await;
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("stop")).await.unwrap();
    let waiting = actix::spawn(async move { sender.send(Event::new("late")).await });
    sleep(SECOND).await;
    let fault = agent.status().source("r").unwrap().fault.clone();
    assert_eq!(fault.as_deref(), Some("waits for interceptor 1: its actor has stopped"));
    let report = agent.shutdown().await;
    assert_eq!(waiting.await.unwrap(), Err(DeliveryError::Closed));
    assert_eq!((report.delivered, report.set_aside, report.dropped), (1, 0, 0));
}

#[actix::test]
async fn a_stop_in_an_outage_sets_a_commands_lines_aside_as_they_came() {
    let (state, sink) = (tempfile::tempdir().unwrap(), CollectingSink::new());
    let route = through(Static::new("touched", "yes")).intercept(down());
    let builder = Agent::builder().source("r", Exec::shell("seq 500; exec sleep 600"), route);
    let builder = builder.channel("c", Memory::new()).sink("k", sink.clone(), "c");
    let agent = builder.state_dir(state.path()).stop_timeout(6 * SECOND).start().await.unwrap();
    until("all is read", || agent.status().total(RECEIVED) == 500).await;
    let report = agent.shutdown().await;
    assert_eq!((report.delivered, report.set_aside, report.dropped), (0, 500, 0), "{report}");
    let letters = String::from_utf8_lossy(&read_all(state.path())).into_owned();
    assert!(letters.contains("\"500\"") && !letters.contains("touched"));
}

#[actix::test]
async fn without_a_state_folder_what_a_stop_cannot_finish_is_counted() {
    let agent = start_paused(agent(through(down()), &CollectingSink::new())).await;
    agent.sender("r").unwrap().processor().do_send(numbers(7));
    assert_eq!(agent.shutdown().await.status.total(DROPPED), 7);
}

#[actix::test]
async fn a_pause_holds_events_back_and_a_stop_waits_for_a_slow_step() {
    let sink = CollectingSink::new();
    let step = Step::each(async |event: Event| {
        sleep(SECOND).await;
        Ok(event)
    });
    let agent = start_paused(agent(through(step), &sink)).await;
    let sender = agent.sender("r").unwrap();
    sender.put(numbers(2)).await.unwrap();
    agent.control("r", Control::Pause).await.unwrap();
    sleep(60 * SECOND).await;
    assert!(sink.events().is_empty());
    agent.control("r", Control::Resume).await.unwrap();
    sink.wait_for(2).await;
    sender.processor().do_send(numbers(3));
    assert_eq!(agent.shutdown().await.delivered, 5);
}

#[actix::test]
async fn a_job_is_not_done_while_its_last_events_are_in_a_step() {
    let sink = CollectingSink::new();
    let step = Step::batch(async |batch| {
        sleep(20 * SECOND).await;
        Ok(batch)
    });
    let source = flumix::Source::stream(futures::stream::iter(numbers(5).to_events()));
    let builder = Agent::builder().source("r", source, through(step)).channel("c", Memory::new());
    let agent = start_paused(builder.sink("k", sink.clone(), "c")).await;
    agent.until_done().await;
    assert_eq!(sink.bodies(), texts(0..5));
}

#[actix::test]
async fn a_rate_limit_before_a_step_holds() {
    let sink = CollectingSink::new();
    let route =
        through(RateLimit::events_per_second(10.0)).intercept(Step::batch(async |it| Ok(it)));
    let agent = start_paused(agent(route, &sink)).await;
    agent.sender("r").unwrap().processor().do_send(numbers(1000));
    sleep(5 * SECOND).await;
    assert!((49..=52).contains(&sink.events().len()), "{}", sink.events().len());
}

#[derive(serde::Deserialize)]
struct Lookup {
    host: String,
}

impl Build<Box<dyn Interceptor>> for Lookup {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        let step = Step::each(async move |event: Event| match &*self.host {
            "gone" => Err("no such host".into()),
            host => Ok(event.with_header("host", host)),
        });
        step.build(validator)
    }
}

#[actix::test]
async fn a_reload_takes_waiting_events_through_the_new_steps() {
    let config = |host: &str, tag: &str| {
        let source = format!(
            "type = input\nchannels = c\ninterceptors = t l\ninterceptors.t.type = static
            interceptors.t.key = {tag}\ninterceptors.l.type = lookup\ninterceptors.l.host = {host}"
        );
        let source = crate::support::prefixed("a.sources.r.", &source);
        Config::from_properties(&format!(
            "a.sources = r\n{source}\na.channels = c\na.channels.c.type = memory"
        ))
        .unwrap()
    };
    let (types, sink) = (Types::default().interceptor::<Lookup>("lookup"), CollectingSink::new());
    let builder = Agent::builder().types(types).config(config("gone", "old"));
    let agent = builder.sink("k", sink.clone(), "c").start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    numbers(100).chunks(10).for_each(|batch| sender.processor().do_send(batch));
    let health = || agent.status().source("r").unwrap().health;
    until("it fails", || health() == Health::Failing).await;

    agent.reload(config("db", "new")).await.unwrap();
    sink.wait_for(100).await;
    assert_eq!((sink.bodies(), health()), (texts(0..100), Health::Ok));
    for event in sink.events() {
        assert_eq!((event.header("host"), event.header("old")), (Some("db"), None));
        assert!(event.header("new").is_some());
    }
}

#[actix::test]
async fn a_dry_run_calls_steps_and_does_not_wait_for_an_outage() {
    let builder = agent(through(Checker.start().recipient()), &CollectingSink::new());
    let mut sources = builder.source("broken", Input::new(), through(down())).dry_run().unwrap();
    let mut outcome = async |source: &str, body: &'static str| match sources
        .get_mut(source)
        .unwrap()
        .send(Event::new(body))
        .await
        .remove(0)
    {
        DryRunOutcome::Routed { event, .. } => event.header("checked").unwrap().to_owned(),
        DryRunOutcome::SetAside { reason, .. } => reason,
        other => panic!("{other:?}"),
    };
    assert_eq!(outcome("r", "1").await, "yes");
    assert_eq!(outcome("r", "777").await, "interceptor 1 failed: unlucky");
    assert!(outcome("broken", "1").await.contains("an agent would wait"));
}

#[test]
fn a_step_that_could_never_be_called_is_refused() {
    let error = agent(through(down().concurrency(0)), &CollectingSink::new()).check().unwrap_err();
    assert!(error.to_string().contains("cannot be 0"), "{error}");
}
