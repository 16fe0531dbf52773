//! A supervised command, a processor and an actor, wired by hand in one `System` with no `Agent`.

use std::time::Duration;

use actix::prelude::*;
use flumix::runner::{Shutdown, SinkRunner, SourceRunner};
use flumix::{BoxError, ChannelProcessor, DeliveryError, Event, Restart, RestartPolicy};
use flumix::{channel::Memory, source::Exec};

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Event> for Printer {
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Self::Result {
        println!("{}", event.body().escape_ascii());
        Ok(())
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let policy = RestartPolicy::new(Restart::Always).throttle(Duration::from_millis(100));
    let queue = Memory::new().open()?;
    let processor = ChannelProcessor::new(queue.clone()).start();
    processor.send(Event::new("hello")).await??;

    let source =
        SourceRunner::for_source(Exec::shell("echo tick").restart(policy), processor)?.start();
    let sink = SinkRunner::new(Printer.start().recipient(), queue)?.start();
    actix::clock::sleep(Duration::from_secs(1)).await;

    source.send(Shutdown::within(Duration::from_secs(5))).await??;
    Ok(sink.send(Shutdown::within(Duration::from_secs(5))).await??)
}
