//! Memory is bounded in the bytes that are really held.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use flumix::channel::Memory;
use flumix::source::Input;
use flumix::testkit::CollectingSink;
use flumix::{Agent, Batch, Event, EventSender, Route};

use crate::doubles::Latch;
use crate::support::{Running, Site, prefixed, wait_until};
use crate::{finishes, lines, until};

/// Several times what a debug build needs with full channels.
const MAX_PEAK_MIB: u64 = 100;

/// The documented bound on events whose senders do not wait.
const DO_SEND_BYTES: usize = 8 << 20;

#[track_caller]
fn assert_bounded(agent: &Running) {
    let peak = agent.proc_status("VmHWM") / 1024;
    assert!(peak < MAX_PEAK_MIB, "the agent's peak memory is {peak} MiB");
}

#[test]
fn single_line_batches_into_a_file_channel_take_bounded_memory() {
    let source = "type = taildir\nfilegroups = g\nfilegroups.g = in\nbatchSize = 1";
    let (site, input) =
        (Site::with_source(source).and("a.channels.c.type = file"), lines(0..400_000));
    site.write("in", &input);
    let agent = site.start();
    wait_until("every line is delivered", || {
        assert_bounded(&agent);
        site.output().len() == input.len()
    });
    assert_bounded(&agent);
}

/// Starts an HTTP server that pauses before each answer.
fn slow_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = answer_slowly(&client);
        }
    });
    address
}

fn answer_slowly(mut client: &TcpStream) -> io::Result<()> {
    let (mut requests, mut line, mut length) = (BufReader::new(client), String::new(), 0);
    while requests.read_line(&mut line)? > 0 {
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        } else if line == "\r\n" {
            requests.read_exact(&mut vec![0; length])?;
            std::thread::sleep(Duration::from_millis(1));
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}

#[test]
fn small_batches_in_a_slow_optional_channel_do_not_keep_large_buffers_alive() {
    let source = format!(
        "type = exec
        shell = sh -c
        command = yes {} | head -c 300000000; touch read; exec sleep 600
        batchSize = 20
        channels = c d
        selector.optional = d",
        "x".repeat(199)
    );
    // The sink makes room for one small batch at a time, so each that follows is from another read.
    let slow_sink =
        format!("type = http\nchannel = d\nbatchSize = 20\nendpoint = http://{}/", slow_server());
    let site = Site::with_source(&source)
        .and("a.channels = c d\na.channels.d.type = memory\na.channels.d.byteCapacity = 4MB")
        .and("a.sinks = all slow\na.sinks.all.type = null\na.sinks.all.channel = c")
        .and(&prefixed("a.sinks.slow.", &slow_sink));
    let agent = site.start();
    wait_until("the input is read", || {
        assert_bounded(&agent);
        site.path("read").exists()
    });
    assert!(crate::counter(&site, "r", "events.optionalDropped") > 0, "the sink is not slow");
}

type DoSend = fn(&EventSender, Event);

const BY_SENDER: DoSend = |sender, event| sender.do_send(event);
const BY_RECIPIENT: DoSend =
    |sender, event| sender.processor().clone().recipient::<Event>().do_send(event);

async fn start(route: Route, channel: Memory) -> (Agent, CollectingSink) {
    let sink = CollectingSink::new();
    let builder = Agent::builder().source("r", Input::new(), route).channel("c", channel);
    (builder.sink("k", sink.clone(), "c").start().await.unwrap(), sink)
}

/// Sends four times the bound in each of `ways` while an interceptor is busy.
async fn assert_one_bound(ways: &[DoSend]) {
    const EVENT_BYTES: usize = 64 << 10;
    let latch = Latch::default();
    let blocking = latch.clone();
    let (agent, _) = start(
        Route::to(["c"]).intercept(move |_: &mut Batch| blocking.wait()),
        Memory::new().byte_capacity(1 << 20),
    )
    .await;
    let (sender, event) = (agent.sender("r").unwrap(), Event::new(vec![b'x'; EVENT_BYTES]));
    sender.do_send(Event::new("first"));
    latch.reached().await;

    let fitting = (DO_SEND_BYTES / EVENT_BYTES) as u64;
    let mut sent = 1;
    for do_send in ways {
        for _ in 0..4 * fitting {
            do_send(&sender, event.clone());
            sent += 1;
        }
    }
    let held = || sent - agent.status().source("r").unwrap().counter("events.dropped");
    until("the events past the bound are dropped", || held() < fitting * 3 / 2).await;
    latch.release();
    let report = finishes("the agent stops", agent.shutdown()).await;
    assert_eq!(report.delivered + report.dropped, sent);
    assert!(report.delivered > fitting / 2, "{report}");
}

#[actix::test]
async fn do_send_to_the_recipient_is_bounded_behind_a_slow_interceptor() {
    assert_one_bound(&[BY_RECIPIENT]).await;
}

#[actix::test]
async fn both_kinds_of_do_send_share_one_bound() {
    assert_one_bound(&[BY_SENDER, BY_RECIPIENT]).await;
    assert_one_bound(&[BY_RECIPIENT, BY_SENDER]).await;
}

#[actix::test]
async fn one_do_send_over_the_bound_is_stored_by_an_idle_pipeline() {
    for do_send in [BY_SENDER, BY_RECIPIENT] {
        let (agent, sink) = start(Route::to(["c"]), Memory::new()).await;
        let event = Event::new(vec![b'x'; DO_SEND_BYTES + (1 << 20)]);
        do_send(&agent.sender("r").unwrap(), event.clone());
        finishes("the event is delivered", sink.wait_for(1)).await;
        assert!(sink.events() == [event]);
        assert_eq!(agent.shutdown().await.dropped, 0);
    }
}

#[actix::test]
async fn a_burst_of_do_sends_over_the_bound_is_stored_if_the_channel_has_room() {
    for do_send in [BY_SENDER, BY_RECIPIENT] {
        let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
        // On this thread, so that the processor gets no turn during the burst.
        let agent = builder.start_here().await.unwrap();
        let (sender, event) = (agent.sender("r").unwrap(), Event::new(vec![b'x'; 64 << 10]));
        let count = (DO_SEND_BYTES * 3 / 2 / event.body().len()) as u64;
        for _ in 0..count {
            do_send(&sender, event.clone());
        }
        let report = agent.shutdown().await;
        assert_eq!((report.dropped, report.undelivered), (0, count));
    }
}
