//! Describes an agent, and starts it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use actix::{Arbiter, Recipient, System};
use tokio::sync::oneshot;

use super::director::Director;
use super::launcher::Launcher;
use super::load::Reader;
use super::plan::Draft;
use super::stage::Stage;
use super::threads::{self, Threads};
use super::{Agent, AgentError, Outline, Route, Types};
use crate::channel::Channel;
use crate::config::{Build, Config, ConfigError, Mode, Probe, Section};
use crate::lifecycle::{LifecycleEvent, Subscribers};
use crate::sink::{BoxSink, SinkProcessor};
use crate::source::Source;
use crate::storage::{StateDir, probe_folder};

/// Describes an agent in code, in a [`Config`], or partly in each. From [`Agent::builder`].
///
/// Nothing is checked or started before [`check`](Self::check) or [`start`](Self::start), which
/// report every mistake at once.
#[must_use]
pub struct AgentBuilder {
    draft: Draft,
    config: Option<Config>,
    reader: Reader,
    state_dir: Option<PathBuf>,
    stop_timeout: Duration,
    subscribers: Subscribers,
}

impl AgentBuilder {
    pub(super) fn new() -> Self {
        Self {
            draft: Draft::default(),
            config: None,
            reader: Reader::default(),
            state_dir: None,
            stop_timeout: Duration::from_secs(10),
            subscribers: Subscribers::default(),
        }
    }

    /// Adds a source, with the channels that its events go to.
    pub fn source(
        mut self,
        name: &str,
        source: impl Build<Source>,
        route: impl Into<Route>,
    ) -> Self {
        self.draft.add_source(name, source, route.into());
        self
    }

    /// Adds a channel.
    pub fn channel(mut self, name: &str, channel: impl Build<Box<dyn Channel>>) -> Self {
        self.draft.add_channel(name, channel);
        self
    }

    /// Adds a sink, with the channel that it takes from. Sinks on one channel compete for events.
    pub fn sink(mut self, name: &str, sink: impl Build<BoxSink>, channel: &str) -> Self {
        self.draft.add_sink(name, sink, channel);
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
        self.draft.add_group(name, processor, sinks.into_iter().map(Into::into).collect());
        self
    }

    /// Has a sink put the events that it can never deliver into a channel, instead of a file.
    pub fn dead_letter_channel(mut self, sink: &str, channel: &str) -> Self {
        let at = Section::detached(&format!("sinks.{sink}.deadLetterChannel"));
        self.draft.divert(sink, channel, at);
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

    /// Validates the agent. It runs nothing, opens nothing, and needs no path to exist.
    pub fn check(mut self) -> Result<Outline, ConfigError> {
        let (plan, warnings) = self.take_draft(Mode::Check).finish()?;
        Ok(Outline::new(&plan, warnings))
    }

    /// Like [`check`](Self::check), and also tries the paths, ports and peers that the agent would
    /// use, without sending an event. It runs config filters, and blocks for some seconds.
    pub fn check_live(mut self) -> Result<Outline, ConfigError> {
        let mut draft = self.take_draft(Mode::Run);
        let mut probes = std::mem::take(&mut draft.report.probes);
        let state = |folder: PathBuf| Probe::new("state folder", move || probe_folder(&folder));
        probes.extend(self.state_dir.map(state));
        let (plan, warnings) = draft.finish()?;
        let mut outline = Outline::new(&plan, warnings);
        outline.probes = Probe::run_all(probes);
        Ok(outline)
    }

    /// Starts the agent on threads of its own. This works under any executor.
    pub async fn start(self) -> Result<Agent, AgentError> {
        let (started, agent) = oneshot::channel();
        std::thread::Builder::new().name("flumix".to_owned()).spawn(|| {
            match threads::runtime() {
                Ok(runtime) => System::with_tokio_rt(|| runtime).block_on(self.host(started)),
                Err(error) => drop(started.send(Err(error.into()))),
            }
        })?;
        agent.await.unwrap_or(Err(AgentError::Stopped))
    }

    /// Starts the agent on the current arbiter, with no threads. This is for tests, where it lets a
    /// paused tokio clock drive every backoff and throttle. A sink that blocks will block the caller.
    ///
    /// # Panics
    ///
    /// Outside an actix system.
    pub async fn start_here(self) -> Result<Agent, AgentError> {
        self.launch(Threads::Borrowed(Arbiter::current())).await
    }

    /// The life of the agent's first thread.
    async fn host(self, started: oneshot::Sender<Result<Agent, AgentError>>) {
        let agent = self.launch(Threads::own()).await;
        let stopped = agent.as_ref().ok().map(Agent::stopped);
        // If the caller has gone, this drops the only handle, and so stops the agent.
        drop(started.send(agent));
        futures::future::OptionFuture::from(stopped).await;
    }

    async fn launch(mut self, threads: Threads) -> Result<Agent, AgentError> {
        let plan = self.take_draft(Mode::Run).finish_and_warn()?;
        let state_dir = self.state_dir.as_deref().map(StateDir::open).transpose()?;
        let launcher = Launcher::new(threads, self.subscribers, state_dir);
        let (director, board) =
            Director::start(plan, Stage::new(launcher, self.stop_timeout), self.reader).await?;
        Ok(Agent::new(director, board))
    }

    pub(super) fn take_draft(&mut self, mode: Mode) -> Draft {
        let mut draft = std::mem::take(&mut self.draft);
        if let Some(config) = &self.config {
            draft = self.reader.read(config, mode, draft);
        }
        draft.require_components();
        draft
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
