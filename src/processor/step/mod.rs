//! Asynchronous steps: interceptors that wait for an actor, a service or a command.

mod calls;
mod command;
mod queue;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use futures::future::LocalBoxFuture;
use tokio_util::task::TaskTracker;

pub(super) use self::calls::StepCalls;
pub(super) use self::command::CommandSpec;
pub(super) use self::queue::StepQueue;
use super::Interceptor;
use crate::config::{Build, Validator};
use crate::event::{Batch, BatchBuilder, BoxError, DeliveryError, Event};
use crate::lifecycle::Monitor;
use crate::process::Watcher;

type Call = dyn Fn(Batch) -> LocalBoxFuture<'static, Result<Batch, StepError>> + Send + Sync;

/// What a step calls.
#[derive(Clone)]
enum Callee {
    Function(Arc<Call>),
    Command(Arc<CommandSpec>),
}

/// What the steps of one source get from its processor.
#[derive(Clone, Default)]
pub(super) struct StepHost {
    /// The source's. A dry run has none, and reports an outage as the event's outcome.
    pub(super) monitor: Option<Monitor>,
    pub(super) watcher: Watcher,
    /// Has a task for each command, until that has ended.
    pub(super) commands: TaskTracker,
}

/// An asynchronous interceptor: an async closure, or an actor. For a command, see
/// [`Exec`](super::interceptor::Exec).
///
/// Steps and ordinary interceptors mix in one [`Route`](crate::Route). Calls begin in the order of
/// their events, and the events go on in that order, whichever call ends first. A step runs on its
/// source's arbiter, so its futures need not be `Send` and must not block.
///
/// | A call ends with | What follows |
/// |---|---|
/// | `Ok` | Its events go on. Those that it left out count as filtered |
/// | [`StepError::rejected`] | The event becomes a dead letter, and the rest go on |
/// | Another error, the timeout, or a stopped actor | An outage. The source waits and has a fault, and the call is made again until it works |
/// | A panic | As a rejection. After eight events in a row it is an outage |
///
/// A batch that is rejected or times out is given again in smaller parts, so a step may see an event
/// more than once.
///
/// ```
/// use flumix::interceptor::{Step, StepError};
/// use flumix::{Event, Route};
///
/// # async fn country_of(_: &str) -> std::io::Result<String> { Ok(String::new()) }
/// let locate = Step::each(async |event: Event| {
///     let address = event.header("ip").ok_or(StepError::rejected("it has no address"))?;
///     let country = country_of(address).await?;
///     Ok(event.with_header("country", country))
/// });
/// let route = Route::to(["queue"]).intercept(locate.concurrency(64));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Step {
    callee: Callee,
    concurrency: usize,
    batch_size: usize,
    timeout: Duration,
}

impl Step {
    /// A step that is called for each event. It gives an `Event`, or an `Option` in order to filter.
    pub fn each<O: Into<Option<Event>>>(
        change: impl AsyncFn(Event) -> Result<O, StepError> + Send + Sync + 'static,
    ) -> Self {
        let step = Self::batch(async move |batch: Batch| {
            let mut output = BatchBuilder::default();
            for event in batch.iter() {
                if let Some(event) = change(event.to_event()).await?.into() {
                    output.push_event(&event);
                }
            }
            Ok(output.finish())
        });
        step.batch_size(1)
    }

    /// A step that is called with whatever has arrived, and gives the events that go on.
    pub fn batch(
        change: impl AsyncFn(Batch) -> Result<Batch, StepError> + Send + Sync + 'static,
    ) -> Self {
        let change = Arc::new(change);
        let call: Arc<Call> = Arc::new(move |batch| {
            let change = change.clone();
            Box::pin(async move { change(batch).await })
        });
        Self::calling(Callee::Function(call))
    }

    /// A step that runs a copy of the command for each call that is under way.
    pub(super) fn command(spec: CommandSpec) -> Self {
        Self::calling(Callee::Command(Arc::new(spec)))
    }

    fn calling(callee: Callee) -> Self {
        Self { callee, concurrency: 1, batch_size: usize::MAX, timeout: Duration::from_secs(30) }
    }

    /// A step that sends each batch to an actor. A route also takes the recipient as it is.
    pub fn actor(actor: impl Into<Recipient<Intercept>>) -> Self {
        let actor = actor.into();
        Self::batch(async move |batch| {
            match actor.send(Intercept(batch)).await {
                Ok(reply) => reply,
                // actix runs a `ResponseFuture` as a task of its own, whose panic the actor outlives.
                Err(_) if actor.connected() => std::panic::resume_unwind(Box::new(
                    "the future of the actor's reply did not finish",
                )),
                Err(_) => Err("its actor has stopped".into()),
            }
        })
    }

    /// The most calls that are under way at once. The default is 1.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls, ..self }
    }

    /// The most events in one call. By default there is no limit, except for [`each`](Self::each).
    pub fn batch_size(self, events: usize) -> Self {
        Self { batch_size: events, ..self }
    }

    /// How long a call may take before it is dropped and made again. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The step that was built into `interceptor`, if it is one.
    pub(super) fn within(interceptor: &dyn Interceptor) -> Option<&Self> {
        let interceptor: &dyn Any = interceptor;
        interceptor.downcast_ref().map(|BuiltStep(step)| step)
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step")
            .field("concurrency", &self.concurrency)
            .field("batch_size", &self.batch_size)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Build<Box<dyn Interceptor>> for Step {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        if self.concurrency == 0 || self.batch_size == 0 || self.timeout.is_zero() {
            validator.error("", "a step's concurrency, batch size and timeout cannot be 0");
        }
        Box::new(BuiltStep(self))
    }
}

impl Build<Box<dyn Interceptor>> for Recipient<Intercept> {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Interceptor> {
        Step::actor(self).build(validator)
    }
}

/// A step in the box of an interceptor, so that routes and configs list both alike. A pipeline takes
/// it out again.
struct BuiltStep(Step);

impl Interceptor for BuiltStep {
    fn intercept(&mut self, _: &mut Batch) -> Result<(), BoxError> {
        Err("a step cannot be called by another interceptor; add it to the route".into())
    }
}

/// The message for an actor that is a [`Step`]. The reply has the events that go on.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Batch, StepError>")]
pub struct Intercept(pub Batch);

/// Why a call of a [`Step`] failed. `?` turns any error but [`DeliveryError::Rejected`] into an
/// outage, after which the call is made again.
#[derive(Debug)]
pub struct StepError {
    cause: BoxError,
    is_rejection: bool,
}

impl StepError {
    /// Says that the event itself is at fault, so that another attempt would fail too.
    pub fn rejected(reason: impl fmt::Display) -> Self {
        Self { cause: reason.to_string().into(), is_rejection: true }
    }

    /// Whether the event is at fault, rather than the step.
    pub fn is_rejection(&self) -> bool {
        self.is_rejection
    }
}

impl<E: Into<BoxError>> From<E> for StepError {
    fn from(error: E) -> Self {
        let cause: BoxError = error.into();
        let is_rejection = matches!(cause.downcast_ref(), Some(DeliveryError::Rejected(_)));
        Self { cause, is_rejection }
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}
