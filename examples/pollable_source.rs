//! A source of your own in one method. Its runner polls it, backs off, and restarts it if it panics.

use flumix::source::{PollContext, PollableSource, Status};
use flumix::{Agent, BoxError, Event, channel::Memory, sink::Stdout};

#[derive(serde::Serialize)]
struct Order {
    id: u32,
}

/// Stands for a paged API.
struct Orders {
    page: u32,
}

impl PollableSource for Orders {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        if self.page == 3 {
            // A source that expects more later returns `Status::Backoff`.
            return Ok(Status::Done);
        }
        let page = (0..2).map(|row| Event::json(&Order { id: 2 * self.page + row }));
        context.sender().send_batch(page.collect::<Result<Vec<_>, _>>()?).await?;
        self.page += 1;
        Ok(Status::Ready)
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let agent = Agent::builder()
        .source("orders", Orders { page: 0 }, "queue")
        .channel("queue", Memory::new())
        .sink("out", Stdout::new(), "queue")
        .start()
        .await?;

    agent.until_done().await;
    println!("{}", agent.shutdown().await);
    Ok(())
}
