//! A slow, dead or panicking component affects only the flows that pass through it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use flumix::channel::Memory;
use flumix::source::{Input, PollContext, Status};
use flumix::testkit::CollectingSink;
use flumix::{Agent, AgentBuilder, Batch, BoxError, Event, Interceptor, PollableSource, Route};

use crate::doubles::{ChannelFault, Latch, marked_source};
use crate::support::{Site, TO_FILES, prefixed};
use crate::{HANG_TIMEOUT, batch, finishes, port_of, until};

/// More sources than an agent has shared threads, so that the first shares its thread with another.
const SOURCES: usize = 9;

/// The memory channel `c` and its sink.
fn with_a_sink() -> (AgentBuilder, CollectingSink) {
    let sink = CollectingSink::new();
    (Agent::builder().channel("c", Memory::new()).sink("k", sink.clone(), "c"), sink)
}

async fn until_delivered(sink: &CollectingSink, body: &str) {
    until("the event is delivered", || sink.bodies().iter().any(|it| it == body)).await;
}

#[actix::test]
async fn a_source_that_waits_for_one_channel_leaves_its_other_channel_to_other_sources() {
    for [healthy, full] in [["c", "d"], ["d", "c"]] {
        let sink = CollectingSink::new();
        let builder = Agent::builder()
            .source("both", Input::new(), ["c", "d"])
            .source("one", Input::new(), healthy)
            .channel("c", Memory::new().capacity(1000))
            .channel("d", Memory::new().capacity(1000))
            .sink("k", sink.clone(), healthy);
        let agent = builder.start().await.unwrap();
        let [both, one] = ["both", "one"].map(|name| agent.sender(name).unwrap());
        both.send_batch(batch(0..1000)).await.unwrap();
        let waiting = actix::spawn(async move { both.send_batch(batch(0..1000)).await });

        for _ in 0..20 {
            finishes("the other source's put is stored", one.send_batch(batch(0..1000)))
                .await
                .unwrap();
        }
        finishes("its events are delivered", sink.wait_for(21_000)).await;
        assert!(!waiting.is_finished());
        assert_eq!(agent.status().channel(full).unwrap().backlog(), 1000);
    }
}

#[test]
fn other_listeners_answer_while_a_regex_backtracks() {
    let names = Vec::from_iter((0..SOURCES).map(|number| format!("r{number}")));
    let netcat = "type = netcat\nbind = 127.0.0.1\nport = 0\nchannels = c";
    let sources: String =
        names.iter().map(|name| prefixed(&format!("a.sources.{name}."), netcat)).collect();
    let filter = r"interceptors = i
        interceptors.i.type = regex_filter
        interceptors.i.regex = ^(a+)+\\1$";
    let site = Site::new(TO_FILES)
        .and(&format!("a.sources = {}\n{sources}", names.join(" ")))
        .and(&prefixed("a.sources.r0.", filter));
    let _agent = site.start();
    let connect = |name: &String| TcpStream::connect(("127.0.0.1", port_of(&site, name))).unwrap();
    let mut others = Vec::from_iter(names.iter().map(connect));
    let mut costly = others.remove(0);

    costly.write_all(format!("{}!\n", "a".repeat(40)).repeat(1500).as_bytes()).unwrap();
    // Many rounds, so that most come after the agent has begun on the costly lines.
    for _ in 0..50 {
        for other in &mut others {
            let mut reply = [0; 3];
            other.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
            other.write_all(b"hello\n").unwrap();
            other.read_exact(&mut reply).expect("another listener does not answer");
            assert_eq!(&reply, b"OK\n");
        }
    }
    let mut replies = Vec::new();
    costly.set_nonblocking(true).unwrap();
    let still_open = costly.read_to_end(&mut replies).is_err();
    assert!(still_open && replies.len() < 1500 * "OK\n".len(), "the costly lines are done");
}

