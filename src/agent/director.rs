//! The actor that owns an agent's components and takes orders about them.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;

use super::load::Reader;
use super::plan::{Draft, Plan};
use super::stage::{Board, Stage};
use super::{AgentError, AgentStatus, Changes, Route, resend};
use crate::config::{Build, Config, Mode};
use crate::lifecycle::{ComponentKind, Control, LifecycleEvent};
use crate::source::Source;

/// How often channels are looked at once the sources have ended.
const DRAIN_CHECK: Duration = Duration::from_millis(2);

/// The actor behind an [`Agent`](super::Agent), for control by message.
///
/// It handles [`GetStatus`], [`ControlSource`], [`Subscribe`], [`AddSource`], [`RemoveSource`] and
/// [`Reload`]. Its address does not keep the agent running.
pub struct Director {
    pub(super) stage: Rc<Stage>,
    reader: Reader,
}

impl Director {
    /// Applies `plan` to an empty agent. If that fails, what has started is stopped again.
    pub(super) async fn start(
        plan: Plan,
        stage: Stage,
        reader: Reader,
    ) -> Result<(Addr<Self>, Arc<Board>), AgentError> {
        if let Err(error) = stage.apply(plan).await {
            stage.shut_down().await;
            return Err(error);
        }
        let board = stage.board.clone();
        Ok((Self { stage: Rc::new(stage), reader }.start(), board))
    }
}

impl Actor for Director {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if matches!(self.stage.with_launcher(|launcher| Ok(launcher.state_dir.is_some())), Ok(true))
        {
            self.stage.resend_dead_letters();
            ctx.run_interval(resend::CHECK_INTERVAL, |this, _| this.stage.resend_dead_letters());
        }
    }
}

/// Asks for every component's state, health and counters.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "AgentStatus")]
pub struct GetStatus;

impl Handler<GetStatus> for Director {
    type Result = MessageResult<GetStatus>;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.stage.board.status())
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
            self.stage.board.components.read().sources.get(&name).map(|it| it.runner.clone());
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
        self.stage.subscribers.add(actor);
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
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(
        &mut self,
        AddSource { name, mut draft }: AddSource,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let stage = self.stage.clone();
        Box::pin(async move {
            let _turn = stage.changing.lock().await;
            let running = stage.board.components.read();
            let taken =
                running.sources.contains_key(&name).then_some((ComponentKind::Source, &name));
            let channels = running.channels.keys().map(|name| (ComponentKind::Channel, name));
            channels.chain(taken).for_each(|(kind, name)| draft.declare_running(kind, name));
            drop(running);
            stage.start_sources(&mut draft.finish_and_warn()?)
        })
    }
}

/// Stops a source cleanly and forgets it. The reply comes when its last events are in the channels.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct RemoveSource(pub String);

impl Handler<RemoveSource> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, RemoveSource(name): RemoveSource, _: &mut Context<Self>) -> Self::Result {
        let stage = self.stage.clone();
        Box::pin(async move {
            let turn = stage.changing.lock().await;
            let removal = stage.remove_source(name);
            drop(turn);
            let last_status = removal?.await;
            stage.tally.lock().count(&last_status);
            Ok(())
        })
    }
}

/// Applies a config in place of the one that is running, as [`Agent::reload`](super::Agent::reload).
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Changes, AgentError>")]
pub struct Reload(pub Config);

impl Handler<Reload> for Director {
    type Result = ResponseFuture<Result<Changes, AgentError>>;

    fn handle(&mut self, Reload(config): Reload, _: &mut Context<Self>) -> Self::Result {
        let (stage, reader) = (self.stage.clone(), self.reader.clone());
        Box::pin(async move {
            let _turn = stage.changing.lock().await;
            // On another thread, since a config filter may run a command.
            let read = move || reader.read(&config, Mode::Run, Draft::default());
            let mut draft =
                tokio::task::spawn_blocking(read).await.map_err(std::io::Error::from)?;
            for (kind, name) in stage.board.components.read().built_in_code() {
                draft.declare_running(kind, name);
            }
            draft.require_components();
            stage.apply(draft.finish_and_warn()?).await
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
        let (stage, mut changes) = (self.stage.clone(), self.stage.subscribers.changes());
        Box::pin(async move {
            let components = || stage.board.components.read();
            loop {
                let is_changing = stage.retirements.are_under_way();
                if !is_changing && !components().sources_have_ended() {
                    let _ = changes.changed().await;
                } else if is_changing || !components().are_drained() {
                    tokio::time::sleep(DRAIN_CHECK).await;
                } else {
                    return;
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
        let stage = self.stage.clone();
        let stopped = async move { stage.shut_down().await };
        ctx.spawn(stopped.into_actor(self).map(|(), this, ctx| {
            if this.stage.board.report.borrow().is_some() {
                ctx.stop();
            }
        }));
    }
}
