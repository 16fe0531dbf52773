//! For tests of pipelines and components.
//!
//! [`SourceRig`], [`SinkRig`] and [`lifecycle_event`] make what an agent would give to a component, so
//! that it can be tested alone. A scripted source and a collecting sink are the ends of a pipeline:
//!
//! ```
//! use flumix::testkit::{CollectingSink, ScriptedSource};
//! use flumix::{Agent, channel::Memory};
//!
//! # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
//! let sink = CollectingSink::new();
//! let agent = Agent::builder()
//!     .source("script", ScriptedSource::new().emit(["one", "two"]), "queue")
//!     .channel("queue", Memory::new())
//!     .sink("collect", sink.clone(), "queue")
//!     .start()
//!     .await?;
//! sink.wait_for(2).await;
//! assert_eq!(sink.bodies(), ["one", "two"]);
//! # Ok(()) }
//! ```
//!
//! With [`AgentBuilder::start_here`](crate::AgentBuilder::start_here) and `tokio::time::pause`,
//! backoffs take no real time.

mod channel_check;
mod rigs;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::channel_check::{BrokenRule, check_channel};
pub use self::rigs::{SinkRig, SourceRig};
use crate::event::{Batch, BoxError, Event};
use crate::lifecycle::{Change, ComponentKind, LifecycleEvent};
use crate::sink::Sink;
use crate::source::{PollContext, PollableSource, Status};

/// The message that an agent sends to its subscribers about a run of a component.
///
/// ```
/// use flumix::lifecycle::{Change, ComponentKind, Exit};
/// use flumix::testkit::lifecycle_event;
///
/// let crash = lifecycle_event(ComponentKind::Source, "job", 1, Change::Exited(Exit::from_code(2)));
/// assert_eq!(&*crash.name, "job");
/// ```
pub fn lifecycle_event(
    kind: ComponentKind,
    name: &str,
    run: u64,
    change: Change,
) -> LifecycleEvent {
    LifecycleEvent { kind, name: name.into(), run, change }
}

/// A pollable source that takes one step of its script at each poll, and ends after the last.
///
/// Clones share the script, so a test can keep one to look at.
#[derive(Clone, Debug, Default)]
pub struct ScriptedSource(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    steps: VecDeque<Step>,
    polls: Vec<Instant>,
}

#[derive(Debug)]
enum Step {
    Send(Batch),
    Backoff,
    Fail(BoxError),
    Panic,
}

impl ScriptedSource {
    /// An empty script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a poll that sends events with these bodies.
    #[must_use]
    pub fn emit(self, bodies: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        self.send(bodies.into_iter().map(Event::new).collect::<Batch>())
    }

    /// Adds a poll that sends these events.
    #[must_use]
    pub fn send(self, events: impl Into<Batch>) -> Self {
        self.then(Step::Send(events.into()))
    }

    /// Adds a poll that finds nothing.
    #[must_use]
    pub fn back_off(self) -> Self {
        self.then(Step::Backoff)
    }

    /// Adds a poll that fails.
    #[must_use]
    pub fn fail(self, error: impl Into<BoxError>) -> Self {
        self.then(Step::Fail(error.into()))
    }

    /// Adds a poll that panics.
    #[must_use]
    pub fn panic(self) -> Self {
        self.then(Step::Panic)
    }

    /// When each poll so far began.
    pub fn polls(&self) -> Vec<Instant> {
        self.0.lock().polls.clone()
    }

    fn then(self, step: Step) -> Self {
        self.0.lock().steps.push_back(step);
        self
    }

    fn next_step(&self) -> Option<Step> {
        let mut script = self.0.lock();
        script.polls.push(Instant::now());
        script.steps.pop_front()
    }
}

impl PollableSource for ScriptedSource {
    async fn process(&mut self, context: &mut PollContext) -> Result<Status, BoxError> {
        match self.next_step() {
            Some(Step::Send(batch)) => {
                context.sender().send_batch(batch).await?;
                Ok(Status::Ready)
            }
            Some(Step::Backoff) => Ok(Status::Backoff),
            Some(Step::Fail(error)) => Err(error),
            Some(Step::Panic) => panic!("as the script says"),
            None => Ok(Status::Done),
        }
    }
}

/// A sink that keeps its events for a test to look at. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct CollectingSink(watch::Sender<Collection>);

#[derive(Debug, Default)]
struct Collection {
    events: Vec<Event>,
    held: bool,
    failures_left: usize,
}

impl CollectingSink {
    /// A sink with no events yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The events so far.
    pub fn events(&self) -> Vec<Event> {
        self.0.borrow().events.clone()
    }

    /// The bodies so far, as text.
    pub fn bodies(&self) -> Vec<String> {
        let text = |event: &Event| String::from_utf8_lossy(event.body()).into_owned();
        self.0.borrow().events.iter().map(text).collect()
    }

    /// Waits until there are at least `count` events.
    pub async fn wait_for(&self, count: usize) {
        self.wait_until(|collection| collection.events.len() >= count).await;
    }

    /// Makes writes wait, so that the channel fills up, or lets them go on.
    pub fn hold(&self, held: bool) {
        self.0.send_modify(|collection| collection.held = held);
    }

    /// Makes the next `writes` writes fail.
    pub fn fail_next(&self, writes: usize) {
        self.0.send_modify(|collection| collection.failures_left = writes);
    }

    async fn wait_until(&self, condition: impl FnMut(&Collection) -> bool) {
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

impl Sink for CollectingSink {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.wait_until(|collection| !collection.held).await;
        let mut outcome = Ok(());
        self.0.send_modify(|collection| match collection.failures_left.checked_sub(1) {
            Some(left) => {
                (collection.failures_left, outcome) = (left, Err("failing as told".into()))
            }
            None => collection.events.extend(batch.to_events()),
        });
        outcome
    }
}
