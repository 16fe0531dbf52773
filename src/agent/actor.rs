//! The actor that owns an agent's components and takes orders about them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::future::LocalBoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::plan::ConfigReader;
use super::status::SharedStatus;
use super::topology::Topology;
use super::{AgentError, AgentStatus, Changes};
use crate::config::Config;
use crate::lifecycle::{Control, LifecycleEvent};

/// How often an idle agent tidies up, and looks for dead letters to send again.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);

/// The actor behind an [`Agent`](super::Agent), for control by message.
///
/// It handles [`GetStatus`], [`ControlSource`], [`Subscribe`], [`Reload`], and the messages that add
/// and remove components, such as [`AddSource`](super::AddSource). Its address does not keep the agent running.
pub struct Director {
    state: State,
    /// The changes that wait for the topology. They are made in order, so the last plan holds.
    orders: VecDeque<Order>,
    /// Cancelled by the shutdown, which drops the change that is under way.
    stopping: CancellationToken,
    shared: Arc<SharedStatus>,
    reader: ConfigReader,
}

enum State {
    Running(Box<Topology>),
    /// An order has the topology: a start, a reload, or a step of a drain.
    Applying,
    Stopping,
}

/// Work that needs the topology to itself.
#[derive(Message)]
#[rtype(result = "()")]
struct Order(Box<Work>);

type Work = dyn FnOnce(&mut Topology) -> LocalBoxFuture<'_, ()> + Send;

impl Order {
    /// The order, and its result. That is an error if the agent stops first.
    fn new<T: Send + 'static>(
        work: impl FnOnce(&mut Topology) -> LocalBoxFuture<'_, T> + Send + 'static,
    ) -> (Self, impl Future<Output = Result<T, AgentError>>) {
        let (reply, result) = oneshot::channel();
        let order =
            Self(Box::new(|topology| Box::pin(async { _ = reply.send(work(topology).await) })));
        (order, async { result.await.map_err(|_| AgentError::Stopped) })
    }
}

/// Has `director` do `work` once the orders before it are done.
pub(super) async fn order<T: Send + 'static>(
    director: &Addr<Director>,
    work: impl FnOnce(&mut Topology) -> LocalBoxFuture<'_, T> + Send + 'static,
) -> Result<T, AgentError> {
    let (order, result) = Order::new(work);
    director.do_send(order);
    result.await
}

impl Director {
    pub(super) fn new(topology: Topology, reader: ConfigReader) -> Self {
        Self {
            shared: topology.shared.clone(),
            state: State::Running(Box::new(topology)),
            orders: VecDeque::new(),
            stopping: CancellationToken::new(),
            reader,
        }
    }

    pub(super) fn enqueue<T: Send + 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl FnOnce(&mut Topology) -> LocalBoxFuture<'_, Result<T, AgentError>> + Send + 'static,
    ) -> ResponseFuture<Result<T, AgentError>> {
        let (order, result) = Order::new(work);
        self.handle(order, ctx);
        Box::pin(async { result.await? })
    }

    /// Begins the shutdown or the next order, if the topology is free.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.stopping.is_cancelled() {
            self.orders.clear();
            if let Some(topology) = self.take_topology(State::Stopping) {
                ctx.spawn(topology.shut_down().into_actor(self).map(|(), _, ctx| ctx.stop()));
            }
        } else if !self.orders.is_empty()
            && let Some(mut topology) = self.take_topology(State::Applying)
            && let Some(Order(work)) = self.orders.pop_front()
        {
            let stopping = self.stopping.clone();
            let applied = async move {
                stopping.run_until_cancelled(work(&mut topology)).await;
                topology
            };
            ctx.spawn(applied.into_actor(self).map(|topology, this, ctx| {
                this.state = State::Running(topology);
                this.advance(ctx);
            }));
        }
    }

    fn take_topology(&mut self, next: State) -> Option<Box<Topology>> {
        match std::mem::replace(&mut self.state, next) {
            State::Running(topology) => return Some(topology),
            busy => self.state = busy,
        }
        None
    }
}

impl Actor for Director {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(MAINTENANCE_INTERVAL, |this, ctx| {
            if let State::Running(topology) = &this.state {
                topology.resend_dead_letters();
                this.handle(Order(Box::new(|topology| Box::pin(topology.tidy()))), ctx);
            }
        });
    }
}

impl Handler<Order> for Director {
    type Result = ();

    fn handle(&mut self, order: Order, ctx: &mut Context<Self>) {
        self.orders.push_back(order);
        self.advance(ctx);
    }
}

/// Asks for every component's state, health and counters.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "AgentStatus")]
pub struct GetStatus;

impl Handler<GetStatus> for Director {
    type Result = MessageResult<GetStatus>;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.shared.status())
    }
}

/// Pauses, resumes, wakes or restarts a source.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct ControlSource {
    name: String,
    control: Control,
}

impl ControlSource {
    /// An order for the source called `name`.
    pub fn new(name: impl Into<String>, control: Control) -> Self {
        Self { name: name.into(), control }
    }
}

impl Handler<ControlSource> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(
        &mut self,
        ControlSource { name, control }: ControlSource,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let runner =
            self.shared.components.read().sources.get(&name).map(|it| it.actors.runner.clone());
        Box::pin(
            async move { Ok(runner.ok_or(AgentError::UnknownSource(name))?.send(control).await?) },
        )
    }
}

/// Has an actor sent every [`LifecycleEvent`] from now on, for as long as it lives.
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
pub struct Subscribe(pub Recipient<LifecycleEvent>);

impl Handler<Subscribe> for Director {
    type Result = ();

    fn handle(&mut self, Subscribe(actor): Subscribe, _: &mut Context<Self>) {
        self.shared.subscribers.add(actor);
    }
}

/// Applies a config in place of the one that is running, as [`Agent::reload`](super::Agent::reload).
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Changes, AgentError>")]
pub struct Reload(pub Config);

impl Handler<Reload> for Director {
    type Result = ResponseFuture<Result<Changes, AgentError>>;

    fn handle(&mut self, Reload(config): Reload, ctx: &mut Context<Self>) -> Self::Result {
        let reader = self.reader.clone();
        self.enqueue(ctx, |topology| Box::pin(topology.reload(config, reader)))
    }
}

/// Begins the shutdown. Its report appears in the [`SharedStatus`].
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Stop;

impl Handler<Stop> for Director {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.stopping.cancel();
        self.advance(ctx);
    }
}

/// Answered as long as the director's thread is not stuck.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Ping;

impl Handler<Ping> for Director {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}
