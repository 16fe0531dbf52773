//! Puts a plan together, and checks its wiring.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::Group;
use super::{ComponentSpec, Plan, Settings, WiredSink, WiredSource};
use crate::agent::chains::{Chains, Mistake};
use crate::channel::Channel;
use crate::config::{Build, ConfigError, Diagnostic, Report, Section, Validator};
use crate::lifecycle::{ComponentKind, Redactor};
use crate::processor::Route;
use crate::sink::{BoxSink, SinkProcessor};
use crate::source::Source;

/// A plan that is being put together, with the problems found so far.
#[derive(Default)]
pub(in crate::agent) struct PlanBuilder {
    pub(in crate::agent) plan: Plan,
    pub(in crate::agent) report: Report,
    /// Every component, also those that could not be built.
    pub(in crate::agent) declared: BTreeMap<(ComponentKind, String), Section>,
    /// Each use of a channel: by what kind, its name, and the key that names it.
    wires: Vec<(ComponentKind, String, Section)>,
    pub(in crate::agent) groups: Vec<Group>,
    /// Each sink that has a dead-letter channel, that channel, and the key that names it.
    diversions: Vec<(String, String, Section)>,
    /// The chains among the running components that the plan leaves as they are.
    pub(in crate::agent) chains: Chains,
}

impl PlanBuilder {
    pub(in crate::agent) fn declare(&mut self, kind: ComponentKind, name: &str, at: &Section) {
        if name.is_empty() || name.len() > 80 {
            self.report.error(at, format!("a {kind}'s name must have 1 to 80 bytes"));
        }
        if self.declared.insert((kind, name.to_owned()), at.clone()).is_some() {
            (self.report.error(at, format!("there is already a {kind} called `{name}`")))
                .help("give each its own name");
        }
    }

    /// Notes a component that is running, whose name is therefore taken.
    pub(in crate::agent) fn declare_running(&mut self, kind: ComponentKind, name: &str) {
        self.declare(kind, name, &Section::detached(&format!("{kind}s.{name}")));
    }

    /// The channels that the plan's sources and sinks name.
    pub(in crate::agent) fn wired_channels(&self) -> BTreeSet<String> {
        self.wires.iter().map(|(_, name, _)| name.clone()).collect()
    }

