//! An actor that its sink builds, and builds again when it has stopped or panicked.

use std::fmt;
use std::time::Duration;

use actix::prelude::*;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::recipient::NoReply;
use super::{BoxSink, Records, Sink, SinkContext, SinkOptions};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, DeliveryError, Event};
use crate::lifecycle::{Failure, RunEnded, catch_panic, guard};
use crate::policy::{RestartPolicy, RunOutcome};

/// An actor that takes longer to stop is dropped.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A sink that is an actor of yours, which handles each [`Batch`].
///
/// `create` is called for each run: at the start, and by the [restart policy](ActorSink::restart)
/// after the actor has stopped or panicked, or `create` has failed. The reply `Ok` commits a batch,
/// and [`DeliveryError::rejected`] makes a dead letter. After any other error the same actor gets
/// the batch again. When the sink is closed the actor is stopped, for which it has five seconds.
///
/// ```
/// use actix::prelude::*;
/// use flumix::{Batch, DeliveryError, sink};
///
/// struct Count(usize);
///
/// impl Actor for Count {
///     type Context = Context<Self>;
/// }
///
/// impl Handler<Batch> for Count {
///     type Result = Result<(), DeliveryError>;
///
///     fn handle(&mut self, batch: Batch, _: &mut Context<Self>) -> Self::Result {
///         self.0 += batch.len();
///         Ok(())
///     }
/// }
///
/// let sink = sink::actor(|_, _| Ok(Count(0)));
/// ```
pub fn actor<A>(
    create: impl FnMut(SinkContext, &mut Context<A>) -> Result<A, BoxError> + Send + 'static,
) -> ActorSink
where
    A: Actor<Context = Context<A>> + Handler<Batch>,
{
    ActorSink::new::<A, Batch>(create, usize::MAX)
}

/// Like [`actor`], for an actor that handles one [`Event`] at a time.
pub fn event_actor<A>(
    create: impl FnMut(SinkContext, &mut Context<A>) -> Result<A, BoxError> + Send + 'static,
) -> ActorSink
where
    A: Actor<Context = Context<A>> + Handler<Event>,
{
    ActorSink::new::<A, Event>(create, 1)
}

/// Like [`actor`], for an actor that handles [`Records`]. Events that do not parse as `T` become
/// dead letters.
pub fn typed_actor<T, A>(
    create: impl FnMut(SinkContext, &mut Context<A>) -> Result<A, BoxError> + Send + 'static,
) -> ActorSink
where
    T: DeserializeOwned + Send + 'static,
    A: Actor<Context = Context<A>> + Handler<Records<T>>,
{
    ActorSink::new::<A, Records<T>>(create, usize::MAX)
}

/// The sink that [`actor`], [`event_actor`] and [`typed_actor`] make.
#[derive(Debug)]
pub struct ActorSink(BoxSink);

impl ActorSink {
    /// Sets when the actor is built again. An actor that stops by itself counts as failed. The
    /// default waits 1 s, doubling up to 30 s, and never gives up.
    #[must_use]
    pub fn restart(mut self, policy: RestartPolicy) -> Self {
        self.0.restart_policy = Some(policy);
        self
    }

    /// Gives the actor a thread of its own, so that it may block, as calls to SQLite do. Otherwise
    /// it shares one of the agent's threads with other components.
    #[must_use]
    pub fn dedicated_thread(mut self) -> Self {
        self.0.options.never_blocks = false;
        self
    }

    /// Lowers the most events in one message.
    #[must_use]
    pub fn batch_size(mut self, events: usize) -> Self {
        self.0.options = self.0.options.batch_size(events.min(self.0.options.batch_size));
        self
    }

    fn new<A, M>(
        mut create: impl FnMut(SinkContext, &mut Context<A>) -> Result<A, BoxError> + Send + 'static,
        batch_size: usize,
    ) -> Self
    where
        A: Actor<Context = Context<A>> + Handler<M>,
        M: Message<Result = Result<(), DeliveryError>> + Send + 'static,
        Recipient<M>: Sink,
    {
        let start = Box::new(move |context: &SinkContext| {
            let mut ctx = Context::new();
            let actor = create(context.clone(), &mut ctx)?;
            Ok(Run::start(actor, ctx, context))
        });
        let options = SinkOptions::new().never_blocks().batch_size(batch_size);
        let options = SinkOptions { is_actor: true, ..options };
        Self(BoxSink { options, ..BoxSink::new(ActorHost::<M> { start, run: None }) })
    }
}