#[actix::test]
async fn an_interceptor_that_blocks_freezes_no_other_source() {
    let ((mut builder, sink), latch) = (with_a_sink(), Latch::default());
    let blocking = latch.clone();
    let route = Route::to(["c"]).intercept(move |_: &mut Batch| blocking.wait());
    builder = builder.source("r0", Input::new(), route);
    for number in 1..SOURCES {
        let route = match number % 3 {
            0 => Route::to(["c"]).intercept(|batch: &mut Batch| batch.set_header("seen", "yes")),
            _ => Route::to(["c"]),
        };
        builder = builder.source(&format!("r{number}"), Input::new(), route);
    }
    let agent = builder.start().await.unwrap();
    agent.sender("r0").unwrap().do_send(Event::new("blocked"));
    latch.reached().await;

    for number in 1..SOURCES {
        let sender = agent.sender(&format!("r{number}")).unwrap();
        finishes("another source answers", sender.send_safe(Event::new("free"))).await.unwrap();
    }
    assert_eq!(sink.bodies(), ["free"; SOURCES - 1]);
    latch.release();
    until_delivered(&sink, "blocked").await;
}

#[actix::test]
async fn a_source_goes_on_after_a_panic_in_an_interceptors_pace() {
    struct PanicsOnce(AtomicBool);

    impl Interceptor for PanicsOnce {
        fn intercept(&mut self, _: &mut Batch) -> Result<(), BoxError> {
            Ok(())
        }

        fn pace(&self, _: &Batch) -> Duration {
            assert!(self.0.swap(true, SeqCst), "the pace panics, as the test asked");
            Duration::ZERO
        }
    }

    let (builder, sink) = with_a_sink();
    let route = Route::to(["c"]).intercept(PanicsOnce(AtomicBool::new(false)));
    let agent = builder.source("r", Input::new(), route).start().await.unwrap();
    let sender = agent.sender("r").unwrap();
    let first = finishes("the first send is answered", sender.send(Event::new("first"))).await;
    finishes("the next send is answered", sender.send(Event::new("next"))).await.unwrap();
    until_delivered(&sink, "next").await;
    assert!(first.unwrap_err().to_string().contains("the pace panics"));
}

#[actix::test]
async fn a_source_goes_on_after_a_panic_in_a_channels_checkpoints() {
    let ((source, marked), sink) = (marked_source(), CollectingSink::new());
    let armed = Arc::new(AtomicBool::new(false));
    let builder = Agent::builder()
        .source("r", source, "c")
        .channel("c", ChannelFault::CheckpointsPanic(armed.clone()))
        .sink("k", sink.clone(), "c");
    let _agent = builder.start().await.unwrap();
    marked.put("before", 1).await.unwrap();
    until_delivered(&sink, "before").await;

    armed.store(true, SeqCst);
    // The put that meets the panic may fail, and so may one that comes before the restart.
    let mut offset = 2;
    let retry = async {
        while marked.put("during", offset).await.is_err() {
            offset += 1;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    finishes("a put succeeds again", retry).await;
    marked.put("after", offset + 1).await.unwrap();
    until_delivered(&sink, "after").await;
}

#[actix::test]
async fn a_polled_source_that_blocks_after_a_put_does_not_keep_sinks_asleep() {
    struct BlocksAfterPut(Latch);

    impl PollableSource for BlocksAfterPut {
        async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
            context.sender().send(Event::new("polled")).await?;
            self.0.wait();
            Ok(Status::Done)
        }
    }

    let ((builder, sink), latch) = (with_a_sink(), Latch::default());
    let builder = builder.source("polled", BlocksAfterPut(latch.clone()), "c");
    let agent = builder.source("r", Input::new(), "c").start().await.unwrap();
    latch.reached().await;

    // A sink that nobody wakes finds each event only after a backoff of a second or more, so
    // these round trips would take over three minutes.
    let sender = agent.sender("r").unwrap();
    let round_trips = async {
        for sent in 1..=200 {
            sender.send(Event::new("sent")).await.unwrap();
            sink.wait_for(1 + sent).await;
        }
    };
    finishes("each event has woken the sink", round_trips).await;
    latch.release();
}
