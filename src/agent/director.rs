//! The actor that owns an agent's components and takes orders about them.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::components::{Components, Launcher};
use super::plan::{Draft, Plan};
use super::stop::{Schedule, end_threads};
use super::{AgentError, AgentStatus, Route, ShutdownReport};
use crate::config::{Build, Section};
use crate::lifecycle::{ComponentKind, Control, LifecycleEvent, Subscribers};
use crate::source::Source;

/// How often channels are looked at once the sources have ended.
const DRAIN_CHECK: Duration = Duration::from_millis(2);

/// What a director shares with the agent's handles.
#[derive(Default)]
pub(super) struct Board {
    pub(super) components: RwLock<Components>,
    /// Set when the agent has stopped.
    pub(super) report: watch::Sender<Option<ShutdownReport>>,
}

impl Board {
    pub(super) fn status(&self) -> AgentStatus {
        let last = self.report.borrow().as_ref().map(|report| report.status.clone());
        last.unwrap_or_else(|| self.components.read().status())
    }
}

/// The actor behind an [`Agent`](super::Agent), for control by message.
///
/// It handles [`GetStatus`], [`ControlSource`], [`Subscribe`], [`AddSource`] and [`RemoveSource`].
/// Its address does not keep the agent running.
pub struct Director(Rc<Stage>);

/// The part of a director that its futures work on.
struct Stage {
    board: Arc<Board>,
    /// Gone once the stop has begun.
    launcher: Mutex<Option<Launcher>>,
    subscribers: Subscribers,
    stop_timeout: Duration,
    /// Components that are being stopped while the agent goes on.
    retiring: TaskTracker,
    /// What those have delivered and dropped.
    tally: Mutex<ShutdownReport>,
}

impl Director {
    /// Applies `plan` to an empty agent. If that fails, what has started is stopped again.
    pub(super) async fn start(
        plan: Plan,
        launcher: Launcher,
        stop_timeout: Duration,
    ) -> Result<(Addr<Self>, Arc<Board>), AgentError> {
        let stage = Rc::new(Stage {
            board: Arc::default(),
            subscribers: launcher.subscribers.clone(),
            launcher: Mutex::new(Some(launcher)),
            stop_timeout,
            retiring: TaskTracker::new(),
            tally: Mutex::default(),
        });
        if let Err(error) = stage.apply(plan).await {
            stage.shut_down().await;
            return Err(error);
        }
        Ok((Self(stage.clone()).start(), stage.board.clone()))
    }
}

impl Stage {
    /// Makes the running components those of `plan`, and leaves alone those that are unchanged.
    async fn apply(&self, mut plan: Plan) -> Result<(), AgentError> {
        let unwanted = self.board.components.write().reconcile(&mut plan);
        self.retire(unwanted).await;
        self.launch(plan)
    }

    /// Starts components beside the running ones: channels, then sinks, then sources.
    fn launch(&self, plan: Plan) -> Result<(), AgentError> {
        let mut launcher = self.launcher.lock();
        let launcher = launcher.as_mut().ok_or(AgentError::Stopped)?;
        // The lock is held for no longer than it must, since handles on other threads take it.
        let running = &self.board.components;
        for (name, part) in plan.channels {
            let channel = launcher.open_channel(&name, part)?;
            running.write().channels.insert(name, channel);
        }
        for (name, part) in plan.sinks {
            let sink = launcher.start_sink(&name, part, &running.read())?;
            running.write().sinks.insert(name, sink);
        }
        for (name, part) in plan.sources {
            let source = launcher.start_source(&name, part, &running.read())?;
            running.write().sources.insert(name, source);
        }
        Ok(())
    }

    async fn retire(&self, unwanted: Components) {
        let _retiring = self.retiring.token();
        unwanted.retire(Schedule::from_now(self.stop_timeout)).await;
        self.tally.lock().count(&unwanted.status());
    }

    async fn shut_down(&self) {
        let Some(mut launcher) = self.launcher.lock().take() else { return };
        let schedule = Schedule::from_now(self.stop_timeout);
        // A copy, so that handles can still read the status meanwhile.
        let components = self.board.components.read().clone();
        self.retiring.close();
        let mut report = components.stop(schedule, self.retiring.wait()).await;
        let tally = self.tally.lock().clone();
        report.delivered += tally.delivered;
        report.dropped += tally.dropped;
        drop(components);

        let components = std::mem::take(&mut *self.board.components.write());
        let seats = components.into_seats().chain(launcher.threads.take_shared()).collect();
        let state_dir = launcher.state_dir.take();
        end_threads(seats, launcher, schedule).await;
        drop(state_dir);
        self.board.report.send_replace(Some(report));
    }
}

