//! A source together with its processor.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, ArbiterHandle};
use futures::FutureExt;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Runner;
use super::event_driven::EventDrivenSourceRunner;
use super::pollable::{PollableSourceRunner, PolledSource};
use crate::lifecycle::{Control, Monitor, Stop, Wakeup};
use crate::process::Watcher;
use crate::processor::{ChannelProcessor, EventSender, Flush, Reroute, Routing};
use crate::source::{HeldFiles, PollContext, Source, SourceContext, SourceKind};

/// What the agent provides for a source.
pub(crate) struct SourceSurroundings {
    pub(crate) monitor: Monitor,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) watcher: Watcher,
    pub(crate) held: HeldFiles,
    pub(crate) arbiter: ArbiterHandle,
}

/// Starts the processor before the source, and stops them in reverse.
#[derive(Clone)]
pub(crate) struct SourceRunner {
    runner: Runner,
    sender: EventSender,
    stopping: CancellationToken,
    stopped: Arc<OnceCell<()>>,
}

impl SourceRunner {
    /// Starts the runner that suits the source's kind.
    pub(crate) fn for_source(source: Source, routing: Routing, around: SourceSurroundings) -> Self {
        let SourceSurroundings { monitor, state_dir, watcher, held, arbiter } = around;
        let channels = (routing.channels.iter().enumerate())
            .map(|(index, channel)| (channel.clone(), !routing.chain.selector.is_optional(index)))
            .collect();
        let sender = ChannelProcessor::start(routing, monitor.clone(), state_dir.clone(), &arbiter);
        let (stopping, wakeup) = (CancellationToken::new(), Wakeup::default());
        let context = SourceContext {
            sender: sender.clone(),
            monitor: monitor.clone(),
            stopping: stopping.clone(),
            wakeup: wakeup.clone(),
            state_dir,
            held,
            watcher,
        };
        let runner = match source.0 {
            SourceKind::Pollable(source, backoff) => {
                Runner::at(PollableSourceRunner::start_in_arbiter(&arbiter, move |_| {
                    let source = PolledSource::new(source, PollContext::new(context, channels));
                    PollableSourceRunner::new(source, monitor, backoff, wakeup)
                }))
            }
            SourceKind::EventDriven(source) => {
                Runner::at(EventDrivenSourceRunner::start_in_arbiter(&arbiter, |_| {
                    EventDrivenSourceRunner::new(source, context)
                }))
            }
        };
        Self { runner, sender, stopping, stopped: Arc::default() }
    }

    pub(crate) fn sender(&self) -> &EventSender {
        &self.sender
    }

    /// Resolves when the order has taken effect for everything that is sent from then on.
    pub(crate) async fn control(&self, control: Control) {
        let _ = self.sender.processor().send(control).await;
        self.runner.control.do_send(control);
    }

    pub(crate) fn reroute(&self, reroute: Reroute) -> impl Future<Output = ()> + use<> {
        self.sender.processor().send(reroute).map(drop)
    }

    /// Does its work once, since the agent's stop follows a drain's.
    pub(crate) async fn stop(&self, deadline: Instant) {
        self.stopped.get_or_init(|| self.flush_and_stop(deadline)).await;
    }

    async fn flush_and_stop(&self, deadline: Instant) {
        self.sender.processor().do_send(Flush);
        self.stopping.cancel();
        self.runner.stop(deadline).await;
        let _ = self.sender.processor().send(Stop { deadline }).await;
    }

    pub(crate) async fn finish(&self, deadline: Instant) {
        self.runner.finish(deadline).await;
    }
}
