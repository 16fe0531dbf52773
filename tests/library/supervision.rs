//! Panics are caught, counted, and followed by a throttled restart.

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::lifecycle::LifecycleState;
use flumix::source::{Exec, Sequence};
use flumix::testkit::CollectingSink;
use flumix::{
    Agent, Batch, BoxError, Change, Event, EventSender, Restart, RestartPolicy, Sink, Source,
};
use futures::StreamExt;

use crate::support::until;
use crate::{Journal, SECOND, counter, numbers, pipeline, start_paused};

/// Panics on its second write.
struct Clumsy(CollectingSink, usize);

impl Sink for Clumsy {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.1 += 1;
        assert_ne!(self.1, 2, "dropped it");
        self.0.write(batch).await
    }

    fn options(&self) -> flumix::sink::SinkOptions {
        flumix::sink::SinkOptions::new().batch_size(10)
    }
}

#[actix::test]
async fn a_sinks_panic_rolls_its_transaction_back() {
    let (collected, journal) = (CollectingSink::new(), Journal::default());
    let builder = (Agent::builder().subscribe(journal.recipient()))
        .source("r", Sequence::up_to(30), "c")
        .channel("c", Memory::new())
        .sink("k", Clumsy(collected.clone(), 0), "c");
    let agent = start_paused(builder).await;
    agent.until_done().await;
    assert_eq!(collected.bodies(), numbers(0..30));
    assert_eq!(counter(&agent, "k", "runner.panics"), 1);
    let restart = [(1, Change::Started), (1, Change::Restarting(5 * SECOND)), (2, Change::Started)];
    assert_eq!(journal.of("k"), restart);
}

/// Sends one event and panics, and panics again as it is stopped. Its fourth life is a calm one.
struct Fragile {
    life: usize,
    sender: EventSender,
}

impl Actor for Fragile {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.sender.do_send(Event::new(self.life.to_string()));
        assert!(self.life >= 3);
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        assert!(self.life >= 3);
        self.sender.do_send(Event::new("goodbye"));
    }
}

#[actix::test]
async fn an_actor_that_panics_is_created_again_after_a_growing_pause() {
    let (mut lives, journal) = (0.., Journal::default());
    let source = Source::actor(move |context, _| Fragile {
        life: lives.next().unwrap(),
        sender: context.sender().clone(),
    });
    let (builder, sink) = pipeline(source, Memory::new());
    let agent = start_paused(builder.subscribe(journal.recipient())).await;
    sink.wait_for(4).await;
    assert_eq!(journal.pauses("r"), [SECOND, 2 * SECOND, 4 * SECOND]);
    assert_eq!(counter(&agent, "r", "runner.panics"), 3);
    agent.shutdown().await;
    assert_eq!(sink.bodies(), ["0", "1", "2", "3", "goodbye"]);
}

#[actix::test]
async fn a_stream_that_panics_loses_no_earlier_item() {
    let items = futures::stream::iter(0..5).map(|number| {
        assert_ne!(number, 3);
        Event::new(number.to_string())
    });
    let (builder, sink) = pipeline(Source::stream(items), Memory::new());
    start_paused(builder).await.until_done().await;
    assert_eq!(sink.bodies(), ["0", "1", "2", "4"]);
}

#[actix::test]
async fn a_throttle_grows_with_jitter_to_its_cap_and_a_healthy_run_resets_it() {
    let (millisecond, journal) = (SECOND / 1000, Journal::default());
    let folder = tempfile::tempdir().unwrap();
    let policy = (RestartPolicy::new(Restart::Always).throttle(4 * millisecond))
        .exponential(2.0, 20 * millisecond)
        .jitter(0.25)
        .healthy_after(2 * SECOND)
        .limit(6, 600 * SECOND);
    let fifth_is_long = "echo >> runs; [ $(wc -l < runs) != 5 ] || sleep 2";
    let source = Exec::shell(fifth_is_long).working_directory(folder.path()).restart(policy);
    let builder = pipeline(source, Memory::new()).0.subscribe(journal.recipient());
    let agent = builder.start().await.unwrap();
    until("it gives up", || journal.of("r").contains(&(7, Change::GaveUp))).await;

    assert_eq!(journal.pauses("r").len(), 6);
    for (pause, base) in journal.pauses("r").into_iter().zip([4, 8, 16, 20, 4, 8]) {
        assert!(
            pause > base * millisecond && pause < base * millisecond * 5 / 4,
            "{pause:?} for {base}"
        );
    }
    assert_eq!(agent.status().source("r").unwrap().state, LifecycleState::Error);
}
