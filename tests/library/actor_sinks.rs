//! Actors that a sink builds and restarts, rejected events, and typed sinks.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::config::Build;
use flumix::sink::{self, BoxSink, Records};
use flumix::source::Input;
use flumix::{
    Agent, AgentBuilder, Batch, BoxError, Change, DeliveryError, Event, Restart, RestartPolicy,
};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use crate::{Journal, SECOND, counter, numbers, start_paused};

type Seen = Arc<Mutex<Vec<String>>>;
type Reply = Result<(), DeliveryError>;
type Script = fn(&[String], &mut Context<Scripted>) -> Reply;

/// Answers as its script says, and keeps the bodies that it has accepted.
struct Scripted(Script, Seen);

impl Actor for Scripted {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.1.lock().push("stopped".into());
    }
}

impl Handler<Batch> for Scripted {
    type Result = Reply;

    fn handle(&mut self, batch: Batch, ctx: &mut Context<Self>) -> Reply {
        let bodies = Vec::from_iter(batch.iter().map(|it| it.body().escape_ascii().to_string()));
        (self.0)(&bodies, ctx).map(|()| self.1.lock().extend(bodies))
    }
}

impl Handler<Event> for Scripted {
    type Result = Reply;

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) -> Reply {
        self.handle(Batch::from(event), ctx)
    }
}

fn scripted(script: Script) -> (sink::ActorSink, Seen) {
    let seen = Seen::default();
    let kept = seen.clone();
    (sink::actor(move |_, _| Ok(Scripted(script, kept.clone()))), seen)
}

fn accepted(seen: &Seen) -> Vec<String> {
    seen.lock().iter().filter(|body| *body != "stopped").cloned().collect()
}

fn into(sink: impl Build<BoxSink>) -> AgentBuilder {
    let builder = Agent::builder().source("r", Input::new(), "c");
    builder.channel("c", Memory::new()).sink("k", sink, "c")
}

async fn send(agent: &Agent, bodies: impl IntoIterator<Item = impl ToString>) {
    let batch: Batch = bodies.into_iter().map(|body| Event::new(body.to_string())).collect();
    agent.sender("r").unwrap().send_batch(batch).await.unwrap();
}

/// The body and the reason of each dead letter of the sink `k`.
fn letters(state: &Path) -> Vec<[String; 2]> {
    let text = std::fs::read_to_string(state.join("sinks/k/dead-letters/letters.jsonl")).unwrap();
    let letters = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    letters.map(|it| ["body", "reason"].map(|key| it[key].as_str().unwrap().to_owned())).collect()
}

#[actix::test]
async fn an_actor_that_stops_is_built_again_by_its_policy_until_the_limit() {
    let (sink, seen) = scripted(|_, ctx| {
        ctx.stop();
        Ok(())
    });
    let policy = RestartPolicy::new(Restart::OnFailure).throttle(7 * SECOND).limit(2, 600 * SECOND);
    let journal = Journal::default();
    let builder = into(sink.batch_size(1).restart(policy)).subscribe(journal.recipient());
    let agent = start_paused(builder).await;
    send(&agent, 0..5).await;
    sleep(100 * SECOND).await;
    assert_eq!(accepted(&seen), numbers(0..3));
    assert_eq!(journal.pauses("k"), [7 * SECOND; 2]);
    assert_eq!(journal.of("k").last().unwrap().1, Change::GaveUp);
    assert_eq!(counter(&agent, "c", "ChannelSize"), 2);
}

#[actix::test]
async fn an_actor_that_panics_while_idle_is_restarted_at_once_and_no_event_is_blamed() {
    let (sink, seen) = scripted(|_, ctx| {
        ctx.run_later(20 * SECOND, |_, _| panic!("in a timer"));
        Ok(())
    });
    let journal = Journal::default();
    let agent = start_paused(into(sink).subscribe(journal.recipient())).await;
    send(&agent, ["first"]).await;
    sleep(20 * SECOND + SECOND / 2).await;
    assert_eq!(journal.pauses("k"), [SECOND]);
    assert!(agent.status().sink("k").unwrap().fault.as_ref().unwrap().contains("in a timer"));
    send(&agent, ["second"]).await;
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!(accepted(&seen), ["first", "second"]);
}

