//! Reads one agent of a config into a plan.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;

use super::groups::Group;
use super::{ComponentSpec, PlanBuilder, Settings, WiredSink, WiredSource};
use crate::agent::Types;
use crate::config::{ByteSize, Config, Millis, Mode, Registry, Section, Validator};
use crate::lifecycle::ComponentKind;
use crate::processor::{Chain, Routing};
use crate::source::SourceKind;

/// The interceptors that only add a header, so that nothing leaks if one is left out.
const ONLY_ADD_HEADERS: [&str; 4] = ["host", "static", "timestamp", "uuid"];

/// The key of a memory channel that only `check` reads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LossSettings {
    #[serde(default)]
    accept_loss: bool,
}

/// The keys that every pollable source has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BackoffSettings {
    backoff_sleep_increment: Option<Millis>,
    max_backoff_sleep: Option<Millis>,
}

/// The keys that every sink has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeadLetterSettings {
    dead_letter_channel: Option<String>,
    dead_letter_capacity: Option<ByteSize>,
}

/// What it takes to read a config: at the start, and again at each reload.
#[derive(Clone, Default)]
pub(in crate::agent) struct ConfigReader {
    /// The agent, in a config that has several.
    pub(in crate::agent) name: Option<String>,
    pub(in crate::agent) types: Arc<Types>,
}

impl ConfigReader {
    pub(in crate::agent) fn read(
        &self,
        config: &Config,
        mode: Mode,
        mut plan_builder: PlanBuilder,
    ) -> PlanBuilder {
        if let Some(agent) = config.agent(self.name.as_deref(), mode, &mut plan_builder.report) {
            plan_builder.load(&agent, &self.types);
        }
        plan_builder
    }
}

impl PlanBuilder {
    fn load(&mut self, agent: &Section, types: &Types) {
        let [sources, channels, sinks] =
            ["sources", "channels", "sinks"].map(|kind| agent.child(kind));
        for at in self.members(ComponentKind::Channel, &channels) {
            if let Some(channel) = self.build(&types.channels, &at) {
                self.plan.channels.insert(at.name().to_owned(), channel);
            }
        }
        for at in self.members(ComponentKind::Source, &sources) {
            if let Some(source) = self.load_source(&at, types) {
                self.plan.sources.insert(at.name().to_owned(), source);
            }
        }
        let groups = agent.child("sinkgroups").members(&mut self.report);
        for at in self.members(ComponentKind::Sink, &sinks) {
            if at.is_empty() && groups.iter().any(|group| group.name() == at.name()) {
                let message =
                    format!("`{}` is a sink group, and need not be listed here", at.name());
                self.report.warning(&sinks, message);
                continue;
            }
            if let Some(sink) = self.load_sink(&at, types) {
                self.plan.sinks.insert(at.name().to_owned(), sink);
            }
        }
        self.advise_on_memory_channels(&channels);
        for at in groups {
            self.load_group(at, types);
        }
        agent.report_unread(&mut self.report);
    }

    fn advise_on_memory_channels(&mut self, channels: &Section) {
        let sources = self.plan.sources.values().filter(|it| !it.component.source.has_positions);
        // The application behind an `input` source can wait until its events are safe.
        let sources = sources.filter(|source| !source.settings.is_input());
        let exposed = HashSet::<_>::from_iter(sources.flat_map(|it| &it.component.channels));
        for (name, channel) in &self.plan.channels {
            if channel.settings.type_name != "memory" || channel.settings.keys.is_none() {
                continue;
            }
            let at = channels.child(name);
            if let Some(LossSettings { accept_loss: false }) = at.settings(&mut self.report)
                && exposed.contains(name)
            {
                self.report.advise(
                    &at,
                    "a crash loses what this channel holds, since its source cannot read it again",
                    "use `type = file`, or set `acceptLoss = true`",
                );
            }
        }
    }

    fn members(&mut self, kind: ComponentKind, list: &Section) -> Vec<Section> {
        let members = list.members(&mut self.report);
        if members.is_empty() && !list.child_names().is_empty() {
            self.report.error(list, format!("no {kind} is listed, so none would run"));
        }
        if members.iter().any(|at| at.is_empty() && at.name().contains(['"', '\'', ','])) {
            (self.report.error(list, "quotes and commas are read as part of a name"))
                .help("list bare names, separated by blanks");
        }
        if let Some(name) = list.words().iter().find(|name| name.contains('.')) {
            (self.report.error(list, format!("the name `{name}` has a dot, which ends a name")))
                .help("use `-` or `_` in its place");
        }
        for at in &members {
            self.declare(kind, at.name(), at);
        }
        members
    }

