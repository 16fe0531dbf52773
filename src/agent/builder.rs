//! Describes an agent, and starts it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use actix::{Actor, Arbiter, ArbiterHandle, Recipient, System};
use tokio::sync::oneshot;
use tracing::Span;

use super::actor::{Director, order};
use super::plan::{ConfigReader, Plan, PlanBuilder};
use super::threads::{self, Threads};
use super::topology::Topology;
use super::{Agent, AgentError, CheckReport, Types};
use crate::channel::Channel;
use crate::config::{Build, Config, ConfigError, Mode, Probe, Section};
use crate::lifecycle::{LifecycleEvent, Subscribers};
use crate::processor::Route;
use crate::sink::{BoxSink, SinkProcessor};
use crate::source::Source;
use crate::storage::{StateDir, probe_folder};

/// Describes an agent in code, in a [`Config`], or partly in each. From [`Agent::builder`].
///
/// Nothing is checked or started before [`check`](Self::check) or [`start`](Self::start), which
/// report every mistake at once.
#[must_use]
pub struct AgentBuilder {
    plan_builder: PlanBuilder,
    config: Option<Config>,
    reader: ConfigReader,
    state_dir: Option<PathBuf>,
    stop_timeout: Duration,
    subscribers: Subscribers,
    span: Span,
}

impl AgentBuilder {
    pub(super) fn new() -> Self {
        Self {
            plan_builder: PlanBuilder::default(),
            config: None,
            reader: ConfigReader::default(),
            state_dir: None,
            stop_timeout: Duration::from_secs(10),
            subscribers: Subscribers::default(),
            span: Span::none(),
        }
    }

    /// Adds a source, with the channels that its events go to.
    pub fn source(
        mut self,
        name: &str,
        source: impl Build<Source>,
        route: impl Into<Route>,
    ) -> Self {
        self.plan_builder.add_source(name, source, route.into());
        self
    }

    /// Adds a channel.
    pub fn channel(mut self, name: &str, channel: impl Build<Box<dyn Channel>>) -> Self {
        self.plan_builder.add_channel(name, channel);
        self
    }

    /// Adds a sink, with the channel that it takes from. Sinks on one channel compete for events.
    pub fn sink(mut self, name: &str, sink: impl Build<BoxSink>, channel: &str) -> Self {
        self.plan_builder.add_sink(name, sink, channel);
        self
    }

    /// Makes a group of sinks that are added by name, with [`Failover`](crate::sink::Failover) or
    /// [`LoadBalance`](crate::sink::LoadBalance). Failover prefers them in this order.
    pub fn sink_group(
        mut self,
        name: &str,
        processor: impl Build<SinkProcessor>,
        sinks: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.plan_builder.add_group(name, processor, sinks.into_iter().map(Into::into).collect());
        self
    }

    /// Has a sink put the events that it can never deliver into a channel, instead of a file.
    pub fn dead_letter_channel(mut self, sink: &str, channel: &str) -> Self {
        let at = Section::detached(&format!("sinks.{sink}.deadLetterChannel"));
        self.plan_builder.divert(sink, channel, at);
        self
    }

