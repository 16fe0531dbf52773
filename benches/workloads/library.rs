//! flumix in this process, beside a bare actix mailbox that does the same hand-off.

use std::time::{Duration, Instant};

use actix::prelude::*;
use flumix::channel::Memory;
use flumix::interceptor::{Intercept, StepError};
use flumix::sink::Null;
use flumix::source::Input;
use flumix::{Agent, Batch, DeliveryError, Event, Route};
use futures::future::join_all;

use crate::harness::{Bench, median};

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

/// Where the receiving actor runs.
#[derive(Clone, Copy)]
enum Placement {
    OtherThread,
    /// On the arbiter of the senders. The agent's sink then runs there too.
    SameArbiter,
}

/// Each row's name, how and where its events are sent, and how many.
const ROWS: [(&str, Style, Placement, usize); 5] = [
    ("send, one at a time", Style::Awaited(1), Placement::OtherThread, 100_000),
    ("send, one at a time, same arbiter", Style::Awaited(1), Placement::SameArbiter, 2_000_000),
    ("send, 64 tasks", Style::Awaited(64), Placement::OtherThread, 3_200_000),
    ("do_send", Style::DoSend, Placement::OtherThread, 3_000_000),
    ("batches of 1,000", Style::Batches, Placement::OtherThread, 20_000_000),
];

/// A row's full name is like `library, messages, send, 64 tasks`.
pub fn run(bench: &Bench) {
    if bench.wants("library, actor step") {
        actor_step(bench);
    }
    let mut rows = ROWS.to_vec();
    rows.retain(|(name, ..)| bench.wants(&format!("library, messages, {name}")));
    if rows.is_empty() {
        return;
    }
    println!("\n| library, million events/s | bare mailbox | flumix | ratio |\n|---|--:|--:|--:|");
    for (name, style, placement, events) in rows {
        messages(bench, name, style, placement, events);
    }
}

fn messages(bench: &Bench, name: &str, style: Style, placement: Placement, events: usize) {
    let both =
        async || [bare(style, placement, events).await, agent(style, placement, events).await];
    let lap = || System::new().block_on(both());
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

/// Counts events, and does nothing else.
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

async fn bare(style: Style, placement: Placement, events: usize) -> Duration {
    let other = Arbiter::new();
    let tally = match placement {
        Placement::OtherThread => Tally::start_in_arbiter(&other.handle(), |_| Tally(0)),
        Placement::SameArbiter => Tally(0).start(),
    };
    let begun = Instant::now();
    send(&tally, style, events).await;
    assert_eq!(tally.send(Total).await.unwrap(), events);
    other.stop();
    begun.elapsed()
}

async fn agent(style: Style, placement: Placement, events: usize) -> Duration {
    let builder = Agent::builder().source("r", Input::new(), "c").channel("c", Memory::new());
    let builder = builder.sink("k", Null::new(), "c");
    let agent = match placement {
        Placement::OtherThread => builder.start().await.unwrap(),
        Placement::SameArbiter => builder.start_here().await.unwrap(),
    };
    let begun = Instant::now();
    send(agent.sender("r").unwrap().processor(), style, events).await;
    assert_eq!(agent.shutdown().await.delivered, events as u64);
    begun.elapsed()
}

/// Sets a header on each batch.
struct Stamper;

impl Actor for Stamper {
    type Context = Context<Self>;
}

impl Handler<Intercept> for Stamper {
    type Result = Result<Batch, StepError>;

    fn handle(&mut self, Intercept(mut batch): Intercept, _: &mut Context<Self>) -> Self::Result {
        batch.set_header("stamped", "yes");
        Ok(batch)
    }
}

/// Batches pass an actor step and end in an actor sink. Both actors share the sender's arbiter.
fn actor_step(bench: &Bench) {
    const EVENTS: usize = 20_000_000;
    let lap = async |in_flight: usize| {
        let (route, tally) =
            (Route::to(["c"]).intercept(Stamper.start().recipient()), Tally(0).start());
        let builder = Agent::builder().source("r", Input::new(), route).channel("c", Memory::new());
        let agent =
            builder.sink("k", tally.clone().recipient::<Batch>(), "c").start().await.unwrap();
        let (sender, begun) = (agent.sender("r").unwrap(), Instant::now());
        let task = |_| send(sender.processor(), Style::Batches, EVENTS / in_flight);
        join_all((0..in_flight).map(task)).await;
        agent.shutdown().await;
        assert_eq!(tally.send(Total).await.unwrap(), EVENTS);
        begun.elapsed()
    };
    println!("\n| actor step into actor sink, batches of 1,000 | million events/s |\n|---|--:|");
    for in_flight in [1, 4] {
        let laps = (0..bench.runs).map(|_| System::new().block_on(lap(in_flight))).collect();
        let rate = EVENTS as f64 / 1e6 / median(laps, Duration::as_secs_f64).as_secs_f64();
        println!("| {in_flight} in flight | {rate:.2} |");
    }
}
