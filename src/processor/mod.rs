//! The actor between a source and its channels.
//!
//! Each [`Event`] or [`Batch`] message joins the `inbox`, which keeps each sender's order and
//! gathers single events into a `pending` batch. The `pipeline` takes that through the interceptors.
//! The `router` then selects channels, gets a permit from each, and puts. None of this blocks the
//! mailbox, so a processor that waits for a channel can still be paused, rerouted or shut down.

mod chain;
mod inbox;
pub mod interceptor;
mod pending;
mod pipeline;
mod pool;
mod route;
mod router;
pub(crate) mod selector;
mod sender;
mod step;
mod throttle;
mod trail;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use actix::prelude::*;
use futures::FutureExt;
use tokio::sync::{oneshot, watch};
use tokio::time::Sleep;

pub(crate) use self::chain::{Chain, Intercepted, SerialChain};
use self::inbox::{Deferred, Inbox, Payload, Shared};
pub use self::interceptor::Interceptor;
use self::pending::PendingBatch;
use self::pipeline::Pipeline;
pub use self::route::Route;
pub(crate) use self::route::{Routing, Targets};
use self::router::{Mode, Router};
pub use self::selector::{Choice, Multiplexing, Selector};
pub use self::sender::{EventSender, EventSink, TrySendError};
use self::step::StepHost;
use crate::channel::{ChannelHandle, Permit};
use crate::config::{self, ConfigError};
use crate::env::Env;
use crate::event::{Batch, DeliveryError, Event};
use crate::lifecycle::{
    Control, DeadlineExceeded, Failure, Phase, Restartable, Shutdown, Supervision, catch_panic,
    supervised,
};
use crate::policy::{RestartPolicy, RunOutcome};
use crate::process::Watcher;

type Outcome = Result<(), DeliveryError>;

/// Passes the events of one source through its interceptors and selector into its channels.
///
/// Send it an [`Event`] or a [`Batch`] from any actor. The reply comes after the commit, so `send`
/// slows down when a channel is full. `do_send` cannot be slowed: its events wait, up to 8 MiB more
/// than the channels have room for, and the rest are dropped and counted in `events.dropped`.
///
/// It also handles [`Control`], [`Shutdown`] and [`GetSender`]. Start one yourself, as the
/// [`runner`](crate::runner) module shows, or get an agent's from [`EventSender::processor`].
pub struct ChannelProcessor {
    inbox: Inbox,
    pipeline: Pipeline,
    /// The batch that the router is working on.
    current: Option<PendingBatch>,
    router: Router,
    is_paused: bool,
    /// What the senders were last told, so that a route without steps takes no lock for it.
    has_work_in_steps: bool,
    /// The replies to [`WhenIdle`].
    idle_waiters: Vec<oneshot::Sender<()>>,
    supervision: Supervision,
    /// Set by a shutdown, and taken when its deadline has passed.
    deadline: Option<Pin<Box<Sleep>>>,
    closed: watch::Sender<Option<Result<(), DeadlineExceeded>>>,
}

supervised!(ChannelProcessor);

impl ChannelProcessor {
    /// A processor that puts every event into `channel`, unchanged.
    pub fn new(channel: ChannelHandle) -> Self {
        Self::with_routing(
            Routing::direct(),
            vec![channel],
            Env::source("source"),
            Watcher::default(),
        )
    }

    /// A processor with the interceptors and selector of `route`, which names some of `channels`.
    pub fn with_route(
        route: impl Into<Route>,
        channels: &[ChannelHandle],
        env: Env,
    ) -> Result<Self, ConfigError> {
        let route = route.into();
        let (routing, channels) = config::build("source", |it| route.resolve(channels, it))?;
        Ok(Self::with_routing(routing, channels, env, Watcher::default()))
    }

    /// Starts the processor on `arbiter`, and gives the way to send to it.
    pub fn start_on(self, arbiter: &ArbiterHandle) -> EventSender {
        let shared = self.inbox.shared().clone();
        EventSender::new(Self::start_in_arbiter(arbiter, |_| self), shared)
    }

