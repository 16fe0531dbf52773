//! Adds single components to a running agent, and removes them.
//!
//! A source or sink that is removed ends in the background, so one that takes long holds up no
//! other order.

use std::fmt;
use std::time::Duration;

use actix::prelude::*;
use tokio::task::JoinHandle;

use super::plan::{PlanBuilder, PlanDiff};
use super::reload::retire_sink;
use super::shutdown::{Schedule, close_channel};
use super::topology::Topology;
use super::{AgentError, Director};
use crate::channel::{Channel, Closed};
use crate::config::Build;
use crate::lifecycle::{ComponentKind, Exit};
use crate::processor::Route;
use crate::sink::BoxSink;
use crate::source::Source;

/// The time after a command's grace period in which it is killed, and its last lines are stored.
const KILL_TIME: Duration = Duration::from_secs(1);

/// Starts one more source, into channels that the agent has.
#[derive(Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct AddSource(Addition);

/// Opens one more channel.
#[derive(Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct AddChannel(Addition);

/// Starts one more sink, on a channel that the agent has.
#[derive(Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct AddSink(Addition);

/// Stops a source and forgets it, as [`Agent::remove_source`](super::Agent::remove_source).
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Option<Exit>, AgentError>")]
pub struct RemoveSource(pub String);

/// Closes a channel and forgets it, as [`Agent::remove_channel`](super::Agent::remove_channel).
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Closed, AgentError>")]
pub struct RemoveChannel(pub String);

/// Closes a sink and forgets it, as [`Agent::remove_sink`](super::Agent::remove_sink).
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<(), AgentError>")]
pub struct RemoveSink(pub String);

impl AddSource {
    /// Takes what [`AgentBuilder::source`](super::AgentBuilder::source) takes.
    pub fn new(name: &str, source: impl Build<Source>, route: impl Into<Route>) -> Self {
        Self(Addition::new(ComponentKind::Source, name, |it| {
            it.add_source(name, source, route.into())
        }))
    }
}

impl AddChannel {
    /// Takes what [`AgentBuilder::channel`](super::AgentBuilder::channel) takes.
    pub fn new(name: &str, channel: impl Build<Box<dyn Channel>>) -> Self {
        Self(Addition::new(ComponentKind::Channel, name, |it| it.add_channel(name, channel)))
    }
}

impl AddSink {
    /// Takes what [`AgentBuilder::sink`](super::AgentBuilder::sink) takes.
    pub fn new(name: &str, sink: impl Build<BoxSink>, channel: &str) -> Self {
        Self(Addition::new(ComponentKind::Sink, name, |it| it.add_sink(name, sink, channel)))
    }
}

/// A plan of one component.
struct Addition {
    kind: ComponentKind,
    name: String,
    builder: PlanBuilder,
}

impl Addition {
    fn new(kind: ComponentKind, name: &str, add: impl FnOnce(&mut PlanBuilder)) -> Self {
        let mut builder = PlanBuilder::default();
        add(&mut builder);
        Self { kind, name: name.to_owned(), builder }
    }
}

impl fmt::Debug for Addition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Handler<AddSource> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, AddSource(source): AddSource, ctx: &mut Context<Self>) -> Self::Result {
        self.enqueue(ctx, |topology| Box::pin(topology.add(source)))
    }
}

impl Handler<AddChannel> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, AddChannel(channel): AddChannel, ctx: &mut Context<Self>) -> Self::Result {
        self.enqueue(ctx, |topology| Box::pin(topology.add(channel)))
    }
}

impl Handler<AddSink> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, AddSink(sink): AddSink, ctx: &mut Context<Self>) -> Self::Result {
        self.enqueue(ctx, |topology| Box::pin(topology.add(sink)))
    }
}

impl Handler<RemoveSource> for Director {
    type Result = ResponseFuture<Result<Option<Exit>, AgentError>>;

    fn handle(
        &mut self,
        RemoveSource(name): RemoveSource,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        let removal =
            self.enqueue(ctx, |topology| Box::pin(async { topology.remove_source(name) }));
        Box::pin(async { removal.await?.await.map_err(|_| AgentError::Stopped) })
    }
}

impl Handler<RemoveChannel> for Director {
    type Result = ResponseFuture<Result<Closed, AgentError>>;

    fn handle(
        &mut self,
        RemoveChannel(name): RemoveChannel,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        self.enqueue(ctx, |topology| Box::pin(topology.remove_channel(name)))
    }
}

