//! A sink that misbehaves on demand.

use std::sync::Arc;

use flumix::sink::{SinkContext, SinkOptions, Syncing};
use flumix::{Agent, AgentBuilder, Batch, BoxError, Event, Sink, channel::Memory, source::Input};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mood {
    #[default]
    Works,
    Fails,
    Hangs,
    Blocks,
    FailsToSync,
    RejectsBad,
    PanicsOnBad,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) mood: Mood,
    pub(crate) events: Vec<Event>,
    pub(crate) writes: Vec<Instant>,
    context: Option<SinkContext>,
}

#[derive(Clone, Default)]
pub(crate) struct Probe(Arc<Mutex<State>>);

impl Probe {
    pub(crate) fn new(mood: Mood) -> Self {
        Self(Arc::new(Mutex::new(State { mood, ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(crate) fn count(&self) -> usize {
        self.state().events.len()
    }

    /// An agent with the input `in`, the channel `c`, and this as the sink `k`.
    pub(crate) fn agent(&self) -> AgentBuilder {
        let agent = Agent::builder().source("in", Input::new(), "c").channel("c", Memory::new());
        agent.sink("k", self.clone(), "c")
    }
}

impl Sink for Probe {
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        self.state().context = Some(context.clone());
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.state().writes.push(Instant::now());
        let (mood, mut events) = (self.state().mood, batch.to_events());
        let is_bad = |event: &Event| event.body().starts_with(b"bad");
        match mood {
            Mood::Fails => return Err("down".into()),
            Mood::Hangs => std::future::pending().await,
            Mood::Blocks => crate::support::wait_until("let go", || self.state().mood != mood),
            Mood::PanicsOnBad => assert!(!events.iter().any(is_bad), "poisoned"),
            Mood::RejectsBad => {
                let bad = events.extract_if(.., |event| is_bad(event)).collect();
                let context = self.state().context.clone().unwrap();
                context.set_aside(bad, "it is bad").await?;
            }
            Mood::Works | Mood::FailsToSync => {}
        }
        self.state().events.extend(events);
        Ok(())
    }

    fn sync(&mut self) -> Syncing {
        let fails = self.state().mood == Mood::FailsToSync;
        Box::pin(async move {
            tokio::task::yield_now().await;
            if fails { Err("no acknowledgement".into()) } else { Ok(None) }
        })
    }

    fn options(&self) -> SinkOptions {
        SinkOptions::new().acknowledged()
    }
}

pub(crate) async fn send(agent: &Agent, bodies: &[&'static str]) {
    let batch: Batch = bodies.iter().copied().map(Event::new).collect();
    agent.sender("in").unwrap().send_batch(batch).await.unwrap();
}
