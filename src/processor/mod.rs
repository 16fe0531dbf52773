//! The actor between a source and its channels.
//!
//! Whatever is sent to a [`ChannelProcessor`] joins one queue, which keeps each sender's order. The
//! router empties that queue: it gathers single events into batches, runs the interceptors and the
//! selector, reserves room in every required channel, and only then puts. While it waits for room
//! the mailbox stays open, so the processor can still be paused or stopped.

mod admission;
mod chain;
mod gate;
mod gather;
mod intake;
pub mod interceptor;
mod queue;
mod request;
mod router;
pub(crate) mod selector;
mod sender;
mod throttle;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::prelude::*;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

pub(crate) use self::chain::{Chain, Passage};
use self::gate::{Gatekeeper, Order};
use self::intake::Intake;
pub use self::interceptor::Interceptor;
use self::queue::Queue;
use self::request::{Outcome, Payload, Request};
use self::router::Router;
pub(crate) use self::router::Routing;
pub use self::sender::{EventSender, EventSink, TrySendError};
use crate::event::{Batch, Event};
use crate::lifecycle::{Control, Monitor, Stop};

/// Passes the events of one source through its interceptors and selector into its channels.
///
/// Send it an [`Event`] or a [`Batch`] from any actor. The reply comes after the commit, so `send`
/// slows down when a channel is full. `do_send` cannot be slowed: while a channel is full its events
/// wait, up to 8 MiB of them, and the rest are dropped and counted in `events.dropped`.
///
/// Get one from [`EventSender::processor`].
pub struct ChannelProcessor {
    queue: Rc<Queue>,
    gatekeeper: Rc<Gatekeeper>,
    intake: Arc<Intake>,
    /// The router, and the commits that it has started.
    work: TaskTracker,
}

impl ChannelProcessor {
    pub(crate) fn start(
        routing: Routing,
        monitor: Monitor,
        state_dir: Option<PathBuf>,
        arbiter: &ArbiterHandle,
    ) -> EventSender {
        let intake = Arc::new(Intake::new(monitor));
        let shared = intake.clone();
        let processor = Self::start_in_arbiter(arbiter, move |ctx| {
            // Senders are slowed by the reply. A full mailbox would only cost each a wake-up more.
            ctx.set_mailbox_capacity(0);
            let queue = Rc::new(Queue::new(intake.clone()));
            let (gatekeeper, work) = (Rc::new(Gatekeeper::default()), TaskTracker::new());
            let router =
                Router::new(routing, state_dir, gatekeeper.gate(), intake.clone(), work.clone());
            work.spawn_local(router.run(queue.clone()));
            Self { queue, gatekeeper, intake, work }
        });
        EventSender::new(processor, shared)
    }
}

impl Actor for ChannelProcessor {
    type Context = Context<Self>;
}

impl Handler<Event> for ChannelProcessor {
    type Result = Deferred;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Deferred {
        Deferred(self.queue.clone(), Payload::Event(event))
    }
}

impl Handler<Batch> for ChannelProcessor {
    type Result = Deferred;

    fn handle(&mut self, batch: Batch, _: &mut Context<Self>) -> Deferred {
        Deferred(self.queue.clone(), Payload::Batch(batch))
    }
}

/// A response that is handed the reply sender itself, so that the reply can wait with the gathered
/// batch and needs no future of its own.
#[doc(hidden)]
pub struct Deferred(Rc<Queue>, Payload);

impl<M: Message<Result = Outcome>> MessageResponse<ChannelProcessor, M> for Deferred {
    fn handle(self, _: &mut Context<ChannelProcessor>, reply: Option<OneshotSender<Outcome>>) {
        self.0.push_message(self.1, reply);
    }
}

impl Handler<Request> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, request: Request, _: &mut Context<Self>) {
        self.queue.push(request);
    }
}

impl Handler<Control> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, control: Control, _: &mut Context<Self>) {
        if matches!(control, Control::Pause | Control::Resume) {
            self.gatekeeper.set(Order::Paused, control == Control::Pause);
            self.intake.monitor.set_paused(control == Control::Pause);
        }
    }
}

/// Says that the source is about to stop, so that its last puts are admitted over capacity.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Flush;

impl Handler<Flush> for ChannelProcessor {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {
        self.gatekeeper.set(Order::Stopping, true);
    }
}

/// Gives the processor other interceptors and channels, from its next batch on.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reroute {
    pub(crate) routing: Routing,
    /// One of the old channels is about to close. The batch in hand is then hurried, and the reply
    /// waits until it has been put.
    pub(crate) urgent: bool,
}

impl Handler<Reroute> for ChannelProcessor {
    type Result = ResponseFuture<()>;

    fn handle(
        &mut self,
        Reroute { routing, urgent }: Reroute,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let ((switched, has_switched), gatekeeper) = (oneshot::channel(), self.gatekeeper.clone());
        gatekeeper.set(Order::Rerouting, urgent);
        self.queue.reroute(routing, move || {
            gatekeeper.set(Order::Rerouting, false);
            let _ = switched.send(());
        });
        Box::pin(async move {
            if urgent {
                let _ = has_switched.await;
            }
        })
    }
}

impl Handler<Stop> for ChannelProcessor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Stop { deadline }: Stop, _: &mut Context<Self>) -> Self::Result {
        self.queue.close();
        self.work.close();
        let (work, gatekeeper) = (self.work.clone(), self.gatekeeper.clone());
        Box::pin(async move {
            if tokio::time::timeout_at(deadline, work.wait()).await.is_err() {
                gatekeeper.set(Order::Expired, true);
                // One turn for the router to refuse and count what is left.
                tokio::task::yield_now().await;
            }
        })
    }
}

/// A number that is spread evenly over its range, and is the same in every process and release.
fn scatter(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes).wrapping_mul(0x9E37_79B1)
}
