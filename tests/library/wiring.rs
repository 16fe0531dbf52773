//! Runners, processors and channels that are wired by hand, with no agent.

use actix::prelude::*;
use flumix::channel::{ChannelHandle, File, Memory};
use flumix::lifecycle::Finish;
use flumix::runner::{
    DeadlineExceeded, Env, PollableSourceRunner, Shutdown, SinkRunner, SourceRunner,
};
use flumix::source::Exec;
use flumix::testkit::{CollectingSink, ScriptedSource};
use flumix::{Batch, Change, ChannelProcessor, DeliveryError, Event, Route};
use tokio::time::sleep;

use crate::support::until;
use crate::{Journal, SECOND, numbers};

#[actix::test]
async fn runners_are_supervised_and_need_no_address_kept() {
    tokio::time::pause();
    let (queue, sink, journal) =
        (Memory::new().open().unwrap(), CollectingSink::new(), Journal::default());
    let env = Env::source("script").subscribe(journal.recipient());
    let processor =
        ChannelProcessor::with_route("memory", std::slice::from_ref(&queue), env).unwrap();
    let script = ScriptedSource::new().emit(["before"]).panic().emit(["after"]);
    PollableSourceRunner::new(script, processor.start_on(&Arbiter::current())).start();
    SinkRunner::new(sink.clone(), queue).unwrap().start();
    sink.wait_for(2).await;
    until("the source has ended", || journal.of("script").len() == 5).await;
    let expected = [
        (1, Change::Started),
        (1, Change::Restarting(5 * SECOND)),
        (2, Change::Started),
        (2, Change::Stopped),
        (2, Change::Finished(Finish { exit: None, is_delivered: true })),
    ];
    assert_eq!(journal.of("script"), expected);
}

#[actix::test]
async fn a_shutdown_flushes_the_source_and_closes_its_processor() {
    let (queue, sink) = (Memory::new().open().unwrap(), CollectingSink::new());
    let processor = ChannelProcessor::new(queue.clone()).start();
    let command = Exec::shell("trap 'echo bye; exit' TERM; echo hi; sleep 600 & wait");
    let source = SourceRunner::for_source(command, processor.clone()).unwrap().start();
    let runner = SinkRunner::new(sink.clone(), queue).unwrap();
    let runner = SinkRunner::start_in_arbiter(&Arbiter::new().handle(), |_| runner);
    sink.wait_for(1).await;
    assert_eq!(source.send(Shutdown::within(30 * SECOND)).await.unwrap(), Ok(()));
    assert_eq!(runner.send(Shutdown::within(30 * SECOND)).await.unwrap(), Ok(()));
    assert_eq!(sink.bodies(), ["hi", "bye"]);
    assert_eq!(processor.send(Event::new("late")).await.unwrap(), Err(DeliveryError::Closed));
}

#[actix::test]
async fn what_a_stuck_sink_leaves_is_kept_for_the_next_opening() {
    let folder = tempfile::tempdir().unwrap();
    let spilling =
        || ChannelHandle::open(Memory::new(), Env::channel("c").state_dir(folder.path().join("m")));
    let durable = || File::new(folder.path().join("f")).minimum_required_space(0).open();
    for open in [&spilling as &dyn Fn() -> _, &durable] {
        let (queue, sink) = (open().unwrap(), CollectingSink::new());
        sink.hold(true);
        let runner = SinkRunner::new(sink.clone(), queue.clone()).unwrap().start();
        ChannelProcessor::new(queue.clone())
            .start()
            .send(Event::new("kept"))
            .await
            .unwrap()
            .unwrap();
        assert_eq!(runner.send(Shutdown::within(SECOND / 5)).await.unwrap(), Err(DeadlineExceeded));
        assert_eq!(queue.close().kept, 1);

        sink.hold(false);
        SinkRunner::new(sink.clone(), open().unwrap()).unwrap().start();
        sink.wait_for(1).await;
        assert_eq!(sink.bodies(), ["kept"]);
    }
}

#[test]
fn mistakes_in_settings_and_routes_are_reported() {
    let queue = Memory::new().open().unwrap();
    let refused = ChannelProcessor::with_route("qeue", &[queue], Env::source("r"));
    assert!(refused.err().unwrap().to_string().contains("there is no channel `qeue`"));
}

/// Finishes each even batch only after the odd one behind it.
#[derive(Clone)]
struct Overtaken(std::sync::Arc<std::sync::Barrier>);

impl flumix::Interceptor for Overtaken {
    fn intercept(&mut self, batch: &mut Batch) -> Result<(), flumix::BoxError> {
        self.0.wait();
        if batch.iter().all(|event| event.parse_json::<u8>().unwrap() % 2 == 0) {
            std::thread::sleep(SECOND / 100);
        }
        Ok(())
    }

    fn fork(&self) -> Option<Box<dyn flumix::Interceptor>> {
        Some(Box::new(self.clone()))
    }
}

#[actix::test]
async fn copies_of_an_interceptor_work_at_the_same_time_and_keep_the_order() {
    let copies = std::thread::available_parallelism().unwrap().get().min(2);
    let (queue, sink) = (Memory::new().open().unwrap(), CollectingSink::new());
    let route = Route::to(["memory"]).intercept(Overtaken(std::sync::Barrier::new(copies).into()));
    let processor =
        ChannelProcessor::with_route(route, std::slice::from_ref(&queue), Env::source("r"));
    let sender = processor.unwrap().start_on(&Arbiter::current());
    SinkRunner::new(sink.clone(), queue).unwrap().start();
    for body in numbers(0..20) {
        sender.put(Event::new(body)).await.unwrap();
    }
    sink.wait_for(20).await;
    assert_eq!(sink.bodies(), numbers(0..20));
}

#[actix::test]
async fn a_source_into_two_contended_channels_is_not_starved() {
    tokio::time::pause();
    let channels = ["a", "b"]
        .map(|name| ChannelHandle::open(Memory::new().capacity(1), Env::channel(name)).unwrap());
    let start = |route: Route| {
        ChannelProcessor::with_route(route, &channels, Env::source("r"))
            .unwrap()
            .start_on(&Arbiter::current())
    };
    for (channel, pause) in channels.iter().zip([7, 11]) {
        let (sink, mut deliveries) = flumix::sink::stream();
        SinkRunner::new(sink, channel.clone()).unwrap().start();
        let rival = start(Route::from(&**channel.monitor().name()));
        actix::spawn(async move { while rival.send(Event::new("rival")).await.is_ok() {} });
        actix::spawn(async move {
            while let Some(delivery) = futures::StreamExt::next(&mut deliveries).await {
                sleep(pause * SECOND / 1000).await;
                delivery.ack();
            }
        });
    }
    sleep(SECOND).await;
    let both = start(Route::to(["a", "b"]));
    for _ in 0..20 {
        both.send_timeout(Event::new("both"), SECOND).await.unwrap();
    }
}