impl Build<BoxSink> for ActorSink {
    fn build(self, _: &mut Validator<'_>) -> BoxSink {
        self.0
    }
}

type Start<M> = dyn FnMut(&SinkContext) -> Result<Run<M>, BoxError> + Send;

/// Runs the actor while the sink is open.
struct ActorHost<M: Message<Result: Send> + Send> {
    start: Box<Start<M>>,
    run: Option<Run<M>>,
}

/// One actor, from its creation to its end.
struct Run<M: Message<Result: Send> + Send> {
    recipient: Recipient<M>,
    started: Instant,
    /// Dropping it stops the actor.
    stop: oneshot::Sender<()>,
    task: AbortOnDropHandle<Result<(), Failure>>,
}

impl<M: Message<Result: Send> + Send + 'static> Run<M> {
    fn start<A>(actor: A, mut ctx: Context<A>, context: &SinkContext) -> Self
    where
        A: Actor<Context = Context<A>> + Handler<M>,
    {
        let (stop, stopping) = oneshot::channel();
        ctx.spawn(fut::wrap_future(stopping).map(|_, _: &mut A, ctx: &mut Context<A>| ctx.stop()));
        let recipient = ctx.address().recipient();
        let channel = context.channel.clone();
        let task = actix_rt::spawn(async move {
            let mut running = ctx.into_future(actor);
            let outcome = guard(futures::FutureExt::map(&mut running, Ok)).await;
            // Dropping an actor's future polls it once more, which can panic again.
            let _ = catch_panic(|| drop(running));
            // An idle runner is to notice the end now, and not at its next event.
            channel.wake_sinks();
            outcome
        });
        Self { recipient, started: Instant::now(), stop, task: AbortOnDropHandle::new(task) }
    }

    /// Stops the actor if it still runs. Its panic becomes the caller's, so that the runner treats
    /// it as it does any sink's, and looks for the event that caused it.
    async fn end(self) -> Result<(), BoxError> {
        drop(self.stop);
        let late = |_| format!("the actor did not stop within {STOP_TIMEOUT:?}");
        match timeout(STOP_TIMEOUT, self.task).await.map_err(late)?? {
            Err(Failure::Panic(message)) => std::panic::resume_unwind(Box::new(message)),
            outcome => Ok(outcome?),
        }
    }
}

impl<M> Sink for ActorHost<M>
where
    M: Message<Result: Send> + Send + 'static,
    Recipient<M>: Sink,
{
    async fn open(&mut self, context: &SinkContext) -> Result<(), BoxError> {
        let failed = |error| run_ended(format_args!("cannot create the actor: {error}"));
        self.run = Some((self.start)(context).map_err(failed)?);
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        let run = self.run.as_mut().ok_or(NoReply)?;
        match run.recipient.write(batch).await {
            // actix runs a `ResponseFuture` as a task of its own, whose panic the actor outlives.
            Err(error) if error.is::<NoReply>() && run.recipient.connected() => {
                std::panic::resume_unwind(Box::new(
                    "the future of the actor's reply did not finish",
                ))
            }
            Err(error) if error.is::<NoReply>() => self.roll().await,
            outcome => outcome,
        }
    }

    /// An actor that ends between two writes is due at once, so that `roll` reports its end.
    fn roll_due(&self) -> Option<Instant> {
        self.run.as_ref().filter(|run| run.task.is_finished()).map(|run| run.started)
    }

    async fn roll(&mut self) -> Result<(), BoxError> {
        self.close().await.map_err(run_ended)?;
        Err(run_ended("the actor has stopped"))
    }

    async fn close(&mut self) -> Result<(), BoxError> {
        match self.run.take() {
            Some(run) => run.end().await,
            None => Ok(()),
        }
    }
}

fn run_ended(reason: impl fmt::Display) -> BoxError {
    RunEnded { outcome: RunOutcome::Failed, reason: reason.to_string() }.into()
}
