//! The file channel under senders that wait for each sync.

use std::time::Instant;

use flumix::channel::File;
use flumix::{Agent, Event, sink, source};

use crate::harness::Bench;

pub fn run(bench: &Bench) {
    if bench.wants("durable, senders") {
        println!();
        [1, 64].into_iter().for_each(|senders| single_events(bench, senders));
    }
}

/// Each sender waits for the sync of one event before it sends the next.
fn single_events(bench: &Bench, senders: u64) {
    const EACH: u64 = 1000;
    let folder = bench.folder("");
    let builder = Agent::builder()
        .source("r", source::Input::new(), "c")
        .channel("c", File::new(folder.path().join("data")))
        .sink("k", sink::FileRoll::new(folder.path().join("out")), "c");
    actix::System::new().block_on(async {
        let agent = builder.start().await.unwrap();
        let (sender, begun) = (agent.sender("r").unwrap(), Instant::now());
        let send = async |_| {
            for _ in 0..EACH {
                sender.send(Event::new(vec![b'x'; 150])).await.unwrap();
            }
        };
        futures::future::join_all((0..senders).map(send)).await;
        let (events, time) = (senders * EACH, begun.elapsed());
        let report = agent.shutdown().await;
        assert_eq!(report.delivered, events);
        let syncs: u64 = report.status.components.iter().map(|part| part.counter("syncs")).sum();
        let rate = events as f64 / time.as_secs_f64();
        println!("durable: {senders} senders, {rate:.0} events/s, {} to a sync", events / syncs);
    });
}