    fn build<C>(&mut self, registry: &Registry<C>, at: &Section) -> Option<ComponentSpec<C>> {
        let (type_name, component) = registry.build(at, None, &mut self.report)?;
        Some(ComponentSpec { settings: Settings::written_at(at, type_name), component })
    }

    fn load_source(&mut self, at: &Section, types: &Types) -> Option<ComponentSpec<WiredSource>> {
        let named = at.child("channels");
        let channels = self.wire(ComponentKind::Source, named.words(), &named);
        let chain = self.load_chain(&at.child("interceptors"), types);
        let at_selector = at.child("selector");
        let mut selector =
            types.selectors.build(&at_selector, Some("replicating"), &mut self.report);
        if let Some((_, selector)) = &mut selector {
            selector.bind(&channels, &mut Validator::new(&at_selector, &mut self.report));
        }
        let mut spec = self.build(&types.sources, at)?;
        if let SourceKind::Pollable(_, backoff) = &mut spec.component.kind {
            let settings: BackoffSettings = at.settings(&mut self.report)?;
            backoff.increment =
                settings.backoff_sleep_increment.map_or(backoff.increment, |set| set.0);
            backoff.max = settings.max_backoff_sleep.map_or(backoff.max, |set| set.0);
        }
        let routing = Routing {
            chain: chain?,
            selector: selector?.1,
            chain_settings: format!("{:?}", at.child("interceptors").fingerprint()),
        };
        Some(spec.map(|source| WiredSource { source, routing, channels }))
    }

    fn load_chain(&mut self, list: &Section, types: &Types) -> Option<Chain> {
        let is_spare = |unlisted: &Section| {
            let type_name = types.interceptors.type_of(unlisted);
            type_name.is_some_and(|name| ONLY_ADD_HEADERS.contains(&name))
        };
        let members = list.members_or_spares(&mut self.report, is_spare);
        let specs = Vec::from_iter(members.iter().map(|at| self.build(&types.interceptors, at)));
        let specs: Vec<_> = specs.into_iter().collect::<Option<_>>()?;
        let interceptors = specs.into_iter().map(|spec| spec.component).collect();
        Some(Chain::new(interceptors).with_ids(members.iter().map(interceptor_id).collect()))
    }

    fn load_sink(&mut self, at: &Section, types: &Types) -> Option<ComponentSpec<WiredSink>> {
        let named = at.child("channel");
        let mut channels = self.wire(ComponentKind::Sink, named.words(), &named);
        if channels.len() > 1 {
            (self.report.error(&named, "a sink takes from one channel"))
                .help("add a sink for each of the others");
        }
        let settings = at.settings(&mut self.report);
        let (spec, channel) = (self.build(&types.sinks, at)?, channels.pop()?);
        let DeadLetterSettings { dead_letter_channel, dead_letter_capacity } = settings?;
        if let Some(channel) = dead_letter_channel {
            self.divert(at.name(), &channel, at.child("deadLetterChannel"));
        }
        let dead_letter_capacity = dead_letter_capacity.map(|size| size.0);
        Some(spec.map(|sink| WiredSink { dead_letter_capacity, ..WiredSink::new(sink, channel) }))
    }

    fn load_group(&mut self, at: Section, types: &Types) {
        let (mut sinks, mut seen) = (at.child("sinks").words(), HashSet::new());
        sinks.retain(|sink| seen.insert(sink.clone()));
        let processor = at.child("processor");
        // Flume ignores these keys without a type, but they show what was meant.
        let has = |key| !processor.child(key).is_empty();
        let implied = match () {
            () if has("priority") || has("maxpenalty") => "failover",
            () if has("selector") || has("backoff") => "load_balance",
            () => "default",
        };
        if implied != "default" && !has("type") {
            let message = format!("the type is missing; from the other keys it is `{implied}`");
            self.report.warning(&processor.child("type"), message);
        }
        let built = types.sink_processors.build(&processor, Some(implied), &mut self.report);
        if let Some((type_name, component)) = built {
            let processor =
                ComponentSpec { settings: Settings::written_at(&at, type_name), component };
            self.groups.push(Group { at, sinks, processor });
        }
    }
}

/// An interceptor's name and a checksum of its settings. Dead letters store it, so it must be the
/// same in every release.
fn interceptor_id(at: &Section) -> String {
    let mut checksum = crc32fast::Hasher::new();
    for (key, value) in at.fingerprint() {
        checksum.update(format!("{key}\0{value}\0").as_bytes());
    }
    format!("{}:{:08x}", at.name(), checksum.finalize())
}
