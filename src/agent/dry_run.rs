//! One source's framing, interceptors and selector, with no source before them and no channel behind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::AgentBuilder;
use crate::codec::{Flush, Framer, Framing};
use crate::config::{ConfigError, Diagnostic, Mode};
use crate::event::Event;
use crate::processor::selector::BatchSelector;
use crate::processor::{Intercepted, SerialChain};

/// Shows what would become of a source's events. From [`AgentBuilder::dry_run`].
///
/// ```
/// use flumix::interceptor::JsonFilter;
/// use flumix::agent::DryRunOutcome;
/// use flumix::{Agent, Event, Route, channel::Memory, source::Input};
///
/// # #[actix::main] async fn main() -> Result<(), flumix::BoxError> {
/// let mut sources = Agent::builder()
///     .source("app", Input::new(), Route::to(["queue"]).intercept(JsonFilter::valid()))
///     .channel("queue", Memory::new())
///     .dry_run()?;
/// let app = sources.get_mut("app").unwrap();
/// assert_eq!(app.send(Event::new("not JSON")).await, [DryRunOutcome::Filtered]);
/// # Ok(()) }
/// ```
pub struct DryRun {
    framer: Framer,
    chain: SerialChain,
    selector: Box<dyn BatchSelector>,
    channels: Vec<String>,
    warnings: Arc<[Diagnostic]>,
}

/// What would become of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DryRunOutcome {
    /// It would be put into channels.
    #[non_exhaustive]
    Routed {
        /// The event after the interceptors.
        event: Event,
        /// The channels that must take it.
        required: Vec<String>,
        /// The channels that take it if they have room.
        optional: Vec<String>,
    },
    /// It would be filtered out.
    Filtered,
    /// It would become a dead letter.
    #[non_exhaustive]
    SetAside {
        /// The event as it reached the step that failed.
        event: Event,
        /// Why.
        reason: String,
    },
}

impl AgentBuilder {
    /// Validates the agent as [`check`](Self::check) does, and gives a dry run for each source, by
    /// name. Nothing is started or stored, and no rate limit waits.
    pub fn dry_run(mut self) -> Result<BTreeMap<String, DryRun>, ConfigError> {
        let (plan, warnings) = self.take_plan_builder(Mode::Check).finish()?;
        let warnings = Arc::<[_]>::from(warnings);
        let sources = plan.sources.into_iter().map(|(name, spec)| {
            let framer = match &spec.component.source.framing {
                Some(framing) => framing.framer(),
                None => Framing::of_lines().framer(),
            };
            let (routing, channels) = (spec.component.routing, spec.component.channels);
            let (chain, selector) = (SerialChain::new(routing.chain), routing.selector);
            (name, DryRun { framer, chain, selector, channels, warnings: warnings.clone() })
        });
        Ok(sources.collect())
    }
}

impl DryRun {
    /// The events that the next `bytes` of a sample complete, cut by the source's settings for
    /// lines, multi-line records and character sets. For a source that has none, each line is one.
    pub fn split(&mut self, bytes: &[u8]) -> Vec<Event> {
        self.framer.buffer().extend_from_slice(bytes);
        self.framer.split(Flush::Nothing).to_events()
    }

    /// The events that are left at the end of the sample.
    pub fn split_rest(&mut self) -> Vec<Event> {
        self.framer.split(Flush::All).to_events()
    }

    /// The outcome for an event, or of each that the interceptors make of it.
    ///
    /// [Steps](crate::interceptor::Step) are really called, and need a tokio or actix runtime. An
    /// outage is not waited for: the event is shown as set aside, with a reason that says so.
    pub async fn send(&mut self, event: Event) -> Vec<DryRunOutcome> {
        let mut work = Intercepted::new(event.into(), false);
        self.chain.run(&mut work).await;
        let mut outcomes = Vec::from_iter(set_aside(&work));
        outcomes.extend(work.batch.to_events().into_iter().map(|event| self.select(event)));
        if outcomes.is_empty() { vec![DryRunOutcome::Filtered] } else { outcomes }
    }

    /// The warnings about the whole agent.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    fn select(&mut self, event: Event) -> DryRunOutcome {
        let mut work = Intercepted::new(event.clone().into(), false);
        let (mut shares, _) = work.select(&mut *self.selector, false);
        shares.retain(|share| !share.batch.is_empty());
        shares.sort_by_key(|share| share.channel);
        if shares.is_empty() {
            return set_aside(&work).unwrap_or(DryRunOutcome::Filtered);
        }
        let [required, optional] = [true, false].map(|required| {
            let shares = shares.iter().filter(|share| share.required == required);
            shares.map(|share| self.channels[share.channel].clone()).collect()
        });
        DryRunOutcome::Routed { event, required, optional }
    }
}

fn set_aside(work: &Intercepted) -> Option<DryRunOutcome> {
    let reject = work.rejects.first()?;
    Some(DryRunOutcome::SetAside {
        event: reject.batch.get(0)?.to_event(),
        reason: reject.reason.clone(),
    })
}

impl fmt::Debug for DryRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DryRun").field("channels", &self.channels).finish_non_exhaustive()
    }
}
