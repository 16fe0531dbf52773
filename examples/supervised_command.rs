//! A command that keeps failing is restarted, and an actor gets its lines and hears of its exits.

use std::time::Duration;

use actix::prelude::*;
use flumix::{
    Agent, BoxError, Change, DeliveryError, Event, LifecycleEvent, Restart, RestartPolicy,
};
use flumix::{channel::Memory, source::Exec};

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Event> for Printer {
    // `Ok` commits the event. After an `Err` it comes again.
    type Result = Result<(), DeliveryError>;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Self::Result {
        let run = event.header("run").unwrap_or_default();
        println!("run {run}: {}", event.body().escape_ascii());
        Ok(())
    }
}

impl Handler<LifecycleEvent> for Printer {
    type Result = ();

    fn handle(&mut self, event: LifecycleEvent, _: &mut Context<Self>) {
        match event.change {
            // `Exited` comes at once, and `Drained` after the run's last line.
            Change::Drained(exit) => println!("run {} ended with {exit}", event.run),
            Change::GaveUp => println!("{} gave up", event.name),
            _ => {}
        }
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let policy = RestartPolicy::new(Restart::OnFailure)
        .throttle(Duration::from_millis(100))
        .limit(2, Duration::from_secs(60));
    let worker = Exec::shell("echo working; exit 1").restart(policy).run_header("run");

    let printer = Printer.start();
    let agent = Agent::builder()
        .source("worker", worker, "queue")
        .channel("queue", Memory::new())
        .sink("printer", printer.clone().recipient::<Event>(), "queue")
        .subscribe(printer.recipient())
        .start()
        .await?;

    agent.until_done().await;
    println!("{}", agent.shutdown().await);
    Ok(())
}
