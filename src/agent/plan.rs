//! The components that are wanted: built, checked against one another, and not yet started.

use std::collections::{BTreeMap, BTreeSet};

use super::Route;
use super::groups::{Group, Membership};
use crate::channel::Channel;
use crate::config::{Build, ConfigError, Diagnostic, Report, Section, Validator};
use crate::lifecycle::ComponentKind;
use crate::processor::Chain;
use crate::sink::{BoxSink, SinkProcessor};
use crate::source::Source;

/// A component's settings as written, to tell whether it has changed. One that was built in code has
/// none.
pub(super) type Fingerprint = Option<BTreeMap<String, String>>;

pub(super) struct Part<C> {
    pub(super) type_name: String,
    pub(super) fingerprint: Fingerprint,
    pub(super) component: C,
}

pub(super) struct WiredSource {
    pub(super) source: Source,
    pub(super) chain: Chain,
    /// Sorted, and each named once.
    pub(super) channels: Vec<String>,
}

pub(super) struct WiredSink {
    pub(super) sink: BoxSink,
    pub(super) channel: String,
    pub(super) group: Option<Membership>,
    pub(super) dead_letter_channel: Option<String>,
    pub(super) dead_letter_capacity: Option<u64>,
}

impl WiredSink {
    pub(super) fn new(sink: BoxSink, channel: String) -> Self {
        Self { sink, channel, group: None, dead_letter_channel: None, dead_letter_capacity: None }
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) channels: BTreeMap<String, Part<Box<dyn Channel>>>,
    pub(super) sources: BTreeMap<String, Part<WiredSource>>,
    pub(super) sinks: BTreeMap<String, Part<WiredSink>>,
}

/// A plan that is being put together, with the problems found so far.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) report: Report,
    /// Every component, also those that could not be built.
    pub(super) declared: BTreeMap<(ComponentKind, String), Section>,
    /// Each use of a channel: by what kind, its name, and the key that names it.
    wires: Vec<(ComponentKind, String, Section)>,
    pub(super) groups: Vec<Group>,
    /// Each sink that has a dead-letter channel, that channel, and the key that names it.
    diversions: Vec<(String, String, Section)>,
}

impl Draft {
    pub(super) fn declare(&mut self, kind: ComponentKind, name: &str, at: &Section) {
        if name.is_empty() || name.len() > 80 {
            self.report.error(at, format!("a {kind}'s name must have 1 to 80 bytes"));
        }
        if self.declared.insert((kind, name.to_owned()), at.clone()).is_some() {
            (self.report.error(at, format!("there is already a {kind} called `{name}`")))
                .help("give each its own name");
        }
    }

    /// Notes a component that is running, whose name is therefore taken.
    pub(super) fn declare_running(&mut self, kind: ComponentKind, name: &str) {
        self.declare(kind, name, &Section::detached(&format!("{kind}s.{name}")));
    }

    /// Notes that a component uses `channels`, and gives them sorted and each named once.
    pub(super) fn wire(
        &mut self,
        user: ComponentKind,
        channels: Vec<String>,
        at: &Section,
    ) -> Vec<String> {
        if channels.is_empty() {
            (self.report.error(at, format!("this {user} has no channel")))
                .help(format!("name one in `{}`", at.key()));
        }
        let channels = Vec::from_iter(BTreeSet::from_iter(channels));
        self.wires.extend(channels.iter().map(|name| (user, name.clone(), at.clone())));
        channels
    }

    pub(super) fn add_channel(&mut self, name: &str, channel: impl Build<Box<dyn Channel>>) {
        let (part, _) = self.build_typed(ComponentKind::Channel, name, channel);
        self.plan.channels.insert(name.to_owned(), part);
    }

    pub(super) fn add_source(&mut self, name: &str, source: impl Build<Source>, route: Route) {
        let (part, at) = self.build_typed(ComponentKind::Source, name, source);
        let channels = self.wire(ComponentKind::Source, route.channels(), &at.child("channels"));
        let chain = route.into_chain(&channels, &mut Validator::new(&at, &mut self.report));
        let part = part.map(|source| WiredSource { source, chain, channels });
        self.plan.sources.insert(name.to_owned(), part);
    }

    pub(super) fn add_sink(&mut self, name: &str, sink: impl Build<BoxSink>, channel: &str) {
        let (part, at) = self.build_typed(ComponentKind::Sink, name, sink);
        self.wire(ComponentKind::Sink, vec![channel.to_owned()], &at.child("channel"));
        let part = part.map(|sink| WiredSink::new(sink, channel.to_owned()));
        self.plan.sinks.insert(name.to_owned(), part);
    }