#[actix::test]
async fn a_refusal_keeps_the_actor_and_a_failed_factory_is_tried_again() {
    static REFUSALS: AtomicUsize = AtomicUsize::new(0);
    let refuse_twice: Script = |_, _| match REFUSALS.fetch_add(1, Relaxed) {
        0 | 1 => Err(DeliveryError::failed("not now")),
        _ => Ok(()),
    };
    let seen = Seen::default();
    let kept = seen.clone();
    let sink = sink::event_actor(move |context, _| {
        kept.lock().push(format!("built for {}", context.monitor().name()));
        if kept.lock().len() == 1 {
            return Err("no database yet".into());
        }
        Ok(Scripted(refuse_twice, kept.clone()))
    });
    let agent = start_paused(into(sink)).await;
    send(&agent, 0..2).await;
    sleep(60 * SECOND).await;
    agent.shutdown().await;
    assert_eq!(*seen.lock(), ["built for k", "built for k", "0", "1", "stopped"]);
}

/// Panics on the body `13`, in the future of its reply.
struct Deferring(Seen);

impl Actor for Deferring {
    type Context = Context<Self>;
}

impl Handler<Records<u32>> for Deferring {
    type Result = ResponseFuture<Reply>;

    fn handle(&mut self, records: Records<u32>, _: &mut Context<Self>) -> Self::Result {
        let seen = self.0.clone();
        Box::pin(async move {
            assert!(records.iter().all(|record| record.value != 13));
            seen.lock().extend(records.into_iter().map(|record| record.value.to_string()));
            Ok(())
        })
    }
}

#[actix::test]
async fn the_event_on_which_an_actor_panics_becomes_a_dead_letter() {
    let in_handler = scripted(|bodies, _| {
        assert!(!bodies.contains(&"13".into()));
        Ok(())
    });
    let seen = Seen::default();
    let kept = seen.clone();
    let in_future = (sink::typed_actor(move |_, _| Ok(Deferring(kept.clone()))), seen);
    for (sink, seen) in [in_handler, in_future] {
        let state = tempfile::tempdir().unwrap();
        let agent = into(sink).state_dir(state.path()).start().await.unwrap();
        send(&agent, 0..40).await;
        agent.sender("r").unwrap().send_safe(Event::new("40")).await.unwrap();
        assert_eq!(agent.shutdown().await.delivered, 40);
        assert_eq!(accepted(&seen), [numbers(0..13), numbers(14..41)].concat());
        let [[body, reason]] = &letters(state.path())[..] else { panic!("not one letter") };
        assert!(body == "13" && reason.contains("panicked"), "{reason}");
    }
}

#[actix::test]
async fn a_reply_rejects_an_event_for_good_and_the_rest_go_on_once() {
    let script: Script = |bodies, _| match bodies.iter().find(|body| body.starts_with('7')) {
        Some(body) => Err(DeliveryError::rejected(format_args!("{body} is unlucky"))),
        None => Ok(()),
    };
    let seen = Seen::default();
    let running = Scripted(script, seen.clone()).start();
    let sinks = [
        BoxSink::new(running.clone().recipient::<Batch>()),
        BoxSink::new(running.recipient::<Event>()),
    ];
    for sink in sinks {
        let state = tempfile::tempdir().unwrap();
        let agent = into(sink).state_dir(state.path()).start().await.unwrap();
        send(&agent, 0..199).await;
        agent.sender("r").unwrap().send_safe(Event::new("199")).await.unwrap();
        assert_eq!(counter(&agent, "k", "runner.deliveryErrors"), 0);
        assert_eq!(agent.shutdown().await.delivered, 189);
        let (bad, good): (Vec<_>, Vec<_>) =
            numbers(0..200).into_iter().partition(|body| body.starts_with('7'));
        assert_eq!(accepted(&seen), good);
        seen.lock().clear();
        let expected = bad.into_iter().map(|body| [body.clone(), format!("{body} is unlucky")]);
        assert_eq!(letters(state.path()), Vec::from_iter(expected));
    }
}

