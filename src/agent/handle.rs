//! The handle on a running agent.

use std::fmt;
use std::sync::Arc;

use actix::{Addr, Recipient};

use super::actor::{Ping, Stop};
use super::status::SharedStatus;
use super::{
    AddChannel, AddSink, AddSource, AgentBuilder, AgentError, AgentStatus, Changes, ControlSource,
    Director, Reload, RemoveChannel, RemoveSink, RemoveSource, ShutdownReport, Subscribe,
};
use crate::channel::{Channel, Closed};
use crate::config::{Build, Config};
use crate::lifecycle::{ComponentKind, Control, Exit, Finish, LifecycleEvent, Tap};
use crate::processor::{EventSender, Route};
use crate::sink::BoxSink;
use crate::source::Source;

/// A running agent.
///
/// The handle can be cloned and used from any thread. Its futures need no particular executor: on a
/// plain thread, pass them to `futures::executor::block_on`. The agent has threads of its own, and
/// installs no signal handler, panic hook or tracing subscriber.
///
/// Dropping the last handle begins the stop protocol in the background. Before your program exits,
/// await [`shutdown`](Self::shutdown), or the stop is cut short.
#[derive(Clone)]
pub struct Agent(Arc<Handle>);

struct Handle {
    director: Addr<Director>,
    shared: Arc<SharedStatus>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.director.do_send(Stop);
    }
}

impl Agent {
    /// Begins to describe an agent.
    pub fn builder() -> AgentBuilder {
        AgentBuilder::new()
    }

    pub(super) fn new(director: Addr<Director>, shared: Arc<SharedStatus>) -> Self {
        Self(Arc::new(Handle { director, shared }))
    }

    pub(super) fn shared(&self) -> &SharedStatus {
        &self.0.shared
    }

    /// The way to send events into the channels of a source, usually an
    /// [`Input`](crate::source::Input).
    pub fn sender(&self, source: &str) -> Result<EventSender, AgentError> {
        match self.0.shared.components.read().sources.get(source) {
            Some(source) => Ok(source.actors.sender.clone()),
            None if self.0.director.connected() => {
                Err(AgentError::UnknownSource(source.to_owned()))
            }
            None => Err(AgentError::Stopped),
        }
    }

    /// Every component's state, health and counters: now, or as they were at the stop.
    pub fn status(&self) -> AgentStatus {
        self.0.shared.status()
    }

    /// Pauses, resumes, wakes or restarts a source.
    pub async fn control(&self, source: &str, control: Control) -> Result<(), AgentError> {
        self.0.director.send(ControlSource::new(source, control)).await?
    }

    /// Sends an actor every [`LifecycleEvent`] from now on. To miss none, use
    /// [`AgentBuilder::subscribe`].
    pub fn subscribe(&self, actor: Recipient<LifecycleEvent>) {
        self.0.director.do_send(Subscribe(actor));
    }

    /// Starts one more source, into channels that the agent has.
    pub async fn add_source(
        &self,
        name: &str,
        source: impl Build<Source>,
        route: impl Into<Route>,
    ) -> Result<(), AgentError> {
        self.0.director.send(AddSource::new(name, source, route)).await?
    }

    /// Opens one more channel. Its name may be that of one that was removed, whose kept events it
    /// then delivers first.
    pub async fn add_channel(
        &self,
        name: &str,
        channel: impl Build<Box<dyn Channel>>,
    ) -> Result<(), AgentError> {
        self.0.director.send(AddChannel::new(name, channel)).await?
    }

    /// Starts one more sink, on a channel that the agent has.
    pub async fn add_sink(
        &self,
        name: &str,
        sink: impl Build<BoxSink>,
        channel: &str,
    ) -> Result<(), AgentError> {
        self.0.director.send(AddSink::new(name, sink, channel)).await?
    }

    /// Stops a source cleanly and forgets it. Resolves when its last events are in the channels,
    /// with its exit if it is a command. A command gets its whole `stopGrace`, even if that is
    /// longer than the agent's stop timeout.
    pub async fn remove_source(&self, name: &str) -> Result<Option<Exit>, AgentError> {
        self.0.director.send(RemoveSource(name.to_owned())).await?
    }

    /// Closes a sink and forgets it. The last sink of a channel drains it first, as at a stop, unless
    /// it is failing. What it does not deliver stays in the channel.
    pub async fn remove_sink(&self, name: &str) -> Result<(), AgentError> {
        self.0.director.send(RemoveSink(name.to_owned())).await?
    }

    /// Closes a channel whose sources and sinks are removed, and says what became of its backlog. As
    /// at a stop, a memory channel can keep that only if the agent has a state folder.
    pub async fn remove_channel(&self, name: &str) -> Result<Closed, AgentError> {
        self.0.director.send(RemoveChannel(name.to_owned())).await?
    }

    /// Resolves when a source has ended and the sinks are done with its events, as
    /// [`Change::Finished`](crate::Change::Finished) announces. The source may have finished
    /// before this call, and may be removed after it. The future does not keep the agent running.
    pub fn finished(
        &self,
        source: &str,
    ) -> impl Future<Output = Result<Finish, AgentError>> + Send + use<> {
        let monitor = self.sender(source).map(|sender| sender.env().monitor.clone());
        let stopped = self.stopped();
        async move {
            let monitor = monitor?;
            tokio::select! {
                biased;
                Some(finish) = monitor.finished() => Ok(finish),
                _ = stopped => Err(AgentError::Stopped),
            }
        }
    }

    /// Applies `config` in place of the one that is running.
    ///
    /// Only what has changed restarts, channels keep their events, and components that were added in
    /// code stay. After a mistake in the config, or a channel that does not open, nothing has changed.
    /// The same holds if reading the config or opening its channels takes longer than a stop may.
    pub async fn reload(&self, config: Config) -> Result<Changes, AgentError> {
        self.0.director.send(Reload(config)).await?
    }

    /// The actor that takes these same orders as messages.
    pub fn director(&self) -> &Addr<Director> {
        &self.0.director
    }

    /// Samples the events that reach a source's interceptors, that are put into a channel, or that a
    /// sink has written. Gives `None` if there is no such component.
    pub fn tap(&self, kind: ComponentKind, name: &str) -> Option<Tap> {
        let running = self.0.shared.components.read();
        Some(match kind {
            ComponentKind::Source => running.sources.get(name)?.env.monitor.tap(),
            ComponentKind::Channel => running.channels.get(name)?.handle.monitor().tap(),
            ComponentKind::Sink => running.sinks.get(name)?.env.monitor.tap(),
        })
    }

    /// Whether the agent's own thread answers, whatever the health of its components. If that thread
    /// is stuck, this does not resolve.
    pub async fn is_alive(&self) -> bool {
        self.0.director.send(Ping).await.is_ok()
    }

    /// Stops the agent within its [timeout](AgentBuilder::stop_timeout), and reports what was
    /// delivered and what was not. Every caller gets the same report.
    pub async fn shutdown(&self) -> ShutdownReport {
        self.0.director.do_send(Stop);
        self.stopped().await
    }

    /// Resolves when the agent has stopped, without asking it to or keeping it running.
    pub fn stopped(&self) -> impl Future<Output = ShutdownReport> + Send + use<> {
        let mut report = self.0.shared.report.subscribe();
        async move {
            let report = report.wait_for(Option::is_some).await;
            report.ok().and_then(|report| report.clone()).unwrap_or_default()
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").finish_non_exhaustive()
    }
}