    pub(super) fn add_group<S: Build<SinkProcessor>>(
        &mut self,
        name: &str,
        settings: S,
        sinks: Vec<String>,
    ) {
        let at = Section::detached(&format!("sinkgroups.{name}"));
        let component = settings.build(&mut Validator::new(&at, &mut self.report));
        let processor = Part { type_name: type_name::<S>(), fingerprint: None, component };
        self.groups.push(Group { at, sinks, processor });
    }

    /// Has `sink` put its dead letters into `channel`.
    pub(super) fn divert(&mut self, sink: &str, channel: &str, at: Section) {
        self.wire(ComponentKind::Source, vec![channel.to_owned()], &at);
        self.diversions.push((sink.to_owned(), channel.to_owned(), at));
    }

    fn connect_diversions(&mut self) {
        for (sink, channel, at) in std::mem::take(&mut self.diversions) {
            match self.plan.sinks.get_mut(&sink).map(|part| &mut part.component) {
                Some(wired) if wired.channel == channel => {
                    self.report
                        .error(&at, "the sink would take its own dead letters again")
                        .help("name another channel");
                }
                Some(wired) => wired.dead_letter_channel = Some(channel),
                None if self.report.error_count() > 0 => {}
                None => drop(self.report.error(&at, format!("there is no sink `{sink}`"))),
            }
        }
    }

    fn build_typed<C, S: Build<C>>(
        &mut self,
        kind: ComponentKind,
        name: &str,
        settings: S,
    ) -> (Part<C>, Section) {
        let at = Section::detached(&format!("{kind}s.{name}"));
        self.declare(kind, name, &at);
        let component = settings.build(&mut Validator::new(&at, &mut self.report));
        (Part { type_name: type_name::<S>(), fingerprint: None, component }, at)
    }

    /// Refuses an agent that would do nothing, unless a mistake is known that explains why.
    pub(super) fn require_components(&mut self) {
        let acts = self.declared.keys().any(|(kind, _)| *kind != ComponentKind::Channel);
        if !acts && self.report.error_count() == 0 {
            (self
                .report
                .error(&Section::detached("sources"), "the agent has no source and no sink"))
            .help("an agent needs a channel, and a source or a sink on it");
        }
    }

    /// Like [`finish`](Self::finish), with the warnings sent to the log.
    pub(super) fn finish_and_warn(self) -> Result<Plan, ConfigError> {
        let (plan, warnings) = self.finish()?;
        warnings.iter().for_each(|warning| tracing::warn!("{}", warning.summary()));
        Ok(plan)
    }

    /// Checks the wiring. Gives the plan and the warnings, or every problem.
    pub(super) fn finish(mut self) -> Result<(Plan, Vec<Diagnostic>), ConfigError> {
        self.form_groups();
        self.connect_diversions();
        let channels: BTreeMap<_, _> = (self.declared.iter())
            .filter_map(|((kind, name), at)| {
                (*kind == ComponentKind::Channel).then_some((&**name, at))
            })
            .collect();
        for (_, name, at) in
            self.wires.iter().filter(|(_, name, _)| !channels.contains_key(&**name))
        {
            let help = match self.report.suggest(name, channels.keys().copied()) {
                _ if name.contains(',') => "separate names with blanks, not commas".to_owned(),
                _ if name.starts_with('#') => "a comment needs a line of its own".to_owned(),
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "add it to the agent's channels".to_owned(),
            };
            self.report.error(at, format!("there is no channel `{name}`")).help(help);
        }
        let used = |user| -> BTreeSet<_> {
            self.wires.iter().filter(|wire| wire.0 == user).map(|wire| &*wire.1).collect()
        };
        for name in used(ComponentKind::Source).difference(&used(ComponentKind::Sink)) {
            let shared =
                self.plan.channels.get(*name).is_none_or(|part| part.component.is_shared());
            if let Some(at) = channels.get(name).filter(|_| !shared) {
                self.report.warning(at, "no sink takes from this channel, so it will fill up");
            }
        }
        Ok((self.plan, self.report.finish()?))
    }
}

impl<C> Part<C> {
    pub(super) fn map<D>(self, wire: impl FnOnce(C) -> D) -> Part<D> {
        let Self { type_name, fingerprint, component } = self;
        Part { type_name, fingerprint, component: wire(component) }
    }
}

/// The bare name of a Rust type as a config would spell it: `FileRoll` is `file_roll`.
fn type_name<T>() -> String {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    let mut name = String::new();
    for letter in path.rsplit("::").next().unwrap_or_default().chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.extend(letter.to_lowercase());
    }
    name
}
