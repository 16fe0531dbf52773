//! A source that reads a paged API. Its cursor is stored with the events in a file channel, so each
//! run goes on where the last one ended, even after a crash.
//!
//! ```text
//! cargo run --example paged_api orders 5    # orders/out gets the orders 0 to 4
//! cargo run --example paged_api orders 8    # and now 5 to 7
//! ```

use std::path::Path;
use std::time::Duration;

use flumix::event::Mark;
use flumix::source::{PollContext, PollableSource, Status};
use flumix::{Agent, BoxError, Event, Restart, RestartPolicy, Source};
use flumix::{channel::File, sink::FileRoll};

/// Stands for a service that has `orders` orders, and fails every third request.
struct Api {
    orders: u64,
    requests: u64,
}

impl Api {
    /// The ids on the page at `cursor`, and the cursor of the next page.
    async fn page(&mut self, cursor: &str) -> Result<(Vec<u64>, String), BoxError> {
        self.requests += 1;
        if self.requests.is_multiple_of(3) {
            return Err("503 Service Unavailable".into());
        }
        let first = cursor.strip_prefix("from-").unwrap_or("0").parse()?;
        let end = self.orders.min(first + 2);
        Ok(((first..end).collect(), format!("from-{end}")))
    }
}

/// A mark's offset counts the pages, and its note is the API's cursor.
struct Orders {
    api: Api,
    read: Mark,
    safe: Mark,
}

impl PollableSource for Orders {
    async fn start(&mut self, context: &mut PollContext) -> Result<(), BoxError> {
        if let Some(stored) = context.resume_points().pop() {
            (self.read, self.safe) = (stored.mark.clone(), stored.mark);
        }
        Ok(())
    }

    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        let (ids, next) = self.api.page(str::from_utf8(&self.read.note)?).await?;
        if ids.is_empty() {
            // A source that waits for new orders returns `Status::Backoff`.
            return Ok(Status::Done);
        }
        let events = ids.iter().map(|id| Event::new(format!("order {id}"))).collect();
        self.read = Mark::new("orders", self.read.offset + 1).with_note(next);
        context.put_marked(events, self.read.clone()).await?;
        Ok(Status::Ready)
    }

    fn advance(&mut self, mark: &Mark, _: &mut PollContext) -> Result<(), BoxError> {
        self.safe = mark.clone();
        Ok(())
    }

    fn rewind(&mut self) {
        self.read = self.safe.clone();
    }
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let [_, folder, orders] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: paged_api DIR ORDERS".into());
    };
    let (folder, api) = (Path::new(folder), Api { orders: orders.parse()?, requests: 0 });
    let orders = Orders { api, read: Mark::new("orders", 0), safe: Mark::new("orders", 0) };
    let after_errors = RestartPolicy::new(Restart::OnFailure)
        .throttle(Duration::from_millis(50))
        .exponential(2.0, Duration::from_secs(60));
    let agent = Agent::builder()
        .source("orders", Source::pollable(orders).restart(after_errors), "queue")
        .channel("queue", File::new(folder.join("queue")))
        .sink("files", FileRoll::new(folder.join("out")), "queue")
        .start()
        .await?;

    agent.finished("orders").await?;
    println!("{}", agent.shutdown().await);
    Ok(())
}
