//! Receipts, pipelined syncs, and the positions of a source that can read again.

use std::sync::Arc;

use flumix::channel::Memory;
use flumix::event::Mark;
use flumix::sink::{SinkOptions, Syncing};
use flumix::source::{Input, PollContext, Status};
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, BoxError, Event, PollableSource, Route, Sink};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, counter, numbers, pipeline, start_paused};

/// A sink whose syncs take ten seconds.
#[derive(Clone)]
struct SlowDisk {
    written: CollectingSink,
    options: SinkOptions,
    /// The number of the sync that fails, from 1.
    failing: usize,
    syncs: Arc<Mutex<Vec<Instant>>>,
}

impl SlowDisk {
    fn new(options: SinkOptions, failing: usize) -> Self {
        Self { written: CollectingSink::new(), options, failing, syncs: Arc::default() }
    }
}

impl Sink for SlowDisk {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.written.write(batch).await
    }

    fn sync(&mut self) -> Syncing {
        self.syncs.lock().push(Instant::now());
        let fails = self.syncs.lock().len() == self.failing;
        Box::pin(async move {
            sleep(10 * SECOND).await;
            if fails { Err("bad sector".into()) } else { Ok(None) }
        })
    }

    fn options(&self) -> SinkOptions {
        self.options
    }
}

async fn input_into(disk: &SlowDisk) -> Agent {
    let builder =
        Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new().capacity(1));
    start_paused(builder.sink("k", disk.clone(), "c")).await
}

#[actix::test]
async fn writes_go_on_beside_one_sync_and_events_are_safe_only_after_it() {
    let disk = SlowDisk::new(SinkOptions::new().sync_delay(SECOND), 0);
    let agent = input_into(&disk).await;
    let (sender, begun) = (agent.sender("r").unwrap(), Instant::now());
    let mut receipts = Vec::new();
    for body in numbers(0..4) {
        receipts.push_mut(sender.put(Event::new(body)).await.unwrap()).committed().await.unwrap();
        sleep(2 * SECOND).await;
    }
    assert_eq!(disk.written.bodies(), numbers(0..4));
    assert_eq!(
        (counter(&agent, "c", "bytes.used"), counter(&agent, "k", "EventDrainSuccessCount")),
        (0, 0)
    );

    let mut safe_after = Vec::new();
    for receipt in receipts {
        receipt.safe().await.unwrap();
        safe_after.push(begun.elapsed().as_secs());
    }
    assert_eq!(safe_after, [11, 21, 21, 21]);
    assert_eq!(disk.syncs.lock().len(), 2);
}

#[actix::test]
async fn a_sender_that_waits_for_safety_skips_the_sync_delay() {
    let agent = input_into(&SlowDisk::new(SinkOptions::new().sync_delay(100 * SECOND), 0)).await;
    let begun = Instant::now();
    agent.sender("r").unwrap().send_safe(Event::new("now")).await.unwrap();
    assert_eq!(begun.elapsed().as_secs(), 10);
}

#[actix::test]
async fn events_that_a_peer_did_not_acknowledge_come_again_in_order() {
    let disk = SlowDisk::new(SinkOptions::new().acknowledged(), 1);
    let agent = input_into(&disk).await;
    let sender = agent.sender("r").unwrap();
    sender.send(Event::new("0")).await.unwrap();
    sender.send_safe(Event::new("1")).await.unwrap();
    assert_eq!(disk.written.bodies(), ["0", "1", "0", "1"]);
}

/// Reads the numbers below five, one a second, and can go back.
#[derive(Default)]
struct Tape {
    next: u64,
    safe: u64,
    saved: Arc<Mutex<Vec<u64>>>,
}

impl PollableSource for Tape {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        if self.next == 5 {
            return Ok(Status::Backoff);
        }
        let batch = Event::new(self.next.to_string()).into();
        self.next += 1;
        context.put_marked(batch, Mark::new("tape", self.next)).await?;
        sleep(SECOND).await;
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        assert!(mark.offset > self.safe);
        self.safe = mark.offset;
        Ok(())
    }

    fn rewind(&mut self) {
        self.next = self.safe;
    }

    fn finish(&mut self, _: &mut PollContext) -> Result<(), BoxError> {
        self.saved.lock().push(self.safe);
        Ok(())
    }
}

#[actix::test]
async fn a_failed_sync_rewinds_the_source_to_its_safe_prefix() {
    let (disk, tape) = (SlowDisk::new(SinkOptions::new(), 2), Tape::default());
    let saved = tape.saved.clone();
    let builder = Agent::builder().source("r", tape, "c").channel("c", Memory::new());
    let agent = start_paused(builder.sink("k", disk.clone(), "c")).await;
    sleep(100 * SECOND).await;
    agent.shutdown().await;
    assert_eq!(disk.written.bodies(), [numbers(0..5), numbers(1..5)].concat());
    assert_eq!(*saved.lock(), [5]);
}

#[actix::test]
async fn a_position_waits_for_every_required_channel_but_not_for_an_optional_one() {
    for (route, position) in
        [(Route::to(["c", "stuck"]), 0), (Route::to(["c"]).optional("stuck"), 5)]
    {
        let (tape, stuck) = (Tape::default(), CollectingSink::new());
        let saved = tape.saved.clone();
        stuck.hold(true);
        let builder = (pipeline(Input::new(), Memory::new()).0.source("tape", tape, route))
            .channel("stuck", Memory::new())
            .sink("held", stuck, "stuck");
        let agent = start_paused(builder).await;
        assert!(timeout(20 * SECOND, agent.until_done()).await.is_err());
        agent.shutdown().await;
        assert_eq!(*saved.lock(), [position]);
        tokio::time::resume();
    }
}
