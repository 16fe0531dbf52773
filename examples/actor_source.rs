//! Any actor as an event-driven source, with its events read back as a stream.

use std::time::Duration;

use actix::prelude::*;
use flumix::{Agent, BoxError, Event, EventSender, Source, channel::Memory, sink};
use futures::StreamExt;

struct Ticker {
    events: EventSender,
    ticks: u32,
}

impl Actor for Ticker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(Duration::from_millis(50), |this, _| {
            this.ticks += 1;
            this.events.do_send(Event::new(format!("tick {}", this.ticks)));
        });
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let ticker = Source::actor(|context, _| Ticker { events: context.sender().clone(), ticks: 0 });
    let (sink, mut deliveries) = sink::stream();
    let agent = Agent::builder()
        .source("ticker", ticker, "queue")
        .channel("queue", Memory::new())
        .sink("app", sink, "queue")
        .start()
        .await?;

    let stopped = actix::spawn(async move {
        actix::clock::sleep(Duration::from_millis(300)).await;
        agent.shutdown().await
    });
    // The stream ends when the agent has stopped.
    while let Some(delivery) = deliveries.next().await {
        delivery.iter().for_each(|event| println!("{}", event.body().escape_ascii()));
        delivery.ack();
    }
    println!("{}", stopped.await?);
    Ok(())
}