impl Handler<RemoveSink> for Director {
    type Result = ResponseFuture<Result<(), AgentError>>;

    fn handle(&mut self, RemoveSink(name): RemoveSink, ctx: &mut Context<Self>) -> Self::Result {
        let removal = self.enqueue(ctx, |topology| Box::pin(async { topology.remove_sink(name) }));
        Box::pin(async { removal.await?.await.map_err(|_| AgentError::Stopped) })
    }
}

impl Topology {
    async fn add(
        &mut self,
        Addition { kind, name, mut builder }: Addition,
    ) -> Result<(), AgentError> {
        if self.running().contains(kind, &name) {
            return Err(AgentError::DuplicateName { kind, name });
        }
        for channel in builder.wired_channels() {
            if self.running().contains(ComponentKind::Channel, &channel) {
                builder.declare_running(ComponentKind::Channel, &channel);
            }
        }
        if builder.plan.sinks.values().any(|spec| spec.component.sink.input.is_some()) {
            builder.chains = self.running().chains();
        }
        let mut plan = builder.finish_and_warn()?;
        if kind == ComponentKind::Channel {
            let mut diff = PlanDiff::default();
            let opened =
                self.open_channels(&mut plan, &mut diff, &self.manifest, self.stop_timeout).await?;
            self.shared.components.write().channels.extend(opened);
            self.secure_earlier_stores(|it| it == name, Schedule::from_now(self.stop_timeout))
                .await;
        }
        self.start_components(plan)
    }

    /// The future ends when the source has stopped and saved its positions.
    fn remove_source(&mut self, name: String) -> Result<JoinHandle<Option<Exit>>, AgentError> {
        let running = &mut *self.shared.components.write();
        if let Some(sink) =
            running.sinks.values().find(|it| it.actors.input.as_ref() == Some(&name))
        {
            return Err(AgentError::in_use(ComponentKind::Source, &name, &sink.env.monitor));
        }
        let source = running.sources.remove(&name).ok_or(AgentError::UnknownSource(name))?;
        self.retired.sources.push(source.clone());
        // A schedule gives sources just over half of its time.
        let needed = source.actors.stop_grace.saturating_add(KILL_TIME).saturating_mul(2);
        let schedule = Schedule::from_now(self.stop_timeout.max(needed));
        Ok(actix_rt::spawn(async move {
            source.flush(schedule).await;
            source.save_positions(schedule.at(Schedule::SINKS_CLOSED), schedule).await;
            source.status().last_exit
        }))
    }

    /// The future ends when the sink has closed.
    fn remove_sink(&mut self, name: String) -> Result<JoinHandle<()>, AgentError> {
        let running = &mut *self.shared.components.write();
        if running.sinks.get(&name).is_some_and(|sink| sink.actors.is_grouped) {
            return Err(AgentError::in_use(ComponentKind::Sink, &name, "its sink group"));
        }
        let sink = running.sinks.remove(&name).ok_or(AgentError::UnknownSink(name))?;
        self.retired.sinks.push(sink.clone());
        let is_last = running.sinks_of(sink.channel().monitor().name()).next().is_none();
        let schedule = Schedule::from_now(self.stop_timeout);
        Ok(actix_rt::spawn(async move { retire_sink(&sink, schedule, |_| is_last).await }))
    }

    async fn remove_channel(&mut self, name: String) -> Result<Closed, AgentError> {
        if let Some(user) = self.user_of(&name) {
            return Err(AgentError::in_use(ComponentKind::Channel, &name, user));
        }
        let channel = self.shared.components.write().channels.remove(&name);
        let channel =
            self.retired.channels.push_mut(channel.ok_or(AgentError::UnknownChannel(name))?);
        let closed = close_channel(&channel.handle, Schedule::from_now(self.stop_timeout)).await;
        self.tally.count_closed(closed);
        self.tally.count(&channel.status());
        self.retired.channels.pop();
        Ok(closed)
    }

    /// A source or sink that holds `channel`, even one that is still being removed.
    fn user_of(&self, channel: &str) -> Option<String> {
        let running = self.running();
        let sources = running.sources.values().chain(self.retired.unstopped_sources());
        let sinks = running.sinks.values().chain(self.retired.unstopped_sinks());
        let sources = sources.filter(|it| it.uses().any(|name| name == channel)).map(|it| &it.env);
        let sinks = sinks.filter(|it| it.uses().any(|name| name == channel)).map(|it| &it.env);
        sources.chain(sinks).next().map(|env| env.monitor.to_string())
    }
}