/// Keeps even numbers, and rejects odd ones.
fn even_numbers(seen: Seen) -> impl Build<BoxSink> {
    sink::typed(async move |records: Records<u32>| -> Result<(), BoxError> {
        assert_eq!(records.events().len(), records.len());
        let mut rejected = Vec::new();
        for (index, record) in records.into_iter().enumerate() {
            match record.value % 2 {
                0 => seen.lock().push(record.value.to_string()),
                _ => rejected.push((index, "odd".into())),
            }
        }
        Ok(DeliveryError::reject_events(rejected)?)
    })
}

#[actix::test]
async fn a_typed_sink_sets_aside_what_does_not_parse_and_what_it_rejects() {
    let (state, seen) = (tempfile::tempdir().unwrap(), Seen::default());
    let agent = into(even_numbers(seen.clone())).state_dir(state.path()).start().await.unwrap();
    send(&agent, ["{", "2", "-1", "3", "4"]).await;
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!(accepted(&seen), ["2", "4"]);
    let letters = letters(state.path());
    assert_eq!(Vec::from_iter(letters.iter().map(|[body, _]| body)), ["{", "-1", "3"]);
    assert!(letters[1][1].contains("expected u32") && letters[2][1] == "odd", "{letters:?}");
}

#[actix::test]
async fn without_a_place_for_dead_letters_the_channel_keeps_a_rejected_event() {
    let seen = Seen::default();
    let agent = start_paused(into(even_numbers(seen.clone()))).await;
    send(&agent, ["2", "3", "4"]).await;
    sleep(60 * SECOND).await;
    let repeated = accepted(&seen);
    sleep(60 * SECOND).await;
    assert_eq!(accepted(&seen), repeated);
    assert_eq!(counter(&agent, "c", "ChannelSize"), 2);
    assert!(agent.status().sink("k").unwrap().fault.as_ref().unwrap().contains("state folder"));
}

#[actix::test]
async fn a_delivery_rejects_single_events_and_a_wrong_index_loses_none() {
    let (state, (sink, mut deliveries)) = (tempfile::tempdir().unwrap(), sink::stream());
    let agent = into(sink).state_dir(state.path()).start().await.unwrap();
    send(&agent, ["a", "b", "c"]).await;
    for index in [3, 1] {
        let mut delivery = deliveries.next().await.unwrap();
        assert_eq!(delivery.len(), 3);
        delivery.reject(index, "unwanted");
        delivery.ack();
    }
    assert_eq!(agent.shutdown().await.delivered, 2);
    assert_eq!(letters(state.path()), [["b", "unwanted"]]);
}

#[actix::test]
async fn actors_share_threads_unless_they_ask_for_their_own() {
    let (threads, built) = std::sync::mpsc::channel();
    let mut builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    for number in 0..30 {
        let threads = threads.clone();
        let sink = sink::actor(move |_, _| {
            threads.send((number, std::thread::current().id()))?;
            Ok(Scripted(|_, _| Ok(()), Seen::default()))
        });
        let sink = if number == 0 { sink.dedicated_thread() } else { sink };
        builder = builder.sink(&format!("k{number}"), sink, "c");
    }
    let _agent = builder.start().await.unwrap();
    let mut threads = std::collections::BTreeMap::from_iter(built.iter().take(30));
    let dedicated = threads.remove(&0).unwrap();
    let shared = std::collections::HashSet::<_>::from_iter(threads.into_values());
    assert!(shared.len() <= 8 && !shared.contains(&dedicated));
}
