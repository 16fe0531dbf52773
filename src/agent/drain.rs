//! Waiting until an agent has nothing left to deliver.

use std::collections::HashSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::actor::order;
use super::components::{Running, SourceActors};
use super::shutdown::{Schedule, all_of};
use super::topology::Topology;
use super::{Agent, AgentError};
use crate::channel::ChannelHandle;
use crate::dead_letter;
use crate::env::Env;
use crate::lifecycle::{ComponentKind, Control, LifecycleState};
use crate::runner::{DrainSink, announce_stop};

/// How often a drain looks at dead letters that are being sent again. Nothing announces their end.
const RESEND_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Something that is not done yet, as the future that ends when it may be.
type Obstacle = BoxFuture<'static, ()>;

impl Agent {
    /// Resolves when every source has ended or given up, but for those that a sink forwards to, and
    /// the sinks have emptied their channels or given up.
    /// The agent goes on running. To end it with nothing left, [`drain`](Self::drain) it next.
    pub async fn until_done(&self) {
        let _ = self.wait_out(|topology| Box::pin(async { topology.work_in_progress() })).await;
    }

    /// Stops every source, and resolves when all is delivered, however long that takes: the channels
    /// are empty, dead letters that were to be sent again are, staged files are uploaded, and the
    /// commands of `exec` sinks have ended. Follow it with [`shutdown`](Self::shutdown), which saves
    /// the sources' positions. It fails if events are left for a sink that has given up.
    pub async fn drain(&self) -> Result<(), AgentError> {
        let mut are_sinks_done = false;
        // A reload or a dead letter can bring more events while the sinks finish theirs.
        while self.wait_out(|topology| Box::pin(topology.drain_step())).await? || !are_sinks_done {
            let sinks = Vec::from_iter(self.shared().components.read().sinks.values().cloned());
            let replies =
                join_all(sinks.iter().map(|sink| sink.actors.runner.send(DrainSink))).await;
            are_sinks_done = replies.into_iter().all(|reply| reply.unwrap_or(false));
        }
        let running = self.shared().components.read();
        let mut given_up = running.sinks.values().filter(|sink| sink.has_given_up());
        match given_up.find(|sink| sink.channel().backlog() > 0) {
            Some(sink) => Err(AgentError::SinkGaveUp(sink.name().to_owned())),
            None => Ok(()),
        }
    }

    /// Waits until `find` finds no obstacle, and says whether there was one. Each lifecycle event
    /// has it look again, since components may have come or gone.
    async fn wait_out(
        &self,
        find: fn(&mut Topology) -> futures::future::LocalBoxFuture<'_, Option<Obstacle>>,
    ) -> Result<bool, AgentError> {
        let mut changes = self.shared().subscribers.changes();
        let mut has_waited = false;
        while let Some(obstacle) = order(self.director(), find).await? {
            has_waited = true;
            tokio::select! {
                () = obstacle => {}
                _ = changes.changed() => {}
                _ = self.stopped() => return Err(AgentError::Stopped),
            }
        }
        Ok(has_waited)
    }
}

impl Topology {
    fn work_in_progress(&self) -> Option<Obstacle> {
        let running = self.running();
        let is_active = |state| matches!(state, LifecycleState::Idle | LifecycleState::Start);
        let depths = running.chains().depths();
        let mut first_sources = running.sources.values().filter(|it| depths.of_source(it) == 0);
        if first_sources.any(|source| is_active(source.env.monitor.state())) {
            return Some(std::future::pending().boxed());
        }
        if let Some(source) = self.retired.sources.iter().find(|it| !it.thread.ended.is_cancelled())
        {
            return Some(source.thread.ended.clone().cancelled_owned().boxed());
        }
        if let Some(work) = running.sources.values().find_map(|it| it.actors.sender.work_in_steps())
        {
            return Some(work.boxed());
        }
        // From the top of each chain down, or events could move past the search.
        let mut sinks = Vec::from_iter(running.sinks.values().filter(|sink| !sink.has_given_up()));
        sinks.sort_by_key(|sink| depths.of_sink(sink));
        let channel = sinks.iter().map(|sink| sink.channel()).find(|it| it.backlog() > 0)?.clone();
        Some(async move { channel.emptied().await }.boxed())
    }

    /// Stops the sources, but for those whose dead letters still pass through them. Those that a sink
    /// forwards to are stopped from the top of their chain down, each when all above it is empty.
    async fn drain_step(&mut self) -> Option<Obstacle> {
        let running = self.running().clone();
        for channel in running.channels.values() {
            channel.handle.stop_fetching();
        }
        let served: HashSet<_> = running.sinks.values().flat_map(Running::uses).collect();
        let (resending, due): (Vec<_>, Vec<_>) = running.sources.values().partition(|source| {
            let can_deliver = source.uses().all(|channel| served.contains(channel));
            can_deliver && source.actors.sender.is_open() && is_resending(&source.env)
        });
        let depths = running.chains().depths();
        let (first, fed): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|it| depths.of_source(it) == 0);
        for source in &fed {
            source.actors.runner.do_send(Control::Resume);
        }
        self.stop_sources(first).await;

        let shared = || running.channels.iter().filter(|(_, channel)| channel.handle.is_shared());
        let mut sinks = running.sinks.values().filter(|sink| !sink.has_given_up());
        if !resending.is_empty()
            || sinks.any(|sink| is_resending(&sink.env))
            || shared().any(|(name, it)| {
                is_resending(&self.env(ComponentKind::Channel, name, &it.settings))
            })
        {
            return Some(
                actix_rt::spawn(tokio::time::sleep(RESEND_CHECK_INTERVAL)).map(drop).boxed(),
            );
        }
        // A shared channel needs no sink here, but its puts have to reach the other side.
        let is_sent = |channel: &ChannelHandle| {
            channel.capacity().used().events == 0 && channel.earlier_backlog() == 0
        };
        if let Some((_, sending)) = shared().find(|(_, it)| !is_sent(&it.handle)) {
            let channel = sending.handle.clone();
            return Some(async move { channel.wait_until(|| is_sent(&channel)).await }.boxed());
        }
        if let Some(obstacle) = self.work_in_progress() {
            return Some(obstacle);
        }
        let open = fed.into_iter().filter(|source| source.actors.sender.is_open());
        self.stop_sources(vec![open.min_by_key(|source| depths.of_source(source))?]).await;
        Some(std::future::ready(()).boxed())
    }

    async fn stop_sources(&self, sources: Vec<&Running<SourceActors>>) {
        let schedule = Schedule::from_now(self.stop_timeout);
        all_of(sources.iter().map(|source| source.flush(schedule))).await;
        for source in sources {
            announce_stop(&source.actors.sender);
        }
    }
}

fn is_resending(env: &Env) -> bool {
    env.state_dir.as_deref().is_some_and(dead_letter::is_resending)
}
