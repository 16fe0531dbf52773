//! The actor that stands for one source of either kind, together with its processor.

use actix::prelude::*;

use super::finish::watch_arbiter;
use super::{EventDrivenSourceRunner, PollableSourceRunner};
use crate::config::{self, Build, ConfigError};
use crate::lifecycle::{Control, DeadlineExceeded, Phase, Shutdown};
use crate::process::Watcher;
use crate::processor::{ChannelProcessor, EventSender, GetSender};
use crate::source::{Source, SourceContext, SourceKind};

/// Starts the runner that suits a source's kind, on its own arbiter unless the source
/// [names another](Source::on_arbiter).
///
/// It passes [`Control`] and [`Shutdown`] on to that runner and to the source's processor, in the
/// order that loses no event. The source takes its name and state folder from the processor.
pub struct SourceRunner {
    /// The source, until it is handed to its runner.
    source: Option<Source>,
    processor: Addr<ChannelProcessor>,
    watcher: Watcher,
    runner: Option<(Recipient<Control>, Recipient<Shutdown>)>,
}

impl SourceRunner {
    /// Checks the settings of a source, such as [`Exec`](crate::source::Exec), and makes its runner.
    pub fn for_source(
        settings: impl Build<Source>,
        processor: Addr<ChannelProcessor>,
    ) -> Result<Self, ConfigError> {
        let source = config::build("source", |validator| settings.build(validator))?;
        Ok(Self { source: Some(source), processor, watcher: Watcher::default(), runner: None })
    }

    /// Shares one watcher of child processes with other components.
    pub(crate) fn with_watcher(self, watcher: Watcher) -> Self {
        Self { watcher, ..self }
    }

    fn start_runner(&mut self, source: Source, sender: EventSender) {
        let context = SourceContext::new(sender, self.watcher.clone());
        let Source { kind, restart_policy, arbiter, .. } = source;
        if let Some(arbiter) = &arbiter {
            watch_arbiter(context.sender.clone(), arbiter);
        }
        let arbiter = arbiter.unwrap_or_else(Arbiter::current);
        self.runner = Some(match kind {
            SourceKind::Pollable(source, backoff) => {
                let runner = PollableSourceRunner::boxed(source, backoff, restart_policy, context);
                let runner = PollableSourceRunner::start_in_arbiter(&arbiter, |_| runner);
                (runner.clone().recipient(), runner.recipient())
            }
            SourceKind::EventDriven(source) => {
                let runner = EventDrivenSourceRunner::boxed(source, restart_policy, context);
                let runner = EventDrivenSourceRunner::start_in_arbiter(&arbiter, |_| runner);
                (runner.clone().recipient(), runner.recipient())
            }
        });
    }
}

impl Actor for SourceRunner {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.wait(self.processor.send(GetSender).into_actor(self).map(|sender, this, ctx| {
            match (this.source.take(), sender) {
                (Some(source), Ok(sender)) => this.start_runner(source, sender),
                _ => ctx.stop(),
            }
        }));
    }
}

/// The reply comes when the order is in force for everything that is sent from then on.
impl Handler<Control> for SourceRunner {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, control: Control, _: &mut Context<Self>) -> Self::Result {
        let in_force = self.processor.send(control);
        if let Some((runner, _)) = &self.runner {
            runner.do_send(control);
        }
        Box::pin(async { in_force.await.unwrap_or_default() })
    }
}

impl Handler<Shutdown> for SourceRunner {
    type Result = ResponseFuture<Result<(), DeadlineExceeded>>;

    fn handle(&mut self, shutdown: Shutdown, _: &mut Context<Self>) -> Self::Result {
        let Some((_, runner)) = self.runner.clone() else { return Box::pin(async { Ok(()) }) };
        let (processor, drain) = (self.processor.clone(), shutdown.drain());
        // The processor's deadline comes a little sooner. It then refuses and counts what would have
        // to wait, which lets a source that is held up by a full channel end by itself.
        processor.do_send(Shutdown::new(Phase::Drain, drain.after_percent(90)));
        let flushed = runner.send(drain);
        Box::pin(async move {
            let mut outcome = flushed.await.unwrap_or(Ok(()));
            let _ = processor.send(Shutdown::new(Phase::Close, drain.deadline)).await;
            if shutdown.phase == Phase::Close {
                outcome = outcome.and(runner.send(shutdown).await.unwrap_or(Ok(())));
            }
            outcome
        })
    }
}
