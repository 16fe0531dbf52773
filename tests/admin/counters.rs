//! Every event that was received is delivered, queued, filtered or set aside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, BoxError, Event, Route, Sink, channel::Memory, source::Input};

/// Fails at random, panics at an event that ends in 77, and can be taken down.
struct Unreliable {
    random: fastrand::Rng,
    down: Arc<AtomicBool>,
    output: CollectingSink,
}

impl Sink for Unreliable {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        if self.down.load(Relaxed) || self.random.u8(..5) == 0 {
            return Err("the peer is down".into());
        }
        assert!(!batch.iter().any(|event| event.body().ends_with(b"77")), "poison");
        self.output.write(batch).await
    }
}

#[actix::test]
async fn counters_reconcile_through_failures_panics_and_an_outage() {
    tokio::time::pause();
    let (state, down) = (tempfile::tempdir().unwrap(), Arc::<AtomicBool>::default());
    let output = CollectingSink::new();
    let sink = Unreliable {
        random: fastrand::Rng::with_seed(7),
        down: down.clone(),
        output: output.clone(),
    };
    let filter = |batch: &mut Batch| batch.retain(|event| !event.body().ends_with(b"0"));
    let builder = Agent::builder().source("r", Input::new(), Route::to(["c"]).intercept(filter));
    let builder = builder.channel("c", Memory::new()).sink("k", sink, "c").state_dir(state.path());
    let agent = builder.start_here().await.unwrap();

    // Gives the received, delivered, queued, filtered and set aside, some time after a send.
    let after_sending = async |numbers: std::ops::Range<u32>| {
        let events: Batch = numbers.map(|number| Event::new(number.to_string())).collect();
        for batch in events.chunks(30) {
            agent.sender("r").unwrap().send_batch(batch).await.unwrap();
        }
        tokio::time::sleep(Duration::from_hours(1)).await;
        let status = agent.status();
        let counts = [
            "EventReceivedCount",
            "EventDrainSuccessCount",
            "ChannelSize",
            "events.filtered",
            "events.setAside",
        ]
        .map(|counter| status.total(counter));
        assert_eq!(counts[0], counts[1..].iter().sum::<u64>(), "{counts:?}");
        assert_eq!(counts[1], output.events().len() as u64);
        counts
    };
    assert_eq!(after_sending(0..500).await, [500, 445, 0, 50, 5]);
    assert!(agent.status().total("EventWriteFail") > 0);
    down.store(true, Relaxed);
    assert_eq!(after_sending(500..1000).await, [1000, 445, 450, 100, 5]);
    down.store(false, Relaxed);
    assert_eq!(after_sending(1000..1100).await, [1100, 979, 0, 110, 11]);
}
