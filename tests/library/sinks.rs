//! The ways out: an actor, a stream, and the logger.

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::config::Build;
use flumix::sink::{self, BoxSink};
use flumix::source::{Input, Sequence};
use flumix::{Agent, AgentBuilder, Batch, DeliveryError, Event};
use futures::StreamExt;
use tokio::time::sleep;

use crate::support::golden;
use crate::{SECOND, counter, numbers, start_paused};

fn numbers_into(total: u64, sink: impl Build<BoxSink>) -> AgentBuilder {
    let builder = Agent::builder().source("r", Sequence::up_to(total), "c");
    builder.channel("c", Memory::new()).sink("k", sink, "c")
}

/// Refuses its second message, and stops when it has `wanted` events.
struct Picky {
    messages: usize,
    wanted: usize,
    seen: std::sync::mpsc::Sender<String>,
}

impl Actor for Picky {
    type Context = Context<Self>;
}

impl Handler<Event> for Picky {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) -> Self::Result {
        self.messages += 1;
        if self.messages == 2 {
            return Err(DeliveryError::failed("not now"));
        }
        self.seen.send(String::from_utf8_lossy(event.body()).into_owned()).unwrap();
        if self.messages > self.wanted {
            ctx.stop();
        }
        Ok(())
    }
}

#[actix::test]
async fn an_actors_reply_commits_or_rolls_back_and_its_death_loses_nothing() {
    let (seen, received) = std::sync::mpsc::channel();
    let actor = Picky { messages: 0, wanted: 4, seen }.start().recipient::<Event>();
    let agent = start_paused(numbers_into(10, actor)).await;
    sleep(60 * SECOND).await;
    assert_eq!(Vec::from_iter(received.try_iter()), numbers(0..4));
    assert_eq!(counter(&agent, "c", "ChannelSize"), 6);
    assert!(agent.status().sink("k").unwrap().fault.as_ref().unwrap().contains("has stopped"));
}

#[actix::test]
async fn one_agent_can_be_the_sink_of_another() {
    let (builder, collected) = crate::pipeline(Input::new(), Memory::new());
    let second = builder.start().await.unwrap();
    let into_second = second.sender("r").unwrap().processor().clone().recipient::<Batch>();
    let first = numbers_into(1000, into_second).start().await.unwrap();
    first.until_done().await;
    assert_eq!((first.shutdown().await.delivered, second.shutdown().await.delivered), (1000, 1000));
    assert_eq!(collected.bodies(), numbers(0..1000));
}

#[actix::test]
async fn a_delivery_comes_again_until_it_is_acknowledged() {
    let (sink, mut deliveries) = sink::stream();
    let agent = start_paused(numbers_into(4, sink.batch_size(2))).await;
    let mut bodies = Vec::new();
    for acknowledge in [true, false, true] {
        let delivery = deliveries.next().await.unwrap();
        bodies.extend(delivery.iter().map(|event| event.parse_json::<u8>().unwrap()));
        if acknowledge {
            delivery.ack();
        }
    }
    assert_eq!(bodies, [0, 1, 2, 3, 2, 3]);
    assert_eq!(agent.shutdown().await.delivered, 4);
    assert!(deliveries.next().await.is_none());
}

#[actix::test]
async fn the_logger_writes_what_flume_recorded() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let mut rows = golden::table("logger-sink");
    // A limit that is no number is a config error here.
    rows.retain(|row| row["name"] != "bad-limit");
    for row in rows {
        let limit =
            row["config"]["maxBytesToLog"].as_str().map_or(16, |limit| limit.parse().unwrap());
        let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
        let agent = builder.sink("k", sink::Logger::new(limit), "c").start_here().await.unwrap();
        agent.sender("r").unwrap().send_safe(golden::event(&row["input"])).await.unwrap();
        let message = row["message_if_applied"].as_str().or(row["message"].as_str()).unwrap();
        let logged = std::fs::read_to_string(&log).unwrap();
        assert!(logged.ends_with(&format!(" {message}\n")), "{message}\n{logged}");
    }
}