    /// Notes that a component uses `channels`, and gives them sorted and each named once.
    pub(in crate::agent) fn wire(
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

    pub(in crate::agent) fn add_channel(
        &mut self,
        name: &str,
        channel: impl Build<Box<dyn Channel>>,
    ) {
        let (spec, _) = self.build_typed(ComponentKind::Channel, name, channel);
        self.plan.channels.insert(name.to_owned(), spec);
    }

    pub(in crate::agent) fn add_source(
        &mut self,
        name: &str,
        source: impl Build<Source>,
        route: Route,
    ) {
        let (spec, at) = self.build_typed(ComponentKind::Source, name, source);
        let channels = self.wire(ComponentKind::Source, route.channels(), &at.child("channels"));
        let routing = route.build(&mut Validator::new(&at, &mut self.report));
        let spec = spec.map(|source| WiredSource { source, routing, channels });
        self.plan.sources.insert(name.to_owned(), spec);
    }

    pub(in crate::agent) fn add_sink(
        &mut self,
        name: &str,
        sink: impl Build<BoxSink>,
        channel: &str,
    ) {
        let (spec, at) = self.build_typed(ComponentKind::Sink, name, sink);
        self.wire(ComponentKind::Sink, vec![channel.to_owned()], &at.child("channel"));
        let spec = spec.map(|sink| WiredSink::new(sink, channel.to_owned()));
        self.plan.sinks.insert(name.to_owned(), spec);
    }

    pub(in crate::agent) fn add_group<S: Build<SinkProcessor>>(
        &mut self,
        name: &str,
        settings: S,
        sinks: Vec<String>,
    ) {
        let at = Section::detached(&format!("sinkgroups.{name}"));
        let component = settings.build(&mut Validator::new(&at, &mut self.report));
        let processor = ComponentSpec { settings: in_code::<S>(), component };
        self.groups.push(Group { at, sinks, processor });
    }

    /// Has `sink` put its dead letters into `channel`.
    pub(in crate::agent) fn divert(&mut self, sink: &str, channel: &str, at: Section) {
        self.wire(ComponentKind::Source, vec![channel.to_owned()], &at);
        self.diversions.push((sink.to_owned(), channel.to_owned(), at));
    }

    fn connect_diversions(&mut self) {
        for (sink, channel, at) in std::mem::take(&mut self.diversions) {
            match self.plan.sinks.get_mut(&sink).map(|spec| &mut spec.component) {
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

    fn check_chains(&mut self) {
        self.chains.add_plan(&self.plan);
        for (sink, mistake) in self.chains.mistakes() {
            let declared = self.declared.get(&(ComponentKind::Sink, sink.to_owned())).cloned();
            let at = declared.unwrap_or_else(|| Section::detached(&format!("sinks.{sink}")));
            let (message, help) = match mistake {
                Mistake::NoInput(name) => (
                    format!("there is no source `{name}` of the type `input`"),
                    "add one, with the interceptors and channels that the events are to reach",
                ),
                Mistake::Cycle(channel) => (
                    format!("this forms a cycle: the events come back to the channel `{channel}`"),
                    "forward to a source whose channels lie further down the chain",
                ),
            };
            self.report.error(&at.child("source"), message).help(help);
        }
    }

    fn build_typed<C, S: Build<C>>(
        &mut self,
        kind: ComponentKind,
        name: &str,
        settings: S,
    ) -> (ComponentSpec<C>, Section) {
        let at = Section::detached(&format!("{kind}s.{name}"));
        self.declare(kind, name, &at);
        let component = settings.build(&mut Validator::new(&at, &mut self.report));
        (ComponentSpec { settings: in_code::<S>(), component }, at)
    }

    /// Refuses an agent that would do nothing, unless a mistake is known that explains why.
    pub(in crate::agent) fn require_components(&mut self) {
        let acts = self.declared.keys().any(|(kind, _)| *kind != ComponentKind::Channel);
        if !acts && self.report.error_count() == 0 {
            (self
                .report
                .error(&Section::detached("sources"), "the agent has no source and no sink"))
            .help("an agent needs a channel, and a source or a sink on it");
        }
    }

    /// Like [`finish`](Self::finish), with the warnings sent to the log.
    pub(in crate::agent) fn finish_and_warn(mut self) -> Result<Plan, ConfigError> {
        self.check_wiring();
        self.report.finish_and_warn().map(|()| self.plan)
    }

    /// Gives the plan and the warnings, or every problem.
    pub(in crate::agent) fn finish(mut self) -> Result<(Plan, Vec<Diagnostic>), ConfigError> {
        self.check_wiring();
        Ok((self.plan, self.report.finish()?))
    }

    /// Like [`finish`](Self::finish), and also warns of what is legal but rarely meant.
    pub(in crate::agent) fn finish_with_advice(
        mut self,
    ) -> Result<(Plan, Vec<Diagnostic>), ConfigError> {
        self.check_wiring();
        self.report.show_advice();
        Ok((self.plan, self.report.finish()?))
    }

    fn check_wiring(&mut self) {
        self.form_groups();
        self.connect_diversions();
        self.check_chains();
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
                self.plan.channels.get(*name).is_none_or(|spec| spec.component.is_shared());
            if let Some(at) = channels.get(name).filter(|_| !shared) {
                self.report.warning(at, "no sink takes from this channel, so it will fill up");
            }
        }
    }
}

/// The settings of a component that is built in code. Its type is named as a config would spell
/// it: `FileRoll` is `file_roll`.
fn in_code<T>() -> Settings {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    let mut name = String::new();
    for letter in path.rsplit("::").next().unwrap_or_default().chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.extend(letter.to_lowercase());
    }
    Settings { type_name: name, keys: None, redactor: Redactor::default() }
}