    pub(crate) fn with_routing(
        routing: Routing,
        channels: Vec<ChannelHandle>,
        env: Env,
        watcher: Watcher,
    ) -> Self {
        let host = StepHost { monitor: Some(env.monitor.clone()), watcher, ..StepHost::default() };
        let shared = Arc::new(Shared::new(env, routing.targets(channels)));
        Self {
            inbox: Inbox::new(shared.clone()),
            pipeline: Pipeline::new(routing.chain, host),
            current: None,
            router: Router::new(routing.selector, shared),
            is_paused: false,
            has_work_in_steps: false,
            idle_waiters: Vec::new(),
            supervision: Supervision::new(RestartPolicy::after_crash(), None),
            deadline: None,
            closed: watch::Sender::default(),
        }
    }

    /// Moves every batch as far as it can go now.
    fn advance(&mut self, task: &mut task::Context<'_>) {
        if self.deadline.take_if(|deadline| deadline.poll_unpin(task).is_ready()).is_some() {
            self.router.set_mode(Mode::Expired);
        }
        let is_paused = self.is_paused && self.router.mode() == Mode::Open;
        while !is_paused && self.poll_next_batch(task).is_ready() {}
        self.router.poll_commits(task);
        self.inbox.shared().set_blocked(is_paused || self.current.is_some());

        if self.inbox.shared().is_closed() && self.closed.borrow().is_none() {
            if self.is_idle() {
                self.pipeline.close_steps();
                self.closed.send_replace(Some(Ok(())));
            } else if self.router.mode() == Mode::Expired {
                self.pipeline.close_steps();
                self.refuse_all();
                self.closed.send_replace(Some(Err(DeadlineExceeded)));
            }
        }
        if !self.idle_waiters.is_empty() && (self.is_idle() || self.closed.borrow().is_some()) {
            for waiter in self.idle_waiters.drain(..) {
                let _ = waiter.send(());
            }
        }
        let has_work = (self.has_work_in_steps || self.pipeline.has_steps())
            && self.closed.borrow().is_none()
            && !self.is_idle();
        if std::mem::replace(&mut self.has_work_in_steps, has_work) != has_work {
            self.inbox.shared().has_work_in_steps.send_replace(has_work);
        }
    }

    /// Takes one batch from the inbox into its channels, or to its refusal.
    fn poll_next_batch(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        while self.pipeline.make_room(self.current.is_none(), task)
            && let Some(batch) = self.inbox.pop()
        {
            self.pipeline.push(batch);
        }
        let batch = match &mut self.current {
            Some(batch) => batch,
            none => none.insert(ready!(self.pipeline.poll_next(task))),
        };
        let outcome = ready!(self.router.poll_route(batch, task));
        if let Some(batch) = self.current.take() {
            self.router.finish(batch, outcome, task);
        }
        Poll::Ready(())
    }

    fn is_idle(&self) -> bool {
        self.current.is_none()
            && self.router.is_idle()
            && self.pipeline.is_empty()
            && self.inbox.is_empty()
    }

    fn refuse_all(&mut self) {
        let queued = std::iter::from_fn(|| self.inbox.pop());
        for batch in self.current.take().into_iter().chain(self.pipeline.abandon()).chain(queued) {
            self.router.refuse(batch, DeliveryError::Closed);
        }
    }

    /// Events whose sender can be told are refused. The rest wait for the next run.
    fn after_panic(&mut self, panic: &Failure, ctx: &mut Context<Self>) {
        self.inbox.shared().env.monitor.fail(panic);
        self.router.interrupt();
        let is_stopping = self.router.mode() != Mode::Open;
        if let Some(batch) = self.current.take_if(|batch| is_stopping || batch.can_be_resent()) {
            self.router.refuse(batch, DeliveryError::failed(panic));
        }
        self.router.await_recovery();
        if is_stopping {
            self.restart_now(ctx);
        } else {
            self.end_run(RunOutcome::Crashed, ctx);
        }
    }
}

impl Restartable for ChannelProcessor {
    fn supervision(&mut self) -> &mut Supervision {
        &mut self.supervision
    }

    fn run(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(Pump);
    }
}

/// One run of a processor. actix polls an actor's futures after each pass over its mailbox, so this
/// finds all the messages of that pass in the inbox, and needs no wake-up for them.
struct Pump;

