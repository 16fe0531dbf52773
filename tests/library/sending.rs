//! The ways in: messages, the sender, a `Sink` and a `Stream`.

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::source::Input;
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, DeliveryError, Event, EventSender, Source};
use futures::executor::block_on;
use futures::{FutureExt, SinkExt, StreamExt};
use tokio::time::{sleep, timeout};

use crate::support::until;
use crate::{SECOND, counter, numbers, pipeline, start_paused};

/// An agent whose channel is full, with `0` in the held sink and `1` in the channel.
async fn congested() -> (Agent, EventSender, CollectingSink) {
    let (builder, sink) = pipeline(Input::new(), Memory::new().capacity(1));
    sink.hold(true);
    let agent = start_paused(builder).await;
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("0")).await.unwrap();
    sender.send(Event::new("1")).await.unwrap();
    (agent, sender, sink)
}

/// An actor that knows only a recipient of events.
struct Reporter(Recipient<Event>);

impl Actor for Reporter {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<(), DeliveryError>")]
struct Report(&'static str);

impl Handler<Report> for Reporter {
    type Result = ResponseFuture<Result<(), DeliveryError>>;

    fn handle(&mut self, Report(text): Report, _: &mut Context<Self>) -> Self::Result {
        let sent = self.0.send(Event::new(text));
        Box::pin(async { sent.await? })
    }
}

#[actix::test]
async fn an_actors_event_is_answered_after_the_commit() {
    let (agent, sender, sink) = congested().await;
    let mut reply = Box::pin(
        Reporter(sender.processor().clone().recipient::<Event>()).start().send(Report("2")),
    );
    assert!(timeout(60 * SECOND, &mut reply).await.is_err());
    sink.hold(false);
    assert_eq!(reply.await.unwrap(), Ok(()));
    assert_eq!(counter(&agent, "c", "EventPutSuccessCount"), 3);

    sender.processor().send(Batch::from(Event::new("3"))).await.unwrap().unwrap();
    agent.shutdown().await;
    assert_eq!(sink.bodies(), numbers(0..4));
}

#[actix::test]
async fn a_refusal_stores_nothing() {
    let (agent, sender, sink) = congested().await;
    assert_eq!(sender.send_timeout(Event::new("late"), SECOND).await, Err(DeliveryError::Full));
    let refused = sender.try_send(Event::new("2")).unwrap_err();
    assert_eq!(refused.cause, DeliveryError::Full);
    sink.hold(false);
    sleep(SECOND).await;
    sender.try_send(refused.event).unwrap();
    assert!(agent.shutdown().await.is_lossless());
    assert_eq!(sink.bodies(), numbers(0..3));

    assert_eq!(sender.send(Event::new("after")).await, Err(DeliveryError::Closed));
    assert_eq!(sender.try_send(Event::new("after")).unwrap_err().cause, DeliveryError::Closed);
}

#[actix::test]
async fn cancelled_sends_do_not_pile_up() {
    let (agent, sender, sink) = congested().await;
    let body = bytes::Bytes::from(vec![b'x'; 1 << 20]);
    for _ in 0..100 {
        assert!(timeout(SECOND, sender.send(Event::new(body.clone()))).await.is_err());
    }
    sink.hold(false);
    agent.shutdown().await;
    // Only the one that was already waiting for room is stored.
    assert_eq!(sink.events().len(), 3);
}

#[actix::test]
async fn do_send_drops_and_counts_only_past_the_budget() {
    let (agent, sender, sink) = congested().await;
    let recipient = sender.processor().clone().recipient::<Event>();
    for number in 2..2002 {
        recipient.do_send(Event::new(format!("{number:10000}")));
        tokio::task::yield_now().await;
    }
    sleep(SECOND).await;
    sink.hold(false);
    let report = agent.shutdown().await;
    let kept: Vec<usize> = sink.bodies().iter().map(|body| body.trim().parse().unwrap()).collect();
    assert!((800..850).contains(&kept.len()) && kept.iter().copied().eq(0..kept.len()));
    assert_eq!(report.dropped as usize, 2002 - kept.len());
}

#[actix::test]
async fn a_stop_admits_a_blocked_send_over_capacity() {
    let (agent, sender, sink) = congested().await;
    let blocked = async {
        sender.send(Event::new("2")).await.unwrap();
        sink.hold(false);
    };
    let stopped = sleep(SECOND).then(|()| agent.shutdown());
    assert_eq!(tokio::join!(blocked, stopped).1.delivered, 3);
}

#[actix::test]
async fn a_dead_sink_does_not_hold_up_the_stop_and_the_loss_is_reported() {
    let (agent, sender, _sink) = congested().await;
    let asked = tokio::time::Instant::now();
    let (safe, report) =
        tokio::join!(sender.send_safe(Event::new("2")), sleep(SECOND).then(|()| agent.shutdown()));
    assert!(asked.elapsed() < 11 * SECOND);
    assert_eq!((report.delivered, report.undelivered, report.is_lossless()), (0, 3, false));
    assert_eq!(safe, Err(DeliveryError::Unsafe));
}

#[actix::test]
async fn single_events_from_many_senders_are_gathered() {
    let (builder, sink) = pipeline(Input::new(), Memory::new());
    let agent = start_paused(builder).await;
    let sender = agent.sender("r").unwrap();
    let sends = numbers(0..200).into_iter().map(|body| sender.send(Event::new(body)));
    futures::future::try_join_all(sends).await.unwrap();
    assert!(counter(&agent, "r", "AppendBatchAcceptedCount") < 10);
    agent.shutdown().await;
    assert_eq!(sink.bodies(), numbers(0..200));
}

#[test]
fn plain_threads_each_keep_their_order() {
    let (builder, sink) = pipeline(Input::new(), Memory::new().capacity(64));
    let agent = block_on(builder.start()).unwrap();
    let send_all = |thread: usize| {
        let sender = agent.sender("r").unwrap();
        for number in 0..2000 {
            let event = Event::json(&(thread, number)).unwrap();
            match number % 4 {
                0 => sender.do_send(event),
                1 => block_on(sender.send(event)).unwrap(),
                2 => block_on(sender.send_batch(vec![event])).unwrap(),
                _ => sender.processor().clone().recipient::<Event>().do_send(event),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|thread| drop(scope.spawn(move || send_all(thread))))
    });
    assert_eq!(block_on(agent.shutdown()).delivered, 8000);
    let sent: Vec<(usize, usize)> =
        sink.events().iter().map(|event| event.parse_json().unwrap()).collect();
    for thread in 0..4 {
        assert!(sent.iter().filter(|pair| pair.0 == thread).map(|pair| pair.1).eq(0..2000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_forwards_into_the_sink_form_under_tokio() {
    let (builder, sink) = pipeline(Input::new(), Memory::new().capacity(10));
    let agent = tokio::spawn(builder.start()).await.unwrap().unwrap();
    let mut events = agent.sender("r").unwrap().into_sink();
    let stream = futures::stream::iter(numbers(0..99_999)).map(Event::new).map(Ok);
    stream.forward(&mut events).await.unwrap();
    events.send(Event::new("99999")).await.unwrap();
    assert_eq!(counter(&agent, "r", "EventAcceptedCount"), 100_000);
    tokio::spawn(async move { agent.shutdown().await }).await.unwrap();
    assert_eq!(sink.bodies(), numbers(0..100_000));
}

#[actix::test]
async fn a_stream_source_sends_what_is_ready_at_a_stop() {
    let (items, stream) = futures::channel::mpsc::unbounded();
    let (builder, sink) = pipeline(Source::stream(stream), Memory::new());
    let agent = builder.start().await.unwrap();
    items.unbounded_send(Event::new("0")).unwrap();
    until("a lone item arrives", || sink.bodies() == ["0"]).await;
    numbers(1..5000).into_iter().for_each(|body| items.unbounded_send(Event::new(body)).unwrap());
    agent.shutdown().await;
    assert_eq!(sink.bodies(), numbers(0..5000));
}

#[actix::test]
async fn an_oversized_event_is_refused_and_harms_no_other() {
    let (builder, sink) = pipeline(Input::new(), Memory::new());
    let agent = start_paused(builder).await;
    let (sender, huge) =
        (agent.sender("r").unwrap(), Event::new(vec![0; flumix::event::MAX_EVENT_BYTES + 1]));
    let replies = tokio::join!(sender.send(huge), sender.send(Event::new("fine")));
    assert_eq!(replies, (Err(DeliveryError::TooLarge), Ok(())));
    agent.shutdown().await;
    assert_eq!(sink.bodies(), ["fine"]);
}
