//! Sends an application's own `tracing` events into a pipeline.

use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::registry::LookupSpan;

use crate::agent::is_agent_thread;
use crate::event::Event;
use crate::processor::EventSender;

/// How many events wait for [`LogPipe::connect`].
const MAX_EARLY_EVENTS: usize = 10_000;

/// Turns `tracing` events into flumix events, with the headers `level` and `target`.
///
/// It never blocks: while a channel is full, up to 8 MiB of events wait, and the rest are counted in
/// the source's `events.dropped`. Whatever it has accepted is flushed by the agent's shutdown. It
/// leaves out flumix's own logs and all that is logged on an agent's threads, so a sink that logs
/// cannot feed itself.
///
/// ```
/// use flumix::{Agent, LogPipe, channel::Memory, sink::Stdout, source::Input};
/// use tracing_subscriber::prelude::*;
///
/// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
/// let pipe = LogPipe::new();
/// tracing_subscriber::registry().with(pipe.layer()).init();
/// let agent = Agent::builder()
///     .source("logs", Input::new(), "queue")
///     .channel("queue", Memory::new())
///     .sink("out", Stdout::new(), "queue")
///     .start()
///     .await?;
/// pipe.connect(agent.sender("logs")?);
///
/// tracing::info!(user = "ada", "signed in");
/// assert_eq!(agent.shutdown().await.delivered, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct LogPipe(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    sender: OnceLock<EventSender>,
    early: Mutex<EarlyEvents>,
}

/// What was logged before [`LogPipe::connect`].
#[derive(Debug, Default)]
struct EarlyEvents {
    events: Vec<Event>,
    /// How many more did not fit.
    dropped: usize,
}

impl LogPipe {
    /// A pipe that keeps its first 10,000 events until it is connected, since a subscriber is
    /// usually installed before the agent starts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A layer that writes each event as one line of JSON, with its fields and spans.
    ///
    /// For another format, give the pipe itself to `with_writer` of any `fmt` layer.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_subscriber::fmt::layer().json().flatten_event(true).with_writer(self.clone())
    }

    /// Sends the waiting events, and all later ones, to `sender`. Later calls have no effect.
    pub fn connect(&self, sender: EventSender) {
        let mut early = self.0.early.lock();
        let EarlyEvents { events, dropped } = std::mem::take(&mut *early);
        for event in events {
            sender.do_send(event);
        }
        let sender = self.0.sender.get_or_init(|| sender);
        // Counting logs a warning, which must not find the lock held.
        drop(early);
        if dropped > 0 {
            sender.count_dropped(dropped);
        }
    }

    fn send(&self, event: Event) {
        if let Some(sender) = self.0.sender.get() {
            return sender.do_send(event);
        }
        let mut early = self.0.early.lock();
        match self.0.sender.get() {
            Some(sender) => sender.do_send(event),
            None if early.events.len() < MAX_EARLY_EVENTS => early.events.push(event),
            None => early.dropped += 1,
        }
    }
}

impl<'a> MakeWriter<'a> for LogPipe {
    type Writer = Record<'a>;

    fn make_writer(&'a self) -> Record<'a> {
        Record { pipe: (!is_agent_thread()).then_some(self), origin: None }
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> Record<'a> {
        let is_from_flumix = metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"));
        let origin = Some((metadata.level().as_str(), metadata.target().to_owned()));
        Record { pipe: self.make_writer().pipe.filter(|_| !is_from_flumix), origin }
    }
}

/// Takes one formatted event, which a `fmt` layer writes in one call.
#[doc(hidden)]
pub struct Record<'a> {
    /// `None` for an event that is left out.
    pipe: Option<&'a LogPipe>,
    /// The level and the target.
    origin: Option<(&'static str, String)>,
}

impl io::Write for Record<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(pipe) = self.pipe {
            let mut event = Event::new(line.strip_suffix(b"\n").unwrap_or(line).to_vec());
            if let Some((level, target)) = self.origin.take() {
                event = event.with_header("level", level).with_header("target", target);
            }
            pipe.send(event);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