impl Actor for Director {
    type Context = Context<Self>;
}

/// Asks for every component's state, health and counters.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "AgentStatus")]
pub struct GetStatus;

impl Handler<GetStatus> for Director {
    type Result = MessageResult<GetStatus>;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.0.board.status())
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
        let runner = self.0.board.components.read().sources.get(&name).map(|it| it.runner.clone());
        Box::pin(async move {
            runner.ok_or(AgentError::UnknownSource(name))?.control(control).await;
            Ok(())
        })
    }
}

/// Has an actor sent every [`LifecycleEvent`] from now on, for as long as it lives.
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
pub struct Subscribe(pub Recipient<LifecycleEvent>);

impl Handler<Subscribe> for Director {
    type Result = ();

    fn handle(&mut self, Subscribe(actor): Subscribe, _: &mut Context<Self>) {
        self.0.subscribers.add(actor);
    }
}

/// Starts one more source, into channels that the agent has.
#[derive(Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct AddSource {
    name: String,
    draft: Draft,
}

impl AddSource {
    /// Takes what [`AgentBuilder::source`](super::AgentBuilder::source) takes.
    pub fn new(name: &str, source: impl Build<Source>, route: impl Into<Route>) -> Self {
        let mut draft = Draft::default();
        draft.add_source(name, source, route.into());
        Self { name: name.to_owned(), draft }
    }
}

impl fmt::Debug for AddSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AddSource").field(&self.name).finish()
    }
}

impl Handler<AddSource> for Director {
    type Result = Result<(), AgentError>;

    fn handle(
        &mut self,
        AddSource { name, mut draft }: AddSource,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let running = self.0.board.components.read();
        let taken = running.sources.contains_key(&name).then_some((ComponentKind::Source, &name));
        let channels = running.channels.keys().map(|name| (ComponentKind::Channel, name));
        for (kind, name) in channels.chain(taken) {
            draft.declare(kind, name, &Section::detached(&format!("{kind}s.{name}")));
        }
        drop(running);
        self.0.launch(draft.finish_and_warn()?)
    }
}

/// Stops a source cleanly and forgets it. The reply comes when its last events are in the channels.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct RemoveSource(pub String);

impl Handler<RemoveSource> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, RemoveSource(name): RemoveSource, _: &mut Context<Self>) -> Self::Result {
        let stage = self.0.clone();
        let removed = match *stage.launcher.lock() {
            Some(_) => stage
                .board
                .components
                .write()
                .sources
                .remove_entry(&name)
                .ok_or(AgentError::UnknownSource(name)),
            None => Err(AgentError::Stopped),
        };
        let retiring = stage.retiring.token();
        Box::pin(async move {
            stage.retire(Components { sources: [removed?].into(), ..Components::default() }).await;
            drop(retiring);
            Ok(())
        })
    }
}

/// Answered when every source has ended and the sinks have emptied their channels.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct UntilDone;

impl Handler<UntilDone> for Director {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: UntilDone, _: &mut Context<Self>) -> Self::Result {
        let (board, mut changes) = (self.0.board.clone(), self.0.subscribers.changes());
        Box::pin(async move {
            loop {
                if !board.components.read().sources_have_ended() {
                    if changes.changed().await.is_err() {
                        return;
                    }
                } else if board.components.read().are_drained() {
                    return;
                } else {
                    tokio::time::sleep(DRAIN_CHECK).await;
                }
            }
        })
    }
}

/// Begins the stop protocol. Its report appears on the [`Board`].
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Shutdown;

impl Handler<Shutdown> for Director {
    type Result = ();

    fn handle(&mut self, _: Shutdown, ctx: &mut Context<Self>) {
        let stage = self.0.clone();
        let stopped = async move { stage.shut_down().await };
        ctx.spawn(stopped.into_actor(self).map(|(), this, ctx| {
            if this.0.board.report.borrow().is_some() {
                ctx.stop();
            }
        }));
    }
}
