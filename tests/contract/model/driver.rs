//! Takes the steps of one run on a real agent, and keeps the history.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use flumix::{Agent, AgentError, Config};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::Violation;
use super::client::Client;
use super::components::{self, Receiver};
use super::history::History;
use super::snapshot::Snapshot;
use super::steps::{self, Request, Step};
use super::topology::{Edit, MAX_SOURCES, Store, Topology, source_name};
use crate::doubles::register;
use crate::{HANG_TIMEOUT, STOP_TIMEOUT};

pub(super) struct Driver {
    rng: Rng,
    /// Holds the state folder and all `dataDirs`.
    folder: TempDir,
    topology: Topology,
    history: Rc<RefCell<History>>,
    /// Whether any file channel has lain in the state folder, which a memory channel uses too.
    has_used_state_folder: bool,
    log: Vec<String>,
}

/// One agent, with its clients and the receiver of its sinks.
struct Running {
    agent: Agent,
    receiver: Receiver,
    receiver_id: usize,
    /// One for each possible source.
    clients: [Client; MAX_SOURCES],
}

async fn answer<T>(what: &str, future: impl Future<Output = T>) -> Result<T, Violation> {
    timeout(HANG_TIMEOUT, future).await.map_err(|_| format!("timed out waiting until {what}"))
}

async fn until(what: &str, condition: impl FnMut() -> bool) -> Result<(), Violation> {
    answer(what, crate::support::until(what, condition)).await
}

