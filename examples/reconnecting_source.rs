//! An actor that reads lines from a TCP server. Whenever its connection drops, it is built again.
//!
//! ```text
//! while sleep 1; do date | nc -N -l 127.0.0.1 7000; done &
//! cargo run --example reconnecting_source 127.0.0.1:7000
//! ```

use std::time::Duration;

use actix::prelude::*;
use flumix::source::SourceContext;
use flumix::{Agent, BoxError, Event, Restart, RestartPolicy, Source};
use flumix::{channel::Memory, sink::Stdout};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

struct Feed {
    address: String,
    source: SourceContext,
}

impl Actor for Feed {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let reading = read(self.address.clone(), self.source.clone()).into_actor(self);
        ctx.spawn(reading.map(|outcome, this, ctx| match outcome {
            Ok(()) => ctx.stop(),
            Err(error) => this.source.fail(error),
        }));
    }
}

async fn read(address: String, source: SourceContext) -> Result<(), BoxError> {
    let mut lines = BufReader::new(TcpStream::connect(address).await?).lines();
    while let Some(line) = lines.next_line().await? {
        source.sender().send(Event::new(line)).await?;
    }
    Ok(())
}

#[actix::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("usage: reconnecting_source HOST:PORT")?;
    let policy = RestartPolicy::new(Restart::Always)
        .throttle(Duration::from_millis(50))
        .exponential(2.0, Duration::from_secs(30))
        .limit(5, Duration::from_secs(10));
    let feed = Source::actor(move |source, _| Feed { address: address.clone(), source });
    let agent = Agent::builder()
        .source("feed", feed.restart(policy), "queue")
        .channel("queue", Memory::new())
        .sink("out", Stdout::new(), "queue")
        .start()
        .await?;

    // The policy gives up at the sixth lost or refused connection within ten seconds.
    agent.finished("feed").await?;
    println!("{}", agent.shutdown().await);
    Ok(())
}
