//! Admission, the memory channel, and a channel of the user's own.

use std::collections::VecDeque;

use flumix::channel::{
    Capacity, Channel, Commit, File, Memory, Put, Take, TakeId, Usage, committed,
};
use flumix::event::Cursor;
use flumix::sink;
use flumix::source::{Input, Sequence};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, BoxError, DeliveryError, Event, Route};
use futures::StreamExt;
use parking_lot::Mutex;
use proptest::prelude::*;
use tokio::time::sleep;

use crate::batches::seeded;
use crate::{SECOND, counter, numbers, pipeline, start_paused};

/// Source `r` goes to `c`, which flows, and by `route` to `full`, which holds one event for ever.
async fn with_a_full_channel(route: Route) -> (Agent, CollectingSink) {
    let sink = CollectingSink::new();
    let builder = (Agent::builder().source("r", Input::new(), route).channel("c", Memory::new()))
        .channel("full", Memory::new().capacity(1))
        .sink("k", sink.clone(), "c");
    let agent = start_paused(builder).await;
    agent.sender("r").unwrap().send(Event::new("0")).await.unwrap();
    (agent, sink)
}

#[actix::test]
async fn a_put_that_one_required_channel_refuses_reaches_none() {
    let (agent, sink) = with_a_full_channel(Route::to(["c", "full"])).await;
    for _ in 0..3 {
        let sent = agent.sender("r").unwrap().send_timeout(Event::new("1"), SECOND).await;
        assert_eq!(sent, Err(DeliveryError::Full));
    }
    agent.shutdown().await;
    assert_eq!(sink.bodies(), ["0"]);
}

#[actix::test]
async fn a_full_optional_channel_misses_events_and_counts_them() {
    let (agent, sink) = with_a_full_channel(Route::to(["c"]).optional("full")).await;
    agent.sender("r").unwrap().send_safe(Event::new("1")).await.unwrap();
    assert_eq!(sink.bodies(), ["0", "1"]);
    assert_eq!(counter(&agent, "r", "events.optionalDropped"), 1);
}

#[actix::test]
async fn the_byte_budget_counts_headers_and_open_takes() {
    let (builder, sink) = pipeline(Input::new(), Memory::new().byte_capacity(100_000));
    sink.hold(true);
    let agent = start_paused(builder).await;
    let event = Event::new(vec![0; 10_000]).with_header("padding", "x".repeat(10_000));
    while agent.sender("r").unwrap().send_timeout(event.clone(), SECOND).await.is_ok() {}
    assert_eq!(counter(&agent, "c", "ChannelSize"), 4);
}

#[actix::test]
async fn a_file_channel_keeps_to_its_capacity_while_its_sink_is_busy() {
    let (folder, (sink, mut deliveries)) = (tempfile::tempdir().unwrap(), sink::stream());
    let builder = Agent::builder().source("r", Input::new(), "c").sink("k", sink, "c");
    let agent = builder.channel("c", File::new(folder.path()).capacity(2)).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("taken")).await.unwrap();
    let _unanswered = deliveries.next().await.unwrap();
    sender.send_batch(vec![Event::new("1"), Event::new("2")]).await.unwrap();
    assert_eq!(sender.send_timeout(Event::new("3"), SECOND / 10).await, Err(DeliveryError::Full));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_memory_channel_delivers_once_and_in_order_through_any_rollbacks(
        puts in prop::collection::vec(1..40_usize, 1..20),
        capacity in 1..60_u32,
        take in 1..50_usize,
        refusals in prop::collection::vec(any::<bool>(), 0..30),
    ) {
        let total = puts.iter().sum();
        let (delivered, left) = actix::System::new().block_on(async {
            let (sink, mut deliveries) = sink::stream();
            let builder = Agent::builder().source("r", Input::new(), "c");
            let builder = builder.channel("c", Memory::new().capacity(capacity));
            let agent = start_paused(builder.sink("k", sink.batch_size(take), "c")).await;
            let (sender, mut bodies) = (agent.sender("r").unwrap(), numbers(0..total).into_iter());
            actix::spawn(async move {
                for size in puts {
                    let batch: Batch = bodies.by_ref().take(size).map(Event::new).collect();
                    sender.send_batch(batch).await.unwrap();
                }
            });
            let (mut delivered, mut refusals) = (Vec::new(), refusals.into_iter());
            while delivered.len() < total {
                let delivery = deliveries.next().await.unwrap();
                assert!(delivery.len() <= take);
                if refusals.next() != Some(true) {
                    delivered.extend(delivery.iter().map(|event| event.parse_json::<usize>().unwrap()));
                    delivery.ack();
                }
            }
            sleep(SECOND).await;
            (delivered, ["ChannelSize", "bytes.used"].map(|name| counter(&agent, "c", name)))
        });
        prop_assert_eq!(delivered, Vec::from_iter(0..total));
        prop_assert_eq!(left, [0, 0]);
    }
}

/// A channel for one sink. Its first take panics.
struct Shelf {
    capacity: Capacity,
    /// The puts, and how many takes there have been.
    state: Mutex<(VecDeque<Put>, usize)>,
}

impl Channel for Shelf {
    fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    fn put(&self, put: Put) -> Commit {
        self.state.lock().0.push_back(put);
        committed()
    }

    fn take(&self, _: usize) -> Result<Option<Take>, BoxError> {
        let (puts, takes) = &mut *self.state.lock();
        *takes += 1;
        assert_ne!(*takes, 1);
        Ok(puts.front().map(|put| Take::new(TakeId(0), put.batch.clone())))
    }

    fn commit(&self, _: &str, _: Vec<TakeId>, _: Option<Cursor>) -> Commit {
        let put = self.state.lock().0.pop_front().unwrap();
        put.token.release();
        committed()
    }

    fn roll_back(&self, _: Vec<TakeId>) {}

    fn backlog(&self) -> u64 {
        self.capacity.used().events
    }
}

#[actix::test]
async fn a_custom_channel_is_counted_and_supervised() {
    let shelf = Shelf {
        capacity: Capacity::new(Usage { events: 1, bytes: u64::MAX }),
        state: Mutex::default(),
    };
    let sink = CollectingSink::new();
    let builder = Agent::builder().source("r", Sequence::up_to(100_000), "c").channel("c", shelf);
    let agent = start_paused(builder.sink("k", sink.clone(), "c")).await;
    agent.until_done().await;
    assert_eq!(sink.bodies(), numbers(0..100_000));
    let counters = ["runner.panics", "EventPutSuccessCount", "EventTakeSuccessCount"];
    assert_eq!(counters.map(|name| counter(&agent, "c", name)), [1, 100_000, 100_000]);
}