impl Driver {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let topology = Topology::random(&mut rng);
        Self {
            rng,
            folder: TempDir::new().unwrap(),
            log: vec![format!("{topology:?}")],
            topology,
            history: Rc::default(),
            has_used_state_folder: false,
        }
    }

    /// The first topology, and the steps so far.
    pub(super) fn log(&self) -> &[String] {
        &self.log
    }

    pub(super) async fn run(&mut self, steps: usize) -> Result<(), Violation> {
        let mut running = self.start(Receiver::default()).await?;
        for _ in 0..steps {
            for step in steps::random(&mut self.rng, &self.topology) {
                self.log.push(format!("{step:?}"));
                running = self.take(step, running).await?;
            }
            // Sometimes the next step races with the sends, and sometimes it finds them waiting.
            sleep(Duration::from_millis(self.rng.choice([0, 2, 40]).unwrap())).await;
        }
        self.log.push("Restart with every sink present and healthy, drain, and stop".to_owned());
        self.drain(running).await?;
        self.history.borrow().check()
    }

    async fn take(&mut self, step: Step, running: Running) -> Result<Running, Violation> {
        match step {
            Step::Send(source, requests) => running.send(source, requests)?,
            Step::Pause => sleep(Duration::from_millis(100)).await,
            Step::SetSink(sink, state) => running.receiver.set(sink, state),
            Step::CheckHealthyFlows => self.check_healthy_flows(&running).await?,
            Step::Reload(edits) => self.reload(&running, edits).await?,
            Step::Restart => {
                let receiver = self.stop(running).await?;
                return self.start(receiver).await;
            }
            Step::Crash => {
                let receiver = self.crash(running).await?;
                return self.start(receiver).await;
            }
        }
        Ok(running)
    }

    fn config(&mut self, topology: &Topology, receiver_id: usize) -> Config {
        self.has_used_state_folder |=
            topology.channels.iter().any(|channel| channel.store == Store::StateFolder);
        crate::config(&topology.config(self.folder.path(), receiver_id))
    }

    async fn start(&mut self, receiver: Receiver) -> Result<Running, Violation> {
        self.history.borrow_mut().begin_change(&self.topology);
        self.history.borrow_mut().end_change();
        let receiver_id = register(&receiver);
        let builder = Agent::builder()
            .types(components::types())
            .config(self.config(&self.topology.clone(), receiver_id))
            .state_dir(self.folder.path().join("state"))
            .stop_timeout(STOP_TIMEOUT);
        let started = answer("the agent starts", builder.start()).await?;
        let agent = started.map_err(|error| format!("the agent did not start: {error}"))?;
        let clients = std::array::from_fn(|source| Client::new(source, self.history.clone()));
        Ok(Running { agent, receiver, receiver_id, clients })
    }

    async fn reload(&mut self, running: &Running, edits: Vec<Edit>) -> Result<(), Violation> {
        let changes_a_store = edits.iter().any(|edit| matches!(edit, Edit::Store(..)));
        let mut next = self.topology.clone();
        for edit in edits {
            next.apply(edit);
        }
        self.history.borrow_mut().begin_change(&next);
        let config = self.config(&next, running.receiver_id);
        match answer("the reload answers", running.agent.reload(config)).await? {
            Ok(_) => self.topology = next,
            // A reload may be refused if its new channel needs a folder that the old one holds.
            Err(error @ AgentError::Channel { .. })
                if changes_a_store && self.has_used_state_folder =>
            {
                self.log.push(format!("  refused: {error}"));
                self.history.borrow_mut().begin_change(&self.topology);
            }
            Err(error) => return Err(format!("the reload failed: {error}")),
        }
        self.history.borrow_mut().end_change();
        Ok(())
    }

    /// A source is healthy if each channel that it requires has a sink, and no sink that is stalled.
    async fn check_healthy_flows(&self, running: &Running) -> Result<(), Violation> {
        let is_served = |channel: &usize| {
            let mut sinks = self.topology.sinks.keys().filter(|sink| sink.0 == *channel).peekable();
            sinks.peek().is_some() && sinks.all(|sink| !running.receiver.is_stalled(*sink))
        };
        for (&source, route) in &self.topology.sources {
            if !route.required.iter().all(is_served) {
                continue;
            }
            running.send(source, vec![Request::Batch(60)])?;
            let flow = format!("healthy source {source}");
            until(&format!("{flow} is answered"), || running.clients[source].is_idle()).await?;
            let latest = self.history.borrow().latest_if_acknowledged(source);
            let event = latest.ok_or(format!("{flow} refused a batch"))?;
            let has_arrived = || route.required.iter().all(|it| running.receiver.has(*it, event));
            until(&format!("event {event} of {flow} is delivered"), has_arrived).await?;
        }
        Ok(())
    }

    /// Gives the receiver for the next agent.
    async fn stop(&self, running: Running) -> Result<Receiver, Violation> {
        let report = running.shut_down().await?;
        self.history.borrow_mut().end_life(running.receiver.deliveries(), Some(report));
        Ok(running.receiver.successor())
    }

    /// An agent in this process cannot be killed. So its files are copied, it is stopped, the copy
    /// takes their place, and whatever it did after the copy is ignored.
    async fn crash(&self, running: Running) -> Result<Receiver, Violation> {
        let snapshot = Snapshot::take(self.folder.path());
        self.history.borrow_mut().end_life(running.receiver.deliveries(), None);
        let receiver = running.receiver.successor();
        running.receiver.heal_all();
        running.shut_down().await?;
        snapshot.restore(self.folder.path());
        Ok(receiver)
    }

    async fn drain(&mut self, running: Running) -> Result<(), Violation> {
        self.stop(running).await?;
        for sink in self.topology.possible_sinks() {
            self.topology.apply(Edit::Sink(sink, 1000));
        }
        let running = self.start(Receiver::default()).await?;
        let is_empty = || running.agent.status().components.iter().all(|it| it.backlog() == 0);
        until("the channels are empty", is_empty).await?;
        self.stop(running).await.map(drop)
    }
}

impl Running {
    fn send(&self, source: usize, requests: Vec<Request>) -> Result<(), Violation> {
        let sender = self.agent.sender(&source_name(source)).map_err(|error| error.to_string())?;
        self.clients[source].queue(&sender, requests);
        Ok(())
    }

    async fn shut_down(&self) -> Result<flumix::agent::ShutdownReport, Violation> {
        for client in &self.clients {
            client.cancel_unsent();
        }
        let report = answer("the agent stops", self.agent.shutdown()).await?;
        until("every send is answered", || self.clients.iter().all(Client::is_idle)).await?;
        Ok(report)
    }
}
