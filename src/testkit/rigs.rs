//! The contexts that an agent gives to its components, for tests that have no agent.

use actix::{Actor, Addr, Arbiter};

use super::CollectingSink;
use crate::channel::{ChannelHandle, Memory};
use crate::env::Env;
use crate::event::{Batch, BoxError, Event, Mark};
use crate::process::Watcher;
use crate::processor::ChannelProcessor;
use crate::runner::SinkRunner;
use crate::sink::SinkContext;
use crate::source::{PollContext, SourceContext};

/// A memory channel whose events are collected as they come.
struct Collector {
    channel: ChannelHandle,
    sink: CollectingSink,
    _runner: Addr<SinkRunner>,
}

impl Collector {
    fn start() -> Result<Self, BoxError> {
        let (channel, sink) = (Memory::new().open()?, CollectingSink::new());
        let _runner = SinkRunner::new(sink.clone(), channel.clone())?.start();
        Ok(Self { channel, sink, _runner })
    }

    async fn events(&self) -> Vec<Event> {
        self.channel.emptied().await;
        self.sink.events()
    }
}

/// Gives a source its context, and keeps what it sends. The test calls the source itself.
///
/// It needs an actix system, as under `#[actix::test]`.
///
/// ```
/// use flumix::source::{PollableSource, Status};
/// use flumix::testkit::{ScriptedSource, SourceRig};
/// use flumix::Event;
///
/// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
/// let (mut source, mut rig) = (ScriptedSource::new().emit(["one"]), SourceRig::new()?);
/// assert_eq!(source.process(rig.poll_context()).await?, Status::Ready);
/// assert_eq!(rig.events().await, [Event::new("one")]);
/// # Ok(()) }
/// ```
pub struct SourceRig {
    context: PollContext,
    collector: Collector,
}

impl SourceRig {
    /// A rig for a source with no state folder.
    pub fn new() -> Result<Self, BoxError> {
        Self::with_env(Env::source("source"))
    }

    /// A rig for a source with the name and the state folder of `env`.
    pub fn with_env(env: Env) -> Result<Self, BoxError> {
        let collector = Collector::start()?;
        let channel = &collector.channel;
        let route = &**channel.monitor().name();
        let processor = ChannelProcessor::with_route(route, std::slice::from_ref(channel), env)?;
        let context =
            SourceContext::new(processor.start_on(&Arbiter::current()), Watcher::default());
        Ok(Self { context: PollContext::new(context), collector })
    }

    /// The context for the methods of a [`PollableSource`](crate::PollableSource).
    pub fn poll_context(&mut self) -> &mut PollContext {
        &mut self.context
    }

    /// The context for an event-driven source. Its monitor has the source's counters and health.
    pub fn context(&self) -> SourceContext {
        SourceContext::clone(&self.context)
    }

    /// All events that the source has sent so far, even without waiting.
    pub async fn events(&self) -> Vec<Event> {
        // The processor answers in order, so all that was sent before this is then in the channel.
        let _ = self.context.sender().send_batch(Batch::default()).await;
        self.collector.events().await
    }

    /// The marks that a runner would now pass to [`advance`](crate::PollableSource::advance): the
    /// furthest of each stream since the last call, in the order of their streams.
    pub async fn safe_marks(&mut self) -> Vec<Mark> {
        while self.context.progress.settle_one().await {}
        let mut marks = self.context.progress.take_reached();
        marks.sort_by(|a, b| a.stream.cmp(&b.stream));
        marks
    }

    /// Tells the source to flush and stop, through [`SourceContext::stopping`].
    pub fn stop(&self) {
        self.context.stopping.cancel();
    }
}

/// Gives a sink its context, and keeps what it sets aside. The test calls the sink itself.
///
/// It needs an actix system, as under `#[actix::test]`.
///
/// ```
/// use flumix::testkit::{CollectingSink, SinkRig};
/// use flumix::{Event, Sink};
///
/// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
/// let (mut sink, rig) = (CollectingSink::new(), SinkRig::new()?);
/// sink.open(rig.context()).await?;
/// sink.write(&Event::new("one").into()).await?;
/// assert_eq!(rig.dead_letters().await, []);
/// # Ok(()) }
/// ```
pub struct SinkRig {
    context: SinkContext,
    dead_letters: Collector,
}

impl SinkRig {
    /// A rig for a sink with no state folder, behind a memory channel.
    pub fn new() -> Result<Self, BoxError> {
        Self::with_env(Memory::new().open()?, Env::sink("sink"))
    }

    /// A rig for a sink with the name and the state folder of `env`. A durable `channel` keeps its
    /// [cursor](SinkContext::cursor).
    pub fn with_env(channel: ChannelHandle, env: Env) -> Result<Self, BoxError> {
        let dead_letters = Collector::start()?;
        let mut context = SinkContext::new(env, channel, Watcher::default());
        context.dead_letter_channel = Some(dead_letters.channel.clone());
        Ok(Self { context, dead_letters })
    }

    /// The context for [`Sink::open`](crate::Sink::open). Its monitor has the sink's counters.
    pub fn context(&self) -> &SinkContext {
        &self.context
    }

    /// The events that the sink has set aside, each with the header `flumix.deadLetter.reason`.
    pub async fn dead_letters(&self) -> Vec<Event> {
        self.dead_letters.events().await
    }
}