    /// Adds the components of a config. They and those added in code can name each other's channels.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Picks the agent, in a config that has several.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.reader.name = Some(name.into());
        self
    }

    /// Sets the types that the config can name.
    pub fn types(mut self, types: Types) -> Self {
        self.reader.types = types.into();
        self
    }

    /// Gives the agent a folder for its state, which no other agent may use. Without one it writes
    /// only where its components are told to.
    pub fn state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(folder.into()), ..self }
    }

    /// Sets how long a stop may take, up to a day. The default is ten seconds.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        Self { stop_timeout: timeout.min(Duration::from_hours(24)), ..self }
    }

    /// Sends an actor every [`LifecycleEvent`], from the very first.
    pub fn subscribe(self, actor: Recipient<LifecycleEvent>) -> Self {
        self.subscribers.add(actor);
        self
    }

    /// Runs the agent inside a `tracing` span of yours, which stays open until the agent has stopped.
    ///
    /// Whatever is logged on the agent's threads and workers is then in that span, also by your own
    /// components, and so are flumix's lines about a component from any other thread.
    pub fn span(self, span: Span) -> Self {
        Self { span, ..self }
    }

    /// Validates the agent. It runs nothing, needs no path to exist, and opens only the files that
    /// `${file:PATH}` names. Its warnings include what is legal but rarely meant.
    pub fn check(mut self) -> Result<CheckReport, ConfigError> {
        let (plan, warnings) = self.take_plan_builder(Mode::Check).finish_with_advice()?;
        Ok(CheckReport::new(&plan, warnings))
    }

    /// Like [`check`](Self::check), and also tries the paths, ports and peers that the agent would
    /// use, without sending an event. It runs config filters, and blocks for some seconds.
    pub fn check_live(mut self) -> Result<CheckReport, ConfigError> {
        let mut plan_builder = self.take_plan_builder(Mode::Run);
        let mut probes = std::mem::take(&mut plan_builder.report.probes);
        let state = |folder: PathBuf| Probe::new("state folder", move || probe_folder(&folder));
        probes.extend(self.state_dir.map(state));
        let (plan, warnings) = plan_builder.finish_with_advice()?;
        let mut report = CheckReport::new(&plan, warnings);
        report.probes = Probe::run_all(probes);
        Ok(report)
    }

    /// Starts the agent on threads of its own. This works under any executor.
    pub async fn start(self) -> Result<Agent, AgentError> {
        self.start_until(std::future::pending()).await
    }

    /// Like [`start`](Self::start), but gives up when `cancelled` resolves, as on a signal during a
    /// long recovery. Whatever has started is then stopped, and the error is [`AgentError::Stopped`].
    pub async fn start_until(
        self,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Agent, AgentError> {
        let (created, launch) = oneshot::channel();
        std::thread::Builder::new().name("flumix".to_owned()).spawn(|| {
            let _entered = self.span.clone().entered();
            match threads::runtime(self.span.clone()) {
                Ok(runtime) => System::with_tokio_rt(|| runtime).block_on(self.host(created)),
                Err(error) => drop(created.send(Err(error.into()))),
            }
        })?;
        let mut cancelled = std::pin::pin!(cancelled);
        tokio::select! {
            biased;
            launch = launch => launch.map_err(|_| AgentError::Stopped)??.start(cancelled).await,
            () = &mut cancelled => Err(AgentError::Stopped),
        }
    }

    /// Starts the agent on the current arbiter, with no threads. This is for tests, where it lets a
    /// paused tokio clock drive every backoff and throttle. A sink that blocks will block the caller.
    ///
    /// # Panics
    ///
    /// Outside an actix system.
    pub async fn start_here(self) -> Result<Agent, AgentError> {
        self.create(Some(Arbiter::current()))?.start(std::future::pending()).await
    }

    /// The life of the agent's first thread.
    async fn host(self, created: oneshot::Sender<Result<Launch, AgentError>>) {
        let launch = self.create(None);
        let stopped = launch.as_ref().ok().map(|launch| launch.agent.stopped());
        // If the caller has gone, this drops the only handle, and so stops the agent.
        drop(created.send(launch));
        futures::future::OptionFuture::from(stopped).await;
    }

    fn create(mut self, borrowed: Option<ArbiterHandle>) -> Result<Launch, AgentError> {
        let _entered = self.span.clone().entered();
        let threads = Threads::new(borrowed, self.span.clone());
        let plan = self.take_plan_builder(Mode::Run).finish_and_warn()?;
        let state_dir = self.state_dir.as_deref().map(StateDir::open).transpose()?;
        let topology = Topology::new(threads, self.subscribers, state_dir, self.stop_timeout);
        let shared = topology.shared.clone();
        Ok(Launch { agent: Agent::new(Director::new(topology, self.reader).start(), shared), plan })
    }

    pub(super) fn take_plan_builder(&mut self, mode: Mode) -> PlanBuilder {
        let mut plan_builder = std::mem::take(&mut self.plan_builder);
        if let Some(config) = &self.config {
            plan_builder = self.reader.read(config, mode, plan_builder);
        }
        // A program may begin with nothing, and add its components later.
        if self.config.is_some() || !plan_builder.declared.is_empty() {
            plan_builder.require_components();
        }
        plan_builder
    }
}

/// An agent with no components yet, and the plan for them.
struct Launch {
    agent: Agent,
    plan: Plan,
}

impl Launch {
    async fn start(self, cancelled: impl Future<Output = ()>) -> Result<Agent, AgentError> {
        let Self { agent, plan } = self;
        let outcome = tokio::select! {
            biased;
            started = order(agent.director(), |topology| Box::pin(topology.start(plan))) => started.flatten(),
            () = cancelled => Err(AgentError::Stopped),
        };
        if outcome.is_err() {
            agent.shutdown().await;
        }
        outcome.map(|()| agent)
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