impl ActorFuture<ChannelProcessor> for Pump {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        processor: &mut ChannelProcessor,
        ctx: &mut Context<ChannelProcessor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        match catch_panic(|| processor.advance(task)) {
            Ok(()) if ctx.connected() || !processor.is_idle() => return Poll::Pending,
            Ok(()) => {}
            Err(panic) => processor.after_panic(&panic, ctx),
        }
        Poll::Ready(())
    }
}

impl Handler<Event> for ChannelProcessor {
    type Result = Deferred;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Deferred {
        self.inbox.defer(Payload::Event(event))
    }
}

impl Handler<Batch> for ChannelProcessor {
    type Result = Deferred;

    fn handle(&mut self, batch: Batch, _: &mut Context<Self>) -> Deferred {
        self.inbox.defer(Payload::Batch(batch))
    }
}

/// An event for which an [`EventSender`] has reserved a place in the inbox already.
#[derive(Message)]
#[rtype(result = "()")]
struct Reserved(Event, Permit);

impl Handler<Reserved> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, Reserved(event, permit): Reserved, _: &mut Context<Self>) {
        self.inbox.push_reserved(event, permit);
    }
}

/// Asks a [`ChannelProcessor`] for an [`EventSender`] that sends to it.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "EventSender")]
pub struct GetSender;

impl Handler<GetSender> for ChannelProcessor {
    type Result = MessageResult<GetSender>;

    fn handle(&mut self, _: GetSender, ctx: &mut Context<Self>) -> Self::Result {
        MessageResult(EventSender::new(ctx.address(), self.inbox.shared().clone()))
    }
}

/// Answered when every event that the processor has is committed or refused.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct WhenIdle;

impl Handler<WhenIdle> for ChannelProcessor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: WhenIdle, _: &mut Context<Self>) -> Self::Result {
        let (waiter, idle) = oneshot::channel();
        self.idle_waiters.push(waiter);
        Box::pin(idle.map(drop))
    }
}

impl Handler<Control> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, control: Control, _: &mut Context<Self>) {
        if matches!(control, Control::Pause | Control::Resume) {
            self.is_paused = control == Control::Pause;
            self.inbox.shared().env.monitor.set_paused(self.is_paused);
            self.router.interrupt();
        }
    }
}

/// Gives the processor other interceptors and channels. The batches in hand start over with them, so
/// no more is put by the old routing once this is answered.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reroute(pub(crate) Routing, pub(crate) Vec<ChannelHandle>);

impl Handler<Reroute> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, Reroute(routing, channels): Reroute, _: &mut Context<Self>) {
        let targets = routing.targets(channels);
        let untouched = self.current.take_if(|batch| batch.original.is_some());
        if let Some(begun) = &mut self.current {
            self.router.put_rest(begun);
        }
        self.pipeline.replace_chain(routing.chain, untouched);
        self.router.reroute(routing.selector, targets);
    }
}

/// A drain lifts a pause and the rate limit, and lets the last events go over the channels' limits.
/// A close also refuses new events, and is answered when the rest are committed.
impl Handler<Shutdown> for ChannelProcessor {
    type Result = ResponseFuture<Result<(), DeadlineExceeded>>;

    fn handle(&mut self, shutdown: Shutdown, ctx: &mut Context<Self>) -> Self::Result {
        let is_earliest = self.deadline.as_ref().is_none_or(|it| shutdown.deadline < it.deadline());
        if is_earliest && self.router.mode() != Mode::Expired {
            self.deadline = Some(Box::pin(tokio::time::sleep_until(shutdown.deadline)));
            self.router.set_mode(Mode::Draining);
            self.pipeline.finish_by(shutdown.deadline);
        }
        self.skip_pause(ctx);
        if shutdown.phase == Phase::Drain {
            return Box::pin(async { Ok(()) });
        }
        self.inbox.shared().close();
        let mut closed = self.closed.subscribe();
        let commands_ended = self.pipeline.commands_ended();
        Box::pin(async move {
            let outcome = closed.wait_for(Option::is_some).await.ok().and_then(|it| *it);
            // The commands have no events left, so one that is late is no failure of the stop.
            let _ = tokio::time::timeout_at(shutdown.after_percent(90), commands_ended).await;
            outcome.unwrap_or(Ok(()))
        })
    }
}

/// A number that is spread evenly over its range, and is the same in every process and release.
fn scatter(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes).wrapping_mul(0x9E37_79B1)
}
