//! flumix in this process, beside a bare actix mailbox that does the same hand-off.

use std::time::{Duration, Instant};

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::sink::{FileRoll, Null};
use flumix::source::{Exec, Input};
use flumix::{Agent, Batch, DeliveryError, Event};
use futures::future::join_all;

use crate::input::{self, FULL_SIZE, log_lines};
use crate::process::{Process, wait_until};
use crate::race::{Bench, RUN_AGENT, TO_FILE, median, read_all};

const BODY: &[u8] = &[b'x'; 150];
const BATCH: usize = 1000;

/// How the events are sent.
#[derive(Clone, Copy)]
enum Style {
    /// By this many tasks, each awaiting every reply.
    Awaited(usize),
    DoSend,
    /// Built from single events, [`BATCH`] at a time.
    Batches,
}

pub fn run(bench: &Bench) {
    if bench.wants("library, messages") {
        println!(
            "\n| library, million events/s | bare mailbox | flumix | ratio |\n|---|--:|--:|--:|"
        );
        messages(bench, "`send`, one at a time", Style::Awaited(1), 100_000);
        messages(bench, "`send`, 64 tasks", Style::Awaited(64), 3_200_000);
        messages(bench, "`do_send`", Style::DoSend, 3_000_000);
        messages(bench, "batches of 1,000", Style::Batches, 20_000_000);
    }
    if bench.wants("library, exec") {
        exec_to_file(bench);
    }
    if bench.wants("library, many commands") {
        [100, 1000].into_iter().for_each(|count| many_commands(bench, count));
    }
}

fn messages(bench: &Bench, name: &str, style: Style, events: usize) {
    let lap = || {
        System::new().block_on(async { [bare(style, events).await, agent(style, events).await] })
    };
    let laps: Vec<_> = (0..bench.runs).map(|_| lap()).collect();
    let rate = |entrant: usize| {
        let time = median(laps.iter().map(|lap| lap[entrant]).collect(), Duration::as_secs_f64);
        events as f64 / 1e6 / time.as_secs_f64()
    };
    println!("| {name} | {:.2} | {:.2} | {:.2} |", rate(0), rate(1), rate(1) / rate(0));
}

async fn send<A>(to: &Addr<A>, style: Style, events: usize)
where
    A: Actor<Context = Context<A>> + Handler<Event> + Handler<Batch>,
{
    match style {
        Style::Awaited(tasks) => {
            let task = |to: Addr<A>| async move {
                for _ in 0..events / tasks {
                    to.send(Event::new(BODY)).await.unwrap().unwrap();
                }
            };
            join_all((0..tasks).map(|_| actix::spawn(task(to.clone())))).await;
        }
        Style::DoSend => {
            // In rounds, because a mailbox that is never awaited grows without bound.
            for _ in 0..events / 10_000 {
                (1..10_000).for_each(|_| to.do_send(Event::new(BODY)));
                to.send(Event::new(BODY)).await.unwrap().unwrap();
            }
        }
        Style::Batches => {
            for _ in 0..events / BATCH {
                let batch: Batch = (0..BATCH).map(|_| Event::new(BODY)).collect();
                to.send(batch).await.unwrap().unwrap();
            }
        }
    }
}

/// Counts events on another thread, and does nothing else.
struct Tally(usize);

impl Actor for Tally {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.set_mailbox_capacity(0);
    }
}

impl Handler<Event> for Tally {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, _: Event, _: &mut Context<Self>) -> Self::Result {
        self.0 += 1;
        Ok(())
    }
}

impl Handler<Batch> for Tally {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, batch: Batch, _: &mut Context<Self>) -> Self::Result {
        self.0 += batch.len();
        Ok(())
    }
}

#[derive(Message)]
#[rtype(result = "usize")]
struct Total;

impl Handler<Total> for Tally {
    type Result = usize;

    fn handle(&mut self, _: Total, _: &mut Context<Self>) -> usize {
        self.0
    }
}

async fn bare(style: Style, events: usize) -> Duration {
    let arbiter = Arbiter::new();
    let (tally, begun) = (Tally::start_in_arbiter(&arbiter.handle(), |_| Tally(0)), Instant::now());
    send(&tally, style, events).await;
    assert_eq!(tally.send(Total).await.unwrap(), events);
    arbiter.stop();
    begun.elapsed()
}

async fn agent(style: Style, events: usize) -> Duration {
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let agent = builder.sink("k", Null::new(), "c").start().await.unwrap();
    let begun = Instant::now();
    send(agent.sender("r").unwrap().processor(), style, events).await;
    assert_eq!(agent.shutdown().await.delivered, events as u64);
    begun.elapsed()
}

fn exec_to_file(bench: &Bench) {
    let lines = log_lines(input::USUAL, FULL_SIZE);
    let input = bench.provide("in", &lines);
    let lap = async || {
        let folder = bench.folder("");
        let (out, begun) = (folder.path().join("out"), Instant::now());
        let builder =
            Agent::builder().source("r", Exec::new(["cat", input.to_str().unwrap()]), "c");
        let builder = builder.channel("c", Memory::new()).sink("k", FileRoll::new(&out), "c");
        let agent = builder.start().await.unwrap();
        agent.until_done().await;
        let rate = lines.len() as f64 / 1e6 / begun.elapsed().as_secs_f64();
        agent.shutdown().await;
        assert!(read_all(&out) == lines);
        rate
    };
    let rates = (0..bench.runs).map(|_| futures::executor::block_on(lap())).collect();
    println!("\nlibrary: exec to file at {:.0} MB/s", median(rates, |rate| *rate));
}

fn many_commands(bench: &Bench, count: usize) {
    let names: Vec<_> = (0..count).map(|number| format!("s{number}")).collect();
    let source = |name: &String| {
        let settings = [
            "type = exec",
            "channels = c",
            "shell = /bin/sh -c",
            "command = echo up; exec sleep 600",
        ];
        settings.map(|setting| format!("a.sources.{name}.{setting}\n")).concat()
    };
    let sources: String = names.iter().map(source).collect();
    let folder = bench.folder(&format!("{TO_FILE}a.sources = {}\n{sources}", names.join(" ")));
    let (begun, agent) = (Instant::now(), Process::start(RUN_AGENT, folder.path()));
    let all_heard = || read_all(&folder.path().join("out")) == b"up\n".repeat(count);
    assert!(wait_until(Duration::from_secs(60), all_heard));
    let (threads, peak) = (agent.status("Threads").unwrap(), agent.peak_mib().unwrap());
    println!(
        "{count} exec sources: all heard in {:.2?}, on {threads} threads, in {peak:.0} MiB",
        begun.elapsed()
    );
    agent.stop();
}
